//! Finding and opening a device, or else the reason why there is none.

use super::{Network, Sysfs, survey};
use crate::diagnosis::{Error, Finding, Kind, LegacyLine, Result};
use crate::facts::Port;
use crate::rdma_cgroup;
use crate::settings::{DeviceChoice, LocalOptions};
use crate::verbs::{Adapter, Device, DeviceList};
use std::cell::LazyCell;
use std::collections::BTreeSet;

/// Returns the device list, or an error that says why the list is empty.
fn list_devices(wanted: Option<&str>) -> Result<DeviceList> {
    let missing = || {
        let causes = Sysfs::default().why_none(wanted, spare_interface());
        Error::new(Kind::NoDevice).because_all(causes).because(Finding::TrySim)
    };
    let list = DeviceList::get().map_err(|error| missing().then(LegacyLine::Verb(error)))?;
    match (list.iter().count(), wanted) {
        (0, None) => Err(missing().then(LegacyLine::NoDevices)),
        (0, Some(name)) => Err(missing().then(format!("IB device {name} not found"))),
        _ => Ok(list),
    }
}

fn spare_interface() -> Option<String> {
    let mut interfaces = Network::read().links.into_iter().map(|link| link.interface);
    let found =
        interfaces.find(|one| one.up && one.addresses.iter().any(|own| !own.addr().is_loopback()));
    found.map(|interface| interface.name)
}

/// Finds the device called `wanted`, or the first device if no name is given.
fn find_device<'list>(list: &'list DeviceList, wanted: Option<&str>) -> Result<Device<'list>> {
    list.iter().find(|device| wanted.is_none_or(|name| device.name() == name)).ok_or_else(|| {
        let names = list.iter().map(Device::name).collect();
        let sysfs = Sysfs::default();
        let unlisted = sysfs.devices().into_iter().flatten().find(|name| Some(&**name) == wanted);
        Error::new(Kind::NoDevice)
            .because_all(unlisted.into_iter().flat_map(|name| sysfs.why_unlisted(vec![name])))
            .because(Finding::OtherDevices { devices: names, wanted: wanted.map(Into::into) })
            .because_all((wanted == Some("sim0")).then_some(Finding::TrySim))
            .then(format!("IB device {} not found", wanted.unwrap_or_default()))
    })
}

pub fn open_device(device: Device) -> Result<Adapter> {
    device.open().map_err(|error| {
        let denied = Sysfs::default().why_unopened(&device.name());
        Kind::Device
            .because(error.into())
            .because_all(denied)
            .because_all(rdma_cgroup::blame(error, &device.name()))
            .then(format!("Couldn't get context for {}", device.name()))
    })
}

/// Opens the device called `wanted`, or else the first.
pub fn open(wanted: Option<&str>) -> Result<Adapter> {
    open_device(find_device(&list_devices(wanted)?, wanted)?)
}

/// Opens every device, and skips those that fail to open.
pub fn open_all() -> Vec<Adapter> {
    let open = |list: DeviceList| list.iter().flat_map(Device::open).collect();
    DeviceList::get().map(open).unwrap_or_default()
}

/// Opens each chosen device once. A device that is wanted and cannot be opened gives an error.
pub fn open_each(choice: &DeviceChoice) -> Vec<Result<Adapter>> {
    let mut opened =
        if choice.named.is_empty() { open_known(choice) } else { open_matching(choice) };
    let mut seen = BTreeSet::new();
    opened.retain(|one| one.as_ref().map_or(true, |adapter| seen.insert(adapter.name())));
    if !choice.excluded.is_empty() {
        let network = Network::read();
        let has_a_port = |adapter: &Adapter| {
            let ports = survey::ports(std::slice::from_ref(adapter), &network);
            ports.iter().any(|port| !port.is_excluded_by(choice))
        };
        opened.retain(|one| one.as_ref().map_or(true, has_a_port));
    }
    if opened.is_empty() {
        opened.push(Err(Error::rule("--exclude leaves no device")));
    }
    opened
}

