//! Creating regions and queues, and asking the device why it refuses.

use crate::diagnosis::{
    Error, Feature, Finding, Kind, LegacyLine, Resource, Result, Verb, VerbError,
};
use crate::locked_memory;
use crate::settings::{Config, MAX_SIZE, Op, Service, Settings, Transport};
use crate::verbs::{
    Adapter, Queues, Regions, Rights, Shape, XrcDomain, unprotected_buffers_available,
};

/// One send at a time is outstanding. The rest is for devices that free an entry only some time
/// after its completion.
const SEND_DEPTH: u32 = 4;

pub fn pingpong_shape(config: &Config) -> Shape {
    shape_for(Op::Send, config)
}

/// Of a pingpong whose messages go by `op`.
pub fn shape_for(op: Op, config: &Config) -> Shape {
    let settings = &config.settings;
    // Inline data saves the device a fetch. With more than this, a request is too long for mlx5's
    // fast doorbell, which takes 256 bytes with the headers.
    let most_inline = match (op, settings.service()) {
        (Op::Read | Op::FetchAdd | Op::CompareSwap, _) => 0,
        (Op::Write, _) if settings.transport == Transport::Xrc => 204,
        (Op::Write, _) => 220,
        (Op::Send, _) if settings.transport == Transport::Xrc => 220,
        (Op::Send, Service::Datagram) => 188,
        (Op::Send, _) => 236,
    };
    Shape {
        service: settings.service(),
        shared_queues: matches!(settings.transport, Transport::Srq | Transport::Xrc).into(),
        xrc: (settings.transport == Transport::Xrc).then_some(XrcDomain::Private),
        qps: settings.qps as usize,
        op,
        rights: Rights::NONE,
        port: config.ib_port,
        pkey_index: settings.pkey_index,
        send_depth: SEND_DEPTH,
        spare_sends: SEND_DEPTH - 1,
        receive_depth: settings.rx_depth,
        cq_entries: settings.rx_depth.saturating_add(settings.qps),
        inline_wish: if settings.size <= most_inline { settings.size } else { 0 },
        exact_inline: settings.tuning.inline,
        events: settings.events,
        timestamps: settings.features.timestamps,
        new_send: settings.features.new_send,
        immediates: op == Op::Write,
    }
}

/// With one slot, for a received message and its header.
pub fn create_regions(adapter: &Adapter, config: &Config) -> Result<Regions> {
    create_open_regions(adapter, config, Rights::NONE)
}

/// The same, and the peer has `rights` over that slot.
pub fn create_open_regions(adapter: &Adapter, config: &Config, rights: Rights) -> Result<Regions> {
    check_size(adapter, config)?;
    check_features(adapter, &config.settings)?;
    let fill =
        if matches!(config.settings.transport, Transport::Srq | Transport::Xrc) { 0 } else { 0x7b };
    Regions::new(adapter, config, fill, rights).map_err(|error| {
        let refused = Verb::AllocParentDomain.failed(libc::EOPNOTSUPP);
        let (device, feature) = (adapter.name(), Feature::UnprotectedDomain);
        let lacking = error.has(&refused.into()).then_some(Finding::Lacks { device, feature });
        error.because_all(lacking)
    })
}

/// The line that the originals print, and go on, if -P fails.
pub fn prefetch(regions: &Regions, settings: &Settings) -> Option<String> {
    let error = settings.features.prefetch.then(|| regions.prefetch())?.err()?;
    LegacyLine::Verb(error).words(settings.transport.dialect())
}

/// Leaves the QPs in INIT, with nothing posted.
pub fn create_queues(regions: Regions, shape: Shape, transport: Transport) -> Result<Queues> {
    let (adapter, registered) = (regions.adapter().clone(), regions.bytes());
    if shape.rights.and(shape.op).atomic && !adapter.capabilities()?.atomics {
        let (device, feature) = (adapter.name(), Feature::Atomics);
        return Err(Kind::Unsupported.because(Finding::Lacks { device, feature }));
    }
    let queues = Queues::create(regions, shape).map_err(|error| {
        let lacking = || lacking(&adapter, shape, transport, error);
        let locked = locked_memory::blame(error, registered);
        Error::from(error).because_all(exceeded(&adapter, &shape, error.verb).or(
            match error.verb {
                Verb::CreateCq => locked,
                Verb::CreateQp => locked.or_else(lacking),
                Verb::CreateSrq | Verb::OpenXrcd | Verb::CreateTarget | Verb::ToInit => lacking(),
                _ => None,
            },
        ))
    })?;
    match shape.exact_inline.filter(|&bytes| bytes > 0 && !queues.fits_inline(0, bytes)) {
        Some(bytes) => {
            Err(Kind::Unsupported.because(Finding::NoInline { device: adapter.name(), bytes }))
        }
        None => Ok(queues),
    }
}

