//! How a rank takes part in a link's test while that runs.

#[derive(Clone, Copy)]
pub struct LinkHooks<'run> {
    /// This is called when a trial's QPs are connected, and the trial begins when it returns.
    pub await_start: &'run dyn Fn(),
    /// A monitored link tells this what has arrived, and goes on while it returns true.
    pub report_arrivals: &'run dyn Fn(Vec<u32>) -> bool,
}

impl Default for LinkHooks<'_> {
    fn default() -> Self {
        Self { await_start: &|| {}, report_arrivals: &|_| false }
    }
}
