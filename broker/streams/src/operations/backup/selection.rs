//! Picks what some patterns ask for out of a backup's entries, and counts what it lets through.

use prost::Message;
use trefoil_core::model::wildcards::covers;
use trefoil_core::model::{Map, Refusal, Set, Subject, TopicId};
use trefoil_log::Page;
use trefoil_proto::admin::Summary;
use trefoil_store::{StoredDefinition, Topic, TopicKey};

use super::format::BackupEntry;
use crate::access::StoredUsers;
use crate::retained;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Clients,
    Retained,
    Internal,
}

#[derive(Default)]
pub struct BackupSelection {
    /// With none, everything is picked.
    patterns: Vec<TopicId>,
    topics: Map<TopicKey, Kind>,
    /// Those that the picked queues are bound to.
    exchanges: Set<TopicId>,
    pub summary: Summary,
}

impl BackupSelection {
    pub fn new(patterns: &[String]) -> Result<Self, Refusal> {
        let patterns = patterns
            .iter()
            .map(|it| TopicId::or_pattern(it.as_bytes()))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            patterns,
            ..Self::default()
        })
    }

    pub fn has(&self, topic: TopicKey) -> bool {
        self.topics.contains_key(&topic)
    }

    /// None if nothing is left of it.
    pub fn pick(&mut self, mut entry: BackupEntry) -> Option<BackupEntry> {
        match &mut entry {
            BackupEntry::Head(_, unix_ns) => self.summary.taken_ns = *unix_ns,
            BackupEntry::Topics(all) => all.retain(|it| self.pick_topic(it).is_some()),
            BackupEntry::Definitions(all) => all.retain(|it| self.pick_definition(it)),
            BackupEntry::Accounts(_) if !self.patterns.is_empty() => return None,
            BackupEntry::Accounts(rows) => {
                self.summary.users += StoredUsers::parse(rows).user_count() as u64
            }
            BackupEntry::Page(partition, page) => {
                match (self.topics.get(&partition.topic)?, partition.is_table()) {
                    (Kind::Clients, false) => {
                        self.summary.messages += page
                            .batches
                            .iter()
                            .map(|it| it.records.count() as u64)
                            .sum::<u64>()
                    }
                    (Kind::Retained, true) if !self.patterns.is_empty() => self.pick_retained(page),
                    _ => {}
                }
            }
            BackupEntry::Deleted(topic) => {
                self.summary.topics -= u64::from(self.topics.swap_remove(topic)? == Kind::Clients)
            }
            BackupEntry::End => {}
        }
        Some(entry)
    }

    fn matches(&self, id: &str) -> bool {
        self.patterns.is_empty()
            || (!id.starts_with('_') && self.patterns.iter().any(|it| covers(it.as_str(), id)))
    }

    fn pick_topic(&mut self, topic: &Topic) -> Option<()> {
        let id = TopicId::plain(topic.id.as_bytes()).ok()?;
        let kind = match id.delayed_for().unwrap_or(id) {
            id if id == TopicId::reserved(retained::TABLE) => Kind::Retained,
            id if !self.matches(id.as_str()) => return None,
            id if id.is_reserved() => Kind::Internal,
            _ => Kind::Clients,
        };
        self.topics.insert(topic.key, kind);
        self.summary.topics += u64::from(kind == Kind::Clients);
        Some(())
    }

    /// Those of topics come first.
    fn pick_definition(&mut self, definition: &StoredDefinition) -> bool {
        let subject = || Subject::from_wire(&Message::decode(definition.name.clone()).ok()?);
        match definition.topic {
            _ if self.patterns.is_empty() => true,
            Some(topic) if !self.has(topic) => false,
            Some(_) => {
                self.exchanges
                    .extend(subject().and_then(|it| Some(it.binding()?.source.clone())));
                true
            }
            None => subject().is_some_and(|it| {
                self.exchanges.contains(it.topic()) || self.matches(it.topic().as_str())
            }),
        }
    }

    fn pick_retained(&self, page: &mut Page) {
        let parts = page.batches.iter().flat_map(|batch| {
            let wanted = batch
                .messages()
                .filter(|(_, row)| self.matches(&String::from_utf8_lossy(row.key)));
            batch.parts(wanted.map(|(offset, _)| offset))
        });
        page.batches = parts.collect();
    }
}
