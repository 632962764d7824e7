//! The cases of the C programs that expect the same of every device.

use crate::support::*;

macro_rules! cases {
    ($program:literal: $($name:ident)*) => {$(
        #[test]
        fn $name() {
            c_program($program).with_device().arg(stringify!($name)).run().passes();
        }
    )*};
}

cases!("verbs": states scatter_gather inline_data unsignalled full_queues keys_and_bounds too_long);
cases!("verbs": not_ready flushing datagrams events shared_receives overrun extended busy_objects threads);
cases!("verbs": multicast empty_region long_datagram returning_peer);
cases!("rdma": writing with_immediate reading atomics fencing new_api protection local_protection watching);
cases!("rdma": atomic_write denied_immediate);
cases!("keys": windows rebinding bad_bindings invalidation);
cases!("cm": connecting refusing datagram_service binding migrating dying);
