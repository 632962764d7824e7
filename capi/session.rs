use crate::boundary::{self, SUCCESS, copy_out, given, guard, numbered, within};
use crate::config::{self, pp_config};
use crate::result::pp_result;
use pingpong_core::diagnosis::{Error, Kind, Result};
use pingpong_core::facts::Registration;
use pingpong_core::measure::{LocalPorts, Measurement, Request, TestSpec, follow, measure};
use pingpong_core::peer::Listener;
use pingpong_core::session::{LocalEndpoint, Outcome, Prepared, handshake};
use pingpong_core::settings::{Given, LocalOptions, Op};
use rdma_sys::{ibv_cq, ibv_mr, ibv_qp};
use std::ffi::{c_char, c_int};
use std::sync::atomic::AtomicBool;
use std::{mem, ptr};

/// For `pp_run`: the configuration's `iters`.
pub const PP_CONFIGURED_ITERS: i64 = -1;

/// For `pp_measure`: --op send.
pub const PP_OP_SEND: c_int = 0;
/// --op write
pub const PP_OP_WRITE: c_int = 1;
/// --op read
pub const PP_OP_READ: c_int = 2;

/// For `pp_session_gpu`: the buffers are in no GPU's memory.
pub const PP_GPU_NONE: c_int = 0;
/// The GPU's memory is registered as a dma-buf.
pub const PP_GPU_DMABUF: c_int = 1;
/// The GPU's memory is registered through peermem.
pub const PP_GPU_PEERMEM: c_int = 2;

/// One side of a pingpong. It may move between threads, and is used by one at a time.
pub struct pp_session {
    endpoint: LocalEndpoint,
    state: SessionState,
    result: Option<pp_result>,
}

enum SessionState {
    Open(Option<Listener>),
    Connected(Box<Prepared>),
    Failed,
}

/// Opens the device and creates the queues. On success `*session` is the caller's, to give to
/// `pp_close`; otherwise it is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_open(config: *const pp_config, session: *mut *mut pp_session) -> c_int {
    numbered(|| {
        // SAFETY: each pointer is null or what its type says, and `config` gives its own size.
        unsafe {
            boundary::present(session, "session")?.write(ptr::null_mut());
            let (local, settings) = config::read(config)?;
            let opened = LocalEndpoint::open(local, settings);
            let endpoint =
                opened.map_err(|error| error.in_dialect(settings.transport.dialect()))?;
            session.write(Box::into_raw(Box::new(pp_session {
                endpoint,
                state: SessionState::Open(None),
                result: None,
            })));
        }
        Ok(SUCCESS)
    })
}

fn with_session(
    session: Option<&mut pp_session>,
    body: impl FnOnce(&mut pp_session) -> Result<c_int>,
) -> c_int {
    numbered(|| {
        let session = given(session, "session")?;
        let dialect = session.endpoint.dialect();
        body(session).map_err(|error| error.in_dialect(dialect))
    })
}

impl pp_session {
    fn listener(&mut self) -> Result<&mut Option<Listener>> {
        match &mut self.state {
            SessionState::Open(listener) => Ok(listener),
            _ => Err(Error::rule("a session connects only once")),
        }
    }

    fn listen(&mut self) -> Result<Listener> {
        match self.listener()?.take() {
            Some(listener) => Ok(listener),
            None => self.endpoint.listen(&mut ()),
        }
    }

    /// Returns the options for a measurement, which stays on the session's own port.
    fn local_options(&self, given_mtu: bool) -> LocalOptions {
        let given = Given { port: true, mtu: given_mtu, gid: false };
        LocalOptions { given, ..self.endpoint.local.clone() }
    }

