//! `ibv_pingpong doctor`: what this host has, and what keeps it from being signed off.

mod gpus;
mod metrics;
mod port;
mod report;
mod text;

use super::options::{self, DOCTOR};
use super::output::{print, print_json};
use super::{prometheus, units};
use crate::causes::host_checks::{Expected, Inspection};
use crate::diagnosis::{Error, Result};
use crate::settings::mtu_code;
pub(super) use port::PortReport;
pub(super) use report::{DeviceReport, HostReport};
use std::ffi::OsString;
use std::process::ExitCode;

pub fn main(arguments: &[OsString]) -> Result<ExitCode> {
    run(arguments)
        .inspect_err(|_| prometheus::record_failure(arguments, &metrics::of_verdict(false)))
}

fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let Some(matches) = DOCTOR.parse("doctor", arguments)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let metrics_path = matches.opt_strs("prometheus").pop();
    let metrics_file =
        metrics_path.map(|path| prometheus::begin("doctor", path.as_ref())).transpose()?;
    let mut host = HostReport::gather(&Inspection {
        choice: options::read_devices(&matches)?,
        only_port: None,
        expected: read_expected(&matches.opt_strs("expect"))?,
        gpu: options::read_gpu(&matches)?,
    });
    host.gpus = gpus::gather();
    if matches.opt_present("json") {
        print_json(&host)
    } else {
        print(&host)
    }
    let faulted = matches.opt_present("strict") && !host.problems.is_empty();
    let pass = host.ready && host.as_expected && !host.lacks_gpu_memory && !faulted;
    if let Some(file) = metrics_file {
        metrics::of(&host, pass).write(&file)?;
    }
    Ok(if pass { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub(super) fn read_expected(lists: &[String]) -> Result<Expected> {
    const FORMS: &str = "devices=COUNT, rate=GBITS, or mtu= with 256, 512, 1024, 2048 or 4096";
    let mut expected = Expected::default();
    for item in lists.iter().flat_map(|list| list.split(',')) {
        let mut read = || {
            let (name, value) =
                item.split_once('=').map(|(name, value)| (name.trim(), value.trim()))?;
            match name {
                "devices" => expected.devices = Some(units::integer(value)?),
                "mtu" => {
                    expected.mtu = Some(units::bytes(value).filter(|&mtu| mtu_code(mtu).is_some())?)
                }
                "rate" => {
                    let megabits =
                        units::megabits(value).or(units::megabits(&format!("{value}G")))?;
                    expected.gbit_per_s = Some(megabits / 1e3);
                }
                _ => return None,
            }
            Some(())
        };
        read().ok_or_else(|| Error::bad_value("--expect", item, FORMS))?;
    }
    Ok(expected)
}

#[test]
fn expectations_are_read_as_people_type_them() {
    let read = |list: &str| read_expected(&[list.into()]).ok();
    let all = Expected { devices: Some(8), gbit_per_s: Some(400.0), mtu: Some(4096) };
    assert_eq!(
        ["devices=8,rate=400,mtu=4096", "mtu=4k, rate = 400G, devices=8"].map(read),
        [Some(all); 2]
    );
    assert_eq!(
        ["", "devices", "devices=-1", "mtu=9000", "rate=fast", "speed=400"].map(read),
        [None; 6]
    );
}
