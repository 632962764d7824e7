//! The cases of tests/c/verbs.c, which expect the same of every device.

use crate::support::*;

macro_rules! cases {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            c_program("verbs").with_device().arg(stringify!($name)).run().passes();
        }
    )*};
}

cases!(states scatter_gather inline_data unsignalled full_queues keys_and_bounds too_long not_ready);
cases!(flushing datagrams events shared_receives overrun extended busy_objects threads);
