//! The threads of a trial. Each runs the driver on queues of its own, against the peer's thread of
//! the same number. The calling thread keeps the control channel and the supervisor, and relays
//! between those and the threads.

use crate::diagnosis::{Error, Finding, Flaw, Kind, Result};
use crate::os;
use crate::peer::{Counts, Message, Peer};
use crate::run::{Interval, IntervalSums, Supervisor};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, RwLock, mpsc};
use std::thread;
use std::time::Duration;

/// How long a message from the peer may wait for the relay.
const RELAY_INTERVAL: Duration = Duration::from_millis(5);

/// The first failure of a run, and the thread whose queues may know more of it.
pub struct ThreadFailure {
    pub thread: usize,
    pub error: Error,
}

/// What a thread tells the relay.
enum ThreadNews {
    ToPeer(Message),
    Progress(u64, Duration),
    Interval(Interval),
    Ended(Result<()>),
}

/// What the relay tells a thread. Nothing in it grows, however much the peer says.
#[derive(Default)]
struct Mailbox {
    alive: AtomicBool,
    finished: Mutex<Option<Counts>>,
    peer_asks_to_stop: AtomicBool,
    cancelled: AtomicBool,
}

#[derive(Clone)]
struct ThreadEnd<'run> {
    number: usize,
    relay: mpsc::Sender<(usize, ThreadNews)>,
    mailbox: &'run Mailbox,
    /// It is readable when the mailbox has a message, and closed when the run has failed.
    doorbell: &'run UnixStream,
}

impl ThreadEnd<'_> {
    fn tell(&self, news: ThreadNews) {
        let _ = self.relay.send((self.number, news));
    }
}

impl Peer for ThreadEnd<'_> {
    fn send(&mut self, message: &Message) {
        self.tell(ThreadNews::ToPeer(match *message {
            Message::Finished(counts) => Message::ThreadFinished { thread: self.number, counts },
            _ => message.clone(),
        }));
    }

    fn receive(&mut self, limit: Option<Duration>) -> Result<Option<Message>> {
        if os::readable([self.fd()], limit) == [true] {
            if let Ok(0) = self.doorbell.read(&mut [0; 64]) {
                return Err(Kind::PeerLeft.because(Finding::PeerLeft));
            }
        }
        if self.mailbox.alive.swap(false, Relaxed) {
            return Ok(Some(Message::Alive {}));
        }
        Ok(self.mailbox.finished.lock().expect("no holder panics").take().map(Message::Finished))
    }

    fn asks_to_stop(&self) -> bool {
        self.mailbox.peer_asks_to_stop.load(Relaxed)
    }

    fn fd(&self) -> RawFd {
        self.doorbell.as_raw_fd()
    }
}

impl Supervisor for ThreadEnd<'_> {
    fn has_cancelled(&self) -> bool {
        self.mailbox.cancelled.load(Relaxed)
    }

    fn progress(&mut self, count: u64, elapsed: Duration) {
        self.tell(ThreadNews::Progress(count, elapsed));
    }

    fn interval(&mut self, interval: Interval) {
        self.tell(ThreadNews::Interval(interval));
    }
}

/// The relay's record of one thread.
struct Relayed<'run> {
    mailbox: &'run Mailbox,
    bell: Option<UnixStream>,
    count: u64,
    has_finished: bool,
    peer_counts: Option<Counts>,
}

impl Relayed<'_> {
    fn ring(&self) {
        if let Some(mut bell) = self.bell.as_ref() {
            // A bell that is full has been rung already.
            let _ = bell.write(&[0]);
        }
    }
}

struct Relay<'run> {
    peer: &'run mut dyn Peer,
    supervisor: &'run mut dyn Supervisor,
    threads: Vec<Relayed<'run>>,
    intervals: Option<IntervalSums>,
    failure: Option<ThreadFailure>,
}

/// Does each piece of `work` in a thread of its own. Returns the sum of the peer's counts, and the
/// failure that ended the run.
pub fn run_each(
    work: Vec<impl FnOnce(&mut dyn Peer, &mut dyn Supervisor) -> Result<()> + Send>,
    peer: &mut dyn Peer,
    supervisor: &mut dyn Supervisor,
) -> Result<(Counts, Option<ThreadFailure>)> {
    let mailboxes: Vec<_> = work.iter().map(|_| Mailbox::default()).collect();
    let mut doorbells = Vec::new();
    let mut threads = Vec::new();
    for mailbox in &mailboxes {
        let (bell, doorbell) = UnixStream::pair().map_err(not_started)?;
        bell.set_nonblocking(true).map_err(not_started)?;
        doorbells.push(doorbell);
        threads.push(Relayed {
            mailbox,
            bell: Some(bell),
            count: 0,
            has_finished: false,
            peer_counts: None,
        });
    }
    let intervals = supervisor.interval_length().map(|every| IntervalSums::new(every, work.len()));
    let mut relay = Relay { peer, supervisor, threads, intervals, failure: None };

    let (to_relay, news) = mpsc::channel();
    let gate = RwLock::new(());
    thread::scope(|scope| {
        // The threads begin together, or the first would have the link to itself for a while.
        let closed_gate = gate.write();
        for (number, work) in work.into_iter().enumerate() {
            let mailbox = &mailboxes[number];
            let doorbell = &doorbells[number];
            let mut end = ThreadEnd { number, relay: to_relay.clone(), mailbox, doorbell };
            let gate = &gate;
            let started = thread::Builder::new().spawn_scoped(scope, move || {
                drop(gate.read());
                let result = work(&mut end.clone(), &mut end);
                end.tell(ThreadNews::Ended(result));
            });
            if let Err(error) = started {
                relay.fail(number, not_started(error));
                break;
            }
        }
        drop(to_relay);
        drop(closed_gate);
        relay.run(&news);
    });
    let peer_counts = relay.threads.iter().filter_map(|thread| thread.peer_counts).sum();
    Ok((peer_counts, relay.failure))
}

