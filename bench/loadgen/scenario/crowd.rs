//! Many publishers, each with one message to a write, so that a server finds nothing to batch.
//!
//! In a round every publisher sends once, and then every subscriber reads. Rounds do not overlap,
//! so a publisher's messages are in order if each round arrives whole.

use anyhow::{Context, Result};

use super::Clients;
use crate::cli::RunArgs;
use crate::connection::Connection;

#[derive(Default)]
pub(super) struct Crowd(Vec<Connection>);

impl Crowd {
    pub(super) fn connect(args: &RunArgs) -> Result<Self> {
        let topics = std::slice::from_ref(&args.topic);
        let connect = |index| Connection::publisher(args.wire, args.pub_addr, topics, index);
        let publishers: Result<_> = (1..=args.pubs.get()).map(connect).collect();
        publishers.map(Self)
    }

    pub(super) fn run(&mut self, count: u64, clients: &mut Clients) -> Result<()> {
        let mut sent = 0;
        while sent < count {
            let round = sent..count.min(sent + self.0.len() as u64);
            for (publisher, number) in self.0.iter_mut().zip(round.clone()) {
                publisher.await_acks(0)?;
                publisher.publish(clients.payload.stamp(number, 0));
                publisher.flush().context("a publisher of the crowd")?;
            }
            sent = round.end;
            for subscriber in &mut clients.subscribers {
                subscriber.progress.expect_in_any_order(round.clone());
                while subscriber.received() < sent {
                    subscriber.receive()?;
                }
            }
        }
        Ok(())
    }
}
