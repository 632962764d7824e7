//! All that a mesh's head works out for 1,024 hosts with 8 rails, on made-up figures.

use pingpong_core::commands::mesh::{json, metrics, page, summary::Summary, terminal};
use pingpong_core::mesh::blame::Part;
use pingpong_core::mesh::link::Code;
use pingpong_core::mesh::made_up::{self, Planted};
use pingpong_core::mesh::{judge::Criteria, run, schedule::Scope};
use std::hint::black_box;
use std::time::Instant;
use std::{fs, io};

fn main() -> io::Result<()> {
    let faults = vec![
        (Part::Port(3 * 1024 + 17), Code::Loss),
        (Part::Port(40), Code::PathMtu),
        (Part::Group { hosts: (512..544).collect(), rails: vec![5] }, Code::Slow),
    ];
    let (started, mut planted) = (Instant::now(), Planted::new(faults));
    let fabric = made_up::fabric(1024, 8);
    let findings = run::run(fabric, Scope::default(), Criteria::default(), &mut planted);
    let blamed = started.elapsed();

    let summary = Summary::of(&findings);
    let text = terminal::text(&summary, terminal::Screen { columns: 80, colour: false });
    json::write(&summary, |lines| drop(black_box(lines)));
    page::write(&summary, &mut io::sink())?;
    black_box(metrics::of(&summary));
    let (all, status) = (started.elapsed(), fs::read_to_string("/proc/self/status")?);

    text.lines().take_while(|line| !line.is_empty()).for_each(|line| println!("{line}"));
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default();
    println!("schedule and blame {blamed:.1?}, with every report {all:.1?}; peak {}", peak.trim());
    Ok(())
}
