//! Times a mesh head's inference and reports for 1,024 hosts with 8 rails, on made-up figures.
//!
//! The argument is the level of noise: low, medium or high. `PAGE` names a file for the page, and
//! `SAVED` one for the JSON.

use pingpong_core::commands::mesh::provenance::Provenance;
use pingpong_core::commands::mesh::{json, metrics, page, summary::Summary, terminal};
use pingpong_core::mesh::made_up::{self, Fault, Noise, Planted};
use pingpong_core::mesh::run::run;
use pingpong_core::mesh::schedule::Scope;
use pingpong_core::mesh::thresholds::LinkLimits;
use pingpong_core::mesh::topology::Part;
use std::time::{Instant, SystemTime};
use std::{fs, io};

fn file_or_sink(variable: &str) -> io::Result<Box<dyn io::Write>> {
    Ok(match std::env::var_os(variable) {
        Some(path) => Box::new(io::BufWriter::new(fs::File::create(path)?)),
        None => Box::new(io::sink()),
    })
}

fn main() -> io::Result<()> {
    let noise = match std::env::args().nth(1).as_deref() {
        Some("low") => Noise::LOW,
        Some("high") => Noise::HIGH,
        _ => Noise::MEDIUM,
    };
    let faults = vec![
        (Part::Port(3 * 1024 + 17), Fault::Loss),
        (Part::Port(40), Fault::SmallMtu),
        (Part::Group { hosts: (512..544).collect(), rails: vec![5] }, Fault::HALF_SPEED),
    ];
    let started = Instant::now();
    let mut planted = Planted::new(faults, noise, 1);
    let fabric = made_up::fabric(1024, 8);
    let findings = run(fabric, Scope::default(), LinkLimits::default(), &mut planted);
    let judged = started.elapsed();

    let summary = Summary::of(&findings, Provenance::of_run_at(SystemTime::now()));
    let text =
        terminal::text(&summary, terminal::Screen { columns: 80, colour: false, wraps: false });
    json::write(&summary, &mut file_or_sink("SAVED")?)?;
    page::write(&summary, &mut file_or_sink("PAGE")?)?;
    metrics::write(&summary, &mut io::sink())?;
    let reported = started.elapsed();

    println!("{noise:?}");
    for line in text.lines().take_while(|line| !line.is_empty()) {
        println!("{line}");
    }
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default();
    println!("the verdict {judged:.1?}, with every report {reported:.1?}; peak {}\n", peak.trim());
    Ok(())
}
