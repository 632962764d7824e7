//! One side of `ibv_xsrq_pingpong`, from start to end. Its server has several clients at once, and
//! there is no control channel.

use super::{Connection, LocalEndpoint, Observer, explain, with_events};
use crate::diagnosis::{Dialect, Error, Finding, Kind, Result};
use crate::peer::xsrq::{Farewell, recv_address, send_address};
use crate::peer::{Caller, Record, Wire};
use crate::probe::LocalFacts;
use crate::run::{Driver, QpIndex, Role, RoundRobin, Workload};
use crate::settings::{Config, MAX_QPS};
use crate::verbs::{Destination, Link, Shape, XrcAddress, XrcDomain};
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

/// `qps` is the number of clients, and `iterations` the round trips with each.
pub fn run(mut config: Config, host: Option<&str>, console: &mut impl XsrqObserver) -> Result<()> {
    let settings = &mut config.settings;
    settings.qps = if host.is_some() { 1 } else { settings.qps };
    for (flag, value, max) in
        [("-c", settings.qps, MAX_QPS), ("-n", settings.iterations, i32::MAX as u32)]
    {
        if !(1..=max).contains(&value) {
            return Err(Error::range(flag, (value as i32).into(), 1, max.into()));
        }
    }
    settings.rx_depth = settings.qps;
    let mut side = open(config, console)?;
    let (role, partners) = match host {
        Some(host) => (Role::Client, vec![call(&mut side, host, console)?]),
        None => (Role::Server, admit(&mut side, console)?),
    };
    play(&mut side, role, partners)?;
    side.close()
}

/// Anybody may have put anything there.
fn open_domain_file() -> io::Result<File> {
    let open = |create| {
        let flags = create | libc::O_NOFOLLOW | libc::O_NONBLOCK;
        File::options().read(true).mode(0o440).custom_flags(flags).open(DOMAIN_FILE)
    };
    // Linux may refuse O_CREAT on another user's file in /tmp, although it can be read.
    open(libc::O_CREAT).or_else(|_| open(0))
}

fn open(mut config: Config, console: &mut impl XsrqObserver) -> Result<LocalEndpoint> {
    let adapter =
        host::open_for(&mut config).map_err(|error| error.then("Failed to open device"))?;
    let regions = endpoint::create_regions(&adapter, &config)?;
    endpoint::check_port(&adapter, config.ib_port)?;
    let file = open_domain_file().inspect_err(|error| {
        let errno = error.raw_os_error().unwrap_or(libc::EIO);
        console
            .warn(&format!("Couldn't create the file for the XRC Domain but not stopping {errno}"));
    });
    let domain =
        file.as_ref().map_or(XrcDomain::Private, |file| XrcDomain::OfFile(file.as_raw_fd()));
    let (usual, clients) = (endpoint::pingpong_shape(&config), config.settings.qps);
    // Every client's message may be on the same QP.
    let shape = Shape { xrc: Some(domain), send_depth: clients + usual.spare_sends, ..usual };
    let mut side = LocalEndpoint::with(regions, shape, config)?;
    // With the mark, they would pass for an offer of the control channel.
    side.psns.fill_with(|| fastrand::u32(..1 << 24));
    side.queues.receive_unread(0, clients).map_err(|error| error.then("Couldn't post receives"))?;
    Ok(side)
}

fn own_address(side: &LocalEndpoint, qp: usize) -> (Record, XrcAddress) {
    (side.records()[qp], side.queues.xrc_addresses().nth(qp).unwrap_or_default())
}

fn call(side: &mut LocalEndpoint, host: &str, console: &mut impl XsrqObserver) -> Result<XsrqPeer> {
    let mut wire = side.dial(host, console)?;
    side.port.choose_gid(None, None, wire.local_address());
    let (own, own_xrc) = own_address(side, 0);
    console.address("local", &own, &own_xrc);
    send_address(&mut wire, &own, &own_xrc)?;
    let (record, xrc) = recv_address(&mut wire, side.config.stall_limit.time)?;
    console.address("remote", &record, &xrc);
    Record::check_distinct(&[own], &[record])?;
    side.connect_qp(0, &Destination { xrc: Some(xrc), ..side.destination(0, record) })?;
    Ok(XsrqPeer { wire, record, xrc })
}

fn admit(side: &mut LocalEndpoint, console: &mut impl XsrqObserver) -> Result<Vec<XsrqPeer>> {
    let (mut listener, clients) = (side.listen(console)?, side.config.settings.qps as usize);
    let admit_one = |qp| {
        let limit = side.config.stall_limit.time;
        let note = &mut |finding: Finding| console.note(finding.into());
        let Caller { mut wire, records, xrc, .. } = listener.wait(Dialect::Xsrq, limit, note)?;
        let (record, xrc) = (records[0], xrc.unwrap_or_default());
        console.address("remote", &record, &xrc);
        side.follow_gid(&record, None, wire.local_address(), console);
        let (own, own_xrc) = own_address(side, qp);
        console.address("local", &own, &own_xrc);
        send_address(&mut wire, &own, &own_xrc)?;
        Record::check_distinct(&[own], &[record])?;
        side.connect_qp(qp, &Destination { xrc: Some(xrc), ..side.destination(qp, record) })?;
        Ok(XsrqPeer { wire, record, xrc })
    };
    (0..clients).map(admit_one).collect()
}

fn play(side: &mut LocalEndpoint, role: Role, partners: Vec<XsrqPeer>) -> Result<()> {
    let (settings, first) = (side.config.settings, partners[0].record);
    let (wires, srqs): (Vec<_>, Vec<_>) =
        partners.into_iter().map(|partner| (partner.wire, partner.xrc.srq)).unzip();
    let qps = QpIndex::new(side.queues.completion_numbers());
    let mut workload = RoundRobin::new(&settings, role, &srqs, qps);
    let mut farewell = Farewell::new(wires, role == Role::Server);
    let limit =
        side.config.stall_limit.for_bytes(u64::from(settings.size) * u64::from(settings.qps));
    Driver::new(Some(&mut farewell), limit).run(&mut workload, &mut side.queues).map_err(|error| {
        let got = workload.progress();
        let unstarted = role == Role::Client && error.kind() == Kind::Stalled && got.received == 0;
        // In all that explains a failure, the client is the side that sends first.
        let own = LocalFacts { settings, end: side.port.end(), tcp: None };
        let mut peer = Connection::new(role.other(), own, None);
        peer.remote.records.push(first);
        explain(with_events(error, &mut side.queues), side, &mut peer, got)
            .because_all(unstarted.then_some(Finding::MaybeAwaitingClients))
    })
}
