//! The machines that `sim --machine` imitates. Nothing here was seen on hardware.

use crate::Link;
use crate::machine::{Addressing, Card, Machine, MachineDevice, Network, PcieLink, Presence};

const ASSUMED: &str = "assumed";

impl Machine {
    pub fn named(name: &str) -> Option<&'static Self> {
        MACHINES.iter().find(|machine| machine.name == name)
    }
}

pub const MACHINES: &[Machine] = &[
    Machine {
        name: "dgx-h100",
        product: "NVIDIA DGX H100, with InfiniBand rails and storage",
        devices: DGX_H100,
        gpus: DGX_GPUS,
        sources: &[
            (
                "the rails' names, PCI addresses and NUMA nodes",
                "DGX H100 User Guide, Network Modules",
            ),
            ("the dual-port cards and their networks", "DGX BasePOD Deployment Guide, Networking"),
            ("the board ids", "scitix/sichek"),
            (
                "the other names and rates, the firmware, the bridges, the GPUs, an uncabled port",
                ASSUMED,
            ),
        ],
    },
    Machine {
        name: "dgx-b200",
        product: "NVIDIA DGX B200, whose first four devices manage its NVSwitches",
        devices: DGX_B200,
        gpus: DGX_GPUS,
        sources: &[
            ("the four management functions", "NVIDIA Fabric Manager User Guide"),
            ("their board id", "scitix/sichek"),
            ("the names, and the rest as on dgx-h100", ASSUMED),
        ],
    },
    Machine {
        name: "roce-routed",
        product: "a cloud host with routed RoCE rails, like OCI's BM.GPU.H200.8",
        devices: ROCE_ROUTED,
        gpus: ROCE_ROUTED_GPUS,
        sources: &[
            ("the rails' names, interfaces and PCI addresses", "oracle-quickstart/oci-hpc-oke"),
            ("a /31 and a routing table for each port", "ROCm/gpu-cluster-networking"),
            ("the front end, the cards, the GPUs, the NUMA nodes, the lossless priority", ASSUMED),
        ],
    },
    Machine {
        name: "azure-ndv5",
        product: "Azure ND H100 v5, with virtual functions",
        devices: AZURE_NDV5,
        gpus: AZURE_GPUS,
        sources: &[
            ("the rails' names, interfaces and rate", "Azure/azurehpc-health-checks"),
            (
                "their PCI addresses and NUMA nodes, and the GPUs'",
                "Azure/azhpc-images, ndv5-topo.xml",
            ),
            ("one /16 for all IPoIB interfaces", "Azure/WALinuxAgent"),
            ("the cards, and mlx5_an0's place and rate", ASSUMED),
        ],
    },
    Machine {
        name: "pod",
        product: "a container on a dgx-h100 that was given two rails",
        devices: POD,
        gpus: DGX_GPUS,
        sources: &[(
            "a device without a file in /dev is not listed",
            "rdma-core, libibverbs/ibdev_nl.c",
        )],
    },
];

#[rustfmt::skip]
const DGX_GPUS: [&str; 8] = [
    "0000:1b:00.0", "0000:43:00.0", "0000:52:00.0", "0000:61:00.0",
    "0000:9d:00.0", "0000:c3:00.0", "0000:d1:00.0", "0000:df:00.0",
];
#[rustfmt::skip]
const ROCE_ROUTED_GPUS: [&str; 8] = [
    "0000:0f:00.0", "0000:2d:00.0", "0000:44:00.0", "0000:5b:00.0",
    "0000:89:00.0", "0000:a8:00.0", "0000:c0:00.0", "0000:d8:00.0",
];
#[rustfmt::skip]
const AZURE_GPUS: [&str; 8] = [
    "0001:00:00.0", "0002:00:00.0", "0003:00:00.0", "0008:00:00.0",
    "0009:00:00.0", "000a:00:00.0", "000b:00:00.0", "000c:00:00.0",
];

const GEN5_X16: PcieLink = PcieLink { lanes: 16, gt_per_s: 32, is_behind_switch: true };

const CONNECTX_7: Card = Card {
    adapter: "mlx5",
    pci_id: 0x1021,
    board_id: "MT_0000000838",
    firmware: "28.39.3560",
    pcie: Some(GEN5_X16),
};
const CONNECTX_7_DUAL: Card = Card { board_id: "MT_0000000834", ..CONNECTX_7 };
const NVSWITCH_BRIDGE: Card = Card {
    board_id: "MT_0000001121",
    pcie: Some(PcieLink { lanes: 2, gt_per_s: 16, is_behind_switch: false }),
    ..CONNECTX_7
};
const CONNECTX_6_DX: Card = Card {
    adapter: "mlx5",
    pci_id: 0x101d,
    board_id: "MT_0000000359",
    firmware: "22.39.3560",
    pcie: Some(PcieLink { lanes: 16, gt_per_s: 16, is_behind_switch: false }),
};
const INFINIBAND_VF: Card = Card { adapter: "mlx5-vf", pci_id: 0x101e, pcie: None, ..CONNECTX_7 };
const ETHERNET_VF: Card = Card { pci_id: 0x101a, pcie: None, ..CONNECTX_6_DX };

