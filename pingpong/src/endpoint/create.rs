//! Creating regions and queues, and asking the device why it refuses.

use crate::diagnosis::{
    Dialect, Error, Feature, Finding, Kind, LegacyLine, Resource, Result, Verb, VerbError,
    over_limit,
};
use crate::os;
use crate::settings::{Config, MAX_SIZE, Op, ReceiveMode, Service, Settings, Transport};
use crate::verbs::{Adapter, Queues, Regions, Shape, Slots, unprotected_buffers_available};

/// The most that a run registers beyond its first slot, in one piece.
pub const MAX_REGION_BYTES: u64 = 4 << 30;
/// One send at a time is outstanding. The rest is for devices that free an entry only some time
/// after its completion.
const SEND_DEPTH: u32 = 4;
/// Up to here, copying a message into the request costs less than the device's fetching it.
const MAX_INLINE_WISH: u32 = 256;

pub fn pingpong_shape(config: &Config) -> Shape {
    let settings = &config.settings;
    Shape {
        service: settings.service(),
        receive_mode: settings.transport.receive_mode(),
        qps: settings.qps as usize,
        op: Op::Send,
        port: config.ib_port,
        pkey_index: settings.pkey_index,
        send_depth: SEND_DEPTH,
        receive_depth: settings.rx_depth,
        cq_entries: settings.rx_depth.saturating_add(settings.qps),
        inline_wish: if settings.size <= MAX_INLINE_WISH { settings.size } else { 0 },
        events: settings.events,
        timestamps: settings.features.timestamps,
        new_send: settings.features.new_send,
    }
}

/// With one slot, for a received message and its header.
pub fn create_regions(adapter: &Adapter, config: &Config) -> Result<Regions> {
    check_size(adapter, config)?;
    check_features(adapter, &config.settings)?;
    let (settings, length) = (&config.settings, config.settings.slot_length());
    let fill = if settings.transport.dialect() == Dialect::Srq { 0 } else { 0x7b };
    Regions::new(adapter, settings.features.memory(), length, fill)
        .map_err(|error| unregistered(error, length.into()))
}

/// The line that the originals print, and go on, if -P fails.
pub fn prefetch(regions: &Regions, settings: &Settings) -> Option<String> {
    let error = settings.features.prefetch.then(|| regions.prefetch())?.err()?;
    LegacyLine::Verb(error).words(settings.transport.dialect())
}

/// Registers slots on which the peer may make `op`.
pub fn expose(regions: &mut Regions, count: u32, length: u32, op: Op) -> Result<Slots> {
    let needed = regions.bytes() + region_bytes(count, length)?;
    regions.add(count, length, op).map_err(|error| unregistered(error, needed))
}

pub fn add_slots(queues: &mut Queues, count: u32, length: u32) -> Result<Slots> {
    let needed = queues.regions().bytes() + region_bytes(count, length)?;
    queues.add_slots(count, length).map_err(|error| unregistered(error, needed))
}

fn region_bytes(count: u32, length: u32) -> Result<u64> {
    let bytes = Slots { region: 0, count, length }.stride() * u64::from(count);
    over_limit("the bytes of buffer for this run", bytes, MAX_REGION_BYTES).map(|()| bytes)
}

/// Leaves the QPs in INIT, with nothing posted.
pub fn create_queues(regions: Regions, shape: Shape, transport: Transport) -> Result<Queues> {
    let (adapter, registered) = (regions.adapter().clone(), regions.bytes());
    Queues::create(regions, shape).map_err(|error| {
        Error::from(error).because_all(refusal(&adapter, &shape, transport, registered, error))
    })
}

fn check_size(adapter: &Adapter, &Config { settings, ib_port, .. }: &Config) -> Result<()> {
    let range =
        |min: i64, max: u32| Error::range("-s", (settings.size as i32).into(), min, max.into());
    if settings.service() == Service::Datagram {
        let mtu = adapter.port(ib_port).map(|port| port.active_mtu).map_err(|error| {
            let cause = missing_port(adapter, ib_port).unwrap_or(error.into());
            Kind::Device
                .because(cause)
                .then(format!("Unable to query port info for port {ib_port}"))
        })?;
        if settings.size > mtu {
            return Err(range(0, mtu).then(format!("Requested size larger than port MTU ({mtu})")));
        }
    } else if settings.size > MAX_SIZE {
        return Err(
            range(1, MAX_SIZE).then(LegacyLine::Verb(Verb::AllocBuffer.failed(libc::ENOMEM)))
        );
    }
    Ok(())
}

