//! `--fault DEVICE:KIND[=VALUE][@TIME]`.

use super::units;
use crate::diagnosis::{Error, Result};
use pingpong_adapters::{Fault, Flaw, Machine};

const FORM: &str = "DEVICE:KIND[=VALUE][@TIME], with a KIND of loss, corrupt, delay, rate, gpu-rate, path-mtu, rail, down or up, or on a machine pcie-lanes or pfc";

/// The devices that a fault can name.
#[derive(Clone, Copy)]
pub enum Devices {
    /// This many, from sim0 on.
    Plain(u8),
    Of(&'static Machine),
}

impl Devices {
    fn number_of(self, name: &str) -> Option<u8> {
        match self {
            Self::Plain(count) => (0..count).find(|number| name == format!("sim{number}")),
            Self::Of(machine) => machine.device_number(name),
        }
    }
}

fn pfc_bits(text: &str) -> Option<f64> {
    let bits = if text == "off" { 0 } else { 1u8.checked_shl(units::integer(text)?)? };
    Some(bits.into())
}

/// Unlike other times, the time in a fault may be zero.
fn nanos(text: &str) -> Option<f64> {
    let zero = ["", "ns", "us", "ms", "s"].map(Some).contains(&text.strip_prefix('0'));
    if zero { Some(0.0) } else { units::time(text, f64::NAN).map(|time| time.as_nanos() as f64) }
}

/// Reads a fault for a host with these `devices`, whose command starts `now`.
pub fn read(text: &str, devices: Devices, now: u64) -> Result<Fault> {
    let wrong = |expected| Error::bad_value("--fault", text, expected);
    let (fault, time) = text.split_once('@').unwrap_or((text, "0"));
    let (device, fault) = fault.split_once(':').ok_or_else(|| wrong(FORM))?;
    let (kind, value) = fault.split_once('=').unwrap_or((fault, ""));
    let is_machine = matches!(devices, Devices::Of(_));
    let (flaw, value, expected) = match kind {
        "loss" => (Flaw::Loss, units::fraction(value), "a share of packets, as in loss=3%"),
        "corrupt" => {
            (Flaw::Corrupt, units::fraction(value), "a share of messages, as in corrupt=0.01")
        }
        "delay" => (Flaw::Delay, nanos(value), "a time of up to 10s, as in delay=20us"),
        "rate" | "gpu-rate" => (
            if kind == "rate" { Flaw::Rate } else { Flaw::GpuRate },
            units::megabits(value).map(|rate| rate * 1e6),
            "bits a second from 100k, as in rate=10G",
        ),
        "path-mtu" => (
            Flaw::PathMtu,
            units::bytes(value).map(f64::from),
            "a number of bytes, as in path-mtu=1024",
        ),
        "pcie-lanes" if is_machine => (
            Flaw::PcieLanes,
            units::integer::<u8>(value).map(f64::from),
            "1 to 16, as in pcie-lanes=8",
        ),
        "pfc" if is_machine => (Flaw::Pfc, pfc_bits(value), "off, or a priority as in pfc=5"),
        "rail" if is_machine => (
            Flaw::Rail,
            devices.number_of(value).map(f64::from),
            "the device into whose network it is plugged, as in rail=mlx5_1",
        ),
        "rail" => (
            Flaw::Rail,
            units::integer::<u8>(value).map(f64::from),
            "a rail from 0 to 15, as in rail=2",
        ),
        "down" | "up" => (
            Flaw::Down,
            value.is_empty().then_some(f64::from(kind == "down")),
            "down or up with no value",
        ),
        _ => return Err(wrong(FORM)),
    };
    let device = devices.number_of(device);
    let device = device.ok_or_else(|| wrong("about a device that --devices or --machine gives"))?;
    let from = now + nanos(time).ok_or_else(|| wrong("at a time with a unit, as in @2s"))? as u64;
    value
        .and_then(|value| Fault::new(device, flaw as u8, value, from))
        .ok_or_else(|| wrong(expected))
}

#[test]
fn faults_are_read_and_nonsense_is_not() {
    for (text, flaw, value, from) in [
        ("sim1:loss=3%", Flaw::Loss, 0.03, 7),
        ("sim1:delay=20us@0s", Flaw::Delay, 20e3, 7),
        ("sim1:delay=0@1ms", Flaw::Delay, 0.0, 1_000_007),
        ("sim1:rate=10G", Flaw::Rate, 1e10, 7),
        ("sim1:path-mtu=1k", Flaw::PathMtu, 1024.0, 7),
        ("sim1:down@2s", Flaw::Down, 1.0, 2_000_000_007),
        ("sim1:up", Flaw::Down, 0.0, 7),
    ] {
        let fault = read(text, Devices::Plain(2), 7).unwrap();
        assert_eq!(
            [Some(fault), Fault::read(&fault.to_string())],
            [Some(Fault { device: 1, flaw, value, from }); 2]
        );
    }
    let nonsense = "sim2:down loss=1 sim0:loss sim0:loss=3 sim0:delay=20 sim0:delay=11s sim0:rate=10 \
        sim0:rate=1k sim0:rail=16 sim0:path-mtu=0 sim0:down=1 sim0:down@2 sim0:down@0xyz sim0:down@-1s sim0:slow sim0:pfc=3";
    for text in nonsense.split(' ') {
        assert!(read(text, Devices::Plain(2), 7).is_err(), "{text}");
    }
}
