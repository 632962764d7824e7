//! The ways in which adapters differ, and the text that describes each.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    InfiniBand,
    /// RoCE with both v1 and v2.
    Roce,
    RoceV2Only,
    /// A link with no LID, and with one GID that every address must include.
    Unspecified,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Rc,
    Uc,
    Ud,
    Srd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    SharedReceives,
    ExtendedCq,
    ResizeCq,
    QueryQp,
    NewSend,
    NewSendOnUd,
    OnDemandPaging,
    ParentDomain,
    UnprotectedMemory,
    Atomics,
    AtomicWrite,
    MemoryWindows,
    Reregistration,
    Xrc,
    Multicast,
    RdmaOnSrd,
    DmaBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    GidRequired,
    SignalledOnly,
    SilentCreateQp,
    OneRequestPerBatch,
    WordCopies,
    ScatterToCqe,
    ReceivesFreedByPolling,
    InlineFlagIgnored,
    ResetOnlyFromError,
    ResetIsError,
    NoCompletionEvents,
    NoDeviceCopies,
}

#[derive(Clone, Copy)]
pub struct InlineRequest {
    pub bytes: u32,
    pub sges: u32,
    pub datagram: bool,
    /// The largest kind of request that the QP is made for. `ibv_post_send` can post every kind.
    pub largest: RequestKind,
}

/// The kinds of request, from the shortest header to the longest.
#[derive(Clone, Copy)]
pub enum RequestKind {
    Send,
    Rdma,
    Atomic,
    Window,
}

/// The inline space that `ibv_create_qp` and `ibv_query_qp` report, and that a post can use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InlineGrant {
    pub created: u32,
    pub queried: u32,
    pub usable: u32,
}

impl From<u32> for InlineGrant {
    fn from(bytes: u32) -> Self {
        Self { created: bytes, queried: bytes, usable: bytes }
    }
}

/// An adapter's rule for granting inline space. It returns `None` to refuse the QP.
pub type Inline = fn(InlineRequest) -> Option<InlineGrant>;

