//! Finding and opening a device, or else the reason why there is none.

use super::{Network, Sysfs, survey};
use crate::diagnosis::{Error, Finding, Kind, LegacyLine, Result};
use crate::rdma_cgroup;
use crate::settings::LocalOptions;
use crate::verbs::{Adapter, Device, DeviceList};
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
            .because(Finding::OtherDevices { devices: names })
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

/// Opens each of the `wanted` devices or interfaces once. If `wanted` is empty, it opens every
/// device that the kernel has.
pub fn open_each(wanted: &[String]) -> Vec<Result<Adapter>> {
    let open = |name: &String| open_named(Some(name)).map(|(adapter, _)| adapter);
    let mut seen = BTreeSet::new();
    let is_new = |opened: &Result<Adapter>| {
        opened.as_ref().map_or(true, |adapter| seen.insert(adapter.name()))
    };
    if !wanted.is_empty() {
        return wanted.iter().map(open).filter(is_new).collect();
    }
    let list = match list_devices(None) {
        Ok(list) => list,
        Err(error) => return vec![Err(error)],
    };
    let mut opened: Vec<_> = list.iter().map(open_device).collect();
    let sysfs = Sysfs::default();
    let listed: Vec<_> = list.iter().map(Device::name).collect();
    let (known, unlisted): (Vec<_>, Vec<_>) =
        sysfs.devices().into_iter().flatten().partition(|name| listed.contains(name));
    // The software device hides the kernel's devices on purpose, so their absence is then no error.
    if !known.is_empty() {
        for name in unlisted {
            let causes = sysfs.why_unlisted(vec![name]);
            opened.push(Err(Error::new(Kind::NoDevice).because_all(causes)));
        }
    }
    opened
}

/// Opens the configured device, or else every device that can be opened. The result is never empty.
pub fn open_choices(local: &mut LocalOptions) -> Result<Vec<Adapter>> {
    let all = if local.device.is_none() { open_all() } else { Vec::new() };
    if all.is_empty() { Ok(vec![open_for(local)?]) } else { Ok(all) }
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
