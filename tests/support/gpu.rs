//! The stand-in GPU drivers of tests/c.

use super::{Line, ROOT, make_what_is_missing};

/// The GPUs of `--machine dgx-h100`.
pub const DGX_GPUS: &str = "0000:1b:00.0,0000:43:00.0,0000:52:00.0,0000:61:00.0,\
                            0000:9d:00.0,0000:c3:00.0,0000:d1:00.0,0000:df:00.0";

impl Line {
    /// `driver` is `cuda` or `hip`.
    pub fn with_gpu(self, driver: &str) -> Self {
        make_what_is_missing();
        // A real GPU of this machine must not take the place of HIP's stand-in.
        let line = self.env("LD_LIBRARY_PATH", &format!("{ROOT}/target/c-tests/{driver}"));
        line.env("CUDA_VISIBLE_DEVICES", "")
    }

    pub fn with_peermem(self, driver: &str) -> Self {
        let library = if driver == "cuda" { "libcuda.so.1" } else { "libamdhip64.so.6" };
        let preloaded = std::env::var("LD_PRELOAD").unwrap_or_default();
        let libraries = format!("{ROOT}/target/c-tests/{driver}/{library} {preloaded}");
        self.with_gpu(driver).env("LD_PRELOAD", libraries.trim())
    }
}
