use super::window::{Ack, ReceiveWindow, SendWindow};
use fastrand::Rng;

fn posted(count: u32, first: u32) -> SendWindow {
    let mut sender = SendWindow::new(4, first);
    for step in 0..count {
        assert_eq!(
            (sender.push(), sender.next_due()),
            (Some(first.wrapping_add(step)), Some(first.wrapping_add(step)))
        );
    }
    sender
}

#[test]
fn each_kind_of_ack_has_its_effect() {
    let mut sender = posted(4, u32::MAX - 1);
    assert_eq!(sender.acknowledge(3, true), Ack::Rejected);
    assert_eq!(sender.acknowledge(0, true), Ack::Advanced(2));
    assert_eq!((sender.acknowledge(u32::MAX, true), sender.old_acks), (Ack::Old, 1));
    assert_eq!((sender.acknowledge(0, false), sender.next_due()), (Ack::Unchanged, None));
    assert_eq!(
        (sender.acknowledge(0, true), sender.next_due(), sender.next_due()),
        (Ack::Duplicate, Some(0), None)
    );
    assert_eq!((sender.acknowledge(0, true), sender.next_due()), (Ack::Duplicate, None));
    sender.time_out();
    assert_eq!([(); 3].map(|()| sender.next_due()), [Some(0), Some(1), None]);
    assert_eq!(sender.retransmits, 3);
}

#[test]
fn a_numbered_segment_that_was_never_posted_cannot_be_acknowledged() {
    let mut sender = posted(1, 0);
    sender.push();
    assert_eq!(sender.acknowledge(2, true), Ack::Rejected);
}

#[test]
fn a_buffer_waits_for_both_its_ack_and_its_completion() {
    let mut acked = posted(4, 0);
    let mut completed = posted(4, 0);
    acked.acknowledge(1, true);
    completed.post_completed(0);
    assert_eq!((acked.push(), completed.push()), (None, None));
    acked.post_completed(0);
    completed.acknowledge(1, true);
    assert_eq!((acked.push(), completed.push()), (Some(4), Some(4)));
}

#[test]
fn an_old_segment_is_dropped_counted_and_acknowledged_again() {
    let mut receiver = ReceiveWindow::new(4, 7);
    assert_eq!(
        (receiver.accept(7, 'a'), receiver.next_in_order(), receiver.take_acks(true)),
        (None, Some('a'), 0)
    );
    assert_eq!((receiver.accept(7, 'b'), receiver.duplicates), (Some('b'), 1));
    assert_eq!((receiver.take_acks(false), receiver.ack()), (1, 8));
    assert_eq!((receiver.accept(12, 'c'), receiver.next_in_order()), (Some('c'), None));
}

/// Packets in flight, which arrive in any order, any number of times.
struct LossyWire<T>(Vec<T>, f64);

impl<T: Copy> LossyWire<T> {
    fn put(&mut self, rng: &mut Rng, packet: T) {
        let copies = if rng.f64() < self.1 { 0 } else { 1 + usize::from(rng.f64() < self.1) };
        self.0.extend(std::iter::repeat_n(packet, copies));
    }

    fn take(&mut self, rng: &mut Rng) -> Option<T> {
        (!self.0.is_empty()).then(|| self.0.remove(rng.usize(..self.0.len().min(6))))
    }
}

#[test]
fn everything_arrives_once_and_in_order_whatever_the_link_does() {
    const COUNT: u32 = 300;
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let capacity = 1 << rng.u8(..6);
        let first = u32::MAX - rng.u32(..COUNT);
        let trouble = rng.f64() / 2.0;
        let mut sender = SendWindow::new(capacity, first);
        let mut receiver = ReceiveWindow::new(capacity, first);
        let mut data = LossyWire(vec![], trouble);
        let mut acks = LossyWire(vec![], trouble);
        let mut buffers = vec![0; capacity];
        let mut posts = vec![];
        let mut written = 0;
        let mut delivered = vec![];
        let mut steps = 0..1_000_000;
        while written < COUNT || !sender.is_flushed() {
            steps.next().unwrap_or_else(|| panic!("seed {seed} never finishes"));
            match rng.u8(..50) {
                0 => sender.time_out(),
                1..10 if written < COUNT => {
                    if let Some(sequence) = sender.push() {
                        assert!(
                            !posts.iter().any(|&posted| posted as usize % capacity
                                == sequence as usize % capacity)
                        );
                        buffers[sequence as usize % capacity] = written;
                        written += 1;
                    }
                }
                10..20 => posts.extend(sender.next_due()),
                // The device reads a buffer only now, just before the completion.
                20..30 if !posts.is_empty() => {
                    let sequence = posts.remove(0);
                    data.put(rng, (sequence, buffers[sequence as usize % capacity]));
                    sender.post_completed(sequence);
                }
                30..40 => {
                    if let Some((sequence, content)) = data.take(rng) {
                        receiver.accept(sequence, content);
                        delivered.extend(std::iter::from_fn(|| receiver.next_in_order()));
                        for _ in 0..receiver.take_acks(false) {
                            acks.put(rng, receiver.ack());
                        }
                    }
                }
                _ => {
                    if let Some(ack) = acks.take(rng) {
                        assert_ne!(sender.acknowledge(ack, rng.bool()), Ack::Rejected);
                    }
                }
            }
        }
        assert_eq!(delivered, (0..COUNT).collect::<Vec<_>>(), "seed {seed}");
        assert!(posts.is_empty());
    }
}
