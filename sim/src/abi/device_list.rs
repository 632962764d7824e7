//! The list of this host's devices.

use super::{Out, Zeroed, write_out};
use crate::address::PortId;
use crate::{Result, settings, sys};
use pingpong_adapters::MAX_DEVICES;
use rdma_sys::*;
use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::LazyLock;

/// A device with zeros after it. Providers such as libmlx5 read past the end of an `ibv_device` to
/// see whether it is theirs.
#[repr(C)]
struct ListedDevice(ibv_device, [usize; 32]);

static DEVICES: LazyLock<[ListedDevice; MAX_DEVICES as usize]> = LazyLock::new(|| {
    std::array::from_fn(|number| {
        let mut device = ibv_device::zeroed();
        device.node_type = ibv_node_type::IBV_NODE_CA;
        device.transport_type = ibv_transport_type::IBV_TRANSPORT_IB;
        let set_name = |field: &mut [c_char], folder: &str| {
            let text = format!("{folder}{}", PortId { host: 0, device: number as u8 }.name());
            for (to, byte) in field.iter_mut().zip(text.bytes()) {
                *to = byte as c_char;
            }
        };
        set_name(&mut device.name, "");
        set_name(&mut device.dev_name, "");
        set_name(&mut device.dev_path, "/sys/class/infiniband_verbs/");
        set_name(&mut device.ibdev_path, "/sys/class/infiniband/");
        ListedDevice(device, [0; 32])
    })
});

fn listed(port: PortId) -> &'static ibv_device {
    &DEVICES[usize::from(port.device)].0
}

pub fn port_of(device: *const ibv_device) -> Result<PortId> {
    settings::ports()?.into_iter().find(|&port| ptr::eq(listed(port), device)).ok_or(libc::ENODEV)
}

type DeviceList = [*const ibv_device; MAX_DEVICES as usize + 1];

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_list(count: Out<c_int>) -> Option<Box<DeviceList>> {
    let ports = settings::ports().inspect_err(|&errno| sys::set_errno(errno));
    let _ = write_out(count, ports.as_ref().map_or(0, Vec::len) as c_int);
    let ports = ports.ok()?;
    Some(Box::new(std::array::from_fn(|index| {
        ports.get(index).map_or(ptr::null(), |&port| listed(port))
    })))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_free_device_list(_: Option<Box<DeviceList>>) {}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char {
    port_of(device).map_or(ptr::null(), |port| listed(port).name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_guid(device: *mut ibv_device) -> u64 {
    port_of(device).map_or(0, |port| port.guid().to_be())
}

/// Returns -1, because the kernel has no index for our devices.
#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_index(_: *mut ibv_device) -> c_int {
    -1
}
