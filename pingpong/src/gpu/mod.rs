//! The safe layer over CUDA and ROCm. Nothing is loaded until someone asks for a GPU.

mod cuda;
mod driver;
mod memory;
mod rocm;

pub use memory::{Gpu, GpuMemory};

use crate::diagnosis::Result;
use driver::GpuDriver;
use std::sync::LazyLock;

/// Returns the GPUs of the first vendor that has any, or `None` if no vendor's library loads.
pub fn all() -> Option<Result<Vec<Gpu>>> {
    static CUDA: LazyLock<Option<cuda::Cuda>> = LazyLock::new(cuda::Cuda::load);
    static ROCM: LazyLock<Option<rocm::Rocm>> = LazyLock::new(rocm::Rocm::load);
    let of_nvidia = CUDA.as_ref().map(|driver| gpus_of(driver));
    let has_some = |found: &Result<Vec<Gpu>>| found.as_ref().is_ok_and(|gpus| !gpus.is_empty());
    if of_nvidia.as_ref().is_some_and(has_some) {
        return of_nvidia;
    }
    match ROCM.as_ref().map(|driver| gpus_of(driver)) {
        Some(of_amd) if has_some(&of_amd) => Some(of_amd),
        of_amd => of_nvidia.or(of_amd),
    }
}

fn gpus_of(driver: &'static dyn GpuDriver) -> Result<Vec<Gpu>> {
    Ok(driver.gpus()?.into_iter().map(|abilities| Gpu { driver, abilities, card: None }).collect())
}
