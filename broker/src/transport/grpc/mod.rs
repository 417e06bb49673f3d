//! The mesh on real connections: gRPC streams that feed the node and are fed by it.

mod callers;
mod calls;
mod changes;
pub mod convert;
mod dial;
mod lanes;
mod ordered;
mod registration;
mod service;
mod status;
mod storage;
mod visitors;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use trefoil_proto::security::Security;

pub use dial::keep_dialling;
pub use registration::stay_registered;
pub use service::Services;

use crate::hub::Hub;
use crate::mesh::frames::Hello;
use crate::model::Whereabouts;
use crate::stored::Stored;

/// How long the other side of a connection has for each step of an introduction.
const STEP_TIMEOUT: Duration = Duration::from_secs(3);
const ORDERED_PATH: &str = "/trefoil.mesh.v1.Mesh/Ordered";
const CALLS_PATH: &str = "/trefoil.mesh.v1.Mesh/Calls";
/// In a Hello: the sender takes calls.
const CALLS_FEATURE: &str = "calls";
/// Room for the largest message that any broker can be told to take, and a batch around it.
const MAX_FRAME_BYTES: usize = crate::config::LARGEST_MESSAGE_BYTES + (16 << 20);

/// This broker, as others meet it.
#[derive(Clone)]
pub struct Member {
    pub hub: Arc<Hub>,
    pub stored: Arc<Stored>,
    pub whereabouts: Arc<Whereabouts>,
    pub security: Arc<Security>,
}

impl Member {
    /// Our hello on a connection whose near end is `local_ip`.
    fn hello(&self, local_ip: IpAddr, serial: u64) -> Hello {
        Hello {
            id: self.hub.id,
            network: self.hub.config.network.clone(),
            address: self.whereabouts.address(local_ip),
            serial,
        }
    }
}
