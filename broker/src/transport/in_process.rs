//! The way in for clients that live in the broker's own process.

use std::sync::{Arc, Weak};
use std::{fmt, io};

use trefoil_client::{Connecting, Connector, Endpoint, Stream};

use super::Door;
use super::pipe::Pipe;
use crate::adapter::common::Arrival;
use crate::model::BrokerId;

pub fn endpoint(door: &Arc<Door>) -> Endpoint {
    Endpoint::new(InProcess {
        broker: door.hub.id,
        door: Arc::downgrade(door),
    })
}

struct InProcess {
    broker: BrokerId,
    /// Weak, so that a client does not keep a stopped broker's memory.
    door: Weak<Door>,
}

impl Connector for InProcess {
    fn connect(&self) -> Connecting<'_> {
        Box::pin(async {
            let door = self.door.upgrade();
            let door = door
                .filter(|door| !door.hub.stopped.is_cancelled())
                .ok_or_else(|| io::Error::new(io::ErrorKind::NotConnected, "it has stopped"))?;
            let (clients, brokers) = Pipe::pair();
            let arrival = Arrival {
                is_trusted: true,
                ..Arrival::default()
            };
            door.admit(brokers, arrival);
            Ok(Box::new(clients) as Box<dyn Stream>)
        })
    }
}

impl fmt::Display for InProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "embedded broker {}", self.broker)
    }
}
