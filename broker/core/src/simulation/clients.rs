//! Clients' connections: what an adapter does for a real node, at the pace of each reader.

use bytes::{Buf, BufMut, Bytes};

use super::brokers::new_client;
use super::model::{Promise, Request, Sent, TOPICS, ensure};
use super::{Event, Millis, Verdict, World};
use crate::model::{Batch, ClientId, Message, Wishes};
use crate::rig::Runner;
use crate::router::SinkOutput;

const LONGEST_WAIT: Millis = 6000;

pub struct Client {
    pub broker: usize,
    id: ClientId,
    /// The longest that it takes to read a load; 0 if it reads at once.
    pub slowness: Millis,
    is_planned: bool,
    requests: u64,
}

impl World {
    pub(super) fn connect(&mut self, broker: usize, slowness: Millis, lossy: bool) -> usize {
        let client = self.clients.len();
        self.note(format_args!(
            "client {client} joins broker {broker}, slowness {slowness}"
        ));
        let new = new_client(client.to_string(), self.brokers[broker].encoding, lossy);
        let id = self.visit(broker, |node, _| node.connect(new)).unwrap();
        self.brokers[broker].clients.insert(id, client);
        self.clients.push(Client {
            broker,
            id,
            slowness,
            is_planned: false,
            requests: 0,
        });
        self.model.client_came(broker, slowness == 0);
        client
    }

    pub(super) fn connected(&self) -> Vec<usize> {
        let brokers = self.machines.iter().filter_map(|machine| machine.broker);
        brokers
            .flat_map(|broker| self.brokers[broker].clients.values().copied())
            .collect()
    }

    fn is_connected(&self, client: usize) -> bool {
        let Client { broker, id, .. } = &self.clients[client];
        self.brokers[*broker].clients.contains_key(id)
    }

    pub(super) fn disconnect(&mut self, client: usize) {
        self.note(format_args!("client {client} is gone"));
        let Client { broker, id, .. } = self.clients[client];
        self.brokers[broker].clients.remove(&id);
        self.visit(broker, |node, _| node.disconnect(id));
        self.model.client_gone(client);
    }

    pub(super) fn ask(&mut self, client: usize, request: Request) {
        self.note(format_args!("client {client} asks {request:?}"));
        self.clients[client].requests += 1;
        let Client {
            broker,
            id,
            requests,
            ..
        } = self.clients[client];
        let command = request.command();
        if self.visit(broker, |node, now| {
            node.command(id, requests, &command, now.uptime)
        }) {
            self.model.asked(client, request);
            self.agenda
                .after(LONGEST_WAIT, Event::Deadline(client, requests));
        }
    }

    pub(super) fn check_deadline(&mut self, client: usize, request: u64) -> Verdict {
        let Client {
            broker,
            id,
            slowness,
            requests,
            ..
        } = self.clients[client];
        let is_waiting = self.is_connected(client)
            && request == requests
            && self.model.is_asking(client)
            && (slowness == 0 || !self.brokers[broker].node.clients().is_idle(id));
        let was_frozen = self.brokers[broker].frozen_until + LONGEST_WAIT > self.now();
        ensure!(
            !is_waiting || was_frozen,
            Promise::Answers,
            "client {client} has waited for 6 s"
        );
        Ok(())
    }

    /// Offers one batch, and answers whether all of it was dealt with. The rest is not sent again.
    pub(super) fn publish(&mut self, client: usize, messages: Vec<Sent>) -> bool {
        let (mut source, mut ranges) = (Vec::new(), Vec::new());
        for number in self.model.number(&messages) {
            let start = source.len();
            source.put_u32(number as u32);
            source.put_bytes(0, [0, 60, 400, 400, 5000][self.rng.usize(..5)]);
            ranges.push((number, start..source.len()));
        }
        let source = Bytes::from(source);
        let mut batch = Batch::new(&source);
        for (sent, (_, range)) in messages.iter().zip(&ranges) {
            let wishes = Wishes {
                undeclared: sent.is_undeclared,
                ..Wishes::default()
            };
            let message = Message {
                data: &source[range.clone()],
                key: sent.key.as_bytes(),
                headers: &[],
            };
            batch.push(TOPICS[sent.topic].as_bytes(), wishes, message);
        }
        let Client { broker, id, .. } = self.clients[client];
        let published = self.visit(broker, |node, now| node.publish(id, &batch, now));
        for (position, (number, _)) in ranges.into_iter().enumerate().take(published.count) {
            if !published
                .refused
                .iter()
                .any(|(range, _)| range.contains(&position))
            {
                self.note(format_args!(
                    "message {number} is accepted: {:?}",
                    messages[position]
                ));
                self.model.accepted(number);
            }
        }
        published.count == messages.len()
    }

    pub(super) fn wake_reader(&mut self, client: usize) -> Verdict {
        let Client {
            slowness,
            is_planned,
            ..
        } = &mut self.clients[client];
        if *slowness == 0 {
            return self.read_all(client);
        }
        if !std::mem::replace(is_planned, true) {
            self.agenda
                .after(self.rng.u64(1..=*slowness), Event::Read(client));
        }
        Ok(())
    }

    pub(super) fn read_late(&mut self, client: usize) -> Verdict {
        self.clients[client].is_planned = false;
        let is_frozen = !self.is_running(self.clients[client].broker);
        if self.is_connected(client) && (is_frozen || self.read_load(client)?) {
            self.wake_reader(client)?;
        }
        Ok(())
    }

    pub(super) fn read_all(&mut self, client: usize) -> Verdict {
        while self.is_connected(client) && self.read_load(client)? {}
        Ok(())
    }

    /// Answers whether there was anything to read.
    fn read_load(&mut self, client: usize) -> Verdict<bool> {
        let Client { broker, id, .. } = self.clients[client];
        let (mut load, mut bytes) = (Vec::new(), Vec::new());
        let taken = self.visit(broker, |node, now| {
            node.sinks_mut().take_load(id, now.uptime, &mut load)
        });
        if taken.is_err() {
            self.model.check_nothing_owed(client, false)?;
            self.disconnect(client);
        }
        for output in &load {
            match output {
                SinkOutput::Reply(_, reply) => {
                    self.note(format_args!("client {client} hears {reply:?}"));
                    self.model.answered(client, reply);
                    self.is_audit_due = true;
                }
                SinkOutput::Notice(notice) => {
                    self.note(format_args!("client {client} hears {notice:?}"));
                    let drops = self.brokers[broker].node.router().counters().drops;
                    self.model.noticed(client, notice, drops)?;
                }
                SinkOutput::Deliveries(piece) => bytes.extend_from_slice(piece),
            }
            let mut rest = &bytes[..];
            while let Some((length, data)) = rest.split_first_chunk()
                && let Some((mut data, more)) =
                    data.split_at_checked(u32::from_be_bytes(*length) as usize)
            {
                let number = data.get_u32() as usize;
                self.note(format_args!("client {client} gets message {number}"));
                self.model.delivered(client, number)?;
                rest = more;
            }
            bytes.drain(..bytes.len() - rest.len());
        }
        Ok(!load.is_empty())
    }
}
