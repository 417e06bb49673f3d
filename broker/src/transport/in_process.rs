//! The way in for clients that live in the broker's own process.

use std::io;
use std::sync::{Arc, Weak};

use trefoil_adapter::Arrival;
use trefoil_client::{Connecting, Connector, Endpoint, Stream};
use trefoil_core::model::BrokerId;

use super::Admission;
use super::pipe::Pipe;

pub fn endpoint(admission: &Arc<Admission>) -> Endpoint {
    Endpoint::new(InProcess {
        broker: admission.hub.id,
        admission: Arc::downgrade(admission),
    })
}

#[derive(derive_more::Display)]
#[display("embedded broker {broker}")]
struct InProcess {
    broker: BrokerId,
    /// Weak, so that a client does not keep a stopped broker's memory.
    admission: Weak<Admission>,
}

impl Connector for InProcess {
    fn connect(&self) -> Connecting<'_> {
        Box::pin(async {
            let admission = self.admission.upgrade();
            let admission = admission
                .filter(|admission| !admission.hub.stopped.is_cancelled())
                .ok_or_else(|| io::Error::new(io::ErrorKind::NotConnected, "it has stopped"))?;
            let (clients, brokers) = Pipe::pair();
            let arrival = Arrival {
                is_trusted: true,
                ..Arrival::default()
            };
            admission.admit(brokers, arrival);
            Ok(Box::new(clients) as Box<dyn Stream>)
        })
    }
}