    fn lead(&self, host: &str, op: c_int, window: c_int) -> Result<Measurement> {
        let settings = self.endpoint.settings;
        within::<u32>("iters", settings.iterations, 1, u32::MAX)?;
        let op = match op {
            PP_OP_SEND => Op::Send,
            PP_OP_WRITE => Op::Write,
            PP_OP_READ => Op::Read,
            _ => return Err(Error::rule("op must be PP_OP_SEND, PP_OP_WRITE or PP_OP_READ")),
        };
        let window = within("window", window, 1, c_int::MAX)?;
        let request = Request::new(host, TestSpec { op, window, ..TestSpec::pingpong(settings) });
        let adapters = [self.endpoint.port.adapter().clone()];
        let ports = LocalPorts { adapters: &adapters, local: &self.local_options(true) };
        Ok(measure(ports, &request, &AtomicBool::new(false), &mut ()))
    }

    fn follow(&mut self) -> Result<Measurement> {
        let local = self.local_options(false);
        let settings = self.endpoint.settings;
        let mut listener = self.listen()?;
        let caller = handshake::await_caller(&mut listener, &local, &settings, &mut ());
        *self.listener()? = Some(listener);
        let adapters = [self.endpoint.port.adapter().clone()];
        let ports = LocalPorts { adapters: &adapters, local: &local };
        Ok(follow(ports, settings, caller?, &AtomicBool::new(false), &mut ()))
    }
}

/// Starts listening without waiting, and returns the TCP port. A server needs this only to learn
/// its port when `tcp_port` is 0, or to be ready before it starts a client.
#[unsafe(no_mangle)]
pub extern "C" fn pp_listen(session: Option<&mut pp_session>) -> c_int {
    with_session(session, |session| {
        let listener = session.listen()?;
        Ok(session.listener()?.insert(listener).port().into())
    })
}

/// Calls the server on `host`, or with NULL waits without limit for one client. After a failure
/// here or in `pp_run`, the session can only be closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_connect(
    session: Option<&mut pp_session>,
    host: *const c_char,
) -> c_int {
    // SAFETY: `host` is null or a C string.
    let host = unsafe { boundary::text(host) };
    with_session(session, |session| {
        let listener = if host.is_some() {
            // A client needs no listener, but this fails if the session has connected before.
            session.listener()?;
            None
        } else {
            Some(session.listen()?)
        };
        session.state = SessionState::Failed;
        let endpoint = &mut session.endpoint;
        let connection = match listener {
            Some(listener) => handshake::accept_one_pingpong(endpoint, listener, &mut ())?,
            None => handshake::call_for_pingpong(endpoint, &host.unwrap_or_default(), &mut ())?,
        };
        session.state =
            SessionState::Connected(Box::new(Prepared::new(endpoint, connection, &mut ())?));
        Ok(SUCCESS)
    })
}

/// Makes `exchanges` round trips, as the peer does too. It may be called again and again.
#[unsafe(no_mangle)]
pub extern "C" fn pp_run(session: Option<&mut pp_session>, exchanges: i64) -> c_int {
    with_session(session, |pp_session { endpoint, state, result }| {
        let settings = endpoint.settings;
        let exchanges = match exchanges {
            PP_CONFIGURED_ITERS => settings.iterations.into(),
            _ => within("exchanges", exchanges, 0, i64::MAX)?,
        };
        let mut connected = match mem::replace(state, SessionState::Failed) {
            SessionState::Connected(connected) => connected,
            other => {
                *state = other;
                return Err(Error::rule("the session is not connected, or has failed"));
            }
        };
        *result = None;
        let Outcome { elapsed, gaps, checked, .. } = connected.run(endpoint, exchanges, None)?;
        *result =
            Some(pp_result::new(exchanges, 2 * u64::from(settings.size), elapsed, gaps, checked));
        *state = SessionState::Connected(connected);
        Ok(SUCCESS)
    })
}

