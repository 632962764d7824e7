//! The originals' flags, in one table for every parser and every help text.

use crate::settings::Transport::{self, Rc, Srq, Uc, Xrc};
use crate::settings::{Config, ReceiveMode, Settings};

pub struct Flag {
    pub short: char,
    pub long: &'static str,
    /// What the help calls its value, if it takes one.
    pub value: Option<&'static str>,
    transports: &'static [Transport],
    help: &'static str,
}

const fn flag(
    short: char,
    long: &'static str,
    value: &'static str,
    transports: &'static [Transport],
    help: &'static str,
) -> Flag {
    Flag { short, long, value: if value.is_empty() { None } else { Some(value) }, transports, help }
}

const ALL: &[Transport] = &Transport::ALL;
const CLASSIC: &[Transport] = &Transport::CLASSIC;

#[rustfmt::skip]
const FLAGS: [Flag; 21] = [
    flag('p', "port", "port", ALL, "TCP port on which the two sides meet (default 18515)"),
    flag('d', "ib-dev", "dev", ALL, "RDMA device, or its interface (default: the first)"),
    flag('i', "ib-port", "port", ALL, "port of that device (default 1)"),
    flag('s', "size", "size", ALL, "bytes per message (default {size})"),
    flag('m', "mtu", "size", &[Rc, Uc, Srq, Xrc], "path MTU: 256, 512, 1024, 2048 or 4096 (default 1024)"),
    flag('q', "num-qp", "num", &[Srq], "QPs that share the receive queue, up to 255 (default 16)"),
    flag('r', "rx-depth", "dep", CLASSIC, "receives kept posted (default 500)"),
    flag('n', "iters", "iters", CLASSIC, "round trips in all (default 1000)"),
    flag('c', "clients", "n", &[Xrc], "clients that the server waits for, up to 255 (default 1)"),
    flag('n', "num_tests", "n", &[Xrc], "round trips with each client (default 5)"),
    flag('l', "sl", "sl", ALL, "service level (default 0)"),
    flag('e', "events", "", ALL, "sleep until each completion instead of polling"),
    flag('g', "gid-idx", "gid index", ALL, "local GID (default: the best on RoCE, none on InfiniBand)"),
    flag('o', "odp", "", &[Rc, Srq, Xrc], "register the buffer for on-demand paging"),
    flag('O', "iodp", "", &[Rc], "as -o, with one region for the whole address space"),
    flag('P', "prefetch", "", &[Rc], "fault the buffer in beforehand; needs -o or -O"),
    flag('t', "ts", "", &[Rc], "report the device's clock cycles between receives"),
    flag('c', "chk", "", CLASSIC, "verify the data that arrives"),
    flag('j', "dm", "", &[Rc], "keep the buffer in the device's own memory"),
    flag('N', "new_send", "", &[Rc], "post through the ibv_wr_* API"),
    flag('U', "allow-cc-unprotected", "", &[Rc], "use memory that a confidential guest shares with the device"),
];

pub fn flags_of(transport: Transport) -> impl Iterator<Item = &'static Flag> {
    FLAGS.iter().filter(move |flag| flag.transports.contains(&transport))
}

/// `ibv_pingpong` has several QPs on every transport, and on xrc all else that rc has.
pub fn measuring_flags(transport: Transport) -> impl Iterator<Item = &'static Flag> {
    let transport = if transport == Transport::Xrc { Rc } else { transport };
    FLAGS.iter().filter(move |flag| flag.short == 'q' || flag.transports.contains(&transport))
}

impl Flag {
    /// `ibv_pingpong` chooses some things that the drop-ins have a default for.
    pub fn measuring_help(&self, transport: Transport) -> String {
        match self.short {
            'd' => "RDMA device or interface (default: the one that leads to the peer)".into(),
            'i' => "port of that device (default: any, or 1 with -d)".into(),
            's' => {
                self.help(transport) + ": 64, 4k, a list such as 8,64,4k, or a range such as 8..1M"
            }
            'n' => "round trips or messages in all: 5000, 10k, 2M (default 1000)".into(),
            'q' if transport.receive_mode() == ReceiveMode::PerQp => {
                "QPs side by side, each with its own window, up to 255 (default 1)".into()
            }
            'm' => "path MTU, 256 to 4096 (default: the smaller of the two ports')".into(),
            _ => self.help(transport),
        }
    }

    pub fn help(&self, transport: Transport) -> String {
        self.help.replace("{size}", &Config::new(transport).settings.size.to_string())
    }

    /// Applies a flag that takes no value.
    pub fn switch_on(&self, config: &mut Config) {
        let Settings { events, check, features, .. } = &mut config.settings;
        *match self.short {
            'e' => events,
            'o' => &mut features.odp,
            'O' => &mut features.implicit_odp,
            'P' => &mut features.prefetch,
            't' => &mut features.timestamps,
            'j' => &mut features.device_memory,
            'N' => &mut features.new_send,
            'U' => &mut features.unprotected,
            _ => check,
        } = true;
    }

    /// Applies a number, narrowed as C narrows it. Returns what was kept, or `None` for a value
    /// that the originals answer with their usage.
    pub fn set(&self, config: &mut Config, number: i64) -> Option<i64> {
        config.given.port |= self.short == 'i';
        config.given.mtu |= self.short == 'm';
        config.given.gid |= self.short == 'g' && number >= 0;
        let (settings, int) = (&mut config.settings, number as i32);
        let field = match self.short {
            'p' => {
                config.tcp_port = int.try_into().ok()?;
                return Some(int.into());
            }
            'i' => {
                config.ib_port =
                    (int >= i32::from(settings.transport != Xrc)).then_some(int as u8)?;
                return Some(config.ib_port.into());
            }
            'l' => {
                settings.service_level = int as u8;
                return Some(settings.service_level.into());
            }
            'g' => {
                config.gid_index = int.try_into().ok();
                return Some(int.into());
            }
            's' if int == 0 && settings.transport == Srq => return None,
            'm' if crate::settings::mtu_code(int as u32).is_none() => return None,
            's' => &mut settings.size,
            'm' => &mut settings.mtu,
            'q' | 'c' => &mut settings.qps,
            'r' => &mut settings.rx_depth,
            _ => &mut settings.iterations,
        };
        *field = int as u32;
        Some((*field).into())
    }
}
