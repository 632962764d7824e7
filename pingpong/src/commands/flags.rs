//! The originals' flags, which the drop-ins take and `ibv_pingpong` takes too, and what they set.

use crate::diagnosis::Result;
use crate::settings::Transport::{self, Rc, Srd, Srq, Uc, Ud, Xrc};
use crate::settings::{LocalOptions, MemoryFlags, Settings, mtu_code};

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

const ALL: &[Transport] = &Transport::WITH_ORIGINAL;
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

/// `ibv_pingpong` has several QPs on every transport. Otherwise xrc has the flags of rc, and srd has
/// those of ud without the service level, which EFA's addresses lack.
pub fn measuring_flags(transport: Transport) -> impl Iterator<Item = &'static Flag> {
    let like = match transport {
        Xrc => Rc,
        Srd => Ud,
        other => other,
    };
    let has = move |flag: &&Flag| match flag.short {
        'q' => true,
        'l' => transport != Srd,
        _ => flag.transports.contains(&like),
    };
    FLAGS.iter().filter(has)
}

impl Flag {
    pub fn help(&self, transport: Transport) -> String {
        self.help.replace("{size}", &Settings::new(transport).size.to_string())
    }
}

/// What the flags have set so far.
#[derive(Clone)]
pub struct FlagValues {
    pub local: LocalOptions,
    pub settings: Settings,
    pub memory: MemoryFlags,
}

impl FlagValues {
    pub fn new(transport: Transport) -> Self {
        Self {
            local: LocalOptions::default(),
            settings: Settings::new(transport),
            memory: MemoryFlags::default(),
        }
    }

    pub fn finish(self) -> Result<(LocalOptions, Settings)> {
        Ok((self.local, Settings { memory: self.memory.kind()?, ..self.settings }))
    }

    /// Applies a flag that takes no value.
    pub fn switch_on(&mut self, flag: &Flag) {
        let Self { settings, memory, .. } = self;
        match flag.short {
            'c' => settings.check = true,
            'e' => settings.events = true,
            'P' => settings.features.prefetch = true,
            't' => settings.features.timestamps = true,
            'N' => settings.features.new_send = true,
            'o' => memory.odp = true,
            'O' => memory.implicit_odp = true,
            'j' => memory.device_memory = true,
            'U' => memory.unprotected = true,
            other => unreachable!("-{other} takes a value"),
        }
    }

    /// Applies a number, narrowed as C narrows it. Returns what was kept, or `None` for a value
    /// that the originals answer with their usage.
    pub fn set(&mut self, flag: &Flag, number: i64) -> Option<i64> {
        let Self { local, settings, .. } = self;
        let int = number as i32;
        let field = match flag.short {
            'p' => {
                local.tcp_port = int.try_into().ok()?;
                return Some(int.into());
            }
            'i' => {
                // Only the original of xsrq takes port 0.
                let lowest = if settings.transport == Xrc { 0 } else { 1 };
                if int < lowest {
                    return None;
                }
                local.given.port = true;
                local.ib_port = int as u8;
                return Some(local.ib_port.into());
            }
            'l' => {
                settings.service_level = int as u8;
                return Some(settings.service_level.into());
            }
            'g' => {
                local.given.gid |= number >= 0;
                local.gid_index = int.try_into().ok();
                return Some(int.into());
            }
            's' if int == 0 && settings.transport == Srq => return None,
            's' => &mut settings.size,
            'm' => {
                mtu_code(int as u32)?;
                local.given.mtu = true;
                &mut settings.mtu
            }
            'q' | 'c' => &mut settings.qps,
            'r' => &mut settings.rx_depth,
            'n' => &mut settings.iterations,
            other => unreachable!("-{other} takes no number"),
        };
        *field = int as u32;
        Some((*field).into())
    }
}
