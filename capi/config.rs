use crate::boundary::{self, SUCCESS, check_struct_size, copy_out, numbered, present, within};
use crate::sized;
use pingpong_core::diagnosis::{Error, Finding, Kind, LimitSetting, Result};
use pingpong_core::settings::{
    Features, GpuChoice, LocalOptions, Memory, MemoryFlags, Settings, Transport,
};
use pingpong_core::stall_limit::StallLimit;
use std::ffi::{c_char, c_int, c_uint};
use std::ptr;
use std::time::Duration;

/// As `ibv_rc_pingpong`.
pub const PP_RC: c_int = 0;
/// As `ibv_uc_pingpong`.
pub const PP_UC: c_int = 1;
/// As `ibv_ud_pingpong`.
pub const PP_UD: c_int = 2;
/// As `ibv_srq_pingpong`.
pub const PP_SRQ: c_int = 3;

/// -e: sleep on a completion channel.
pub const PP_EVENTS: c_uint = 1 << 0;
/// -c: verify every byte.
pub const PP_CHECK: c_uint = 1 << 1;
/// -o: on-demand paging.
pub const PP_ODP: c_uint = 1 << 2;
/// -O: implicit on-demand paging.
pub const PP_IMPLICIT_ODP: c_uint = 1 << 3;
/// -P: prefetch an on-demand buffer.
pub const PP_PREFETCH: c_uint = 1 << 4;
/// -t: an extended CQ with completion timestamps.
pub const PP_TIMESTAMPS: c_uint = 1 << 5;
/// -j: device memory.
pub const PP_DEVICE_MEMORY: c_uint = 1 << 6;
/// -N: the `ibv_wr_*` posting API.
pub const PP_NEW_SEND: c_uint = 1 << 7;
/// -U: memory that a confidential guest shares with the device. It belongs to the PD, so even a
/// close that cannot free the PD frees it.
pub const PP_ALLOW_CC_UNPROTECTED: c_uint = 1 << 8;

/// The settings of a session. Start from `pp_config_init`. Later versions only add fields at the
/// end.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pp_config {
    /// The caller's `sizeof`, which `pp_config_init` sets.
    pub struct_size: usize,
    /// -d, or NULL for the first device. `pp_open` copies it.
    pub device: *const c_char,
    /// `PP_RC`, `PP_UC`, `PP_UD` or `PP_SRQ`.
    pub transport: c_int,
    /// `PP_EVENTS`, `PP_CHECK` and the rest, or-ed together.
    pub flags: c_uint,
    /// -p
    pub tcp_port: c_int,
    /// -i
    pub ib_port: c_int,
    /// -s
    pub size: c_int,
    /// -m, in bytes.
    pub mtu: c_int,
    /// -q
    pub num_qp: c_int,
    /// -r
    pub rx_depth: c_int,
    /// -n: what `pp_run` makes when given `PP_CONFIGURED_ITERS`.
    pub iters: c_uint,
    /// -l
    pub sl: c_int,
    /// -g, or -1 to choose one on RoCE.
    pub gid_index: c_int,
    /// The stall limit. 0 is none, and -1 is `PINGPONG_TIMEOUT` or else 10 s.
    pub timeout_ms: c_int,
    /// --tclass
    pub traffic_class: c_int,
    /// --flow-label
    pub flow_label: c_int,
    /// --hop-limit
    pub hop_limit: c_int,
    /// --pkey-index
    pub pkey_index: c_int,
    /// --gpu, such as "auto", or NULL for none. `pp_open` copies it.
    pub gpu: *const c_char,
}

/// cbindgen:ignore
const FIRST_VERSION_SIZE: usize = std::mem::offset_of!(pp_config, pkey_index) + size_of::<c_int>();

fn transport(number: c_int) -> Result<Transport> {
    match number {
        PP_RC => Ok(Transport::Rc),
        PP_UC => Ok(Transport::Uc),
        PP_UD => Ok(Transport::Ud),
        PP_SRQ => Ok(Transport::Srq),
        _ => Err(Error::rule("the transport must be PP_RC, PP_UC, PP_UD or PP_SRQ")),
    }
}

/// Returns `settings` with the memory and the features that `flags` ask for.
pub fn with_flags(settings: Settings, flags: c_uint) -> Result<Settings> {
    let has = |flag: c_uint| flags & flag != 0;
    within::<c_uint>("flags", flags, 0, 2 * PP_ALLOW_CC_UNPROTECTED - 1)?;
    let memory = MemoryFlags {
        odp: has(PP_ODP),
        implicit_odp: has(PP_IMPLICIT_ODP),
        device_memory: has(PP_DEVICE_MEMORY),
        unprotected: has(PP_ALLOW_CC_UNPROTECTED),
        ..MemoryFlags::default()
    };
    let features = Features {
        prefetch: has(PP_PREFETCH),
        timestamps: has(PP_TIMESTAMPS),
        new_send: has(PP_NEW_SEND),
    };
    Ok(Settings { memory: memory.kind()?, features, ..settings })
}

