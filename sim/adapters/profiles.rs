//! Each adapter's facts. `P/` is `providers/` of rdma-core 65, and `K/` is `drivers/infiniband/` of
//! Linux 6.12. Nothing here was seen on hardware.

use crate::Fact::{self, *};
use crate::Feature::*;
use crate::Link::*;
use crate::Quirk::*;
use crate::Transport::*;
use crate::{Behaviour, InlineGrant, InlineRequest, RequestKind};

/// The source of a fact that firmware sets, or whose driver is newer than Linux 6.12. Such facts
/// have commonly seen values.
const ASSUMED: &str = "assumed";

type Facts = &'static [(Fact, &'static str)];

pub struct Profile {
    pub name: &'static str,
    pub product: &'static str,
    /// The facts of the profile that this one extends. Its `own` facts add to them or replace them.
    base: Facts,
    own: Facts,
}

impl Profile {
    pub fn named(name: &str) -> Option<&'static Self> {
        PROFILES.iter().find(|profile| profile.name == name)
    }

    /// Returns each fact with the source file that it was read in.
    pub fn facts(&self) -> impl Iterator<Item = &'static (Fact, &'static str)> {
        let replaced = |(fact, _): &&(Fact, _)| self.own.iter().any(|(own, _)| own.replaces(fact));
        self.base.iter().filter(move |entry| !replaced(entry)).chain(self.own)
    }

    /// Where the profile has no fact, a limit is sim0's and a feature is absent.
    pub fn behaviour(&self) -> Behaviour {
        let bare =
            Behaviour { features: 0, timestamp_mask: 0, device_memory: 0, ..Behaviour::SIM0 };
        self.facts().fold(bare, |behaviour, (fact, _)| behaviour.with(*fact))
    }
}
const fn profile(name: &'static str, product: &'static str, own: Facts) -> Profile {
    Profile { name, product, base: &[], own }
}

pub const PROFILES: &[Profile] = &[
    profile("mlx5", "NVIDIA ConnectX-4 and later", MLX5),
    Profile {
        base: MLX5,
        ..profile("mlx5-vf", "an mlx5 virtual function, on InfiniBand", MLX5_VF)
    },
    profile("mlx4", "NVIDIA ConnectX-3 Pro", MLX4),
    Profile { base: EFA, ..profile("efa", "AWS Elastic Fabric Adapter", EFA_WITH_RDMA) },
    Profile { base: EFA, ..profile("efa-1", "the first Elastic Fabric Adapter", FIRST_EFA) },
    profile("irdma", "Intel E810, as RoCE", IRDMA),
    profile("bnxt_re", "Broadcom NetXtreme-E", BNXT_RE),
    Profile { base: BNXT_RE, ..profile("bnxt_re-p7", "Broadcom Thor 2", BNXT_RE_P7) },
    profile("hns", "HiSilicon HIP09, with an rdma-core older than 46", HNS),
    profile("qedr", "Marvell FastLinQ, as RoCE", QEDR),
    profile("mana", "Microsoft Azure Network Adapter", MANA),
    profile("ionic", "AMD Pensando", IONIC),
    profile("hfi1", "Cornelis Omni-Path", HFI1),
];

fn as_asked<const MOST: u32>(asked: InlineRequest) -> Option<InlineGrant> {
    (asked.bytes <= MOST).then(|| asked.bytes.into())
}

/// Grants the room of the smallest stride that has enough. Strides are powers of two from 64 to
/// `longest`.
fn by_stride(asked: InlineRequest, longest: u32, room: impl Fn(u32) -> u32) -> Option<InlineGrant> {
    let mut rooms = (6..=longest.ilog2()).map(|bits| room(1 << bits));
    rooms.find(|&room| room >= asked.bytes.max(1)).map(Into::into)
}

