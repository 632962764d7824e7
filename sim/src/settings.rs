//! What `ibv_pingpong sim` asked for, which it passes on in the environment.

use crate::Result;
use crate::address::PortId;
use pingpong_adapters::{Behaviour, Fault, Link, MAX_DEVICES, MAX_FAULTS, MAX_HOSTS, Profile};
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

/// Returns the ports of this host's devices.
pub fn ports() -> Result<Vec<PortId>> {
    let host = setting("HOST", 0, |&host| host < MAX_HOSTS)?;
    let count = setting("DEVICES", 1, |count| (1..=MAX_DEVICES).contains(count))?;
    Ok((0..count).map(|device| PortId { host, device }).collect())
}

impl Settings {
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
        let profile = Profile::named(&setting("ADAPTER", String::new(), known)?);
        let adapter = profile.map_or(Behaviour::SIM0, Profile::behaviour);
        // A link that an outer `sim` has set may be one that this adapter lacks.
        let link = adapter.link(choice("LINK", &["ib", "roce"])? == 1).unwrap_or(adapter.links[0]);
        let faults = setting("FAULT", String::new(), |_| true)?;
        let faults = faults.split_whitespace().take(MAX_FAULTS).map(Fault::read);
        let mut faults = faults.collect::<Option<Vec<_>>>().ok_or(libc::EINVAL)?;
        faults.retain(|fault| fault.device == port.device);
        faults.sort_by_key(|fault| fault.from);
        Ok(Self {
            faults,
            port,
            adapter,
            link,
            fabric: setting("FABRIC", "default".into(), file_name)?,
            port_state: [IBV_PORT_ACTIVE, IBV_PORT_DOWN, IBV_PORT_INIT, IBV_PORT_ARMED]
                [choice("PORT_STATE", &["active", "down", "init", "armed"])?],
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
