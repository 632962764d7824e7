//! Where a region's page-aligned memory comes from.

use super::extended::BufferVerbs;
use crate::diagnosis::{Verb, VerbResult};
use crate::os;
use crate::settings::Memory;
use rdma_sys::ibv_pd;
use std::ffi::c_void;
use std::{mem, ptr};

#[derive(Clone, Copy)]
pub enum Allocator {
    /// Memory from `malloc`, which a C harness may free or replace.
    Malloc,
    Mapped {
        bytes: usize,
    },
    Provider(BufferVerbs, *mut c_void),
}

impl Allocator {
    /// # Safety
    /// The domain is live.
    pub(super) unsafe fn alloc(
        memory: Memory,
        pd: *mut ibv_pd,
        bytes: usize,
    ) -> VerbResult<(Self, *mut u8)> {
        let mut start = ptr::null_mut();
        let mut handle = ptr::null_mut();
        let allocator = match memory {
            Memory::Fresh => return Self::map(bytes, os::page_size(), 0),
            Memory::HugePages => {
                let page =
                    os::huge_page_size().ok_or(Verb::AllocBuffer.failed(libc::EOPNOTSUPP))?;
                return Self::map(bytes, page, libc::MAP_HUGETLB);
            }
            Memory::Unprotected => {
                let verbs =
                    BufferVerbs::find().ok_or(Verb::AllocBuffer.failed(libc::EOPNOTSUPP))?;
                os::clear_errno();
                // SAFETY: the domain is live, and `handle` outlives the call.
                start = unsafe { (verbs.alloc)(pd, bytes, &mut handle) };
                if start.is_null() {
                    return Err(Verb::AllocBuffer.failed_with_errno());
                }
                Self::Provider(verbs, handle)
            }
            _ => {
                // SAFETY: the alignment is a power of two, and `start` outlives the call.
                let status =
                    unsafe { libc::posix_memalign(&mut start, os::page_size(), bytes.max(1)) };
                Verb::AllocBuffer.check(status)?;
                Self::Malloc
            }
        };
        Ok((allocator, start.cast()))
    }

    fn map(bytes: usize, page: usize, flags: i32) -> VerbResult<(Self, *mut u8)> {
        let bytes = bytes.max(1).next_multiple_of(page);
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        match unsafe { libc::mmap(ptr::null_mut(), bytes, rights, flags, -1, 0) } {
            libc::MAP_FAILED => Err(Verb::AllocBuffer.failed_with_errno()),
            start => Ok((Self::Mapped { bytes }, start.cast())),
        }
    }

    pub(super) fn needs_domain(self) -> bool {
        matches!(self, Self::Provider(..))
    }

    /// Frees the memory, and leaves `start` null.
    ///
    /// # Safety
    /// `start` is null, or came from this allocator and nothing uses it any more.
    pub(super) unsafe fn free(self, start: &mut *mut u8) {
        // SAFETY: the memory goes back to where it came from.
        unsafe {
            match (mem::replace(start, ptr::null_mut()), self) {
                (start, _) if start.is_null() => {}
                (start, Self::Malloc) => libc::free(start.cast()),
                (start, Self::Mapped { bytes }) => _ = libc::munmap(start.cast(), bytes),
                (_, Self::Provider(verbs, handle)) => (verbs.free)(handle),
            }
        }
    }
}