const MLX5: Facts = &[
    (Links(&[InfiniBand, Roce]), "K/hw/mlx5/main.c"),
    (Transports(&[Rc, Uc, Ud]), "P/mlx5/verbs.c"),
    (
        Inline("rounds up, so 0 gives 60; above 828, or 956 on UD, EINVAL", mlx5_inline),
        "P/mlx5/verbs.c",
    ),
    (Sges(30), ASSUMED),
    (RoundedDepths(1), "P/mlx5/verbs.c"),
    (Timestamps { bits: 63 }, "K/hw/mlx5/main.c"),
    (DeviceMemory(128 << 10), ASSUMED),
    (Quirk(WordCopies), "P/mlx5/verbs.c"),
    (Quirk(ScatterToCqe), "P/mlx5/cq.c"),
    (Quirk(ReceivesFreedByPolling), "P/mlx5/cq.c"),
    (Has(SharedReceives), "P/mlx5/mlx5.c"),
    (Has(ExtendedCq), "P/mlx5/mlx5.c"),
    (Has(ResizeCq), "P/mlx5/mlx5.c"),
    (Has(QueryQp), "P/mlx5/mlx5.c"),
    (Has(Atomics), "P/mlx5/qp.c"),
    (Has(NewSend), "P/mlx5/qp.c"),
    (Has(NewSendOnUd), "P/mlx5/qp.c"),
    (Has(OnDemandPaging), "K/hw/mlx5/odp.c"),
    (Has(ParentDomain), "P/mlx5/mlx5.c"),
    (Has(UnprotectedMemory), "P/mlx5/verbs.c"),
    (Has(MemoryWindows), "P/mlx5/mlx5.c"),
    (Has(Reregistration), "P/mlx5/mlx5.c"),
    (Has(Xrc), "P/mlx5/mlx5.c"),
    (Has(Multicast), "P/mlx5/mlx5.c"),
    (Has(DmaBuf), "P/mlx5/mlx5.c"),
];

/// An mlx5 request consists of 64-byte blocks, and we assume that the firmware allows 16.
fn mlx5_inline(asked: InlineRequest) -> Option<InlineGrant> {
    let headers = match asked.largest {
        _ if asked.datagram => 64,
        RequestKind::Send => 16,
        RequestKind::Rdma => 32,
        RequestKind::Atomic => 48,
        RequestKind::Window => 192,
    };
    let data = asked.bytes.saturating_add(4).max(asked.sges * 16).min(1024);
    let total = (headers + data).next_multiple_of(64);
    (total <= 1024).then(|| (total - headers - 4).into())
}

const MLX5_VF: Facts =
    &[(Links(&[InfiniBand]), "K/hw/mlx5/main.c"), (Quirk(GidRequired), "K/core/verbs.c")];

const MLX4: Facts = &[
    (Links(&[InfiniBand, Roce]), "K/hw/mlx4/main.c"),
    (Transports(&[Rc, Uc, Ud]), "P/mlx4/verbs.c"),
    (
        Inline("rounds up, so 0 gives 28, or 60 on UD; above about 900, EINVAL", mlx4_inline),
        "P/mlx4/qp.c",
    ),
    (Sges(32), ASSUMED),
    (QueueDepth(16351), ASSUMED),
    (Timestamps { bits: 48 }, "K/hw/mlx4/main.c"),
    (Has(SharedReceives), "P/mlx4/mlx4.c"),
    (Has(ExtendedCq), "P/mlx4/mlx4.c"),
    (Has(ResizeCq), "P/mlx4/mlx4.c"),
    (Has(QueryQp), "P/mlx4/mlx4.c"),
    (Has(Atomics), "P/mlx4/qp.c"),
    (Has(MemoryWindows), "P/mlx4/mlx4.c"),
    (Has(Reregistration), "P/mlx4/mlx4.c"),
    (Has(Xrc), "P/mlx4/mlx4.c"),
    (Has(Multicast), "P/mlx4/mlx4.c"),
];

/// On mlx4, each 64 bytes of inline data have a header of their own.
fn mlx4_inline(asked: InlineRequest) -> Option<InlineGrant> {
    by_stride(asked, 1024, |stride| {
        let data = stride - if asked.datagram { 64 } else { 32 };
        data - 4 * data.div_ceil(64)
    })
}

const EFA: Facts = &[
    (Links(&[Unspecified]), "K/hw/efa/efa_verbs.c"),
    (Transports(&[Ud, Srd]), "P/efa/verbs.c"),
    (Inline("as asked; above 32, EINVAL", as_asked::<32>), "P/efa/verbs.c"),
    (Sges(2), ASSUMED),
    (RoundedDepths(1), "P/efa/verbs.c"),
    (Reads { max_dest_rd_atomic: 0, max_rd_atomic: 0 }, "K/hw/efa/efa_verbs.c"),
    (Quirk(SignalledOnly), "P/efa/verbs.c"),
    (Has(ExtendedCq), "P/efa/efa.c"),
    (Has(QueryQp), "P/efa/efa.c"),
    (Has(NewSendOnUd), "P/efa/verbs.c"),
    (Has(ParentDomain), "P/efa/efa.c"),
    (Has(DmaBuf), "P/efa/efa.c"),
];

