//! What the four legacy interfaces share. A harness may change any field of its context, so each
//! call goes by the fields as it finds them.

mod connecting;
mod creating;
mod posting;
mod unset_gid;

pub use connecting::{Path, call, connect, psns, records, serve};
pub use creating::{Creation, init};
pub use posting::{Piece, post_receives, post_send, receive_piece, send_piece, wait_completions};

use crate::boundary::{borrow, guard_and_report, within};
use crate::fields::Context;
use pingpong_core::diagnosis::Result;
use pingpong_core::settings::Settings;
use pingpong_core::verbs::{Rights, raw::Handles};
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;

/// The context that the harness sees, followed by our private data. The private data changes only
/// at closing, so no other call needs more than a shared reference. As in the originals, this is
/// one block from `malloc` that owns no other.
#[repr(C)]
struct FullContext<C> {
    public: C,
    settings: Settings,
    rights: Rights,
    /// The objects as they were created, without the QPs.
    created: Handles,
    /// The harness chose no send depth, and has not yet been told of ours.
    should_report_depth: AtomicBool,
}

unsafe fn full_context<'call, C>(context: *mut C) -> Result<&'call FullContext<C>> {
    // SAFETY: only `init` makes a context, as the start of a `FullContext`.
    unsafe { borrow(context.cast(), "ctx") }
}

pub unsafe fn close<C: Context>(context: *mut C, num_qp: c_int) -> c_int {
    // SAFETY: `init` allocated the context, and the harness gives it up with what its fields hold.
    let closed = guard_and_report(C::TRANSPORT.dialect(), || unsafe {
        let qps = within("num_qp", num_qp, 0, full_context(context)?.settings.qps)?;
        let FullContext { public, created, .. } = &mut *context.cast::<FullContext<C>>();
        unset_gid::forget(context.addr());
        let mut left = public.fields().handles(created, qps);
        let closed = left.close();
        public.fields().show(&left);
        created.base_pd = left.base_pd;
        created.first_qp_ex = left.first_qp_ex;
        closed?;
        libc::free(context.cast());
        Ok(())
    });
    closed.is_none().into()
}
