//! What `ibv_pingpong sim` asked for, which it passes on in the environment.

use crate::address::PortId;
use crate::{Result, machine};
use pingpong_adapters::{
    Behaviour, Fault, Flaw, Link, MAX_DEVICES, MAX_FAULTS, MAX_HOSTS, Presence, Profile,
};
use rdma_sys::ibv_port_state::*;
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone, Debug)]
pub struct Settings {
    pub fabric: String,
    pub port: PortId,
    pub adapter: Behaviour,
    pub link: Link,
    pub port_state: u32,
    pub mtu: u32,
    pub seed: u64,
    /// The faults of this port's cable, sorted by time.
    pub faults: Vec<Fault>,
    /// What the cable carries under `--speed`, unless it has a fault.
    pub paced_bits_per_s: Option<f64>,
    pub loss: f64,
    pub duplicate: f64,
    pub reorder: f64,
    pub corrupt: f64,
    pub late_send_completions: bool,
    pub report: Option<PathBuf>,
}

fn setting<T: FromStr>(name: &str, default: T, valid: impl Fn(&T) -> bool) -> Result<T> {
    let Some(text) = std::env::var_os(format!("PINGPONG_SIM_{name}")) else { return Ok(default) };
    text.to_str().and_then(|text| text.parse().ok()).filter(valid).ok_or(libc::EINVAL)
}

/// Returns the ports of all devices that this host has in sysfs.
pub fn ports_in_sysfs() -> Result<Vec<PortId>> {
    let host = setting("HOST", 0, |&host| host < MAX_HOSTS)?;
    let count = match machine::imitated() {
        Some(machine) => machine.devices.len() as u8,
        None => setting("DEVICES", 1, |count| (1..=MAX_DEVICES).contains(count))?,
    };
    Ok((0..count).map(|device| PortId { host, device }).collect())
}

/// Returns the ports of the devices that this host can open.
pub fn ports() -> Result<Vec<PortId>> {
    let mut ports = ports_in_sysfs()?;
    ports.retain(|&port| presence(port) != Presence::Withheld);
    Ok(ports)
}

pub fn presence(port: PortId) -> Presence {
    port.in_machine().map_or(Presence::Cabled, |row| row.presence)
}

/// Returns the port's faults, sorted by time. `--speed` is the first.
fn faults_of(port: PortId, paced_bits_per_s: Option<f64>) -> Result<Vec<Fault>> {
    let pace = |value| Fault { device: port.device, flaw: Flaw::Rate, value, from: 0 };
    let mut faults: Vec<_> = paced_bits_per_s.map(pace).into_iter().collect();
    for text in setting("FAULT", String::new(), |_| true)?.split_whitespace().take(MAX_FAULTS) {
        faults.push(Fault::read(text).ok_or(libc::EINVAL)?);
    }
    // The functions of one card share its PCIe link.
    let card = |device| PortId { device, ..port }.in_machine()?.pci_address.split('.').next();
    faults.retain(|fault| {
        fault.device == port.device
            || (fault.flaw == Flaw::PcieLanes && card(fault.device) == card(port.device))
    });
    faults.sort_by_key(|fault| fault.from);
    Ok(faults)
}

impl Settings {
    /// Returns the value of a fault of the host, which does not change with time.
    pub fn planted(&self, flaw: Flaw) -> Option<u8> {
        self.faults.iter().rfind(|fault| fault.flaw == flaw).map(|fault| fault.value as u8)
    }

    pub fn of(port: PortId) -> Result<Self> {
        let chance = |name: &str| setting(name, 0.0, |chance| (0.0..=1.0).contains(chance));
        let choice = |name: &str, choices: &[&str]| {
            let chosen = setting(name, choices[0].to_owned(), |_| true)?;
            choices.iter().position(|choice| *choice == chosen).ok_or(libc::EINVAL)
        };
        let file_name = |name: &String| {
            name.len() <= 64
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let known = |name: &String| Profile::named(name).is_some();
        let row = port.in_machine();
        let profile = match row {
            Some(row) => Profile::named(row.card.adapter),
            None => Profile::named(&setting("ADAPTER", String::new(), known)?),
        };
        let adapter = profile.map_or(Behaviour::SIM0, Profile::behaviour);
        let link = match row {
            Some(row) => row.network.link,
            // A link that an outer `sim` has set may be one that this adapter lacks.
            None => adapter.link(choice("LINK", &["ib", "roce"])? == 1).unwrap_or(adapter.links[0]),
        };
        let port_state = match presence(port) {
            Presence::Uncabled => IBV_PORT_DOWN,
            _ => [IBV_PORT_ACTIVE, IBV_PORT_DOWN, IBV_PORT_INIT, IBV_PORT_ARMED]
                [choice("PORT_STATE", &["active", "down", "init", "armed"])?],
        };
        let speed = chance("SPEED")?;
        let paced_bits_per_s = match row {
            Some(row) if speed > 0.0 => Some(speed * f64::from(row.network.gbit_per_s) * 1e9),
            _ => None,
        };
        Ok(Self {
            faults: faults_of(port, paced_bits_per_s)?,
            paced_bits_per_s,
            port,
            adapter,
            link,
            fabric: setting("FABRIC", "default".into(), file_name)?,
            port_state,
            mtu: setting("MTU", 4096, |mtu: &u32| {
                mtu.is_power_of_two() && (256..=4096).contains(mtu)
            })?,
            seed: setting("SEED", 1, |_| true)?,
            loss: chance("LOSS")?,
            duplicate: chance("DUPLICATE")?,
            reorder: chance("REORDER")?,
            corrupt: chance("CORRUPT")?,
            late_send_completions: setting("LATE_SEND_COMPLETIONS", false, |_| true)?,
            report: std::env::var_os("PINGPONG_SIM_REPORT").map(PathBuf::from),
        })
    }
}
