//! The way to a broker over UDP. A task turns the client's stream of frames into segments and back.

mod greeting;
mod pump;

use std::io;

use trefoil_proto::udp::{PipeEnd, pipe};

use crate::{Address, Connecting, Connector, Endpoint, Stream};

impl Endpoint {
    /// Reaches `address` over UDP. A directory there is asked over TCP, and its brokers over UDP.
    ///
    /// Commands, replies, notices and what this client publishes survive loss. A message on its
    /// way to this client is sent once, and becomes a notice if it is lost. A payload is at most
    /// 1,024 bytes.
    pub fn udp(address: Address) -> Self {
        Self::new(Udp(address))
    }
}

#[derive(derive_more::Display)]
#[display("{_0} (UDP)")]
struct Udp(Address);

impl Connector for Udp {
    fn connect(&self) -> Connecting<'_> {
        Box::pin(async {
            let (stream, mut end) = pipe();
            let address = self.0.clone();
            tokio::spawn(async move {
                if let Err(fault) = run(&address, &mut end).await {
                    // Nobody may be left to hear of it.
                    let _ = end.fault.send(fault);
                }
            });
            Ok(Box::new(stream) as Box<dyn Stream>)
        })
    }

    fn sibling(&self, address: Address) -> Option<Endpoint> {
        crate::endpoint::as_seen_from(&self.0, address).map(Endpoint::udp)
    }

    fn plaintext_host(&self) -> Option<&str> {
        Some(self.0.host())
    }
}

async fn run(address: &Address, end: &mut PipeEnd) -> io::Result<()> {
    let greeted = tokio::select! {
        greeted = greeting::greet(address, &mut end.reader) => greeted?,
        () = end.fault.closed() => return Ok(()),
    };
    match greeted {
        greeting::Greeted::Session(socket, first) => pump::run(&socket, first, end).await,
        greeting::Greeted::Referred(answer) => {
            tokio::io::AsyncWriteExt::write_all(&mut end.writer, &answer).await
        }
    }
}
