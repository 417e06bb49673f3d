//! Definitions at this broker: those that its table keeps, and what any change of them outdates.

use std::sync::Arc;
use std::time::Duration;

use super::Node;
use super::commands::check_room;
use crate::catalogue::{Change, Claim, Keeper};
use crate::model::{
    BrokerId, Ending, Incarnation, MemoryLimits, Refusal, Statement, Subject, TopicId,
};

/// A declared topic below this stays, so that relays can tell the network by it.
const NETWORK_MARKS: &[u8] = b"$relay/network/";
const MAX_NETWORK_MARKS: usize = 1024;
/// No message of Protocol Buffers, so such a pin is no exchange.
const NETWORK_MARK_VALUE: &[u8] = b"\0";

impl Node {
    /// Changes definitions in our table: pins, and those of memory topics that are held here.
    pub fn define(&mut self, statements: Vec<Statement>) -> Result<(), Refusal> {
        if self.is_stopping() {
            return Err(Refusal::ShuttingDown);
        }
        for it in statements.iter().filter(|it| !it.subject.is_pin()) {
            let id = it.subject.topic();
            if it.value.is_some() && self.homes.find(id.as_bytes(), it.incarnation).is_none() {
                return Err(Refusal::NoSuchTopic(id.clone()));
            }
        }
        for statement in statements {
            let is_news = match self.own_statement(&statement.subject) {
                Some(old) => old.incarnation == statement.incarnation && *old != statement,
                None => statement.value.is_some(),
            };
            if is_news {
                self.change(&Change::Definition(statement));
            }
        }
        Ok(())
    }

    /// Pins those of these ids that are a network's marks.
    pub(super) fn pin_network_marks(&mut self, ids: &[TopicId]) -> Result<(), Refusal> {
        let is_mark = |id: &TopicId| id.as_bytes().starts_with(NETWORK_MARKS);
        let pins = (ids.iter().filter(|id| is_mark(id)))
            .map(|id| Subject::Pin(id.clone()))
            .filter(|pin| self.catalogue.definition(pin).is_none())
            .map(|pin| Statement::new(&pin, Incarnation::OPEN, Some(NETWORK_MARK_VALUE)))
            .collect::<Result<Vec<_>, _>>()?;
        if pins.is_empty() {
            return Ok(());
        }
        let kept = self.catalogue.pins();
        let kept = kept.iter().filter(|pin| is_mark(pin.subject.topic()));
        if kept.count() + pins.len() > MAX_NETWORK_MARKS {
            let (what, limit) = ("topics below $relay/network", MAX_NETWORK_MARKS);
            return Err(Refusal::Full { what, limit });
        }
        self.catalogue.check_room_for(pins.iter())?;
        self.define(pins)
    }

    /// The store has set or removed a definition.
    pub fn define_durably(&mut self, statement: &Statement) {
        self.has_definition_news = true;
        if let Some(binding) = statement.subject.binding() {
            self.missed.learn_binding(binding);
        }
        self.router.forget_routes_of(&statement.subject);
        if let Some(ended) = self.catalogue.define(Keeper::Store, statement) {
            self.end_topic(&ended);
        }
    }

    /// Claims a memory topic that stays while it is unused, unless a stored topic has the id.
    /// The claim has won if it still holds the id once the peers have confirmed it.
    pub fn claim_kept_log(
        &mut self,
        id: &TopicId,
        limits: MemoryLimits,
        attributes: &[u8],
        now: Duration,
    ) -> Result<Option<Incarnation>, Refusal> {
        match self.catalogue.holder(id) {
            Some(holder) if holder.as_stored(id).is_some() => return Ok(None),
            Some(_) => return Err(Refusal::Exists(id.clone())),
            None if self.is_stopping() => return Err(Refusal::ShuttingDown),
            None => {}
        }
        let (count, limit) = (self.catalogue.id_count(), self.config.max_topics);
        check_room(count, 1, limit, "topics", "--max-topics")?;
        let (stamp, subject) = (self.mesh.stamp(now), Subject::Attributes(id.clone()));
        let statement = Statement::new(&subject, stamp.incarnation(), Some(attributes))?;
        self.catalogue.check_room_for([&statement].into_iter())?;
        let claim = Arc::new(Claim {
            stamp,
            name: id.to_name(),
            publisher: Arc::default(),
            owner: 0,
            memory: Some(limits),
        });
        self.homes.add(id.clone(), claim, limits, true, now);
        self.change(&Change::Definition(statement));
        self.restate(id, Ending::Deleted);
        Ok(Some(stamp.incarnation()))
    }

    fn own_statement(&self, subject: &Subject) -> Option<&Statement> {
        self.catalogue.table(self.me)?.definitions.get(subject)
    }

    /// Removes the attributes and bindings of a memory topic that was held here.
    pub(super) fn end_definitions_of(&mut self, id: &TopicId) {
        let subjects = self.catalogue.subjects_of(id).filter(|it| !it.is_pin());
        let removals = subjects.filter_map(|it| Some(self.own_statement(it)?.removal()));
        for removal in removals.collect::<Vec<_>>() {
            self.change(&Change::Definition(removal));
        }
    }

    /// Every survivor takes over the pins of a broker that has gone, so none has to be chosen.
    pub(super) fn adopt_pins_of(&mut self, peer: BrokerId) {
        let theirs = self.catalogue.table(peer).into_iter();
        let theirs = theirs.flat_map(|table| table.definitions.values());
        let pins = theirs.filter(|it| {
            let is_in_force =
                || self.catalogue.keepers(&it.subject).next() == Some(Keeper::Broker(peer));
            it.subject.is_pin() && is_in_force()
        });
        for pin in pins.cloned().collect::<Vec<_>>() {
            self.change(&Change::Definition(pin));
        }
    }

    /// Another topic may hold this id now, which decides which of the bindings to it count.
    pub(super) fn outdate_bindings_to(&mut self, id: &TopicId) {
        for subject in self.catalogue.subjects_of(id) {
            self.router.forget_routes_of(subject);
        }
    }
}