const EFA_WITH_RDMA: Facts = &[(Has(RdmaOnSrd), "P/efa/verbs.c")];

const FIRST_EFA: Facts = &[(Quirk(NoCompletionEvents), "P/efa/verbs.c")];

const IRDMA: Facts = &[
    (Links(&[RoceV2Only]), "K/hw/irdma/verbs.c"),
    (Transports(&[Rc, Ud]), "P/irdma/uverbs.c"),
    (Inline("as asked; above 101, EINVAL", as_asked::<101>), "P/irdma/user.h"),
    (Sges(13), "P/irdma/user.h"),
    (Reads { max_dest_rd_atomic: 127, max_rd_atomic: 255 }, "K/hw/irdma/icrdma_hw.h"),
    (Timestamps { bits: 17 }, "K/hw/irdma/verbs.c"),
    (Quirk(ResetIsError), "K/hw/irdma/verbs.c"),
    (Has(ExtendedCq), "P/irdma/umain.c"),
    (Has(ResizeCq), "P/irdma/umain.c"),
    (Has(QueryQp), "P/irdma/umain.c"),
    (Has(MemoryWindows), "P/irdma/umain.c"),
    (Has(Reregistration), "P/irdma/umain.c"),
    (Has(Multicast), "P/irdma/umain.c"),
    (Has(DmaBuf), "P/irdma/umain.c"),
];

const BNXT_RE: Facts = &[
    (Links(&[Roce]), "K/hw/bnxt_re/ib_verbs.c"),
    (Transports(&[Rc, Ud]), "P/bnxt_re/verbs.c"),
    (Inline("as asked; above 96, refused", as_asked::<96>), "P/bnxt_re/verbs.c"),
    (Sges(6), "P/bnxt_re/bnxt_re-abi.h"),
    (Vendor(0x14e4), "K/hw/bnxt_re/ib_verbs.c"),
    (Quirk(SilentCreateQp), "P/bnxt_re/verbs.c"),
    (Quirk(OneRequestPerBatch), "P/bnxt_re/verbs.c"),
    (Has(SharedReceives), "P/bnxt_re/main.c"),
    (Has(ResizeCq), "P/bnxt_re/main.c"),
    (Has(QueryQp), "P/bnxt_re/main.c"),
    (Has(DmaBuf), "P/bnxt_re/main.c"),
    (Has(Atomics), "P/bnxt_re/verbs.c"),
    (Has(NewSend), "P/bnxt_re/verbs.c"),
    (Has(NewSendOnUd), "P/bnxt_re/verbs.c"),
];

/// Its requests vary in size.
const BNXT_RE_P7: Facts = &[
    (Inline("as asked; above 208, refused", as_asked::<208>), "P/bnxt_re/verbs.c"),
    (Sges(13), "K/hw/bnxt_re/qplib_sp.h"),
    (Reads { max_dest_rd_atomic: 126, max_rd_atomic: 126 }, "K/hw/bnxt_re/qplib_sp.h"),
];

const HNS: Facts = &[
    (Links(&[Roce]), "K/hw/hns/hns_roce_main.c"),
    (Transports(&[Rc, Ud]), "P/hns/hns_roce_u_verbs.c"),
    (
        Inline("a power of two up to 1024; a post above 32, or 16 on UD, EINVAL", hns_inline),
        "P/hns, before 2aff0d550",
    ),
    (RoundedDepths(64), "P/hns/hns_roce_u.h"),
    (Has(SharedReceives), "P/hns/hns_roce_u.c"),
    (Has(ExtendedCq), "P/hns/hns_roce_u.c"),
    (Has(QueryQp), "P/hns/hns_roce_u.c"),
    (Has(Atomics), "P/hns/hns_roce_u_hw_v2.c"),
    (Has(NewSend), "P/hns/hns_roce_u_hw_v2.c"),
    (Has(NewSendOnUd), "P/hns/hns_roce_u_hw_v2.c"),
    (Has(Reregistration), "P/hns/hns_roce_u.c"),
    (Has(Xrc), "P/hns/hns_roce_u.c"),
];