const INFINIBAND_RAILS: Network = Network {
    name: "rails",
    number: 0,
    link: Link::InfiniBand,
    gbit_per_s: 400,
    addressing: Addressing::None,
    lossless_priority: None,
};
const AZURE_RAILS: Network = Network { addressing: Addressing::OneSubnet, ..INFINIBAND_RAILS };
const ROCE_RAILS: Network = Network {
    link: Link::Roce,
    addressing: Addressing::RoutedToLeaf,
    lossless_priority: Some(3),
    ..INFINIBAND_RAILS
};
const FRONT_END: Network = Network {
    name: "front end",
    number: 1,
    link: Link::Roce,
    gbit_per_s: 100,
    addressing: Addressing::DefaultRoute,
    lossless_priority: None,
};
const INFINIBAND_STORAGE: Network = Network {
    name: "storage",
    number: 2,
    gbit_per_s: 200,
    addressing: Addressing::OneSubnet,
    ..INFINIBAND_RAILS
};
const NVSWITCHES: Network = Network {
    name: "NVSwitches",
    number: 3,
    gbit_per_s: 100,
    addressing: Addressing::Internal,
    ..INFINIBAND_RAILS
};

const fn device(
    name: &'static str,
    interface: &'static str,
    pci_address: &'static str,
    numa_node: u8,
    card: &'static Card,
    network: &'static Network,
) -> MachineDevice {
    MachineDevice {
        name,
        interface,
        pci_address,
        numa_node,
        card,
        network,
        presence: Presence::Cabled,
    }
}

const fn uncabled(device: MachineDevice) -> MachineDevice {
    MachineDevice { presence: Presence::Uncabled, ..device }
}

const fn withheld(number: usize) -> MachineDevice {
    MachineDevice { presence: Presence::Withheld, ..DGX_H100[number] }
}

#[rustfmt::skip]
const DGX_H100: &[MachineDevice] = &[
    device("mlx5_0", "ibp24s0", "0000:18:00.0", 0, &CONNECTX_7, &INFINIBAND_RAILS),
    device("mlx5_1", "ibp41s0f0", "0000:29:00.0", 0, &CONNECTX_7_DUAL, &INFINIBAND_STORAGE),
    device("mlx5_2", "enp41s0f1np1", "0000:29:00.1", 0, &CONNECTX_7_DUAL, &FRONT_END),
    device("mlx5_3", "ibp64s0", "0000:40:00.0", 0, &CONNECTX_7, &INFINIBAND_RAILS),
    device("mlx5_4", "ibp79s0", "0000:4f:00.0", 0, &CONNECTX_7, &INFINIBAND_RAILS),
    device("mlx5_5", "ibp94s0", "0000:5e:00.0", 0, &CONNECTX_7, &INFINIBAND_RAILS),
    device("mlx5_6", "ibp154s0", "0000:9a:00.0", 1, &CONNECTX_7, &INFINIBAND_RAILS),
    device("mlx5_7", "ibp170s0f0", "0000:aa:00.0", 1, &CONNECTX_7_DUAL, &INFINIBAND_STORAGE),
    uncabled(device("mlx5_8", "enp170s0f1np1", "0000:aa:00.1", 1, &CONNECTX_7_DUAL, &FRONT_END)),
    device("mlx5_9", "ibp192s0", "0000:c0:00.0", 1, &CONNECTX_7, &INFINIBAND_RAILS),
    device("mlx5_10", "ibp206s0", "0000:ce:00.0", 1, &CONNECTX_7, &INFINIBAND_RAILS),
    device("mlx5_11", "ibp220s0", "0000:dc:00.0", 1, &CONNECTX_7, &INFINIBAND_RAILS),
];

