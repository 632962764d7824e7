//! Reading the system to find out why a verb failed.

use crate::diagnosis::{
    Error, Feature, Finding, Kind, LegacyLine, PortState, Resource, Result, Verb, VerbError,
};
use crate::host::gid::{self, family};
use crate::os;
use crate::peer::Record;
use crate::settings::{Config, MAX_SIZE, Transport};
use crate::verbs::{Adapter, Port, Shape, unprotected_buffers_available};
use std::net::Ipv6Addr;
use std::path::Path;

/// Why libibverbs found no device, going by the `sys` and `dev` under `root`.
pub fn missing_devices(root: &Path) -> [Finding; 2] {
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

/// Refuses, as the originals do before creating anything, what the device says that it lacks.
pub fn check_support(context: &Adapter, config: &Config) -> Result<(), Error> {
    let (settings, features) = (&config.settings, config.settings.features);
    let (transport, device) = (settings.transport, || context.name.clone());
    let size_range = |min: i64, max: u32| {
        let value = i64::from(settings.size as i32);
        Error::range("-s", value, min, max.into())
    };
    if transport == Transport::Ud {
        let port = context.port(config.ib_port).map_err(|error| {
            let findings = missing_port(context, config.ib_port).unwrap_or(error.into());
            Kind::Device
                .because(findings)
                .then(format!("Unable to query port info for port {}", config.ib_port))
        })?;
        if settings.size > port.active_mtu {
            return Err(size_range(0, port.active_mtu)
                .then(format!("Requested size larger than port MTU ({})", port.active_mtu)));
        }
    } else if settings.size > MAX_SIZE {
        let error = Verb::AllocBuffer.failed(libc::ENOMEM);
        return Err(size_range(1, MAX_SIZE).then(LegacyLine::Verb(error)));
    }
    let lacks =
        |feature: Feature| Kind::Unsupported.because(Finding::Lacks { device: device(), feature });
    if features.unprotected && !unprotected_buffers_available() {
        let finding = Finding::Lacks {
            device: "this libibverbs".into(),
            feature: Feature::UnprotectedMemory,
        };
        return Err(Kind::Unsupported.because(finding));
    }
    if !(features.on_demand() || features.timestamps || features.device_memory) {
        return Ok(());
    }
    let has = context.capabilities()?;
    let odp = if transport == Transport::Srq { has.srq_odp } else { has.rc_odp };
    if features.on_demand() && !odp {
        Err(lacks(Feature::Odp).then(LegacyLine::NoOdp))
    } else if features.implicit_odp && !has.implicit_odp {
        Err(lacks(Feature::ImplicitOdp).then("The device doesn't support implicit ODP"))
    } else if features.timestamps && has.timestamp_mask == 0 {
        Err(lacks(Feature::Timestamps).then("The device isn't completion timestamp capable"))
    } else if features.device_memory && has.device_memory == 0 {
        Err(lacks(Feature::DeviceMemory).then("Device doesn't support dm allocation"))
    } else if features.device_memory && has.device_memory < settings.size.into() {
        let (asked, limit) = (settings.size.into(), has.device_memory);
        let finding = Finding::DeviceLimit {
            device: device(),
            resource: Resource::DeviceMemory,
            asked,
            limit,
        };
        Err(Kind::Unsupported.because(finding).then("Device memory is insufficient"))
    } else {
        Ok(())
    }
}

fn missing_port(context: &Adapter, asked: u8) -> Option<Finding> {
    let count = context.capabilities().ok()?.ports;
    (!(1..=count).contains(&asked)).then(|| Finding::NoSuchPort {
        device: context.name.clone(),
        asked,
        count,
    })
}

/// Explains a failure to create something. `memory` is how much the run registers.
pub fn creation(
    context: &Adapter,
    transport: Transport,
    shape: &Shape,
    memory: u64,
    error: VerbError,
) -> Error {
    let device = || context.name.clone();
    let beyond = |resource: Resource, asked: u32, limit: u32| {
        (asked > limit).then(|| Finding::DeviceLimit {
            device: device(),
            resource,
            asked: asked.into(),
            limit: limit.into(),
        })
    };
    let locked_memory = || {
        let limit = os::locked_memory_limit()
            .filter(|_| matches!(error.errno, libc::ENOMEM | libc::EPERM))?;
        Some(Finding::LockedMemory {
            limit,
            needed: memory.next_multiple_of(os::page_size() as u64),
        })
    };
    let no_such_transport = || match context.iwarp {
        true => Some(Finding::Iwarp { device: device() }),
        false if shape.features.new_send => Some(Finding::NoNewSend),
        false => matches!(error.errno, libc::EOPNOTSUPP | libc::EINVAL | libc::ENOSYS).then(|| {
            Finding::NoSuchTransport { device: device(), transport: transport.to_string() }
        }),
    };
    let finding = context.capabilities().ok().and_then(|has| match error.verb {
        Verb::RegisterMr if memory == 0 => {
            Some(Finding::Range { name: "-s".into(), value: 0, min: 1, max: MAX_SIZE.into() })
        }
        Verb::RegisterMr => locked_memory(),
        Verb::CreateCq => {
            // A queue that is too deep for the CQ may be too deep for itself as well.
            beyond(Resource::CqEntries, shape.cq_entries, has.max_cq_entries).or_else(locked_memory)
        }
        Verb::CreateSrq => beyond(Resource::SharedReceives, shape.receive_depth, has.max_srq_depth)
            .or_else(no_such_transport),
        Verb::CreateQp => beyond(
            Resource::QueuedRequests,
            shape.receive_depth.max(shape.send_depth),
            has.max_queue_depth,
        )
        .or_else(locked_memory)
        .or_else(no_such_transport),
        Verb::ToInit => missing_port(context, shape.port).or_else(|| {
            let pkeys = context.port(shape.port).ok()?.pkeys;
            beyond(Resource::PartitionKeys, u32::from(shape.pkey_index) + 1, pkeys.into())
                .or_else(no_such_transport)
        }),
        _ => None,
    });
    Error::from(error).because_all(finding)
}

pub fn inactive_port(context: &Adapter, number: u8) -> Option<Finding> {
    let Port { state, ethernet, .. } = context.port(number).ok()?;
    (state != PortState::Active).then(|| Finding::PortNotActive {
        device: context.name.clone(),
        port: number,
        state,
        ethernet,
    })
}

/// What is wrong with the GID index that was asked for, or with there being none.
pub fn unusable_gid(context: &Adapter, port: u8, index: Option<u32>) -> Finding {
    const SHOWN: usize = 8;
    let mut usable = context.gids(port).unwrap_or_default();
    let more = usable.len() > SHOWN;
    usable.truncate(SHOWN);
    if usable.is_empty() { Finding::NoGids } else { Finding::UnusableGid { index, usable, more } }
}

/// What, in the two addresses, keeps a RoCE port from reaching `remote`.
pub fn addressing(
    context: &Adapter,
    port: &Port,
    index: Option<u32>,
    local: Ipv6Addr,
    remote: &Record,
) -> Option<Finding> {
    if !port.ethernet {
        None
    } else if local.is_unspecified() {
        Some(unusable_gid(context, port.number, index))
    } else if !remote.has_gid() {
        Some(Finding::PeerWithoutGid)
    } else if family(local) != family(remote.gid) {
        let best =
            gid::choose(&context.gids(port.number).unwrap_or_default(), Some(remote.gid), None);
        let matching =
            best.filter(|entry| family(entry.gid) == family(remote.gid)).map(|entry| entry.index);
        Some(Finding::GidFamilies { local, remote: remote.gid, matching })
    } else {
        None
    }
}

impl super::Endpoint {
    /// Explains a failure to connect a QP to `remote`.
    pub(super) fn connection_error(&self, remote: &Record, error: VerbError) -> Error {
        let context = self.verbs.context();
        let no_route = || {
            matches!(
                error.errno,
                libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH | libc::ENODEV
            )
            .then_some(Finding::NoRoute { local: self.gid, remote: remote.gid })
        };
        let cause = (context.iwarp.then(|| Finding::Iwarp { device: context.name.clone() }))
            .or_else(|| self.address_flaw(remote))
            .or_else(no_route)
            .or_else(|| self.mtu_above_link());
        Error::from(error)
            .because_all(inactive_port(context, self.port.number).into_iter().chain(cause))
    }

    pub fn address_flaw(&self, remote: &Record) -> Option<Finding> {
        addressing(self.verbs.context(), &self.port, self.config.gid_index, self.gid, remote)
    }

    /// A path MTU above the link's does no harm until a packet is that large, and none on loopback.
    pub fn mtu_above_link(&self) -> Option<Finding> {
        let (settings, active) = (&self.config.settings, self.port.active_mtu);
        (settings.transport != Transport::Ud && settings.mtu > active && settings.size > active)
            .then_some(Finding::MtuAboveLink { asked: settings.mtu, active })
    }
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
