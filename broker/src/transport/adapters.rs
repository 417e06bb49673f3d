//! The adapters that only a port leads to. A program that never listens does not link them.

use std::sync::Arc;

use trefoil_adapter::{Adapter, Backend};
use trefoil_native::Native;

/// A protocol that has a connection to itself, besides the native one.
#[derive(Debug, Clone, Copy)]
pub enum StreamProtocol {
    #[cfg(feature = "mqtt")]
    Mqtt,
    #[cfg(feature = "amqp")]
    Amqp,
    #[cfg(feature = "hop")]
    Hop,
    #[cfg(feature = "kafka")]
    Kafka,
}

pub struct Adapters {
    #[cfg(feature = "http")]
    pub http: Arc<trefoil_http::Http>,
    /// In the order of [`StreamProtocol`].
    streams: Vec<Arc<dyn Adapter>>,
}

impl Adapters {
    #[cfg_attr(not(feature = "http"), allow(unused_variables))]
    pub fn new(backend: &Arc<Backend>, native: &Arc<Native>) -> Self {
        let streams: Vec<Arc<dyn Adapter>> = vec![
            #[cfg(feature = "mqtt")]
            trefoil_mqtt::Mqtt::new(backend.clone()),
            #[cfg(feature = "amqp")]
            trefoil_amqp::Amqp::new(backend.clone()),
            #[cfg(feature = "hop")]
            trefoil_hop::Hop::new(backend.clone()),
            #[cfg(feature = "kafka")]
            trefoil_kafka::Kafka::new(backend.clone()),
        ];
        let mqtt = streams.first().filter(|_| cfg!(feature = "mqtt")).cloned();
        Self {
            #[cfg(feature = "http")]
            http: trefoil_http::Http::new(backend.clone(), native.clone(), mqtt),
            streams,
        }
    }

    pub fn of(&self, protocol: StreamProtocol) -> Arc<dyn Adapter> {
        self.streams[protocol as usize].clone()
    }
}
