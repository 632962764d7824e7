//! A device for a fuzzer to drive, whose peer writes arbitrary bytes to their shared memory.

use super::*;
use crate::address::PortId;
use crate::fabric::folder::OpenMode;
use crate::fabric::{Header, Opcode, PacketStatus, SentPacket, TARGET_BYTES, Target};
use crate::port::Route;
use rdma_sys::ibv_qp_state::IBV_QPS_RTS;
use rdma_sys::ibv_qp_type::*;
use rdma_sys::{ibv_access_flags, ibv_qp_cap, ibv_sge, ibv_wc_status};
use std::fs::File;
use std::os::unix::fs::FileExt;

const KINDS: [u32; 5] = [IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_RECV, IBV_QPT_XRC_SEND];
const OPCODES: [Opcode; 5] =
    [Opcode::Write, Opcode::Read, Opcode::CompareSwap, Opcode::FetchAdd, Opcode::AtomicWrite];
/// The memory has three parts of this size. The device may read the first, read and write the
/// second, and not touch the third.
const PART: usize = 8192;
const UNTOUCHED: u8 = 0xa5;

/// The fuzzer's input, followed by endless zeros.
struct Choices<'input>(std::slice::Iter<'input, u8>);

impl Choices<'_> {
    fn byte(&mut self) -> u8 {
        self.0.next().copied().unwrap_or(0)
    }

    fn word(&mut self) -> u32 {
        u32::from_le_bytes([0; 4].map(|_| self.byte()))
    }

    fn below(&mut self, limit: usize) -> usize {
        usize::from(u16::from_le_bytes([self.byte(), self.byte()])) % limit
    }

    fn among<T: Copy>(&mut self, options: &[T]) -> T {
        options[usize::from(self.byte()) % options.len()]
    }

    /// Usually returns `right`, the value that gets a packet past the next check.
    fn near(&mut self, right: u32) -> u32 {
        match self.byte() % 16 {
            0 => self.word(),
            1 => right.wrapping_add_signed(self.among(&[-8, -1, 1, 8])),
            _ => right,
        }
    }

    fn length(&mut self) -> usize {
        self.among(&[0, 1, 8, 16, 16, 64, 100, 1024, PART])
    }
}

struct Fixture {
    nic: Nic,
    peer: Node,
    link: Link,
    /// The files of the link and of both nodes.
    files: [File; 3],
    /// The keys of the first two parts of the memory.
    keys: [u32; 2],
}

impl Fixture {
    /// # Safety
    /// The three parts at `memory` outlive the fixture.
    unsafe fn new(memory: usize, roce: bool) -> Result<Self> {
        use pingpong_adapters::Link::{InfiniBand, Roce};
        let port = PortId { host: 0, device: 0 };
        let settings = Arc::new(Settings {
            fabric: format!("scribbled-{}", std::process::id()),
            link: if roce { Roce } else { InfiniBand },
            ..Settings::of(port)?
        });
        let node = Arc::new(Node::join(&settings)?);
        let peer = Node::join(&settings)?;
        let of_node = |node: &Node| folder::open(&node.path(), OpenMode::Existing);
        let shared = folder::open(&peer.link_path(&node), OpenMode::Either)?;
        let files = [shared, of_node(&node)?, of_node(&peer)?];
        let link = Link::open(&peer, node.id)?;
        let mut nic = Nic::new(settings, node, Arc::new(Events::new()?))?;
        let keys = [0, 1].map(|part| Region {
            domain: 0,
            base: (part * PART) as u64,
            length: PART as u64,
            address: memory + part * PART,
            writable: part == 1,
            remote_rights: if part == 1 { !0 } else { ibv_access_flags::IBV_ACCESS_REMOTE_READ.0 },
            on_demand: false,
            bindable: false,
        });
        // SAFETY: the caller keeps the memory alive.
        let keys = keys.map(|region| unsafe { nic.regions.insert(region) }.unwrap());
        let cq = nic.cqs.insert(CompletionQueue::new(0, 1000, None, 0)?);
        nic.create_srq(ReceiveQueue::new(0, 0, 8, 1), Some(((0, 0), cq)))?;
        for kind in KINDS {
            let config = QpConfig {
                subject: 0,
                kind,
                domain: 0,
                send_cq: (kind != IBV_QPT_XRC_RECV).then_some(cq),
                receives: match kind {
                    IBV_QPT_XRC_RECV => Receives::Xrc((0, 0)),
                    IBV_QPT_XRC_SEND => Receives::Nothing,
                    _ => Receives::Own { cq },
                },
                signal_all: true,
                scatters_to_cqe: false,
                caps: ibv_qp_cap {
                    max_send_wr: 8,
                    max_recv_wr: 8,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data: 0,
                },
            };
            // SAFETY: `ibv_qp_attr` holds only integers.
            nic.create_qp(config, unsafe { std::mem::zeroed() })?;
        }
        Ok(Self { nic, peer, link, files, keys })
    }

