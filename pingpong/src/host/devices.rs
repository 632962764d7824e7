//! Finding and opening a device, or else the reason why there is none.

use super::{Network, survey};
use crate::diagnosis::{Error, Finding, Kind, LegacyLine, Result};
use crate::settings::Config;
use crate::verbs::{Adapter, Device, DeviceList};
use std::path::Path;

/// The device list, or why it is empty.
pub fn list_devices(wanted: Option<&str>) -> Result<DeviceList> {
    let missing = || Error::new(Kind::NoDevice).because_all(missing_devices(Path::new("/")));
    let list = DeviceList::get().map_err(|error| missing().then(LegacyLine::Verb(error)))?;
    match (list.iter().count(), wanted) {
        (0, None) => Err(missing().then("No IB devices found")),
        (0, Some(name)) => Err(missing().then(format!("IB device {name} not found"))),
        _ => Ok(list),
    }
}

/// The device called `wanted`, or else the first.
pub fn find_device<'list>(list: &'list DeviceList, wanted: Option<&str>) -> Result<Device<'list>> {
    list.iter().find(|device| wanted.is_none_or(|name| device.name() == name)).ok_or_else(|| {
        let names = list.iter().map(Device::name).collect();
        Kind::NoDevice
            .because(Finding::OtherDevices { devices: names })
            .because_all((wanted == Some("sim0")).then_some(Finding::TrySim))
            .then(format!("IB device {} not found", wanted.unwrap_or_default()))
    })
}

pub fn open_device(device: Device) -> Result<Adapter> {
    device.open().map_err(|error| {
        let denied =
            matches!(error.errno, libc::EACCES | libc::EPERM).then_some(Finding::DeviceDenied);
        Kind::Device
            .because(error.into())
            .because_all(denied)
            .then(format!("Couldn't get context for {}", device.name()))
    })
}

/// Opens the device called `wanted`, or else the first.
pub fn open(wanted: Option<&str>) -> Result<Adapter> {
    open_device(find_device(&list_devices(wanted)?, wanted)?)
}

/// Every device that opens.
pub fn open_all() -> Vec<Adapter> {
    let open = |list: DeviceList| list.iter().flat_map(Device::open).collect();
    DeviceList::get().map(open).unwrap_or_default()
}

/// As `open`, but the name may be an interface's. `config` then gets its device and port.
pub fn open_for(config: &mut Config) -> Result<Adapter> {
    open(config.device.as_deref()).or_else(|error| {
        let (Some(name), Kind::NoDevice) = (config.device.clone(), error.kind()) else {
            return Err(error);
        };
        let ports = survey::ports(&open_all(), &Network::read());
        let port = ports.into_iter().find(|port| port.interface(&name).is_some()).ok_or(error)?;
        config.interface = Some(name);
        config.ib_port = port.number;
        open(Some(config.device.insert(port.device)))
    })
}

/// Why libibverbs found no device, going by the `sys` and `dev` under `root`.
fn missing_devices(root: &Path) -> [Finding; 2] {
    let names = |class: &str| {
        let entries = root.join("sys/class").join(class).read_dir().ok()?.flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        Some(names)
    };
    let cause = match names("infiniband") {
        None => Finding::NoKernelSupport,
        Some(devices) if devices.is_empty() => Finding::NoDevice,
        Some(devices) if names("infiniband_verbs").is_none() => Finding::NoUverbs { devices },
        Some(devices) if !root.join("dev/infiniband").exists() => {
            Finding::NoDeviceFiles { devices }
        }
        Some(devices) => Finding::NoProvider { devices },
    };
    [cause, Finding::TrySim]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_missing_layer_is_named() {
        let root = std::env::temp_dir().join(format!("pingpong-layers-{}", std::process::id()));
        let devices = || vec!["mlx5_0".to_owned()];
        for (folder, expected) in [
            ("sys/class", Finding::NoKernelSupport),
            ("sys/class/infiniband", Finding::NoDevice),
            ("sys/class/infiniband/mlx5_0", Finding::NoUverbs { devices: devices() }),
            ("sys/class/infiniband_verbs", Finding::NoDeviceFiles { devices: devices() }),
            ("dev/infiniband", Finding::NoProvider { devices: devices() }),
        ] {
            std::fs::create_dir_all(root.join(folder)).unwrap();
            assert_eq!(missing_devices(&root), [expected, Finding::TrySim]);
        }
        std::fs::remove_dir_all(root).unwrap();
    }
}
