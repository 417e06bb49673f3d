//! What this broker's table says besides its clients' topics: definitions, and its own claims.

use std::sync::Arc;
use std::time::Duration;

use super::state::NodeState;
use crate::catalogue::{Change, Claim, Holder, Keeper, Mention};
use crate::model::{
    Ending, Incarnation, MemoryLimits, Refusal, Set, Stamp, Statement, StoredTopic, Subject,
    TopicId,
};

/// A declared topic below this stays, so that relays can tell the network by it.
const NETWORK_MARKS: &[u8] = b"$relay/network/";
const MAX_NETWORK_MARKS: usize = 1024;
/// No message of Protocol Buffers, so such a pin is no exchange.
const NETWORK_MARK_VALUE: &[u8] = b"\0";

pub struct LocalDefinitions<'a>(pub(super) &'a mut NodeState);

impl LocalDefinitions<'_> {
    /// Changes pins, and the definitions of memory topics whose home is here.
    pub fn define(self, statements: Vec<Statement>) -> Result<(), Refusal> {
        let state = self.0;
        if state.stage.is_stopping() {
            return Err(Refusal::ShuttingDown);
        }
        for it in (statements.iter()).filter(|it| !it.subject.stands_alone() && it.value.is_some())
        {
            let log = state.own_log(it.subject.topic());
            if log.is_none_or(|claim| claim.stamp.incarnation() != it.incarnation) {
                return Err(Refusal::NoSuchTopic(it.subject.topic().clone()));
            }
        }
        for new in statements {
            let is_news = match state
                .own_table()
                .and_then(|it| it.definitions.get(&new.subject))
            {
                Some(old) => old.incarnation == new.incarnation && *old != new,
                None => new.value.is_some(),
            };
            if is_news {
                state.change(&Change::Definition(new));
            }
        }
        Ok(())
    }

    /// The store has set or removed a definition.
    pub fn define_durably(self, statement: &Statement) {
        self.0.has_definition_news = true;
        self.0.router.forget_routes_of(&statement.subject);
        if let Some(ended) = self.0.catalogue.define(Keeper::Store, statement) {
            self.0.end_topic(&ended);
        }
    }

    /// Pins those of these ids that are a network's marks.
    pub(super) fn pin_network_marks(self, ids: &Set<TopicId>) -> Result<(), Refusal> {
        let catalogue = &self.0.catalogue;
        let is_mark = |id: &TopicId| id.as_bytes().starts_with(NETWORK_MARKS);
        let pins = (ids.iter().filter(|id| is_mark(id)))
            .map(|id| Subject::Pin(id.clone()))
            .filter(|pin| catalogue.definition(pin).is_none())
            .map(|pin| Statement::new(&pin, Incarnation::OPEN, Some(NETWORK_MARK_VALUE)))
            .collect::<Result<Vec<_>, _>>()?;
        if pins.is_empty() {
            return Ok(());
        }
        let kept = catalogue.pins();
        let kept = kept.iter().filter(|pin| is_mark(pin.subject.topic()));
        if kept.count() + pins.len() > MAX_NETWORK_MARKS {
            let (what, limit) = ("topics below $relay/network", MAX_NETWORK_MARKS);
            return Err(Refusal::Full { what, limit });
        }
        catalogue.check_room_for(pins.iter())?;
        self.define(pins)
    }

    /// Claims a memory topic, unless a stored topic has the id. The claim has won if it still
    /// holds the id once the peers have confirmed it.
    pub fn claim_log(
        self,
        id: &TopicId,
        limits: MemoryLimits,
        attributes: &[u8],
        now: Duration,
    ) -> Result<Option<StoredTopic>, Refusal> {
        let state = self.0;
        match state.catalogue.holder(id) {
            Some(holder) if holder.as_stored(id).is_some() => return Ok(None),
            Some(_) => return Err(Refusal::Exists(id.clone())),
            None if state.stage.is_stopping() => return Err(Refusal::ShuttingDown),
            None => (state.catalogue).check_topic_room(1, state.limits.max_topics)?,
        }
        let (stamp, subject) = (state.mesh.stamp(now), Subject::Attributes(id.clone()));
        let statement = Statement::new(&subject, stamp.incarnation(), Some(attributes))?;
        state.catalogue.check_room_for([&statement].into_iter())?;
        state.change(&Change::Definition(statement));
        state.restate(id, Some(Claim::of_log(id, stamp, limits)), Ending::Deleted);
        Ok(state.catalogue.stored(id))
    }

    /// Claims an id for the broker itself, unless it is claimed. The claim has won if it still
    /// holds the id once the peers have confirmed it.
    pub fn claim_own(self, id: &TopicId, now: Duration) -> Option<Stamp> {
        if matches!(self.0.catalogue.holder(id), Some(Holder::Claimed(_))) {
            return None;
        }
        let stamp = self.0.mesh.stamp(now);
        let claim = Arc::new(Claim {
            stamp,
            name: id.to_name(),
            publisher: "broker".into(),
            owner: stamp.incarnation().0,
            memory: None,
        });
        (self.0).change(&Change::Topic(id.clone(), Mention::Claim(claim, 0)));
        Some(stamp)
    }

    /// Gives up a claim of either kind, with its definitions.
    pub fn release(self, id: &TopicId) {
        self.0.end_definitions_of(id);
        (self.0).change(&Change::TopicEnded(id.clone(), Ending::Deleted));
    }
}