    fn connect(&mut self, index: usize) {
        self.nic.reset(index);
        let qp = &mut self.nic.qps[index];
        qp.path = Some(Path { route: Route::default(), port: self.peer.port, group: None });
        let attr = &mut qp.attr;
        attr.qp_state = IBV_QPS_RTS;
        attr.dest_qp_num = u32::from(self.peer.id) * MAX_QPS as u32;
        attr.path_mtu = 3;
        attr.qp_access_flags = !0;
        attr.max_rd_atomic = 2;
        attr.max_dest_rd_atomic = 2;
    }

    /// Posts requests and receives as a correct program would.
    fn post(&mut self, index: usize, choices: &mut Choices) {
        let qp = &self.nic.qps[index];
        let opcode = choices.among(&OPCODES);
        let remote = qp.is_reliable() && choices.byte() % 4 != 0;
        let length = if remote && opcode.acts_on_one_word() { 8 } else { choices.length() };
        let list = [ibv_sge {
            addr: (2 * PART - length) as u64,
            length: length as u32,
            lkey: self.keys[1],
        }];
        let to = Recipient { path: qp.path, qp_number: qp.attr.dest_qp_num, qkey: 0, selector: 0 };
        let request = Request {
            id: 0,
            signaled: true,
            solicited: false,
            fenced: choices.byte() % 8 == 0,
            work: if remote {
                Work::Remote(Remote { opcode, key: 0, address: 0, operands: [0; 2] })
            } else {
                Work::Send
            },
            tag: Tag::None,
            malformed: false,
            last: true,
            recipient: qp.is_datagram().then_some(to),
            srq: 0,
        };
        if qp.config.send_cq.is_some() && self.nic.check_room(index, 1).is_ok() {
            self.nic.enqueue(index, &request, Payload::Registered(&list));
            self.nic.transmit(index);
        }
        let _ = self.nic.post_receives(index, |queue| queue.post(0, &list));
        let _ = self.nic.post_shared_receives(0, |queue| queue.post(0, &list));
    }

    fn forge(&mut self, index: usize, choices: &mut Choices) {
        let qp = &self.nic.qps[index];
        let length = choices.length();
        let position_flags = choices.among(&[Header::FIRST | Header::LAST, 0]);
        let mut header = Header {
            source: choices.near(qp.attr.dest_qp_num),
            destination: choices.near(index as u32) as u16,
            psn: choices.near(if qp.is_datagram() { qp.attr.qkey } else { qp.attr.rq_psn }),
            immediate: choices.near(self.keys[1]),
            selector: choices.near(if qp.is_datagram() { 0 } else { self.nic.number_of(0) }),
            kind: choices.near(3 << 4 | qp.peer_type().unwrap_or(0)) as u8,
            flags: choices.byte() | position_flags,
            ..Header::default()
        };
        header.route.gids = choices.near(0) as u8;
        header.route.global = choices.byte() % 2;
        let prefix = if header.is_one_sided() { TARGET_BYTES } else { 0 };
        header.length = choices.near((prefix + length) as u32) as u16;
        let opcode = choices.among(&OPCODES);
        let part = choices.among(&[0, 1, 1]);
        let target = Target {
            opcode,
            outstanding: choices.near(0) as u8,
            key: choices.near(self.keys[part]),
            address: choices.near(((part + 1) * PART - length) as u32).into(),
            length: choices.near(if opcode.is_atomic() { 8 } else { length as u32 }),
            offset: choices.near(0),
        };
        let packet = SentPacket {
            qp: 0,
            epoch: 0,
            request: 0,
            offset: 0,
            psn: 0,
            last: true,
            response: None,
        };
        if self.link.has_room(header.length.into()) {
            let _ = self.link.send(header, packet, |payload| {
                payload.fill(!UNTOUCHED);
                if payload.len() >= TARGET_BYTES {
                    target.write(payload);
                }
                Ok::<_, ()>(())
            });
            self.link.ring();
        }
    }

