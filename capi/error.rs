use pingpong_core::diagnosis::Kind;

/// What a function that returns a number may return. These values never change.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum pp_error {
    PP_OK = 0,
    /// An argument is NULL or out of range, or the call is out of order.
    PP_ERR_INVALID = -1,
    /// There is no RDMA device, or none of that name.
    PP_ERR_NO_DEVICE = -2,
    /// The device or the library lacks a feature that was asked for.
    PP_ERR_UNSUPPORTED = -3,
    /// A verb failed, or the device reported a fatal event.
    PP_ERR_DEVICE = -4,
    /// Listening, connecting or the exchange over TCP failed.
    PP_ERR_NETWORK = -5,
    /// The two sides' settings do not fit together.
    PP_ERR_MISMATCH = -6,
    /// The peer closed the connection, or was killed.
    PP_ERR_PEER_LEFT = -7,
    /// The peer failed. `pp_last_error` has the peer's explanation.
    PP_ERR_PEER_FAILED = -8,
    /// Nothing happened within the time limit.
    PP_ERR_TIMEOUT = -9,
    /// A work request completed with an error.
    PP_ERR_COMPLETION = -10,
    /// A message arrived with the wrong contents, on either side.
    PP_ERR_CORRUPT = -11,
    /// A bug in this library.
    PP_ERR_INTERNAL = -12,
    /// `pp_measure` lost messages. Its result is still available.
    PP_ERR_LOST = -13,
}

pub fn code(kind: Kind) -> pp_error {
    use pp_error::*;
    match kind {
        Kind::Invalid => PP_ERR_INVALID,
        Kind::Limit => PP_ERR_LOST,
        Kind::NoDevice => PP_ERR_NO_DEVICE,
        Kind::Unsupported => PP_ERR_UNSUPPORTED,
        Kind::Device => PP_ERR_DEVICE,
        Kind::Network => PP_ERR_NETWORK,
        Kind::Mismatch | Kind::PeerFinished => PP_ERR_MISMATCH,
        Kind::PeerLeft => PP_ERR_PEER_LEFT,
        Kind::PeerFailed => PP_ERR_PEER_FAILED,
        Kind::Stalled | Kind::Busy => PP_ERR_TIMEOUT,
        Kind::Completion => PP_ERR_COMPLETION,
        Kind::Corrupt => PP_ERR_CORRUPT,
    }
}
