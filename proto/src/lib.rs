//! Trefoil's wire formats: messages, framing and addresses.
//!
//! This crate is what the broker, the directory and the client share. Programs use `trefoil`.

pub mod address;
pub mod admin;
pub mod backoff;
pub mod certificate;
pub mod data;
#[cfg(feature = "durations")]
pub mod durations;
pub mod frame;
#[cfg(feature = "grpc")]
pub mod grpc;
pub mod listen;
pub mod reply;
#[cfg(feature = "grpc")]
pub mod security;
pub mod settings;
#[cfg(all(feature = "shm", target_os = "linux"))]
pub mod shm;
#[cfg(feature = "sizes")]
pub mod sizes;
#[cfg(feature = "tls")]
pub mod tls;
pub mod udp;

use tokio::io::{AsyncRead, AsyncWrite};

/// A reliable, ordered stream of bytes that carries frames.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// The protocol between a client and its broker.
#[allow(missing_docs, clippy::all)]
pub mod bus {
    include!(concat!(env!("OUT_DIR"), "/trefoil.bus.v1.rs"));
}

impl bus::Request {
    /// With an `id` of 0, success is not answered.
    pub fn new(id: u64, payload: bus::request::Payload) -> Self {
        let payload = Some(payload);
        Self { id, payload }
    }
}

impl bus::Response {
    /// The answer to the request `id`, or with 0 to none.
    pub fn new(id: u64, payload: bus::response::Payload) -> Self {
        let (payload, seq) = (Some(payload), 0);
        Self { id, payload, seq }
    }
}

impl bus::Error {
    /// A refusal, with the sentence that explains it.
    pub fn new(code: bus::ErrorCode, description: impl ToString) -> Self {
        let (code, description) = (code.into(), description.to_string());
        Self { code, description }
    }
}

/// Leaves out the password, and what would let a reader take over the connection.
impl std::fmt::Debug for bus::Handshake {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handshake")
            .field("proto_version", &self.proto_version)
            .field("client_version", &self.client_version)
            .field("peer_name", &self.peer_name)
            .field("timeout_ms", &self.timeout_ms)
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

/// The protocol between a broker and a directory.
#[allow(missing_docs, clippy::all)]
pub mod directory {
    include!(concat!(env!("OUT_DIR"), "/trefoil.directory.v1.rs"));
}

/// What brokers ask of a topic's home about its groups, and the rows in which it keeps them.
#[allow(missing_docs, clippy::all)]
pub mod groups {
    include!(concat!(env!("OUT_DIR"), "/trefoil.groups.v1.rs"));
}

/// What brokers note about Kafka's consumer groups.
#[allow(missing_docs, clippy::all)]
pub mod kafka {
    include!(concat!(env!("OUT_DIR"), "/trefoil.kafka.v1.rs"));
}

/// What brokers note about exchanges and queues.
#[allow(missing_docs, clippy::all)]
pub mod queues {
    include!(concat!(env!("OUT_DIR"), "/trefoil.queues.v1.rs"));
}

/// The protocol between brokers.
#[allow(missing_docs, clippy::all)]
pub mod mesh {
    include!(concat!(env!("OUT_DIR"), "/trefoil.mesh.v1.rs"));
}

/// The value of `Handshake.proto_version`.
pub const PROTO_VERSION: u32 = 1;

/// The encoded descriptors of every schema, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