    fn respond(&mut self, choices: &mut Choices) {
        use PacketStatus::*;
        let Some(header) = self.link.peek() else { return };
        if let Some(payload) = self.link.payload(&header) {
            payload.fill(choices.byte());
        }
        let timer = choices.byte();
        self.link.consume(choices.among(&[
            Accepted,
            Accepted,
            Ignored,
            Invalid,
            Failed,
            Denied,
            NotReady(timer),
        ]));
        self.link.confirm();
    }

    /// Overwrites a few bytes near the start of a lane or a doorbell, where the counts, statuses
    /// and headers are.
    fn scribble(&mut self, choices: &mut Choices) {
        let (file, lane) = choices.among(&[(0, 0), (0, 1), (0, 0), (0, 1), (1, 0), (2, 0)]);
        let file = &self.files[file];
        let bytes = choices.word().to_le_bytes();
        let length = file.metadata().unwrap().len() as usize;
        let at = lane * length / 2 + choices.below((length - bytes.len()).min(2048));
        file.write_all_at(&bytes[..choices.among(&[1, 2, 4])], at as u64).unwrap();
    }
}

/// Runs one input. Panics if the device panics, or writes outside the memory that the program gave
/// it. Returns one bit for each opcode that completed successfully.
pub fn withstand(input: &[u8]) -> u32 {
    let mut choices = Choices(input.iter());
    let mut memory = vec![UNTOUCHED; 3 * PART];
    // SAFETY: the fixture is dropped before the memory.
    let mut fixture =
        unsafe { Fixture::new(memory.as_mut_ptr() as usize, choices.byte() % 2 == 0) }.unwrap();
    let mut succeeded = 0;
    for index in 0..KINDS.len() {
        fixture.connect(index);
    }
    while choices.0.len() > 0 {
        let index = choices.below(KINDS.len());
        match choices.byte() % 16 {
            0..2 => fixture.connect(index),
            2..6 => fixture.post(index, &mut choices),
            6..11 => fixture.forge(index, &mut choices),
            11..15 => fixture.respond(&mut choices),
            _ => fixture.scribble(&mut choices),
        }
        fixture.nic.catch_up();
        while let Some(completion) = fixture.nic.take_completion(0) {
            if completion.status == ibv_wc_status::IBV_WC_SUCCESS {
                assert!(completion.length as usize <= PART);
                succeeded |= 1 << (completion.opcode % 16 + completion.opcode / 128 * 16);
            }
        }
    }
    fixture.nic.shut_down();
    fixture.peer.leave();
    assert!(memory[..PART].iter().chain(&memory[2 * PART..]).all(|&byte| byte == UNTOUCHED));
    succeeded
}

#[test]
fn no_peer_makes_it_panic_or_write_outside_its_rights() {
    let mut rng = fastrand::Rng::with_seed(8);
    let mut succeeded = 0;
    for _ in 0..400 {
        let input: Vec<u8> = (0..3000).map(|_| rng.u8(..)).collect();
        succeeded |= withstand(&input);
    }
    // Each kind of request and of receive got through at least once, so the checks were reached.
    assert_eq!(succeeded, 0b11 << 16 | 1 << 9 | 0b11111);
}
