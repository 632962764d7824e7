//! A list of like requests that stays built and linked between posts. A post of fewer requests
//! takes the end of the list, so the last request is always the one that is signalled.

use super::requests::{self, SendQueue, SendWr};
use crate::diagnosis::VerbResult;
use std::marker::PhantomData;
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

    /// Returns the last `count` requests, ready to post.
    #[inline(always)]
    pub fn batch(&mut self, count: usize) -> Batch<'_> {
        let requests = self.last_raw(count);
        Batch { requests, has_immediates: self.has_immediates, list: PhantomData }
    }

    pub fn clear_inline(&mut self) {
        for wr in self.last(self.requests.len()) {
            wr.clear_inline();
        }
    }
}

/// The end of a prepared list.
pub(super) struct Batch<'list> {
    requests: NonNull<[SendWr]>,
    has_immediates: bool,
    list: PhantomData<&'list mut PreparedList>,
}

impl Batch<'_> {
    /// Gives the requests their immediate data, if they have any, and the last its `id`.
    #[inline(always)]
    pub fn label(&mut self, id: u64, immediate: impl Fn(usize, bool) -> u32) {
        // SAFETY: the list is borrowed, and a device reads it only during a post.
        let requests = unsafe { self.requests.as_mut() };
        let (last, others) = requests.split_last_mut().expect("a list has a request");
        last.request.wr_id = id;
        if self.has_immediates {
            for (position, wr) in others.iter_mut().enumerate() {
                wr.set_immediate(immediate(position, false));
            }
            last.set_immediate(immediate(others.len(), true));
        }
    }

    /// # Safety
    /// The contract is that of `post_sends`.
    #[inline(always)]
    pub unsafe fn post(self, qp: SendQueue) -> VerbResult<()> {
        // SAFETY: the list is linked, and the caller vouches for the rest.
        unsafe { requests::post_linked(qp, self.requests.as_ptr()) }
    }
}

impl Drop for PreparedList {
    fn drop(&mut self) {
        // SAFETY: the list was leaked from a box, and a device keeps no pointer to a request.
        drop(unsafe { Box::from_raw(self.requests.as_ptr()) });
    }
}
