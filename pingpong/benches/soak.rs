//! The head's memory in a week's soak of 1,024 hosts with 8 rails, in virtual time.
//!
//! A pass takes 10 minutes, and 100 ports flap in each. Figures are made up anew for every 24th
//! pass, which also writes every report. The passes between judge the same figures again.

use pingpong_core::commands::mesh::events::EventLog;
use pingpong_core::commands::mesh::provenance::Provenance;
use pingpong_core::commands::mesh::soak::Soak;
use pingpong_core::commands::mesh::timeline::SoakState;
use pingpong_core::commands::mesh::{json, metrics, page};
use pingpong_core::mesh::fabric::Fabric;
use pingpong_core::mesh::infer::infer;
use pingpong_core::mesh::infer::marks::Analysis;
use pingpong_core::mesh::inventory::PortFacts;
use pingpong_core::mesh::made_up::{self, Fault, Noise, Planted};
use pingpong_core::mesh::run::{Findings, run};
use pingpong_core::mesh::schedule::{PortId, Scope};
use pingpong_core::mesh::thresholds::LinkLimits;
use pingpong_core::mesh::topology::Part;
use std::time::{Duration, SystemTime};
use std::{fs, io};

const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);
const PASS_S: f64 = 600.0;
const FLAPS_OF_A_PASS: u64 = 100;
const FLAP_S: f64 = 0.1;
const PORTS: u32 = 8 * 1024;

fn fresh_pass(seed: u64) -> Findings {
    let faults = vec![(Part::Port(fastrand::u32(..PORTS)), Fault::Loss)];
    let mut planted = Planted::new(faults, Noise::MEDIUM, seed);
    run(made_up::fabric(1024, 8), Scope::default(), LinkLimits::default(), &mut planted)
}

fn record_flap(fabric: &mut Fabric, port: PortId, at_s: f64) {
    let up = fabric.facts(port).expect("every made-up port exists").clone();
    let down = PortFacts { down: Some("it has no link".into()), ..up.clone() };
    fabric.change_port(port, at_s, &down);
    fabric.change_port(port, at_s + FLAP_S, &up);
}

fn main() -> io::Result<()> {
    fastrand::seed(1);
    let provenance = Provenance::of_run_at(SystemTime::now());
    let mut soak = Soak::new(WEEK, EventLog::silent(&provenance), 0.0);
    let mut findings = fresh_pass(0);
    let mut passes = 0;
    while soak.timeline.state == SoakState::Running {
        passes += 1;
        let is_fresh = passes % 24 == 0;
        if is_fresh {
            // As in a real soak, the last pass stays until the next is whole.
            findings = fresh_pass(passes);
        }
        let ended_s = passes as f64 * PASS_S;
        for port in &mut findings.fabric.ports {
            port.history = Default::default();
        }
        for flap in 0..FLAPS_OF_A_PASS {
            let at_s = ended_s - PASS_S + PASS_S * flap as f64 / FLAPS_OF_A_PASS as f64;
            record_flap(&mut findings.fabric, fastrand::u32(..PORTS), at_s);
        }
        findings.seconds = ended_s as f32;
        findings.inference =
            infer(&Analysis::new(&findings.fabric, &findings.samples, &findings.limits));
        let summary = soak.add_pass(&mut findings, &provenance, ended_s);
        if is_fresh {
            let summary = summary.over_time(Some(&soak.timeline));
            json::write(&summary, &mut io::sink())?;
            page::write(&summary, &mut io::sink())?;
            metrics::write(&summary, &mut io::sink())?;
        }
    }
    let timeline = &soak.timeline;
    assert!(timeline.events.len() as u64 >= 2 * FLAPS_OF_A_PASS * passes);
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default();
    println!(
        "{passes} passes in {} spans; {} of {} events kept; {} suspects; peak {}",
        timeline.spans.len(),
        timeline.events.len(),
        timeline.all_events,
        timeline.suspects.len(),
        peak.trim()
    );
    Ok(())
}
