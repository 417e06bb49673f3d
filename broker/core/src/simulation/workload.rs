//! What clients choose to do. They use few ids, so that they get in each other's way.

use super::World;
use super::model::{KEYS, PATTERNS, Request, Sent, TOPICS, Wanted};

const MOST_CLIENTS: usize = 9;
/// The last id is kept for a race.
const IDS: usize = TOPICS.len() - 1;

impl World {
    pub(super) fn act(&mut self) {
        let connected = self.connected();
        if connected.len() < self.rng.usize(..=MOST_CLIENTS) {
            if let Some(broker) = self.rng.choice(self.serving()) {
                let slowness = [0, 0, 0, 0, 200, 1500, 20_000][self.rng.usize(..7)];
                let lossy = self.rng.u8(..8) == 0;
                self.connect(broker, slowness, lossy);
            }
            return;
        }
        let client = self.rng.choice(connected);
        let Some(client) = client.filter(|&client| self.is_running(self.clients[client].broker))
        else {
            return;
        };
        match self.rng.u8(..100) {
            0..2 => self.disconnect(client),
            _ if self.model.is_asking(client) => {}
            2..40 => {
                if let Some(request) = self.choose_request(client) {
                    self.ask(client, request);
                }
            }
            _ => {
                let messages = self.choose_messages(client);
                self.publish(client, messages);
            }
        }
    }

    fn choose_request(&mut self, client: usize) -> Option<Request> {
        let topic = self.rng.usize(..IDS);
        Some(match self.rng.u8(..20) {
            // Low ids are mostly owned, and high ones mostly open.
            0..4 => Request::Create(topic.min(self.rng.usize(..IDS))),
            4..7 => Request::Declare(topic.max(self.rng.usize(..IDS))),
            7..9 => match self.rng.choice(self.model.publications(client))? {
                (topic, 0) => Request::Undeclare(topic),
                (topic, _) => Request::Delete(topic),
            },
            9..12 => Request::Unsubscribe(self.rng.choice(self.model.selectors(client))?),
            12 => Request::List,
            _ => {
                let is_pattern = self.rng.u8(..3) == 0;
                let text = if is_pattern {
                    self.rng.choice(PATTERNS)?
                } else {
                    TOPICS[topic]
                };
                let wanted = Wanted {
                    text,
                    is_direct: !is_pattern && self.rng.u8(..5) > 0,
                    filter: self
                        .rng
                        .choice(&KEYS[1..])
                        .copied()
                        .filter(|_| self.rng.u8(..5) == 0),
                    in_group: self.rng.u8(..5) == 0,
                    lossy: self.rng.u8(..6) == 0,
                };
                return (!self.model.has(client, &wanted)).then_some(Request::Subscribe(wanted));
            }
        })
    }

    fn choose_messages(&mut self, publisher: usize) -> Vec<Sent> {
        let publications = self.model.publications(publisher);
        let mut messages = Vec::new();
        for _ in 0..self.rng.u8(1..5) {
            let stray = self.rng.usize(..IDS);
            let is_undeclared =
                self.rng.u8(..8) == 0 && publications.iter().all(|(topic, _)| *topic != stray);
            let chosen = if is_undeclared {
                Some((stray, 0))
            } else {
                self.rng.choice(&publications).copied()
            };
            let key = KEYS[self.rng.usize(..KEYS.len())];
            messages.extend(chosen.map(|(topic, owner)| Sent {
                publisher,
                topic,
                owner,
                key,
                is_undeclared,
            }));
        }
        messages
    }
}
