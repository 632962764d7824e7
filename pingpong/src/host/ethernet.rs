//! What `ethtool` and `dcb` show of an interface. None of it needs a privilege. The numbers are
//! those of Linux's ethtool_netlink.h, ethtool.h and dcbnl.h.

use super::netlink::{RawRequest, values};
use super::network::NetDevice;
use crate::diagnosis::Counters;
use crate::facts::{EthernetSettings, Pause, Pfc};
use netlink_packet_core::{DefaultNla, Emitable, NLA_F_NESTED};

/// The attribute that holds a `struct ieee_pfc`.
const PFC: u16 = 2;

pub fn settings(link: &NetDevice) -> EthernetSettings {
    let interface = link.interface.name.clone();
    EthernetSettings { pfc: pfc(&interface), pause: pause(link), fec: fec(link), interface }
}

/// Returns whether the driver says that no cable or module is plugged in.
pub fn has_no_cable(link: &NetDevice) -> bool {
    const LINKSTATE_GET: u8 = 6;
    const EXTENDED_STATE: u16 = 5;
    const NO_CABLE: u8 = 4;
    ethtool(LINKSTATE_GET, link).and_then(|reply| byte(&reply, EXTENDED_STATE)) == Some(NO_CABLE)
}

fn pause(link: &NetDevice) -> Option<Pause> {
    const PAUSE_GET: u8 = 21;
    const RX: u16 = 3;
    const TX: u16 = 4;
    let reply = ethtool(PAUSE_GET, link)?;
    Some(Pause { rx: byte(&reply, RX)? != 0, tx: byte(&reply, TX)? != 0 })
}

fn fec(link: &NetDevice) -> Option<&'static str> {
    const FEC_GET: u8 = 29;
    const ACTIVE: u16 = 4;
    let mode = values(&ethtool(FEC_GET, link)?, ACTIVE).next()?;
    match u32::from_ne_bytes(mode.try_into().ok()?) {
        49 => Some("off"),
        50 => Some("RS"),
        51 => Some("BaseR"),
        74 => Some("LLRS"),
        _ => None,
    }
}

fn ethtool(command: u8, link: &NetDevice) -> Option<Vec<u8>> {
    const VERSION: u8 = 1;
    const HEADER: u16 = 1;
    const DEVICE_INDEX: u16 = 1;
    let protocol = libc::NETLINK_GENERIC;
    let family = RawRequest {
        protocol,
        kind: libc::GENL_ID_CTRL as u16,
        header: [libc::CTRL_CMD_GETFAMILY as u8, VERSION],
        attribute: DefaultNla::new(libc::CTRL_ATTR_FAMILY_NAME as u16, b"ethtool\0".into()),
    };
    let id = values(&family.send()?, libc::CTRL_ATTR_FAMILY_ID as u16).next()?;
    let index = DefaultNla::new(DEVICE_INDEX, link.index.to_ne_bytes().into());
    let mut nested = vec![0; index.buffer_len()];
    index.emit(&mut nested);
    let kind = u16::from_ne_bytes(id.try_into().ok()?);
    let attribute = DefaultNla::new(HEADER | NLA_F_NESTED, nested);
    RawRequest { protocol, kind, header: [command, VERSION], attribute }.send()
}

/// Returns the attributes of the interface's IEEE 802.1Qaz settings.
fn dcb(interface: &str) -> Option<Vec<u8>> {
    const RTM_GETDCB: u16 = 78;
    const IEEE_GET: u8 = 21;
    const INTERFACE_NAME: u16 = 1;
    const IEEE: u16 = 13;
    let request = RawRequest {
        protocol: libc::NETLINK_ROUTE,
        kind: RTM_GETDCB,
        header: [libc::AF_UNSPEC as u8, IEEE_GET],
        attribute: DefaultNla::new(INTERFACE_NAME, format!("{interface}\0").into()),
    };
    values(&request.send()?, IEEE).next()
}

/// Returns the PFC frames that the interface has sent and received, over all priorities.
pub fn pause_counters(interface: &str) -> Counters {
    let pfc = dcb(interface).and_then(|ieee| values(&ieee, PFC).next());
    pfc_frames(&pfc.unwrap_or_default())
}

/// `struct ieee_pfc` ends with the requests of each priority, and then the indications.
fn pfc_frames(pfc: &[u8]) -> Counters {
    const START: usize = 8;
    let sum = |counts: &[u8]| {
        let counts = counts.chunks_exact(8).filter_map(|bytes| bytes.try_into().ok());
        counts.map(u64::from_ne_bytes).fold(0, u64::saturating_add)
    };
    let halves = pfc.get(START..).unwrap_or_default().chunks_exact(64).map(sum);
    ["pfc_requests", "pfc_indications"].map(String::from).into_iter().zip(halves).collect()
}

fn pfc(interface: &str) -> Option<Pfc> {
    const APPLICATION_TABLE: u16 = 3;
    const APPLICATION: u16 = 1;
    const SELECTOR_DSCP: u8 = 5;
    let ieee = dcb(interface)?;
    // The second byte of `struct ieee_pfc` has a bit for each priority.
    let enabled = *values(&ieee, PFC).next()?.get(1)?;
    let priorities: Vec<u8> = (0..8).filter(|priority| enabled >> priority & 1 != 0).collect();
    let table = values(&ieee, APPLICATION_TABLE).next().unwrap_or_default();
    let lossless = |application: Vec<u8>| match application[..] {
        [SELECTOR_DSCP, priority, a, b] if priorities.contains(&priority) => {
            u8::try_from(u16::from_ne_bytes([a, b])).ok()
        }
        _ => None,
    };
    let mut dscp: Vec<_> = values(&table, APPLICATION).filter_map(lossless).collect();
    dscp.sort_unstable();
    Some(Pfc { priorities, dscp })
}

fn byte(attributes: &[u8], kind: u16) -> Option<u8> {
    values(attributes, kind).next()?.first().copied()
}

#[test]
fn pfc_frames_are_summed_over_the_priorities() {
    let counts = [u64::MAX, 0, 0, 0, 5, 0, 0, 0, 1, 0, 0, 0, 70, 0, 0, 0, 0];
    let found = pfc_frames(counts.map(u64::to_ne_bytes).as_flattened());
    assert_eq!([found["pfc_requests"], found["pfc_indications"]], [6, 70]);
    assert!(pfc_frames(&[]).is_empty());
}