#[rustfmt::skip]
const DGX_B200: &[MachineDevice] = &[
    device("mlx5_0", "ibp5s0f0", "0000:05:00.0", 0, &NVSWITCH_BRIDGE, &NVSWITCHES),
    device("mlx5_1", "ibp5s0f1", "0000:05:00.1", 0, &NVSWITCH_BRIDGE, &NVSWITCHES),
    device("mlx5_2", "ibp5s0f2", "0000:05:00.2", 0, &NVSWITCH_BRIDGE, &NVSWITCHES),
    device("mlx5_3", "ibp5s0f3", "0000:05:00.3", 0, &NVSWITCH_BRIDGE, &NVSWITCHES),
    device("mlx5_4", "ibp24s0", "0000:18:00.0", 0, &CONNECTX_7, &INFINIBAND_RAILS),
    device("mlx5_5", "ibp41s0f0", "0000:29:00.0", 0, &CONNECTX_7_DUAL, &INFINIBAND_STORAGE),
    device("mlx5_6", "enp41s0f1np1", "0000:29:00.1", 0, &CONNECTX_7_DUAL, &FRONT_END),
    device("mlx5_7", "ibp64s0", "0000:40:00.0", 0, &CONNECTX_7, &INFINIBAND_RAILS),
    device("mlx5_8", "ibp79s0", "0000:4f:00.0", 0, &CONNECTX_7, &INFINIBAND_RAILS),
    device("mlx5_9", "ibp94s0", "0000:5e:00.0", 0, &CONNECTX_7, &INFINIBAND_RAILS),
    device("mlx5_10", "ibp154s0", "0000:9a:00.0", 1, &CONNECTX_7, &INFINIBAND_RAILS),
    device("mlx5_11", "ibp170s0f0", "0000:aa:00.0", 1, &CONNECTX_7_DUAL, &INFINIBAND_STORAGE),
    uncabled(device("mlx5_12", "enp170s0f1np1", "0000:aa:00.1", 1, &CONNECTX_7_DUAL, &FRONT_END)),
    device("mlx5_13", "ibp192s0", "0000:c0:00.0", 1, &CONNECTX_7, &INFINIBAND_RAILS),
    device("mlx5_14", "ibp206s0", "0000:ce:00.0", 1, &CONNECTX_7, &INFINIBAND_RAILS),
    device("mlx5_15", "ibp220s0", "0000:dc:00.0", 1, &CONNECTX_7, &INFINIBAND_RAILS),
];

#[rustfmt::skip]
const ROCE_ROUTED: &[MachineDevice] = &[
    device("mlx5_0", "rdma0", "0000:0c:00.0", 0, &CONNECTX_7, &ROCE_RAILS),
    device("mlx5_1", "eth0", "0000:1f:00.0", 0, &CONNECTX_6_DX, &FRONT_END),
    device("mlx5_3", "rdma1", "0000:2a:00.0", 0, &CONNECTX_7, &ROCE_RAILS),
    device("mlx5_4", "rdma2", "0000:41:00.0", 0, &CONNECTX_7, &ROCE_RAILS),
    device("mlx5_5", "rdma3", "0000:58:00.0", 0, &CONNECTX_7, &ROCE_RAILS),
    device("mlx5_6", "rdma4", "0000:86:00.0", 1, &CONNECTX_7, &ROCE_RAILS),
    device("mlx5_7", "eth1", "0000:9a:00.0", 1, &CONNECTX_6_DX, &FRONT_END),
    device("mlx5_9", "rdma5", "0000:a5:00.0", 1, &CONNECTX_7, &ROCE_RAILS),
    device("mlx5_10", "rdma6", "0000:bd:00.0", 1, &CONNECTX_7, &ROCE_RAILS),
    device("mlx5_11", "rdma7", "0000:d5:00.0", 1, &CONNECTX_7, &ROCE_RAILS),
];

#[rustfmt::skip]
const AZURE_NDV5: &[MachineDevice] = &[
    device("mlx5_an0", "eth0", "b170:00:02.0", 0, &ETHERNET_VF, &FRONT_END),
    device("mlx5_ib0", "ib0", "0101:00:00.0", 0, &INFINIBAND_VF, &AZURE_RAILS),
    device("mlx5_ib1", "ib1", "0102:00:00.0", 0, &INFINIBAND_VF, &AZURE_RAILS),
    device("mlx5_ib2", "ib2", "0103:00:00.0", 0, &INFINIBAND_VF, &AZURE_RAILS),
    device("mlx5_ib3", "ib3", "0104:00:00.0", 0, &INFINIBAND_VF, &AZURE_RAILS),
    device("mlx5_ib4", "ib4", "0105:00:00.0", 1, &INFINIBAND_VF, &AZURE_RAILS),
    device("mlx5_ib5", "ib5", "0106:00:00.0", 1, &INFINIBAND_VF, &AZURE_RAILS),
    device("mlx5_ib6", "ib6", "0107:00:00.0", 1, &INFINIBAND_VF, &AZURE_RAILS),
    device("mlx5_ib7", "ib7", "0108:00:00.0", 1, &INFINIBAND_VF, &AZURE_RAILS),
];

const POD: &[MachineDevice] = &[
    withheld(0),
    withheld(1),
    withheld(2),
    withheld(3),
    DGX_H100[4],
    DGX_H100[5],
    withheld(6),
    withheld(7),
    withheld(8),
    withheld(9),
    withheld(10),
    withheld(11),
];
