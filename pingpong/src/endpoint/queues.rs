//! Creating queues, and asking the device why it refuses them.

use super::port::missing_port;
use crate::diagnosis::{Error, Feature, Finding, Kind, Resource, Result, Verb, VerbError};
use crate::settings::{Memory, Op, Settings, Transport};
use crate::verbs::{Adapter, Queues, Regions, Rights, Shape, Slots, XrcDomain};
use crate::{locked_memory, rdma_cgroup};

/// A pingpong has one send outstanding. The other entries are for devices that free an entry only
/// some time after its completion.
const SEND_DEPTH: u32 = 4;

/// The queues of a pingpong on that `port`, whose messages go by `op`.
pub fn queue_shape(op: Op, port: u8, settings: &Settings) -> Shape {
    let caps = settings.caps();
    let fits_inline = settings.memory != Memory::Gpu && settings.size <= most_inline(op, settings);
    Shape {
        qp_type: caps.qp_type,
        shared_queues: if caps.srq { 1 } else { 0 },
        xrc: caps.xrc.then_some(XrcDomain::Private),
        qps: settings.qps as usize,
        op,
        rights: Rights::NONE,
        port,
        pkey_index: settings.pkey_index,
        send_depth: SEND_DEPTH,
        spare_sends: SEND_DEPTH - 1,
        receive_depth: settings.rx_depth,
        cq_entries: settings.rx_depth.saturating_add(settings.qps),
        inline_wish: if fits_inline { settings.size } else { 0 },
        exact_inline: settings.tuning.inline,
        events: settings.events,
        timestamps: settings.features.timestamps,
        // `ibv_post_send` cannot give a write a datagram's address.
        new_send: settings.features.new_send || caps.has_longer_writes_than_sends(),
        immediates: op == Op::Write,
    }
}

/// Inline data saves the device a fetch. With more than this, a request is too long for mlx5's
/// fast doorbell, which takes 256 bytes with the headers.
fn most_inline(op: Op, settings: &Settings) -> u32 {
    const AFTER_COMMON_HEADERS: u32 = 236;
    const REMOTE_ADDRESS: u32 = 16;
    const REMOTE_SRQ: u32 = 16;
    const ADDRESS_VECTOR: u32 = 48;
    if op.fetches() || op == Op::Write && !settings.caps().connected {
        return 0;
    }
    let mut bytes = AFTER_COMMON_HEADERS;
    if op == Op::Write {
        bytes -= REMOTE_ADDRESS;
    }
    if settings.caps().xrc {
        bytes -= REMOTE_SRQ;
    }
    if !settings.caps().connected {
        bytes -= ADDRESS_VECTOR;
    }
    bytes
}

/// Leaves the QPs in INIT, with nothing posted.
pub fn create_queues(regions: Regions, shape: Shape, transport: Transport) -> Result<Queues> {
    let adapter = regions.adapter().clone();
    let registered = regions.bytes();
    if shape.rights.and(shape.op).atomic && !adapter.capabilities()?.atomics {
        let finding = Finding::Lacks { device: adapter.name(), feature: Feature::Atomics };
        return Err(Kind::Unsupported.because(finding));
    }
    let queues = Queues::create(regions, shape).map_err(|error| {
        let lacking = || lacking(&adapter, shape, transport, error);
        let cause = exceeded(&adapter, &shape, error.verb).or_else(|| match error.verb {
            Verb::CreateCq if shape.events && !adapter.has_completion_events() => {
                Some(Finding::Lacks { device: adapter.name(), feature: Feature::Events })
            }
            Verb::CreateCq => locked_memory::blame(error, registered),
            Verb::CreateQp => locked_memory::blame(error, registered).or_else(lacking),
            Verb::CreateSrq | Verb::OpenXrcd | Verb::CreateTarget | Verb::ToInit => lacking(),
            _ => None,
        });
        let cause = cause.or_else(|| rdma_cgroup::blame(error, &adapter.name()));
        Error::from(error).because_all(cause)
    })?;
    match shape.exact_inline {
        Some(bytes @ 1..) if !queues.fits_inline(0, bytes) => {
            Err(Kind::Unsupported.because(Finding::NoInline { device: adapter.name(), bytes }))
        }
        _ => Ok(queues),
    }
}

/// Finds what the device may lack, by asking it for less than the `shape` that it has refused.
fn lacking(
    adapter: &Adapter,
    shape: Shape,
    transport: Transport,
    error: VerbError,
) -> Option<Finding> {
    let creates_for_sends = |new_send| {
        let shape = Shape { new_send, op: Op::Send, rights: Rights::NONE, ..shape };
        Regions::new(adapter, Memory::Pinned)
            .and_then(|regions| regions.begin(Slots::first(&Settings::default()), 0, Rights::NONE))
            .is_ok_and(|regions| Queues::create(regions, shape).is_ok())
    };
    let device = adapter.name();
    let is_one_sided = shape.rights.and(shape.op) != Rights::NONE;
    if shape.new_send && is_one_sided && creates_for_sends(true) {
        Some(Finding::Lacks { device, feature: Feature::OneSided })
    } else if shape.new_send && creates_for_sends(false) {
        Some(Finding::NoNewSend)
    } else if matches!(error.errno, 0 | libc::EOPNOTSUPP | libc::EINVAL | libc::ENOSYS) {
        Some(Finding::NoSuchTransport { device, transport: transport.to_string() })
    } else {
        None
    }
}

/// Finds the limit of the device that `verb` may have met.
fn exceeded(adapter: &Adapter, shape: &Shape, verb: Verb) -> Option<Finding> {
    let has = adapter.capabilities().ok()?;
    let deepest = shape.receive_depth.max(shape.send_depth - shape.spare_sends);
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
    (asked > limit).then(|| Finding::DeviceLimit {
        device: adapter.name(),
        resource,
        asked: asked.into(),
        limit: limit.into(),
    })
}