#[derive(Clone, Copy)]
pub enum Fact {
    /// The link types that the adapter can have. The first is the default.
    Links(&'static [Link]),
    Transports(&'static [Transport]),
    Inline(&'static str, Inline),
    Sges(u32),
    QueueDepth(u32),
    /// Depths are rounded up to a power of two, and to at least this.
    RoundedDepths(u32),
    Reads {
        max_dest_rd_atomic: u8,
        max_rd_atomic: u8,
    },
    Timestamps {
        bits: u32,
    },
    DeviceMemory(usize),
    Vendor(u32),
    Has(Feature),
    Quirk(Quirk),
}

/// The limits, features and quirks of a device.
#[derive(Clone, Copy, Debug)]
pub struct Behaviour {
    pub links: &'static [Link],
    pub transports: &'static [Transport],
    pub inline: Inline,
    pub sges: u32,
    pub queue_depth: u32,
    pub least_depth: Option<u32>,
    pub max_dest_rd_atomic: u8,
    pub max_rd_atomic: u8,
    pub timestamp_mask: u64,
    pub device_memory: usize,
    pub vendor: u32,
    pub(crate) features: u32,
    pub(crate) quirks: u32,
}

impl Behaviour {
    /// The behaviour of sim0 when it imitates no adapter.
    pub const SIM0: Self = Self {
        links: &[Link::InfiniBand, Link::Roce],
        transports: &[Transport::Rc, Transport::Uc, Transport::Ud],
        // As on most devices, inline data can have the room of the scatter list.
        inline: |asked| (asked.bytes <= 1024).then(|| asked.bytes.max(asked.sges * 16).into()),
        sges: 16,
        queue_depth: 1 << 15,
        least_depth: None,
        max_dest_rd_atomic: 16,
        max_rd_atomic: 16,
        timestamp_mask: u64::MAX >> 1,
        device_memory: 16 << 20,
        // The vendor id is the start of sim0's GUID, which is locally administered.
        vendor: 0x02_7369,
        features: u32::MAX,
        quirks: 0,
    };

    #[inline]
    pub fn has(&self, feature: Feature) -> bool {
        self.features >> feature as u32 & 1 != 0
    }

    #[inline]
    pub fn does(&self, quirk: Quirk) -> bool {
        self.quirks >> quirk as u32 & 1 != 0
    }

    /// Returns the adapter's RoCE link type if `roce` is set, and otherwise InfiniBand, if it has
    /// that.
    pub fn link(&self, roce: bool) -> Option<Link> {
        let fits = |link: &Link| if roce { link.is_roce() } else { *link == Link::InfiniBand };
        self.links.iter().copied().find(fits)
    }

    pub(crate) fn with(self, fact: Fact) -> Self {
        match fact {
            Fact::Links(links) => Self { links, ..self },
            Fact::Transports(transports) => Self { transports, ..self },
            Fact::Inline(_, inline) => Self { inline, ..self },
            Fact::Sges(sges) => Self { sges, ..self },
            Fact::QueueDepth(queue_depth) => Self { queue_depth, ..self },
            Fact::RoundedDepths(least) => Self { least_depth: Some(least), ..self },
            Fact::Reads { max_dest_rd_atomic, max_rd_atomic } => {
                Self { max_dest_rd_atomic, max_rd_atomic, ..self }
            }
            Fact::Timestamps { bits } => Self { timestamp_mask: (1 << bits) - 1, ..self },
            Fact::DeviceMemory(device_memory) => Self { device_memory, ..self },
            Fact::Vendor(vendor) => Self { vendor, ..self },
            Fact::Has(feature) => Self { features: self.features | 1 << feature as u32, ..self },
            Fact::Quirk(quirk) => Self { quirks: self.quirks | 1 << quirk as u32, ..self },
        }
    }
}

impl Link {
    pub fn is_roce(self) -> bool {
        matches!(self, Self::Roce | Self::RoceV2Only)
    }
}

impl Fact {
    pub(crate) fn replaces(&self, other: &Self) -> bool {
        !matches!(self, Self::Has(_) | Self::Quirk(_))
            && std::mem::discriminant(self) == std::mem::discriminant(other)
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Links(links) => {
                let words = links.iter().map(|link| match link {
                    Link::InfiniBand => "InfiniBand",
                    Link::Roce => "RoCE v1 and v2",
                    Link::RoceV2Only => "RoCE v2",
                    Link::Unspecified => "unspecified, with no LID and one GID",
                });
                write!(out, "link: {}", words.collect::<Vec<_>>().join(", or "))
            }
            Self::Transports(all) => {
                let words: String =
                    all.iter().map(|one| format!(" {one:?}").to_uppercase()).collect();
                write!(out, "transports:{words}")
            }
            Self::Inline(words, _) => write!(out, "inline: {words}"),
            Self::Sges(count) => write!(out, "{count} scatter entries"),
            Self::QueueDepth(depth) => write!(out, "at most {depth} requests in a queue"),
            Self::RoundedDepths(least) => {
                write!(out, "depths round up to a power of two, from {least}")
            }
            Self::Reads { max_dest_rd_atomic, max_rd_atomic } => write!(
                out,
                "outstanding reads: {max_dest_rd_atomic} as responder, {max_rd_atomic} as requester"
            ),
            Self::Timestamps { bits } => write!(out, "completion timestamps of {bits} bits"),
            Self::DeviceMemory(bytes) => write!(out, "{} KiB of device memory", bytes >> 10),
            Self::Vendor(id) => write!(out, "vendor id {id:#x}"),
            Self::Has(feature) => out.write_str(match feature {
                Feature::SharedReceives => "shared receive queues",
                Feature::ExtendedCq => "extended CQs",
                Feature::ResizeCq => "ibv_resize_cq",
                Feature::QueryQp => "ibv_query_qp",
                Feature::NewSend => "ibv_wr_* on connected QPs",
                Feature::NewSendOnUd => "ibv_wr_* on UD",
                Feature::OnDemandPaging => "on-demand paging, implicit too",
                Feature::ParentDomain => "parent domains",
                Feature::UnprotectedMemory => "unprotected memory for a confidential guest",
                Feature::Atomics => "atomics",
                Feature::Multicast => "multicast",
                Feature::RdmaOnSrd => "RDMA write and read on SRD",
                Feature::Xrc => "XRC",
                Feature::AtomicWrite => "atomic writes",
                Feature::MemoryWindows => "memory windows",
                Feature::Reregistration => "ibv_rereg_mr",
                Feature::DmaBuf => "ibv_reg_dmabuf_mr",
            }),
            Self::Quirk(quirk) => out.write_str(match quirk {
                Quirk::GidRequired => "an address without a GID: EINVAL",
                Quirk::SignalledOnly => "an unsignalled send: EINVAL",
                Quirk::SilentCreateQp => "ibv_create_qp fails without setting errno",
                Quirk::OneRequestPerBatch => "all but the last request of an ibv_wr_* batch fail",
                Quirk::WordCopies => "device memory is copied in aligned 4-byte words",
                Quirk::ScatterToCqe => "a receive of up to 32 bytes is copied to its SGE's address",
                Quirk::ReceivesFreedByPolling => {
                    "a receive keeps its entry until its completion is polled"
                }
                Quirk::ResetOnlyFromError => "resetting a QP that is not in error: EINVAL",
                Quirk::ResetIsError => "a QP that is reset stays in the error state",
                Quirk::NoCompletionEvents => "a CQ with a completion channel: EOPNOTSUPP",
                Quirk::NoDeviceCopies => "device memory has no functions that copy to or from it",
                Quirk::InlineFlagIgnored => "IBV_SEND_INLINE is ignored, so the lkey must be valid",
            }),
        }
    }
}