/// Refuses, as the originals do before creating anything, what the device says that it lacks.
fn check_features(
    adapter: &Adapter,
    &Settings { transport, features, size, .. }: &Settings,
) -> Result<()> {
    if features.unprotected && !unprotected_buffers_available() {
        let (device, feature) = ("this libibverbs".into(), Feature::UnprotectedMemory);
        return Err(Kind::Unsupported.because(Finding::Lacks { device, feature }));
    } else if !(features.on_demand() || features.timestamps || features.device_memory) {
        return Ok(());
    }
    let has = adapter.capabilities()?;
    let lacks = |feature: Feature| {
        Kind::Unsupported.because(Finding::Lacks { device: adapter.name(), feature })
    };
    let odp =
        if transport.receive_mode() == ReceiveMode::Shared { has.srq_odp } else { has.rc_odp };
    Err(if features.on_demand() && !odp {
        lacks(Feature::Odp).then(LegacyLine::NoOdp)
    } else if features.implicit_odp && !has.implicit_odp {
        lacks(Feature::ImplicitOdp).then("The device doesn't support implicit ODP")
    } else if features.timestamps && has.timestamp_mask == 0 {
        lacks(Feature::Timestamps).then("The device isn't completion timestamp capable")
    } else if features.device_memory && has.device_memory == 0 {
        lacks(Feature::DeviceMemory).then("Device doesn't support dm allocation")
    } else if let (true, Some(limit)) =
        (features.device_memory, beyond(adapter, Resource::DeviceMemory, size, has.device_memory))
    {
        Kind::Unsupported.because(limit).then("Device memory is insufficient")
    } else {
        return Ok(());
    })
}

fn beyond(
    adapter: &Adapter,
    resource: Resource,
    asked: u32,
    limit: impl Into<u64>,
) -> Option<Finding> {
    let (asked, limit) = (asked.into(), limit.into());
    (asked > limit).then(|| Finding::DeviceLimit { device: adapter.name(), resource, asked, limit })
}

fn missing_port(adapter: &Adapter, asked: u8) -> Option<Finding> {
    let (device, count) = (adapter.name(), adapter.capabilities().ok()?.ports);
    (!(1..=count).contains(&asked)).then_some(Finding::NoSuchPort { device, asked, count })
}

fn locked_memory(error: VerbError, needed: u64) -> Option<Finding> {
    let limit =
        os::locked_memory_limit().filter(|_| matches!(error.errno, libc::ENOMEM | libc::EPERM))?;
    Some(Finding::LockedMemory { limit, needed: needed.next_multiple_of(os::page_size() as u64) })
}

/// `needed` is all that the run would have had registered.
fn unregistered(error: VerbError, needed: u64) -> Error {
    Error::from(error).because_all(match (error.verb, needed) {
        (Verb::RegisterMr, 0) => {
            Some(Finding::Range { name: "-s".into(), value: 0, min: 1, max: MAX_SIZE.into() })
        }
        (Verb::RegisterMr, _) => locked_memory(error, needed),
        _ => None,
    })
}

fn refusal(
    adapter: &Adapter,
    shape: &Shape,
    transport: Transport,
    registered: u64,
    error: VerbError,
) -> Option<Finding> {
    let (has, device, locked) =
        (adapter.capabilities().ok()?, adapter.name(), locked_memory(error, registered));
    let no_such_transport = match error.errno {
        _ if adapter.is_iwarp() => Some(Finding::Iwarp { device }),
        _ if shape.new_send => Some(Finding::NoNewSend),
        libc::EOPNOTSUPP | libc::EINVAL | libc::ENOSYS => {
            Some(Finding::NoSuchTransport { device, transport: transport.to_string() })
        }
        _ => None,
    };
    let deepest = shape.receive_depth.max(shape.send_depth);
    match error.verb {
        Verb::CreateCq => {
            beyond(adapter, Resource::CqEntries, shape.cq_entries, has.max_cq_entries).or(locked)
        }
        Verb::CreateSrq => {
            beyond(adapter, Resource::SharedReceives, shape.receive_depth, has.max_srq_depth)
                .or(no_such_transport)
        }
        Verb::CreateQp => beyond(adapter, Resource::QueuedRequests, deepest, has.max_queue_depth)
            .or(locked)
            .or(no_such_transport),
        Verb::ToInit => missing_port(adapter, shape.port).or_else(|| {
            let (needed, pkeys) =
                (u32::from(shape.pkey_index) + 1, adapter.port(shape.port).ok()?.pkeys);
            beyond(adapter, Resource::PartitionKeys, needed, pkeys).or(no_such_transport)
        }),
        _ => None,
    }
}
