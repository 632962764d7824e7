//! One end of a link: the device's resources for a configuration, and their addresses.

pub mod diagnose;

pub use crate::verbs::{MAX_SLOT_MEMORY, Slots};

use crate::diagnosis::{
    AsyncEvent, Error, Finding, GidEntry, Kind, LegacyLine, PortState, Result, over_limit,
};
use crate::host::gid;
use crate::peer::Record;
use crate::settings::{Config, Transport};
use crate::verbs::{
    Access, Adapter, Completions, Destination, Device, DeviceList, Port, Queues, RegionId, Shape,
};
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

/// One send at a time is outstanding. The rest is for devices that free an entry only some time
/// after its completion.
const SEND_DEPTH: u32 = 4;
/// Up to here, copying a message into the request costs less than the device's fetching it.
const MAX_INLINE_WISH: u32 = 256;

/// The device list, or why it is empty.
pub fn list_devices(wanted: Option<&str>) -> Result<DeviceList> {
    let missing = |line: LegacyLine| {
        Error::new(Kind::NoDevice).because_all(diagnose::missing_devices(Path::new("/"))).then(line)
    };
    let list = DeviceList::get().map_err(|error| missing(LegacyLine::Verb(error)))?;
    if list.iter().next().is_none() {
        return Err(missing(
            wanted
                .map_or("No IB devices found".into(), |name| format!("IB device {name} not found"))
                .into(),
        ));
    }
    Ok(list)
}

/// The device called `wanted`, or else the first.
pub fn find_device<'list>(list: &'list DeviceList, wanted: Option<&str>) -> Result<Device<'list>> {
    list.iter().find(|device| wanted.is_none_or(|name| device.name() == name)).ok_or_else(|| {
        let names = list.iter().map(Device::name).collect();
        Kind::NoDevice
            .because(Finding::OtherDevices { devices: names })
            .because_all((wanted == Some("sim0")).then_some(Finding::TrySim))
            .then(format!("IB device {} not found", wanted.unwrap_or_default()))
    })
}

pub fn open_device(device: Device) -> Result<Adapter> {
    device.open().map_err(|error| {
        let denied =
            matches!(error.errno, libc::EACCES | libc::EPERM).then_some(Finding::DeviceDenied);
        Kind::Device
            .because(error.into())
            .because_all(denied)
            .then(format!("Couldn't get context for {}", device.name()))
    })
}

/// The queues of a plain pingpong.
pub fn pingpong_shape(config: &Config) -> Shape {
    let settings = &config.settings;
    Shape {
        service: settings.service(),
        receives: settings.transport.receive_mode(),
        qps: settings.qps as usize,
        port: config.ib_port,
        pkey_index: settings.pkey_index,
        send_depth: SEND_DEPTH,
        receive_depth: settings.rx_depth,
        cq_entries: settings.rx_depth.saturating_add(settings.qps),
        inline_wish: if settings.size <= MAX_INLINE_WISH { settings.size } else { 0 },
        remote_access: Access::None,
        buffer_bytes: settings.size.saturating_add(settings.service().header_bytes()) as usize,
        buffer_fill: if settings.transport == Transport::Srq { 0 } else { 0x7b },
        events: settings.events,
        features: settings.features,
    }
}

pub struct Endpoint {
    pub config: Config,
    pub verbs: Queues,
    pub port: Port,
    /// A prefetch that failed, which does not stop the run.
    pub warning: Option<String>,
    pub batch: Completions,
    events: Vec<AsyncEvent>,
    gid_index: u8,
    gid: Ipv6Addr,
    psns: Vec<u32>,
    registered: u64,
}

impl Endpoint {
    /// Opens the configured device, and settles the port's addresses.
    pub fn open(config: Config, shape: Shape) -> Result<Self> {
        config.settings.validate()?;
        let list = list_devices(config.device.as_deref())?;
        let mut endpoint =
            Self::create(find_device(&list, config.device.as_deref())?, config, shape)?;
        if endpoint.config.settings.events {
            endpoint.verbs.cq().arm()?;
        }
        endpoint.read_addresses()?;
        Ok(endpoint)
    }

    /// Creates the resources, with the QPs in INIT and nothing posted.
    pub fn create(device: Device, config: Config, shape: Shape) -> Result<Self> {
        let (transport, registered) = (config.settings.transport, shape.buffer_bytes as u64);
        let context = open_device(device)?;
        diagnose::check_support(&context, &config)?;
        let mut verbs = Queues::create(context, shape).map_err(|(context, error)| {
            diagnose::creation(&context, transport, &shape, registered, error)
        })?;
        let port = verbs.context().port(config.ib_port)?;
        let prefetched =
            if shape.features.prefetch { verbs.prefetch(RegionId::FIRST) } else { Ok(()) };
        let warning =
            prefetched.err().and_then(|error| LegacyLine::Verb(error).words(transport.dialect()));
        let first = Slots { buffer: RegionId::FIRST, count: 1, length: shape.buffer_bytes as u32 };
        verbs.prepare_receives(1, first.span(0));
        let psns = verbs.qp_numbers().map(Record::marked_psn).collect();
        Ok(Self {
            config,
            verbs,
            port,
            warning,
            batch: Completions::default(),
            events: Vec::new(),
            gid_index: 0,
            gid: Ipv6Addr::UNSPECIFIED,
            psns,
            registered,
        })
    }

