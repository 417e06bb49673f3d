//! What brokers say about stored topics in order with their tables.

use bytes::Bytes;
use trefoil_core::mesh::frames::SessionFrame;
use trefoil_core::model::{BrokerId, StoredTopic, TopicId};
use trefoil_core::node::Node;
use trefoil_log::codec::{WireReader, WireWriter};
use trefoil_log::{Page, wire_enum};

#[derive(Debug)]
pub enum StoredFrame {
    /// The sender takes no part in storage, and asks for the durable ids.
    Outsider,
    /// To an outsider: these exist, or have gone. First all that the sender knows, then each change.
    DurableIds(Vec<TopicId>, bool),
    /// Of a memory topic that is about to end: what the receiver's subscribers may not have read.
    Rest(StoredTopic, Page),
}

wire_enum!(StoredFrame:
    0 => Outsider {},
    1 => DurableIds { 0: ids, 1: exist },
    2 => Rest { 0: topic, 1: page },
);

impl StoredFrame {
    pub fn send(&self, node: &mut Node, peer: BrokerId) {
        (node.mesh_mut()).send(
            peer,
            SessionFrame::Stored(WireWriter::default().put(self).join()),
        );
    }

    pub fn decode(body: Bytes) -> Option<Self> {
        WireReader::new(body).last()
    }
}
