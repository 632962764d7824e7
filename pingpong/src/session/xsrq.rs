//! One side of `ibv_xsrq_pingpong`, from start to end. Its server has several clients at once, and
//! there is no control channel.

use super::{FailedRun, LocalEndpoint, Observer, with_events};
use crate::diagnosis::{Dialect, Error, Finding, Kind, Result};
use crate::peer::xsrq::{Farewell, recv_address, send_address};
use crate::peer::{Caller, Record, TcpRole, Wire};
use crate::run::{Driver, QpIndex, Role, RoundRobin, Workload};
use crate::settings::{LocalOptions, MAX_QPS, Op, Settings};
use crate::verbs::{Destination, Rights, Shape, WorkQueues, XrcAddress, XrcDomain};
use crate::{endpoint, host};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

/// The clients on a host share their domain through this file, as the originals do.
const DOMAIN_FILE: &str = "/tmp/xrc_domain";

pub trait XsrqObserver: Observer {
    fn address(&mut self, whose: &str, record: &Record, xrc: &XrcAddress);
    fn warn(&mut self, line: &str);
}

struct XsrqPeer {
    wire: Wire,
    record: Record,
    xrc: XrcAddress,
}

/// In `settings`, `qps` is the number of clients, and `iterations` the round trips with each.
pub fn run(
    local: LocalOptions,
    mut settings: Settings,
    host: Option<&str>,
    console: &mut impl XsrqObserver,
) -> Result<()> {
    if host.is_some() {
        settings.qps = 1;
    }
    check_range("-c", settings.qps, MAX_QPS)?;
    check_range("-n", settings.iterations, i32::MAX as u32)?;
    settings.rx_depth = settings.qps;
    let mut endpoint = open(local, settings, console)?;
    let (role, peers) = match host {
        Some(host) => (TcpRole::Client, vec![call(&mut endpoint, host, console)?]),
        None => (TcpRole::Server, accept_all(&mut endpoint, console)?),
    };
    run_round_robin(&mut endpoint, role, peers)?;
    endpoint.close()
}

fn check_range(flag: &str, value: u32, max: u32) -> Result<()> {
    if !(1..=max).contains(&value) {
        return Err(Error::range(flag, (value as i32).into(), 1, max.into()));
    }
    Ok(())
}

/// Anybody may have put a link or a FIFO at that path.
fn open_domain_file() -> io::Result<File> {
    let open = |create| {
        let flags = create | libc::O_NOFOLLOW | libc::O_NONBLOCK;
        File::options().read(true).mode(0o440).custom_flags(flags).open(DOMAIN_FILE)
    };
    // Linux may refuse O_CREAT on another user's file in /tmp, although it can be read.
    open(libc::O_CREAT).or_else(|_| open(0))
}

fn open(
    mut local: LocalOptions,
    settings: Settings,
    console: &mut impl XsrqObserver,
) -> Result<LocalEndpoint> {
    let adapter =
        host::open_for(&mut local).map_err(|error| error.then("Failed to open device"))?;
    let regions = endpoint::create_regions(&adapter, &local, &settings, Rights::NONE)?;
    endpoint::check_port(&adapter, local.ib_port)?;
    let file = open_domain_file();
    let domain = match &file {
        Ok(file) => XrcDomain::OfFile(file.as_raw_fd()),
        Err(error) => {
            let errno = error.raw_os_error().unwrap_or(libc::EIO);
            console.warn(&format!(
                "Couldn't create the file for the XRC Domain but not stopping {errno}"
            ));
            XrcDomain::Private
        }
    };
    let usual = endpoint::queue_shape(Op::Send, local.ib_port, &settings);
    let clients = settings.qps;
    // Every client's message may be on the same QP.
    let shape = Shape { xrc: Some(domain), send_depth: clients + usual.spare_sends, ..usual };
    let mut endpoint = LocalEndpoint::with(regions, shape, local, settings)?;
    // A PSN with our mark would pass for an offer of the control channel.
    endpoint.psns.fill_with(|| fastrand::u32(..1 << 24));
    let posted = endpoint.queues.receive_unread(0, clients);
    posted.map_err(|error| error.then("Couldn't post receives"))?;
    Ok(endpoint)
}