/// Returns, for each pattern of `-d`, the devices that it matches, or else those whose interfaces
/// it matches.
fn matching(choice: &DeviceChoice) -> Vec<Vec<String>> {
    let listed = |list: DeviceList| list.iter().map(Device::name).collect();
    let devices: Vec<String> = DeviceList::get().map(listed).unwrap_or_default();
    let ports = LazyCell::new(|| survey::ports(&open_all(), &Network::read()));
    let names_of = |pattern: &String| {
        let wanted = DeviceChoice::only(pattern);
        let mut names: Vec<_> = devices.iter().filter(|name| wanted.names(name)).cloned().collect();
        if names.is_empty() {
            let has_interface =
                |port: &&Port| port.interfaces.iter().any(|one| wanted.names(&one.name));
            names.extend(ports.iter().filter(has_interface).map(|port| port.device.clone()));
        }
        names
    };
    choice.named.iter().map(names_of).collect()
}

/// Returns the positions of the patterns of `-d` that match nothing, and are not excluded.
pub fn unmatched(choice: &DeviceChoice) -> Vec<usize> {
    let found = matching(choice);
    let is_missing = |&at: &usize| found[at].is_empty() && !choice.excludes(&choice.named[at]);
    (0..found.len()).filter(is_missing).collect()
}

fn open_matching(choice: &DeviceChoice) -> Vec<Result<Adapter>> {
    /// A range may name a thousand missing devices, and each explanation reads all of sysfs.
    const MOST_EXPLAINED: usize = 16;
    let mut opened = Vec::new();
    let mut missing = 0;
    for (pattern, mut names) in choice.named.iter().zip(matching(choice)) {
        if names.is_empty() && missing < MOST_EXPLAINED && !choice.excludes(pattern) {
            // Trying the name itself gives the error that says why it is missing.
            missing += 1;
            names.push(pattern.clone());
        }
        names.retain(|name| !choice.excludes(name));
        opened.extend(names.iter().map(|name| open(Some(name))));
    }
    opened
}

/// Opens every device that the kernel has, except the excluded ones.
fn open_known(choice: &DeviceChoice) -> Vec<Result<Adapter>> {
    let list = match list_devices(None) {
        Ok(list) => list,
        Err(error) => return vec![Err(error)],
    };
    let mut opened: Vec<_> =
        list.iter().filter(|device| !choice.excludes(&device.name())).map(open_device).collect();
    let sysfs = Sysfs::default();
    let listed: Vec<_> = list.iter().map(Device::name).collect();
    let (known, unlisted): (Vec<_>, Vec<_>) =
        sysfs.devices().into_iter().flatten().partition(|name| listed.contains(name));
    // The software device hides the kernel's devices on purpose, so their absence is then no error.
    if !known.is_empty() {
        for name in unlisted.into_iter().filter(|name| !choice.excludes(name)) {
            let causes = sysfs.why_unlisted(vec![name]);
            opened.push(Err(Error::new(Kind::NoDevice).because_all(causes)));
        }
    }
    opened
}

/// Opens the devices that the options leave to choose from. The result is never empty.
pub fn open_choices(local: &mut LocalOptions) -> Result<Vec<Adapter>> {
    if local.device.is_some() {
        return Ok(vec![open_for(local)?]);
    }
    let mut opened = open_each(&local.choice);
    if local.choice.named.is_empty() && opened.iter().any(Result::is_ok) {
        opened.retain(Result::is_ok);
    }
    opened.into_iter().collect()
}

/// Opens the device that `local` names. If `local` names an interface, it is updated with that
/// interface's device and port.
pub fn open_for(local: &mut LocalOptions) -> Result<Adapter> {
    let (adapter, port) = open_named(local.device.as_deref())?;
    if let Some(number) = port {
        local.interface = local.device.replace(adapter.name());
        local.ib_port = number;
    }
    Ok(adapter)
}

/// Opens a device by its own name or by an interface's. For an interface it also returns the port
/// number.
fn open_named(wanted: Option<&str>) -> Result<(Adapter, Option<u8>)> {
    let error = match open(wanted) {
        Ok(adapter) => return Ok((adapter, None)),
        Err(error) => error,
    };
    let Some(name) = wanted else { return Err(error) };
    if error.kind() != Kind::NoDevice {
        return Err(error);
    }
    let ports = survey::ports(&open_all(), &Network::read());
    let port = ports.into_iter().find(|port| port.interface(name).is_some()).ok_or(error)?;
    Ok((open(Some(&port.device))?, Some(port.number)))
}