/// On hns, a post can use only the room of the scatter list, whatever was granted.
fn hns_inline(asked: InlineRequest) -> Option<InlineGrant> {
    let granted = if asked.bytes == 0 { 0 } else { asked.bytes.min(1024).next_power_of_two() };
    let entries =
        if asked.datagram { asked.sges.max(1) } else { asked.sges.saturating_sub(2).max(2) };
    Some(InlineGrant { usable: granted.min(entries * 16), ..granted.into() })
}

const QEDR: Facts = &[
    (Links(&[Roce]), "K/hw/qedr/main.c"),
    (Transports(&[Rc]), "K/hw/qedr/verbs.c"),
    (
        Inline("256, which only ibv_query_qp reports; above 256, EINVAL", qedr_inline),
        "K/hw/qedr/verbs.c",
    ),
    (Sges(4), "P/qedr/rdma_common.h"),
    (Quirk(ResetOnlyFromError), "P/qedr/qelr_verbs.c"),
    (Has(SharedReceives), "P/qedr/qelr_main.c"),
    (Has(QueryQp), "P/qedr/qelr_main.c"),
    (Has(Atomics), "P/qedr/qelr_verbs.c"),
    (Has(Xrc), "P/qedr/qelr_main.c"),
];

fn qedr_inline(asked: InlineRequest) -> Option<InlineGrant> {
    (asked.bytes <= 256).then(|| InlineGrant { created: asked.bytes, ..256.into() })
}

const MANA: Facts = &[
    (Links(&[RoceV2Only]), "K/hw/mana/main.c"),
    (Transports(&[Rc]), "P/mana/qp.c"),
    (Inline("as asked, unchecked", as_asked::<{ u32::MAX }>), "P/mana/qp.c"),
    (Vendor(0x1414), ASSUMED),
    (DeviceMemory(128 << 10), ASSUMED),
    (Quirk(NoDeviceCopies), "P/mana/mana.c"),
    (Quirk(InlineFlagIgnored), "P/mana/wr.c"),
    (Has(ParentDomain), "P/mana/mana.c"),
    (Has(DmaBuf), "P/mana/mana.c"),
    (Has(MemoryWindows), "P/mana/mana.c"),
];

const IONIC: Facts = &[
    (Links(&[RoceV2Only]), ASSUMED),
    (Transports(&[Rc, Ud]), "P/ionic/ionic_verbs.c"),
    (
        Inline("a power of two less 32, so 0 gives 32; above 992, EINVAL", ionic_inline),
        "P/ionic/ionic_fw.h",
    ),
    (Timestamps { bits: 48 }, ASSUMED),
    (Has(ExtendedCq), "P/ionic/ionic_verbs.c"),
    (Has(QueryQp), "P/ionic/ionic_verbs.c"),
    (Has(DmaBuf), "P/ionic/ionic_verbs.c"),
    (Has(Atomics), "P/ionic/ionic_verbs.c"),
    (Has(NewSend), "P/ionic/ionic.h"),
    (Has(ParentDomain), "P/ionic/ionic_verbs.c"),
    (Has(MemoryWindows), "P/ionic/ionic_verbs.c"),
];

/// On ionic, the firmware sets the longest stride, and we assume 1024.
fn ionic_inline(asked: InlineRequest) -> Option<InlineGrant> {
    by_stride(asked, 1024, |stride| stride - 32)
}

const HFI1: Facts = &[
    (Links(&[InfiniBand]), "K/hw/hfi1/verbs.c"),
    (Transports(&[Rc, Uc, Ud]), "K/sw/rdmavt/qp.c"),
    (Inline("0, whatever is asked", |_| Some(0.into())), "K/sw/rdmavt/qp.c"),
    (Sges(96), "K/hw/hfi1/verbs.c"),
    (QueueDepth(0x3fff), "K/hw/hfi1/verbs.c"),
    (Reads { max_dest_rd_atomic: 16, max_rd_atomic: 255 }, "K/hw/hfi1/verbs.c"),
    (Quirk(InlineFlagIgnored), "K/sw/rdmavt/qp.c"),
    (Has(SharedReceives), "P/hfi1verbs/hfiverbs.c"),
    (Has(ResizeCq), "P/hfi1verbs/hfiverbs.c"),
    (Has(QueryQp), "P/hfi1verbs/hfiverbs.c"),
    (Has(Atomics), "K/hw/hfi1/qp.c"),
    (Has(Multicast), "P/hfi1verbs/hfiverbs.c"),
];
