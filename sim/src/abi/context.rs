//! A context: one open device, as the program holds it. Every other object is created on one.

use super::device_list::port_of;
use super::handle::{Handle, Kind, Object};
use super::minus_one;
use crate::driver::{Device, Driver};
use crate::fork::PerProcess;
use crate::settings::Settings;
use crate::{Result, errno_of};
use rdma_sys::*;
use std::ffi::c_int;
use std::fs::File;
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Context {
    pub device: Arc<Device>,
    driver: Driver,
    /// The file behind `cmd_fd`, which programs duplicate or query.
    commands: File,
}

impl Object for Context {
    type Public = verbs_context;
    const KIND: Kind = Kind::Context;
    const OFFSET: usize = offset_of!(verbs_context, context);
}

/// The addresses of up to 256 open contexts, in a table that survives a fork. They are inverted, so
/// that a leak checker does not take them for references.
static OPEN: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];

/// A context leaves `OPEN` under this lock, so that no thread frees one that `exit` is flushing.
static CLOSING: PerProcess<()> = PerProcess::new();

fn entry_of(context: *mut ibv_context) -> Option<&'static AtomicUsize> {
    OPEN.iter().find(|entry| entry.load(Relaxed) == !(context as usize))
}

/// Records that a context is open, if the table has room.
pub fn record_open(context: Handle<Context>) {
    for entry in &OPEN {
        if entry.compare_exchange(0, !context.address(), Relaxed, Relaxed).is_ok() {
            return;
        }
    }
}

pub extern "C" fn flush_to_peers() {
    let _guard = CLOSING.lock();
    for entry in OPEN.iter().map(|entry| entry.load(Relaxed)).filter(|&entry| entry != 0) {
        // SAFETY: the context is open, in this process or in a parent.
        let context = unsafe { Handle::<Context>::find_quietly(!entry as *mut ibv_context) };
        if let Some(context) = context {
            context.device.flush_to_peers();
        }
    }
}

impl Context {
    pub fn open(chosen: *mut ibv_device) -> Result<Self> {
        let settings = Settings::of(port_of(chosen)?)?;
        let commands = File::open("/dev/null").map_err(errno_of)?;
        let (device, driver) = Device::open(settings)?;
        Ok(Self { device, driver, commands })
    }

    pub fn descriptors(&self) -> (c_int, c_int) {
        (self.commands.as_raw_fd(), self.device.events.fd())
    }
}

/// Returns a context's device. If a forked child uses its parent's context, the device is first
/// opened again behind that context.
pub fn device_of(context: *mut ibv_context) -> Result<Arc<Device>> {
    static RENEWING: PerProcess<()> = PerProcess::new();
    let is_inherited = || !Handle::<Context>::is_live(context) && entry_of(context).is_some();
    if is_inherited() {
        let _guard = RENEWING.lock();
        // Another thread may have renewed the context while we waited for the lock.
        if is_inherited() {
            // SAFETY: the context was open at the fork, and we hold the lock.
            unsafe {
                let renewed = Handle::renew(context, Context::open((*context).device)?)?;
                ((*context).cmd_fd, (*context).async_fd) = renewed.descriptors();
            }
        }
    }
    Handle::<Context>::find(context).map(|context| context.device.clone())
}

#[unsafe(no_mangle)]
extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    minus_one(|| {
        if let Some(entry) = entry_of(context) {
            let _guard = CLOSING.lock();
            entry.store(0, Relaxed);
            if !Handle::<Context>::is_live(context) {
                // The device belongs to the parent process.
                return Ok(());
            }
        }
        let Context { device, driver, .. } = Handle::<Context>::find(context)?.destroy()?;
        driver.stop(&device);
        Ok(())
    })
}