fn not_started(error: io::Error) -> Error {
    let errno = error.raw_os_error().unwrap_or(libc::EAGAIN);
    Kind::Invalid.because(Finding::System { action: "start a thread".into(), errno })
}

impl Relay<'_> {
    /// Returns when every thread has ended.
    fn run(&mut self, news: &mpsc::Receiver<(usize, ThreadNews)>) {
        loop {
            match news.recv_timeout(RELAY_INTERVAL) {
                Ok((thread, news)) => self.take(thread, news),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
            if let Err(error) = self.listen() {
                self.fail(0, error);
            }
            for Relayed { mailbox, .. } in &self.threads {
                mailbox.cancelled.store(self.supervisor.has_cancelled(), Relaxed);
                mailbox.peer_asks_to_stop.store(self.peer.asks_to_stop(), Relaxed);
            }
        }
    }

    fn take(&mut self, thread: usize, news: ThreadNews) {
        match news {
            ThreadNews::ToPeer(_) if self.failure.is_some() => {}
            ThreadNews::ToPeer(message) => {
                self.peer.send(&message);
                if let Message::ThreadFinished { .. } = message {
                    self.threads[thread].has_finished = true;
                }
            }
            ThreadNews::Progress(count, elapsed) => {
                self.threads[thread].count = count;
                let count = self.threads.iter().map(|thread| thread.count).sum();
                self.supervisor.progress(count, elapsed);
            }
            ThreadNews::Interval(interval) => {
                if let Some(sums) = &mut self.intervals {
                    sums.add(thread, interval);
                }
            }
            ThreadNews::Ended(result) => {
                if let Some(sums) = &mut self.intervals {
                    sums.end_thread(thread);
                }
                if let Err(error) = result {
                    self.fail(thread, error);
                }
            }
        }
        while let Some(interval) = self.intervals.as_mut().and_then(IntervalSums::take) {
            self.supervisor.interval(interval);
        }
    }

    /// Once all threads of both sides have finished, what the peer says belongs to the next run.
    fn is_listening(&self) -> bool {
        let is_closed = |thread: &Relayed| thread.has_finished && thread.peer_counts.is_some();
        self.failure.is_none() && !self.threads.iter().all(is_closed)
    }

    fn listen(&mut self) -> Result<()> {
        // The bound keeps a peer that floods the channel from holding up the threads' news.
        for _ in 0..8 * self.threads.len() {
            if !self.is_listening() {
                break;
            }
            match self.peer.receive(Some(Duration::ZERO))? {
                None => break,
                Some(Message::Stop {}) => {}
                Some(Message::Alive {}) => {
                    for thread in &self.threads {
                        if !thread.mailbox.alive.swap(true, Relaxed) {
                            thread.ring();
                        }
                    }
                }
                Some(Message::ThreadFinished { thread, counts }) => {
                    let thread = self.threads.get_mut(thread);
                    let Some(thread @ Relayed { peer_counts: None, .. }) = thread else {
                        return Err(Error::bad_message(Flaw::OutOfTurn));
                    };
                    thread.peer_counts = Some(counts);
                    *thread.mailbox.finished.lock().expect("no holder panics") = Some(counts);
                    thread.ring();
                }
                Some(_) => return Err(Error::bad_message(Flaw::OutOfTurn)),
            }
        }
        Ok(())
    }

    /// Ends the other threads too. Their failures follow from this one, and are not kept. Corrupt
    /// data follows from nothing else.
    fn fail(&mut self, thread: usize, error: Error) {
        if self.failure.is_some() && error.kind() != Kind::Corrupt {
            return;
        }
        self.failure = Some(ThreadFailure { thread, error });
        for thread in &mut self.threads {
            thread.bell = None;
        }
        // A thread that only receives hears its doorbell when the messages stop.
        self.peer.send(&Message::Stop {});
    }
}