/// Measures as `ibv_pingpong` does, in place of `pp_connect` and `pp_run`: `iters` times `op`,
/// after a warm-up, with `window` of them in flight, up to 4096. With NULL for `host` it waits
/// without limit for one client, and follows that client's choices. It uses QPs of its own, and may
/// be called again and again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_measure(
    session: Option<&mut pp_session>,
    host: *const c_char,
    op: c_int,
    window: c_int,
) -> c_int {
    // SAFETY: `host` is null or a C string.
    let host = unsafe { boundary::text(host) };
    with_session(session, |session| {
        if !matches!(session.state, SessionState::Open(_)) {
            return Err(Error::rule("pp_measure cannot follow pp_connect"));
        }
        session.result = None;
        let Measurement { rows, verdict } = match host {
            Some(host) => session.lead(&host, op, window)?,
            None => session.follow()?,
        };
        if verdict.as_ref().err().is_none_or(|error| error.kind() == Kind::Limit) {
            session.result = rows.last().and_then(pp_result::of);
        }
        verdict?;
        Ok(SUCCESS)
    })
}

/// Fills `result`, of `size` bytes. It is an error unless the last run passed, or ended in
/// `PP_ERR_LOST`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pp_get_result(
    session: Option<&pp_session>,
    result: *mut pp_result,
    size: usize,
) -> c_int {
    let oldest = mem::offset_of!(pp_result, checked) + size_of::<u64>();
    // SAFETY: `result` has `size` bytes.
    numbered(|| unsafe {
        let last =
            given(session, "session")?.result.ok_or_else(|| Error::rule("no run has passed"))?;
        copy_out(&last, result, size, oldest)?;
        Ok(SUCCESS)
    })
}

fn part<T>(
    session: Option<&pp_session>,
    pick: impl FnOnce(&LocalEndpoint) -> Result<*mut T>,
) -> *mut T {
    guard(|| pick(&given(session, "session")?.endpoint)).unwrap_or(ptr::null_mut())
}

/// The session's CQ, or NULL. The session owns it.
#[unsafe(no_mangle)]
pub extern "C" fn pp_session_cq(session: Option<&pp_session>) -> *mut ibv_cq {
    part(session, |endpoint| Ok(endpoint.queues.handles().cq))
}

/// The region that receives land in, or NULL. The session owns it.
#[unsafe(no_mangle)]
pub extern "C" fn pp_session_mr(session: Option<&pp_session>) -> *mut ibv_mr {
    part(session, |endpoint| Ok(endpoint.queues.handles().mr))
}

/// One of the session's QPs, or NULL. The session owns it. `pp_run` cannot follow traffic of the
/// caller's own. Ask after `pp_connect`, which may put a new QP in its place.
#[unsafe(no_mangle)]
pub extern "C" fn pp_session_qp(session: Option<&pp_session>, index: c_int) -> *mut ibv_qp {
    let pick = |endpoint: &LocalEndpoint| {
        let qps = endpoint.queues.handles().qps;
        within::<usize>("index", index, 0, qps.len() as i64 - 1).map(|index| qps[index])
    };
    part(session, pick)
}

/// Returns `PP_GPU_NONE`, `PP_GPU_DMABUF` or `PP_GPU_PEERMEM`. With a GPU, it also stores the
/// driver's number for that in `*number`, unless that is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pp_session_gpu(
    session: Option<&pp_session>,
    number: Option<&mut c_int>,
) -> c_int {
    numbered(|| {
        let Some(gpu) = given(session, "session")?.endpoint.queues.regions().gpu_in_use() else {
            return Ok(PP_GPU_NONE);
        };
        if let Some(number) = number {
            *number = gpu.number as c_int;
        }
        Ok(match gpu.registration {
            Registration::DmaBuf => PP_GPU_DMABUF,
            Registration::Peermem => PP_GPU_PEERMEM,
        })
    })
}

/// Frees the session and all that it owns, whatever this returns.
#[unsafe(no_mangle)]
pub extern "C" fn pp_close(session: Option<Box<pp_session>>) -> c_int {
    numbered(|| {
        let pp_session { endpoint, .. } = *given(session, "session")?;
        let dialect = endpoint.dialect();
        endpoint.close().map_err(|error| error.in_dialect(dialect))?;
        Ok(SUCCESS)
    })
}
