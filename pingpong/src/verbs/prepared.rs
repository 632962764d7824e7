//! A list of like requests that stays built and linked between posts. A post of fewer requests
//! takes the end of the list, so the last request is always the one that is signalled.

use super::requests::{self, SendQueue, SendWr};
use crate::diagnosis::VerbResult;
use std::ptr::NonNull;

pub(super) struct PreparedList {
    /// The requests point to each other, which a `Box` would not allow.
    requests: NonNull<[SendWr]>,
    has_immediates: bool,
}

impl PreparedList {
    pub fn new(like: &SendWr, length: usize, has_immediates: bool) -> Self {
        let mut list: Box<[_]> = (0..length).map(|_| SendWr::default()).collect();
        for wr in &mut list {
            wr.copy_from(like);
        }
        list.last_mut().expect("a list has a request").signal();
        let requests = NonNull::from(Box::leak(list));
        // SAFETY: the list is ours, and never moves.
        unsafe { requests::link(requests.as_ptr()) };
        Self { requests, has_immediates }
    }

    #[inline(always)]
    fn last_raw(&self, count: usize) -> NonNull<[SendWr]> {
        let skipped = self.requests.len().checked_sub(count).expect("the list is long enough");
        // SAFETY: the offset lies within the list.
        NonNull::slice_from_raw_parts(unsafe { self.requests.cast::<SendWr>().add(skipped) }, count)
    }

    /// Returns the last `count` requests.
    #[inline(always)]
    pub fn last(&mut self, count: usize) -> &mut [SendWr] {
        // SAFETY: the list is ours, and a device reads it only during a post.
        unsafe { self.last_raw(count).as_mut() }
    }

    /// Gives the last `count` requests their immediate data, if they have any, and the last of all
    /// its `id`.
    #[inline(always)]
    pub fn label(&mut self, count: usize, id: u64, immediate: impl Fn(usize, bool) -> u32) {
        let has_immediates = self.has_immediates;
        let (last, others) = self.last(count).split_last_mut().expect("a list has a request");
        last.request.wr_id = id;
        if has_immediates {
            for (position, wr) in others.iter_mut().enumerate() {
                wr.set_immediate(immediate(position, false));
            }
            last.set_immediate(immediate(count - 1, true));
        }
    }

    pub fn clear_inline(&mut self) {
        for wr in self.last(self.requests.len()) {
            wr.clear_inline();
        }
    }

    /// Posts the last `count` requests.
    ///
    /// # Safety
    /// The contract is that of `post_sends`.
    #[inline(always)]
    pub unsafe fn post(&mut self, qp: SendQueue, count: usize) -> VerbResult<()> {
        // SAFETY: the list is linked, and the caller vouches for the rest.
        unsafe { requests::post_linked(qp, self.last_raw(count).as_ptr()) }
    }
}

impl Drop for PreparedList {
    fn drop(&mut self) {
        // SAFETY: the list was leaked from a box, and a device keeps no pointer to a request.
        drop(unsafe { Box::from_raw(self.requests.as_ptr()) });
    }
}
