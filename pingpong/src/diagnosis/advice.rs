//! The command to try, for each finding that is a flaw of this host.

use super::{Finding, PortState, word};

impl Finding {
    pub fn command(&self) -> Option<String> {
        use Finding::*;
        let named = |interface: &Option<String>| word(interface.as_deref().unwrap_or("INTERFACE"));
        Some(match self {
            NoKernelSupport | NoUverbs { .. } => "sudo modprobe ib_uverbs".into(),
            NoDevice { interface } => {
                format!("sudo rdma link add rxe0 type rxe netdev {}", named(interface))
            }
            NoDeviceFiles { .. } | DeviceWithheld | DevicesHidden => {
                "--device /dev/infiniband".into()
            }
            NoProvider { .. } => "sudo apt install ibverbs-providers".into(),
            OtherDevices { .. } => "ibv_devices".into(),
            TrySim => "ibv_pingpong sim -- COMMAND".into(),
            DeviceDenied => "ls -l /dev/infiniband".into(),
            NoDeviceFile { file, .. } => format!("--device {}", word(file)),
            CgroupLimit { device, file, .. } => {
                format!(
                    "echo {} hca_handle=max hca_object=max | sudo tee {}",
                    word(device),
                    word(file)
                )
            }
            LockedMemory { remedy, .. } | LittleLockedMemory { remedy, .. } => remedy.command(),
            Iwarp { device } => format!("ibv_pingpong rc -d {}", word(device)),
            NoGpuKernelDriver { gpu } => format!("lspci -k -s {}", word(gpu)),
            NoPeermem { nvidia: true } => "sudo modprobe nvidia_peermem".into(),
            FarGpu { .. } => "ibv_pingpong doctor".into(),
            AcsRedirects { bridge, .. } => {
                format!("sudo setpci -s {} ECAP_ACS+6.w=0", word(bridge))
            }
            NoCmLibrary => "sudo apt install librdmacm1".into(),
            NoCmDevice => "sudo modprobe rdma_ucm".into(),
            NoSuchTransport { device, .. } => format!("ibv_pingpong selftest -d {}", word(device)),
            PortNotActive { ethernet: true, interface, no_carrier: true, .. } => {
                format!("sudo ethtool {}", named(interface))
            }
            PortNotActive { ethernet: true, interface, .. } => {
                format!("sudo ip link set {} up", named(interface))
            }
            PortNotActive { state: PortState::Down, .. } => "ibstat".into(),
            PortNotActive { .. } => "sudo systemctl start opensm".into(),
            NoGids | CmNeedsAddress { .. } => "rdma link".into(),
            ReversePathFilter { interface, .. } => {
                format!(
                    "sudo sysctl -w {}=2",
                    word(&format!("net/ipv4/conf/{interface}/rp_filter"))
                )
            }
            InVrf { vrf, .. } => format!("sudo ip vrf exec {} COMMAND", word(vrf)),
            NoHugePages => "sudo sysctl vm.nr_hugepages=512".into(),
            _ => return None,
        })
    }
}