    fn read_addresses(&mut self) -> Result<()> {
        let (context, transport) = (self.verbs.context(), self.transport());
        if !self.port.ethernet && self.port.lid == 0 && transport != Transport::Ud {
            let state = diagnose::inactive_port(context, self.port.number);
            let finding = state.unwrap_or(Finding::NoLid);
            return Err(Kind::Device.because(finding).then("Couldn't get local LID"));
        }
        match self.config.gid_index {
            Some(index) => self.use_gid(index),
            None => {
                self.choose_gid(None, None);
                Ok(())
            }
        }
    }

    fn use_gid(&mut self, index: u32) -> Result<()> {
        let context = self.verbs.context();
        self.gid = context.gid(self.port.number, index).map_err(|_| {
            Kind::Invalid
                .because(diagnose::unusable_gid(context, self.port.number, Some(index)))
                .then(LegacyLine::Gid(index))
        })?;
        (self.gid_index, self.config.gid_index) = (index as u8, Some(index));
        Ok(())
    }

    /// For a caller that has settled its own addresses, rightly or not.
    pub fn assume_gid(&mut self, index: Option<u32>) {
        (self.gid_index, self.gid, self.config.gid_index) =
            (index.unwrap_or(0) as u8, Ipv6Addr::UNSPECIFIED, index);
        let _ = index.map(|index| self.use_gid(index));
    }

    /// Chooses a GID unless one was asked for or the port uses LIDs. Returns it if it is a change.
    pub fn choose_gid(&mut self, peer: Option<&Record>, tcp: Option<IpAddr>) -> Option<GidEntry> {
        if self.config.gid_index.is_some() || !self.port.ethernet {
            return None;
        }
        let mut table = self.verbs.context().gids(self.port.number).ok()?;
        // An address handle has eight bits for the index.
        table.retain(|entry| entry.index <= u8::MAX.into());
        let entry =
            gid::choose(&table, peer.filter(|peer| peer.has_gid()).map(|peer| peer.gid), tcp)?;
        self.gid_index = entry.index as u8;
        (std::mem::replace(&mut self.gid, entry.gid) != entry.gid).then_some(entry)
    }

    /// The configuration that gives another endpoint the same device and GID.
    pub fn pinned_config(&self) -> Config {
        let gid_index = (!self.gid.is_unspecified()).then_some(self.gid_index.into());
        Config { device: Some(self.verbs.context().name.clone()), gid_index, ..self.config.clone() }
    }

    /// What is already known to be wrong, although the originals would go on and wait.
    pub fn warnings(&self) -> impl Iterator<Item = Finding> + use<> {
        let (context, port) = (self.verbs.context(), &self.port);
        let down = (port.state != PortState::Active)
            .then(|| diagnose::inactive_port(context, port.number));
        let no_gid = (port.ethernet && self.gid.is_unspecified() && !context.iwarp)
            .then(|| diagnose::unusable_gid(context, port.number, self.config.gid_index));
        down.flatten().into_iter().chain(no_gid)
    }

    pub fn transport(&self) -> Transport {
        self.config.settings.transport
    }

    pub fn records(&self) -> Vec<Record> {
        let record =
            |(qpn, &psn): (u32, &u32)| Record { lid: self.port.lid, qpn, psn, gid: self.gid };
        self.verbs.qp_numbers().zip(&self.psns).map(record).collect()
    }

    /// Connects as many QPs as both sides have, and returns that number.
    pub fn connect(&mut self, remote: &[Record]) -> Result<usize> {
        let paired = remote
            .iter()
            .take(self.psns.len())
            .take_while(|record| **record != Record::UNUSED)
            .count()
            .max(1);
        for (qp, record) in remote.iter().enumerate().take(paired) {
            self.connect_qp(qp, self.psns[qp], record)?;
        }
        Ok(paired)
    }

    pub fn connect_qp(&mut self, qp: usize, send_psn: u32, remote: &Record) -> Result<()> {
        let settings = &self.config.settings;
        let reads_in_flight = match self.verbs.shape().remote_access {
            Access::Read => {
                self.verbs.context().capabilities().map_or(1, |has| has.max_reads.max(1))
            }
            _ => 1,
        };
        let destination = Destination {
            lid: remote.lid,
            gid: remote.gid,
            qp_number: remote.qpn,
            receive_psn: remote.psn,
            send_psn,
            port: self.config.ib_port,
            source_gid_index: self.gid_index,
            mtu: settings.mtu,
            service_level: settings.service_level,
            traffic_class: settings.traffic_class,
            flow_label: settings.flow_label,
            hop_limit: settings.hop_limit,
            reads_in_flight,
        };
        self.verbs.connect(qp, &destination).map_err(|error| self.connection_error(remote, error))
    }

    /// All that the device has reported which could explain a failure.
    pub fn events(&mut self) -> &[AsyncEvent] {
        while let Some(event) = self.verbs.context().next_event(self.port.number) {
            if !self.events.contains(&event) {
                self.events.push(event);
            }
        }
        &self.events
    }

    /// Registers `count` more places of `length` bytes.
    pub fn add_slots(&mut self, count: u32, length: u32, remote: Access) -> Result<Slots> {
        let slots = Slots { buffer: RegionId::FIRST, count, length };
        let limit = MAX_SLOT_MEMORY.min(isize::MAX as u64);
        over_limit("the bytes of buffer for this run", slots.bytes(), limit)?;
        let registered = self.registered + slots.bytes();
        let buffer = self.verbs.add_buffer(slots.bytes() as usize, remote).map_err(|error| {
            diagnose::creation(
                self.verbs.context(),
                self.transport(),
                self.verbs.shape(),
                registered,
                error,
            )
        })?;
        self.registered = registered;
        Ok(Slots { buffer, ..slots })
    }

    pub fn close(self) -> Result<()> {
        self.verbs.close().map_err(Into::into)
    }
}