/// What the device may lack, to refuse `shape` so.
fn lacking(
    adapter: &Adapter,
    shape: Shape,
    transport: Transport,
    error: VerbError,
) -> Option<Finding> {
    let creates = |new_send| {
        let regions = Regions::new(adapter, &Config::new(Transport::Rc), 0, Rights::NONE);
        regions.is_ok_and(|regions| {
            Queues::create(regions, Shape { new_send, op: Op::Send, rights: Rights::NONE, ..shape })
                .is_ok()
        })
    };
    let (device, transport) = (adapter.name(), transport.to_string());
    if shape.new_send && shape.rights.and(shape.op) != Rights::NONE && creates(true) {
        Some(Finding::Lacks { device, feature: Feature::OneSided })
    } else if shape.new_send && creates(false) {
        Some(Finding::NoNewSend)
    } else {
        let unknown = matches!(error.errno, 0 | libc::EOPNOTSUPP | libc::EINVAL | libc::ENOSYS);
        unknown.then_some(Finding::NoSuchTransport { device, transport })
    }
}

/// The limit of the device that `verb` may have met.
fn exceeded(adapter: &Adapter, shape: &Shape, verb: Verb) -> Option<Finding> {
    let (has, deepest) = (
        adapter.capabilities().ok()?,
        shape.receive_depth.max(shape.send_depth - shape.spare_sends),
    );
    let (resource, asked, limit) = match verb {
        Verb::CreateCq => (Resource::CqEntries, shape.cq_entries, has.max_cq_entries),
        Verb::CreateSrq if has.max_srq_depth == 0 => return None,
        Verb::CreateSrq => (Resource::SharedReceives, shape.receive_depth, has.max_srq_depth),
        Verb::CreateQp => (Resource::QueuedRequests, deepest, has.max_queue_depth),
        Verb::ToInit | Verb::TargetToInit => match adapter.port(shape.port) {
            Ok(port) => {
                (Resource::PartitionKeys, u32::from(shape.pkey_index) + 1, port.pkeys.into())
            }
            Err(_) => return missing_port(adapter, shape.port),
        },
        _ => return None,
    };
    let (device, asked, limit) = (adapter.name(), asked.into(), limit.into());
    (asked > limit).then_some(Finding::DeviceLimit { device, resource, asked, limit })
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
fn check_features(adapter: &Adapter, settings: &Settings) -> Result<()> {
    let Settings { transport, features, size, .. } = *settings;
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
    let odp = match transport {
        Transport::Srq => has.srq_odp,
        Transport::Xrc => has.xrc_odp,
        _ => has.rc_odp,
    };
    Err(if features.on_demand() && !odp {
        lacks(Feature::Odp).then(LegacyLine::NoOdp)
    } else if features.implicit_odp && !has.implicit_odp {
        lacks(Feature::ImplicitOdp).then("The device doesn't support implicit ODP")
    } else if features.timestamps && has.timestamp_mask == 0 {
        lacks(Feature::Timestamps).then("The device isn't completion timestamp capable")
    } else if features.device_memory && has.device_memory == 0 {
        lacks(Feature::DeviceMemory).then("Device doesn't support dm allocation")
    } else if features.device_memory && has.device_memory < size.into() {
        let (resource, asked, limit) = (Resource::DeviceMemory, size.into(), has.device_memory);
        let finding = Finding::DeviceLimit { device: adapter.name(), resource, asked, limit };
        Kind::Unsupported.because(finding).then("Device memory is insufficient")
    } else {
        return Ok(());
    })
}

pub fn check_port(adapter: &Adapter, number: u8) -> Result<()> {
    let explain = |error| Error::from(error).because_all(missing_port(adapter, number));
    adapter.port(number).map(drop).map_err(explain)
}

fn missing_port(adapter: &Adapter, asked: u8) -> Option<Finding> {
    let (device, count) = (adapter.name(), adapter.capabilities().ok()?.ports);
    (!(1..=count).contains(&asked)).then_some(Finding::NoSuchPort { device, asked, count })
}
