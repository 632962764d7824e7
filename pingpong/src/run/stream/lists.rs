//! A sender's outstanding lists of requests. Each completes with its last request.

use std::collections::VecDeque;

pub(super) enum Lists {
    /// One QP completes its lists in turn, so a tag need only say where its list ends.
    InOrder,
    /// Lists may complete in any order, but their slots are freed in turn. A tag is a list's number.
    AnyOrder { outstanding: VecDeque<List>, retired: u32, qps: u32 },
}

pub(super) struct List {
    end: u64,
    complete: bool,
}

impl Lists {
    pub fn any_order(window: u32, qps: u32, first_number: u32) -> Self {
        let outstanding = VecDeque::with_capacity(window as usize + 1);
        Self::AnyOrder { outstanding, retired: first_number, qps }
    }

    /// Adds a list that ends before message `end`. Returns its tag, and the QP whose turn it is.
    #[inline(always)]
    pub fn add(&mut self, end: u64) -> (u32, usize) {
        let Self::AnyOrder { outstanding, retired, qps } = self else { return (end as u32, 0) };
        let number = retired.wrapping_add(outstanding.len() as u32);
        outstanding.push_back(List { end, complete: false });
        (number, (number % *qps) as usize)
    }

    /// Completes the list with this `tag`. Returns how many messages are now complete without a
    /// gap, given how many were `before`.
    #[inline(always)]
    pub fn complete(&mut self, tag: u32, before: u64) -> u64 {
        let Self::AnyOrder { outstanding, retired, .. } = self else {
            return before + u64::from(tag.wrapping_sub(before as u32));
        };
        if let Some(list) = outstanding.get_mut(tag.wrapping_sub(*retired) as usize) {
            list.complete = true;
        }
        let mut completed = before;
        while let Some(&List { end, complete: true }) = outstanding.front() {
            outstanding.pop_front();
            *retired = retired.wrapping_add(1);
            completed = end;
        }
        completed
    }
}

#[test]
fn messages_complete_in_turn_across_the_wrap_of_a_tag() {
    let first = u64::from(u32::MAX) - 5;
    let ends = [first + 4, first + 8, first + 8, first + 9];

    let mut lists = Lists::InOrder;
    let mut completed = first;
    for end in ends {
        let (tag, _) = lists.add(end);
        completed = lists.complete(tag, completed);
        assert_eq!(completed, end);
    }

    let mut lists = Lists::any_order(8, 2, u32::MAX);
    let tags = ends.map(|end| lists.add(end).0);
    let mut completed = first;
    for (list, expected) in [(2, first), (0, ends[0]), (3, ends[0]), (1, ends[3])] {
        completed = lists.complete(tags[list], completed);
        assert_eq!(completed, expected);
    }
}