fn send_own_address(
    endpoint: &LocalEndpoint,
    qp: usize,
    wire: &mut Wire,
    console: &mut impl XsrqObserver,
) -> Result<()> {
    let record = endpoint.records()[qp];
    let xrc = endpoint.queues.xrc_addresses().nth(qp).unwrap_or_default();
    console.address("local", &record, &xrc);
    send_address(wire, &record, &xrc)
}

fn connect(endpoint: &mut LocalEndpoint, qp: usize, peer: &XsrqPeer) -> Result<()> {
    Record::check_distinct(&[endpoint.records()[qp]], &[peer.record])?;
    let to = Destination { xrc: Some(peer.xrc), ..endpoint.destination(qp, peer.record) };
    endpoint.connect_qp(qp, &to)
}

fn call(
    endpoint: &mut LocalEndpoint,
    host: &str,
    console: &mut impl XsrqObserver,
) -> Result<XsrqPeer> {
    let mut wire = endpoint.dial(host, console)?;
    endpoint.port.choose_gid(None, None, wire.local_address());
    send_own_address(endpoint, 0, &mut wire, console)?;
    let (record, xrc) = recv_address(&mut wire, endpoint.local.stall_limit.time)?;
    console.address("remote", &record, &xrc);
    let server = XsrqPeer { wire, record, xrc };
    connect(endpoint, 0, &server)?;
    Ok(server)
}

fn accept_all(
    endpoint: &mut LocalEndpoint,
    console: &mut impl XsrqObserver,
) -> Result<Vec<XsrqPeer>> {
    let mut listener = endpoint.listen(console)?;
    let limit = endpoint.local.stall_limit.time;
    let mut clients = Vec::new();
    for qp in 0..endpoint.settings.qps as usize {
        let note = &mut |finding: Finding| console.note(finding.into());
        let Caller { wire, records, xrc, .. } = listener.wait(Dialect::Xsrq, limit, note)?;
        let mut client = XsrqPeer { wire, record: records[0], xrc: xrc.unwrap_or_default() };
        console.address("remote", &client.record, &client.xrc);
        endpoint.follow_gid(&client.record, None, client.wire.local_address(), console);
        send_own_address(endpoint, qp, &mut client.wire, console)?;
        connect(endpoint, qp, &client)?;
        clients.push(client);
    }
    Ok(clients)
}

fn run_round_robin(
    endpoint: &mut LocalEndpoint,
    tcp_role: TcpRole,
    peers: Vec<XsrqPeer>,
) -> Result<()> {
    let settings = endpoint.settings;
    let remote = peers[0].record;
    let is_server = tcp_role == TcpRole::Server;
    // Unlike its siblings, this original has the server send first.
    let role = if is_server { Role::Leader } else { Role::Follower };
    let (wires, srqs): (Vec<_>, Vec<_>) =
        peers.into_iter().map(|peer| (peer.wire, peer.xrc.srq)).unzip();
    let qps = QpIndex::new(endpoint.queues.completion_numbers());
    let mut workload = RoundRobin::new(&settings, role, &srqs, qps);
    let mut farewell = Farewell::new(wires, is_server);
    let outstanding = u64::from(settings.size) * u64::from(settings.qps);
    let limit = endpoint.local.stall_limit.for_bytes(outstanding);
    let ran = Driver::new(Some(&mut farewell), limit).run(&mut workload, &mut endpoint.queues);
    let Err(error) = ran else { return Ok(()) };

    let got = workload.progress();
    let has_not_begun = !is_server && error.kind() == Kind::Stalled && got.received == 0;
    let error = with_events(error, &mut endpoint.queues);
    let error = FailedRun { endpoint, remote, channel: None, role, got }.explain(error);
    Err(error.because_all(has_not_begun.then_some(Finding::MaybeAwaitingClients)))
}
