//! The mesh on real connections: gRPC streams that feed the node and are fed by it.

mod accept;
mod admin;
mod callers;
mod calls;
mod detour;
mod dial;
mod lanes;
mod ordered;
mod registration;
mod service;
mod status;
mod storage;
mod visitors;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

pub use accept::keep_accepting_detours;
use detour::DetourEnds;
pub use dial::keep_dialling;
pub use registration::stay_registered;
pub use service::Services;
use trefoil_core::mesh::frames::Hello;
use trefoil_core::model::Whereabouts;
use trefoil_proto::security::Security;
use trefoil_streams::hub::Hub;
use trefoil_streams::stored::Stored;

/// How long the other side of a connection has for each step of an introduction.
const STEP_TIMEOUT: Duration = Duration::from_secs(3);
const ORDERED_PATH: &str = "/trefoil.mesh.v1.Mesh/Ordered";
const CONTROL_PATH: &str = "/trefoil.mesh.v1.Mesh/Control";
const CALLS_PATH: &str = "/trefoil.mesh.v1.Mesh/Calls";
/// The calls that make up a link.
const LINK_PATHS: &[&str] = &[ORDERED_PATH, CONTROL_PATH, CALLS_PATH];
const OTHER_PROTOCOL: &str =
    "the two brokers run different versions of Trefoil; upgrade all of them";
/// Room for the largest message that any broker can be told to take, and a batch around it.
const MAX_FRAME_BYTES: usize = trefoil_streams::config::LARGEST_MESSAGE_BYTES + (16 << 20);
/// Stands for both ends of a detour's connection. The mesh takes no address from a detour.
const NO_IP: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// This broker, as others meet it.
#[derive(Clone)]
pub struct LocalBroker {
    pub hub: Arc<Hub>,
    pub stored: Arc<Stored>,
    pub operations: Arc<trefoil_streams::operations::Operations>,
    pub whereabouts: Arc<Whereabouts>,
    pub security: Arc<Security>,
    pub detours: Arc<DetourEnds>,
}

impl LocalBroker {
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