/// Fills `config`, of `size` bytes, with the defaults of that transport's command.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_config_init(
    config: *mut pp_config,
    size: usize,
    transport: c_int,
) -> c_int {
    // SAFETY: `config` has `size` bytes.
    numbered(|| unsafe {
        copy_out(&defaults(size, transport)?, config, size, FIRST_VERSION_SIZE)?;
        Ok(SUCCESS)
    })
}

fn defaults(size: usize, transport: c_int) -> Result<pp_config> {
    let settings = Settings::new(self::transport(transport)?);
    let LocalOptions { tcp_port, ib_port, .. } = LocalOptions::default();
    Ok(pp_config {
        struct_size: size,
        device: ptr::null(),
        transport,
        flags: 0,
        tcp_port: tcp_port.into(),
        ib_port: ib_port.into(),
        size: settings.size as c_int,
        mtu: settings.mtu as c_int,
        num_qp: settings.qps as c_int,
        rx_depth: settings.rx_depth as c_int,
        iters: settings.iterations,
        sl: settings.service_level.into(),
        gid_index: -1,
        timeout_ms: -1,
        traffic_class: settings.traffic_class.into(),
        flow_label: settings.flow_label as c_int,
        hop_limit: settings.hop_limit.into(),
        pkey_index: settings.pkey_index.into(),
        gpu: ptr::null(),
    })
}

pub unsafe fn read(config: *const pp_config) -> Result<(LocalOptions, Settings)> {
    // SAFETY: the struct is read only as far as its size says, and its texts are null or C strings.
    let (given, is_understood, [device, gpu]) = unsafe {
        let size = (*present(config.cast_mut(), "config")?).struct_size;
        check_struct_size(size, FIRST_VERSION_SIZE)?;
        let mut given = defaults(size, (*config).transport)?;
        let is_understood = sized::copy_in(config, size, &mut given);
        (given, is_understood, [given.device, given.gpu].map(|text| boundary::text(text)))
    };
    if !is_understood {
        return Err(Kind::Unsupported.because(Finding::Rule {
            rule: "the configuration sets a field that this version lacks".into(),
        }));
    }
    let natural = |name: &'static str, value: c_int, min: i64| within(name, value, min, c_int::MAX);
    let settings = Settings {
        transport: transport(given.transport)?,
        size: natural("size", given.size, 0)?,
        mtu: natural("mtu", given.mtu, 0)?,
        qps: natural("num_qp", given.num_qp, 1)?,
        rx_depth: natural("rx_depth", given.rx_depth, 1)?,
        iterations: given.iters,
        service_level: within("sl", given.sl, 0, u8::MAX)?,
        traffic_class: within("traffic_class", given.traffic_class, 0, u8::MAX)?,
        flow_label: natural("flow_label", given.flow_label, 0)?,
        hop_limit: within("hop_limit", given.hop_limit, 0, u8::MAX)?,
        pkey_index: within("pkey_index", given.pkey_index, 0, u16::MAX)?,
        events: given.flags & PP_EVENTS != 0,
        check: given.flags & PP_CHECK != 0,
        ..Settings::default()
    };
    let mut settings = with_flags(settings, given.flags)?;
    let choice = |text: String| {
        GpuChoice::parse(&text).ok_or_else(|| Error::bad_value("gpu", &text, GpuChoice::FORMS))
    };
    let gpu = gpu.map(choice).transpose()?;
    if gpu.is_some() {
        Error::first_of([(
            settings.memory != Memory::Pinned,
            "gpu excludes the flags for other kinds of memory",
        )])?;
        settings.memory = Memory::Gpu;
    }
    let local = LocalOptions {
        tcp_port: within("tcp_port", given.tcp_port, 0, u16::MAX)?,
        device,
        gpu,
        ib_port: within("ib_port", given.ib_port, 1, u8::MAX)?,
        gid_index: given.gid_index.try_into().ok(),
        stall_limit: match u64::try_from(given.timeout_ms) {
            Ok(millis) => StallLimit::new(LimitSetting::Config, Duration::from_millis(millis)),
            Err(_) => StallLimit::from_environment()?,
        },
        ..LocalOptions::default()
    };
    Ok((local, settings))
}
