//! Before a test, the client proves its RDMA address, so that no server can be aimed at a third host.

use super::TestSpec;
use super::runner::TestRunner;
use crate::diagnosis::{Error, Flaw, Result};
use crate::os;
use crate::run::Role;
use crate::run::knock::{self, Doorkeeper, Knocker};
use crate::settings::Settings;
use crate::verbs::{Poller, Shape, WorkQueues};
use std::num::NonZeroU32;

impl TestRunner<'_> {
    /// The proof takes the test's own transport and path, so on a dead link it fails as the test
    /// would have. Returns that failure, which the two sides have explained to each other.
    pub fn prove_address(&mut self, test: &TestSpec, role: Role) -> Result<Option<Error>> {
        let settings = Settings {
            size: 1,
            qps: 1,
            rx_depth: knock::RECEIVES,
            iterations: 1,
            events: true,
            check: false,
            ..test.settings.without_features()
        };
        let spec = TestSpec { cm: test.cm, ..TestSpec::pingpong(settings) };
        let trial = self.trial(&spec, settings.size, role);
        // The proof needs immediate data. iWARP lacks that, but there TCP's handshake is a proof.
        if !trial.caps.immediate_data {
            return Ok(None);
        }
        let shape = Shape { immediates: true, ..trial.shape(self.local.ib_port) };
        let connected = self.connect(&trial, shape)?;
        let mut qps = connected.ok_or_else(|| Error::bad_message(Flaw::OutOfTurn))?;
        // If the proof fails, the probes should find out what the test itself would have met.
        self.channel.local.settings = test.settings_of(role);

        let psns_before = qps.endpoint.queues.expected_psns();
        let result = match role {
            Role::Leader => {
                let mut knocker = Knocker::new(&mut qps.endpoint.queues, &settings)?;
                let result = self.traffic(&trial, &mut qps, &mut ()).drive(&mut knocker)?;
                let arrived = result.flows.forward.follower.received;
                self.delay = knocker.delay(qps.endpoint.queues.now(), arrived);
                result
            }
            Role::Follower => {
                let random = u32::from_ne_bytes(os::random_bytes());
                let secret = NonZeroU32::new(random).unwrap_or(NonZeroU32::MIN);
                let mut doorkeeper = Doorkeeper::new(&mut qps.endpoint.queues, &settings, secret)?;
                self.traffic(&trial, &mut qps, &mut ()).drive(&mut doorkeeper)?
            }
        };
        if result.failure.is_some() {
            return Ok(result.failure);
        }
        // rdma_cm goes by its own addresses, and not by the records.
        if !spec.cm {
            self.channel.bounds.proven = Some(qps.remote);
        }
        self.sees_packets = qps.endpoint.queues.expected_psns() != psns_before;
        self.close(qps, &trial)?;
        Ok(None)
    }
}
