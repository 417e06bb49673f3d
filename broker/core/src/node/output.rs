//! What the node tells whoever runs it.

use std::time::Duration;

use bytes::Bytes;
use trefoil_log::Records;

use super::Suspects;
use crate::mesh::MeshOutput;
use crate::model::{BrokerId, ClientId, Loss, MemoryLimits, Origin, StoredTopic};
use crate::router::SubscriptionId;

/// Where a broker is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It serves the mesh, while new clients wait. A directory may still have addresses to add.
    Joining {
        until: Duration,
        asking_directory: bool,
    },
    Serving,
    /// It takes no more requests, and waits for the last messages of its peers.
    Leaving {
        until: Duration,
    },
    /// Its connections are being closed.
    Left,
}

impl Stage {
    pub fn is_stopping(&self) -> bool {
        matches!(self, Self::Leaving { .. } | Self::Left)
    }
}

/// Work for the tasks around the node.
#[derive(Debug)]
pub enum NodeOutput {
    Link(MeshOutput),
    /// The client has something to write, or may offer again what had to wait.
    Wake(ClientId),
    /// Call [`super::Node::do_chores`] soon.
    Chores,
    /// Call [`crate::router::Sinks::end_gathering`] soon.
    Gathering,
    /// A session with a peer has begun or ended.
    PeersChanged,
    /// A definition or a stored topic has come, changed or gone.
    DefinitionsChanged,
    Stage(Stage),
}

/// News for the layer that stores messages.
#[derive(Debug)]
pub enum StorageEvent {
    /// A client's declaration has made this broker the home of a memory topic.
    Claimed(StoredTopic, MemoryLimits),
    Ended(StoredTopic),
    /// A peer has passed on messages for a memory topic whose home is here.
    Forwarded(BrokerId, Origin, StoredTopic, Records),
    /// A peer has sent a [`crate::mesh::frames::SessionFrame::Stored`].
    Frame(BrokerId, Bytes),
    /// These have been granted.
    Subscribed(Vec<SubscriptionId>),
    Unsubscribed(SubscriptionId),
    /// A client's outbox has room again, or the client has gone.
    Drained(ClientId),

    /// A loss that concerns a stored topic, whichever broker has found it.
    Loss(Loss),
    /// A peer that was out of reach may have taken messages for these.
    Outage(Suspects),
    PeerJoined(BrokerId),
    /// With the rising numbers of the frames for its memory topics that it has not confirmed.
    PeerLost(BrokerId, Vec<u64>),
}
