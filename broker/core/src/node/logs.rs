//! The memory topics that are held here, as logs with offsets: what `stored` does with them.

use std::time::Duration;

use bytes::Bytes;
use trefoil_log::{Append, Limits, Page, Records, Start};

use super::Node;
use super::homes::Home;
use crate::log::Verdict;
use crate::model::{Batch, Now, Origin, Refusal, StoredTopic};
use crate::router::{Hold, Source};

impl Node {
    fn home_of(&mut self, topic: &StoredTopic) -> Result<&mut Home, Refusal> {
        let found = self.homes.find(topic.id.as_bytes(), topic.incarnation);
        let home = found.map(|(_, home)| home);
        home.ok_or_else(|| Refusal::NoSuchTopic(topic.id.clone()))
    }

    /// Answers with the first offset, or with none while the log or a pattern's reader is full.
    pub fn append_log(
        &mut self,
        topic: &StoredTopic,
        append: &Append,
        now: Now,
    ) -> Result<Option<u64>, Refusal> {
        if self.is_stopping() {
            return Err(Refusal::Unavailable(
                "the broker that holds the topic is shutting down".into(),
            ));
        }
        let home = self.home_of(topic)?;
        match append.producer.map(|it| home.producers.judge(it)) {
            Some(Verdict::Repeat(offset)) => return Ok(Some(offset)),
            Some(Verdict::OutOfSequence { expected }) => {
                return Err(Refusal::OutOfSequence { expected });
            }
            _ if home.is_full() => return Ok(None),
            _ => {}
        }
        let batch = Batch::of_stored(&topic.id, topic.incarnation, &append.records);
        if (self.router).would_wait(topic, &batch.messages, &self.catalogue, &self.mesh) {
            return Ok(None);
        }
        let origin = &Origin {
            publisher: append.publisher.clone(),
            unix_ns: now.unix_ns,
        };
        let source = Source {
            peer: None,
            applied: self.mesh.version(),
        };
        let (catalogue, mesh) = (&self.catalogue, &mut self.mesh);
        (self.router).deliver(source, origin, &batch, catalogue, mesh, now.uptime);

        // A slice of what was read would keep more alive than the log counts.
        let own = Records::parse(Bytes::copy_from_slice(append.records.bytes()));
        let home = self.home_of(topic)?;
        let offset = (home.log).append(origin, own.unwrap_or_default(), now.uptime);
        if let Some(producer) = append.producer {
            home.producers.record(producer, offset);
        }
        self.homes.stir(&topic.id);
        Ok(Some(offset))
    }

    pub fn read_log(
        &mut self,
        topic: &StoredTopic,
        start: Start,
        limits: Limits,
        now: Duration,
    ) -> Result<Page, Refusal> {
        let home = self.home_of(topic)?;
        home.used_at = now;
        Ok(home.log.read(start, limits))
    }

    /// Has the topic named in [`Self::changed_logs`] once it has grown or ended.
    pub fn watch_log(&mut self, topic: &StoredTopic) {
        if let Ok(home) = self.home_of(topic) {
            home.is_watched = true;
        }
    }

    /// What a present subscriber has not read yet stays until it has.
    pub fn trim_log(
        &mut self,
        topic: &StoredTopic,
        offset: u64,
        now: Duration,
    ) -> Result<(), Refusal> {
        let found = self.homes.find(topic.id.as_bytes(), topic.incarnation);
        let (_, home) = found.ok_or_else(|| Refusal::NoSuchTopic(topic.id.clone()))?;
        home.trim_to = home.trim_to.max(offset.min(home.log.end()));
        home.collect(now);
        if home.let_producers_go(&topic.id, &mut self.router.sinks) {
            self.router.sinks.release(Hold::Peer(self.me));
        }
        Ok(())
    }

    pub fn keep_log_from(&mut self, topic: &StoredTopic, offset: Option<u64>) {
        if let Ok(home) = self.home_of(topic) {
            home.keep_from = offset;
        }
    }

    pub fn delete_log(&mut self, topic: &StoredTopic, now: Duration) -> Result<(), Refusal> {
        self.home_of(topic)?;
        self.end_log(&topic.id, topic.incarnation, now);
        Ok(())
    }
}
