//! How many QPs and threads a port needs to show its whole rate.

/// Returns how many QPs it takes to fill a port.
pub fn qps_to_fill(bond_members: u32, gbit_per_s: Option<f64>) -> u32 {
    /// A QP stays on one member, which a hash chooses. With this many, a member of two is left
    /// idle in one test of 30,000.
    const QPS_FOR_A_MEMBER: u32 = 8;
    const MOST_QPS: u32 = 64;
    match (bond_members, gbit_per_s) {
        (members @ 2.., _) => members.saturating_mul(QPS_FOR_A_MEMBER).min(MOST_QPS),
        (_, Some(rate)) if rate > 400.0 => 4,
        _ => 1,
    }
}

/// Returns how many threads it takes to verify all that a port carries, as far as its `cores` allow.
pub fn threads_to_verify(gbit_per_s: f64, cores: u32) -> u32 {
    /// One core has verified 290 Gbit/s in its caches. An adapter's data comes from memory.
    const GBIT_PER_S_OF_A_CORE: f64 = 50.0;
    const MOST_THREADS: u32 = 16;
    ((gbit_per_s / GBIT_PER_S_OF_A_CORE).ceil() as u32).min(cores).clamp(1, MOST_THREADS)
}

#[test]
fn a_port_gets_threads_by_its_rate_and_its_cores() {
    for (rate, cores, expected) in
        [(25.0, 14, 1), (400.0, 14, 8), (400.0, 3, 3), (400.0, 0, 1), (f64::MAX, u32::MAX, 16)]
    {
        assert_eq!(threads_to_verify(rate, cores), expected);
    }
}

#[test]
fn a_bond_or_a_port_above_400g_gets_several_qps() {
    for (bond_members, rate, expected) in
        [(0, 400.0, 1), (0, 800.0, 4), (1, 200.0, 1), (2, 200.0, 16), (u32::MAX, 200.0, 64)]
    {
        assert_eq!(qps_to_fill(bond_members, Some(rate)), expected);
    }
}
