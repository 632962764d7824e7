//! Posting in the fastest way that a provider accepts. The originals post one signalled send at a
//! time, with only the default inline space. With a provider that refuses more, we do the same.

use super::requests::{SendQueue, SendWr, post_sends};
use crate::diagnosis::{VerbError, VerbResult};
use std::collections::VecDeque;

/// What is known of a provider, or has been learnt from its refusals.
#[derive(Default)]
pub(super) struct Posting {
    pub max_inline: u32,
    pub one_at_a_time: bool,
    pub signals_each: bool,
    /// For each list whose requests are all signalled, the lower half of their id and how many have
    /// yet to complete.
    countdowns: VecDeque<(u32, usize)>,
}

impl Posting {
    /// Returns whether a completion is the last of its list, given the lower half of its id.
    /// Completions may come in any order.
    pub fn ends_list(&mut self, id: u32) -> bool {
        let Some(list) = self.countdowns.iter().position(|&(own, _)| own == id) else {
            return true;
        };
        self.countdowns[list].1 -= 1;
        let is_last = self.countdowns[list].1 == 0;
        if is_last {
            self.countdowns.remove(list);
        }
        is_last
    }

    /// Returns whether the provider takes a list of that `length` as it is.
    #[inline(always)]
    pub fn takes_whole(&self, length: usize) -> bool {
        length == 1 || !(self.one_at_a_time || self.signals_each)
    }

    /// Posts a list whose last request is signalled. `settled` is the part of an id that leads its
    /// completion to `ends_list`.
    ///
    /// # Safety
    /// The QP is live and can make each request, and their memory is registered and stays until
    /// they complete.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        queue: SendQueue,
        list: &mut [SendWr],
        settled: u64,
    ) -> VerbResult<()> {
        // SAFETY: the caller vouches for the requests.
        unsafe {
            if !self.takes_whole(list.len()) {
                return self.post_with_fallback(queue, list, settled, None);
            }
            match post_sends(queue, list) {
                Ok(()) => Ok(()),
                Err(refusal) => self.post_with_fallback(queue, list, settled, Some(refusal)),
            }
        }
    }

    /// As `post`, for an unusual provider or after a `refusal` of this list.
    ///
    /// # Safety
    /// The contract is that of `post`.
    #[inline(never)]
    pub unsafe fn post_with_fallback(
        &mut self,
        queue: SendQueue,
        mut list: &mut [SendWr],
        settled: u64,
        mut refusal: Option<VerbError>,
    ) -> VerbResult<()> {
        let mut suspected_space = None;
        loop {
            if let Some(refusal) = refusal.take() {
                list = &mut list[refusal.index as usize..];
                if list[0].is_inline() {
                    suspected_space = Some(std::mem::take(&mut self.max_inline));
                    for wr in &mut *list {
                        wr.clear_inline();
                    }
                } else if !list[0].is_signalled() && refusal.errno == libc::EINVAL {
                    self.signals_each = true;
                    // The missing signal explains the refusal, so the inline data may not have been
                    // at fault.
                    if let Some(space) = suspected_space.take() {
                        self.max_inline = space;
                    }
                } else {
                    return Err(refusal.at(0));
                }
            }
            if self.signals_each && !list[0].is_signalled() {
                self.signal_each(list, settled);
            }
            let count = if self.one_at_a_time { 1 } else { list.len() };
            // SAFETY: these are the caller's requests, with only their ids and flags changed.
            match unsafe { post_sends(queue, &mut list[..count]) } {
                Ok(()) if count == list.len() => return Ok(()),
                Ok(()) => list = &mut list[count..],
                Err(error) => refusal = Some(error),
            }
        }
    }

    fn signal_each(&mut self, list: &mut [SendWr], settled: u64) {
        let id = list[list.len() - 1].request.wr_id;
        for wr in &mut *list {
            wr.request.wr_id = id | settled;
            wr.signal();
        }
        self.countdowns.push_back(((id | settled) as u32, list.len()));
    }
}

#[test]
fn a_list_ends_with_its_last_completion_in_any_order() {
    let mut posting = Posting { countdowns: [(7, 2), (8, 2)].into(), ..Posting::default() };
    assert_eq!([8, 7, 9, 8, 7].map(|tag| posting.ends_list(tag)), [false, false, true, true, true]);
}
