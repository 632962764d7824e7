//! Registering a run's first buffer, after the checks that the originals make before it.

use super::port::missing_port;
use crate::diagnosis::{Error, Feature, Finding, Flaw, Kind, LegacyLine, Resource, Result, Verb};
use crate::facts::GpuInUse;
use crate::host::gpus;
use crate::settings::{GpuChoice, LocalOptions, MAX_SIZE, Memory, Settings};
use crate::verbs::{Adapter, Regions, Rights, Slots, unprotected_buffers_available};

/// Returns regions with one slot, for a received message and its header. The peer has `rights`
/// over that slot.
pub fn create_regions(
    adapter: &Adapter,
    local: &LocalOptions,
    settings: &Settings,
    rights: Rights,
) -> Result<Regions> {
    check_size(adapter, local.ib_port, settings)?;
    check_features(adapter, settings)?;
    if settings.memory == Memory::Gpu {
        // Only this side's own option can name a GPU, whatever its peer asks.
        let choice = local.gpu.as_ref().ok_or_else(|| Error::bad_message(Flaw::BadValue))?;
        let gpu = gpus::choose(choice, &adapter.name())?;
        return begin(Regions::on_gpu(adapter, gpu)?, settings, rights);
    }
    let regions = Regions::new(adapter, local.memory(settings.memory)).map_err(|error| {
        if error.has(&Verb::AllocParentDomain.failed(libc::EOPNOTSUPP).into()) {
            let feature = Feature::UnprotectedDomain;
            return error.because(Finding::Lacks { device: adapter.name(), feature });
        }
        error
    })?;
    begin(regions, settings, rights)
}

/// Registers a little of the GPU's memory with the adapter, and writes to it.
pub fn try_gpu(adapter: &Adapter, choice: &GpuChoice) -> Result<GpuInUse> {
    let regions = Regions::on_gpu(adapter, gpus::choose(choice, &adapter.name())?)?;
    let regions = begin(regions, &Settings::default(), Rights::NONE)?;
    Ok(regions.gpu_in_use().expect("a region was registered"))
}

/// As `create_regions`, with the retired regions of an earlier run in the same kind of memory.
pub fn reuse_regions(
    regions: Regions,
    local: &LocalOptions,
    settings: &Settings,
    rights: Rights,
) -> Result<Regions> {
    assert_eq!(regions.memory(), local.memory(settings.memory));
    check_size(regions.adapter(), local.ib_port, settings)?;
    check_features(regions.adapter(), settings)?;
    begin(regions, settings, rights)
}

fn begin(regions: Regions, settings: &Settings, rights: Rights) -> Result<Regions> {
    // Each original fills its buffer so, and its -c looks at the result.
    let fill = if settings.caps().srq { 0 } else { 0x7b };
    regions.begin(Slots::first(settings), fill, rights)
}

/// Carries out `-P`. If that fails, returns the line that the originals print before they go on.
pub fn prefetch(regions: &Regions, settings: &Settings) -> Option<String> {
    if !settings.features.prefetch {
        return None;
    }
    let error = regions.prefetch().err()?;
    LegacyLine::Verb(error).words(settings.transport.dialect())
}

fn check_size(adapter: &Adapter, port: u8, settings: &Settings) -> Result<()> {
    let out_of_range =
        |min: i64, max: u32| Error::range("-s", (settings.size as i32).into(), min, max.into());
    if settings.caps().rdma_write {
        if settings.size > MAX_SIZE {
            let line = LegacyLine::Verb(Verb::AllocBuffer.failed(libc::ENOMEM));
            return Err(out_of_range(1, MAX_SIZE).then(line));
        }
        return Ok(());
    }
    let attributes = adapter.port(port).map_err(|error| {
        let cause = missing_port(adapter, port).unwrap_or(error.into());
        Kind::Device.because(cause).then(format!("Unable to query port info for port {port}"))
    })?;
    let mtu = attributes.active_mtu;
    if settings.size > mtu {
        let line = format!("Requested size larger than port MTU ({mtu})");
        return Err(out_of_range(0, mtu).then(line));
    }
    Ok(())
}

/// Refuses a send of SRD that is longer than one packet. Its writes and reads may be.
pub fn check_srd_send(adapter: &Adapter, port: u8, size: u32) -> Result<()> {
    let limit = adapter.port(port)?.max_message_bytes;
    if size <= limit {
        return Ok(());
    }
    Err(Kind::Unsupported.because(Finding::DeviceLimit {
        device: adapter.name(),
        resource: Resource::SendBytes,
        asked: size.into(),
        limit: limit.into(),
    }))
}

/// Refuses what the device says that it lacks.
fn check_features(adapter: &Adapter, settings: &Settings) -> Result<()> {
    let Settings { memory, features, size, .. } = *settings;
    if memory == Memory::Unprotected && !unprotected_buffers_available() {
        let device = "this libibverbs".into();
        let finding = Finding::Lacks { device, feature: Feature::UnprotectedMemory };
        return Err(Kind::Unsupported.because(finding));
    }
    if !memory.is_on_demand() && memory != Memory::OnDevice && !features.timestamps {
        return Ok(());
    }
    let has = adapter.capabilities()?;
    let lacks = |feature: Feature| {
        Kind::Unsupported.because(Finding::Lacks { device: adapter.name(), feature })
    };
    let has_odp = match settings.caps() {
        caps if caps.xrc => has.xrc_odp,
        caps if caps.srq => has.srq_odp,
        _ => has.rc_odp,
    };
    if memory.is_on_demand() && !has_odp {
        return Err(lacks(Feature::Odp).then(LegacyLine::NoOdp));
    }
    if memory == Memory::ImplicitOnDemand && !has.implicit_odp {
        return Err(lacks(Feature::ImplicitOdp).then("The device doesn't support implicit ODP"));
    }
    if features.timestamps && has.timestamp_mask == 0 {
        let line = "The device isn't completion timestamp capable";
        return Err(lacks(Feature::Timestamps).then(line));
    }
    if memory == Memory::OnDevice && has.device_memory == 0 {
        return Err(lacks(Feature::DeviceMemory).then("Device doesn't support dm allocation"));
    }
    if memory == Memory::OnDevice && settings.check && !has.copies_device_memory() {
        return Err(lacks(Feature::DeviceCopies));
    }
    if memory == Memory::OnDevice && has.device_memory < size.into() {
        let finding = Finding::DeviceLimit {
            device: adapter.name(),
            resource: Resource::DeviceMemory,
            asked: size.into(),
            limit: has.device_memory,
        };
        return Err(Kind::Unsupported.because(finding).then("Device memory is insufficient"));
    }
    Ok(())
}
