//! One consumer group under Kafka's classic rules: its members join, their leader assigns, and
//! each gets its part.

use std::time::Duration;

use kafka_protocol::ResponseError;
use prost::Message;
use trefoil_adapter::model::{Map, Set};
use trefoil_adapter::table::Rows;
use trefoil_proto::kafka::request::Action;
use trefoil_proto::kafka::{self as pb, Answer, Phase, Request};

/// An empty group waits so long for more members, since they often start together.
const GATHERING_TIME: Duration = Duration::from_millis(500);
const MAX_MEMBERS: usize = 10_000;

type GroupOutcome = Result<Answer, ResponseError>;

struct KafkaMember {
    row: pb::Member,
    seen_at: Duration,
}

#[derive(Default)]
pub struct CoordinatedGroup {
    pub row: pb::Group,
    /// The row as the table has it.
    saved: Option<pb::Group>,
    members: Map<String, KafkaMember>,
    unsaved: Set<String>,
    /// When the phase began, or this broker took the group over.
    since: Duration,
    /// No rebalance completes before this.
    gathers_until: Duration,
}

pub fn key(group: &str, member: &str) -> Vec<u8> {
    [group, "\0", member].concat().into_bytes()
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

fn pending() -> Answer {
    Answer {
        is_pending: true,
        ..Answer::default()
    }
}

impl KafkaMember {
    fn speaks(&self, protocol: &str) -> bool {
        self.row.protocols.iter().any(|it| it.name == protocol)
    }
}

impl CoordinatedGroup {
    /// Every member gets its whole timeout anew. `None`: a row is damaged.
    pub fn load(rows: &Rows, name: &str, now: Duration) -> Option<Self> {
        let mut this = Self {
            since: now,
            ..Self::default()
        };
        for (member, value) in rows.below(&key(name, "")) {
            if member.is_empty() {
                this.row = pb::Group::decode(&value[..]).ok()?;
                this.saved = Some(this.row.clone());
            } else {
                let row = pb::Member::decode(value.clone()).ok()?;
                this.members
                    .insert(row.id.clone(), KafkaMember { row, seen_at: now });
            }
        }
        Some(this)
    }

    pub fn save(&mut self, rows: &mut Rows, name: &str) {
        for id in self.unsaved.drain(..) {
            rows.set(
                &key(name, &id),
                self.members
                    .get(&id)
                    .map(|it| it.row.encode_to_vec().into()),
            );
        }
        let row = Some(&self.row).filter(|_| self.exists());
        if row != self.saved.as_ref() {
            rows.set(&key(name, ""), row.map(|it| it.encode_to_vec().into()));
            self.saved = row.cloned();
        }
    }

    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn exists(&self) -> bool {
        self.has_members() || !self.row.topics.is_empty()
    }

    /// Those in which it has committed, and those that its members subscribe to.
    pub fn topics(&self) -> impl Iterator<Item = &String> {
        self.row
            .topics
            .iter()
            .chain(self.members.values().flat_map(|it| &it.row.topics))
    }

    /// Removes the members whose time has run out, and completes a rebalance that is due.
    pub fn tick(&mut self, now: Duration) {
        self.remove(now, |it| {
            it.seen_at + millis(it.row.session_timeout_ms) <= now
        });
        let patience = self
            .members
            .values()
            .map(|it| it.row.rebalance_timeout_ms)
            .max()
            .unwrap_or(0);
        let is_overdue = now >= self.since + millis(patience).max(GATHERING_TIME);
        match self.row.phase() {
            Phase::CompletingRebalance if is_overdue => {
                let leader = self.row.leader.clone();
                self.remove(now, |it| it.row.id == leader);
            }
            Phase::PreparingRebalance if is_overdue => {
                // A static member keeps its place until its session ends.
                self.remove(now, |it| !it.row.has_joined && it.row.instance.is_none());
                self.complete(now);
            }
            Phase::PreparingRebalance
                if now >= self.gathers_until
                    && self.members.values().all(|it| it.row.has_joined) =>
            {
                self.complete(now)
            }
            _ => {}
        }
    }

    pub fn act(&mut self, mut request: Request, now: Duration) -> GroupOutcome {
        match request.action.take() {
            Some(Action::Join(join)) => self.join(&request, join, now),
            Some(Action::Sync(assignments)) => self.sync(&request, assignments, now),
            Some(Action::Heartbeat(_)) => {
                self.check(&request, now)?;
                self.refuse_in(Phase::PreparingRebalance)
                    .map(|()| Answer::default())
            }
            Some(Action::Leave(_)) => {
                let id = match self
                    .holder(&request.instance)
                    .filter(|_| request.member.is_empty())
                {
                    Some(id) => id,
                    None => self.find(&request)?.row.id.clone(),
                };
                self.remove(now, |it| it.row.id == id);
                self.tick(now);
                Ok(Answer::default())
            }
            Some(Action::Commit(topics)) => {
                if request.generation >= 0 || self.has_members() {
                    self.check(&request, now)?;
                    self.refuse_in(Phase::CompletingRebalance)?;
                }
                for topic in topics.all {
                    if let Err(place) = self.row.topics.binary_search(&topic) {
                        self.row.topics.insert(place, topic);
                    }
                }
                Ok(self.summary(false))
            }
            Some(Action::Delete(_)) if self.has_members() => Err(ResponseError::NonEmptyGroup),
            Some(Action::Delete(_)) => {
                self.row.topics.clear();
                Ok(Answer::default())
            }
            _ if self.exists() => Ok(Answer {
                group: Some(self.row.clone()),
                ..self.summary(true)
            }),
            _ => Ok(Answer::default()),
        }
    }

    fn summary(&self, with_members: bool) -> Answer {
        let pb::Group {
            generation,
            protocol,
            leader,
            ..
        } = &self.row;
        Answer {
            group: Some(pb::Group {
                generation: *generation,
                protocol: protocol.clone(),
                leader: leader.clone(),
                ..pb::Group::default()
            }),
            members: self
                .members
                .values()
                .filter(|_| with_members)
                .map(|it| it.row.clone())
                .collect(),
            ..Answer::default()
        }
    }

    fn refuse_in(&self, phase: Phase) -> Result<(), ResponseError> {
        (self.row.phase() != phase)
            .then_some(())
            .ok_or(ResponseError::RebalanceInProgress)
    }

    /// The member that has this instance.
    fn holder(&self, instance: &Option<String>) -> Option<String> {
        instance.as_ref()?;
        self.members
            .values()
            .find(|it| it.row.instance == *instance)
            .map(|it| it.row.id.clone())
    }

    fn find(&mut self, request: &Request) -> Result<&mut KafkaMember, ResponseError> {
        if !self.members.contains_key(&request.member) && self.holder(&request.instance).is_some() {
            return Err(ResponseError::FencedInstanceId);
        }
        self.members
            .get_mut(&request.member)
            .ok_or(ResponseError::UnknownMemberId)
    }

    fn check(&mut self, request: &Request, now: Duration) -> Result<(), ResponseError> {
        self.find(request)?.seen_at = now;
        (request.generation == self.row.generation)
            .then_some(())
            .ok_or(ResponseError::IllegalGeneration)
    }

    fn join(&mut self, request: &Request, join: pb::Join, now: Duration) -> GroupOutcome {
        let mut row = join.member.unwrap_or_default();
        let replaced = self
            .holder(&row.instance)
            .filter(|it| join.is_new && *it != row.id);
        if !join.is_new {
            self.find(request)?;
        }
        let is_repeat = self
            .members
            .get(&row.id)
            .is_some_and(|it| it.row.ticket == row.ticket);
        if !is_repeat {
            let former = replaced.as_ref().unwrap_or(&row.id).clone();
            self.check_fits(&row, &former, &join.protocol_type)?;
            let (old, was_empty) = (
                self.members.shift_remove(&former).map(|it| it.row),
                self.row.phase() == Phase::Empty,
            );
            let keeps_generation = old.as_ref().is_some_and(|old| match self.row.phase() {
                Phase::Stable if replaced.is_some() => {
                    old.topics == row.topics
                        && row.protocols.iter().any(|it| it.name == self.row.protocol)
                }
                // A leader joins again when it has seen the topics change.
                Phase::Stable => old.protocols == row.protocols && self.row.leader != row.id,
                Phase::CompletingRebalance => replaced.is_none() && old.protocols == row.protocols,
                _ => false,
            });
            row.assignment = old.map(|it| it.assignment).unwrap_or_default();
            row.has_taken_over = keeps_generation && replaced.is_some();
            if self.row.leader == former {
                self.row.leader.clone_from(&row.id);
            }
            self.row.protocol_type = join.protocol_type;
            self.unsaved.extend([former, row.id.clone()]);
            self.members
                .insert(row.id.clone(), KafkaMember { row, seen_at: now });
            if !keeps_generation {
                self.prepare(now);
                self.gathers_until = if was_empty {
                    now + GATHERING_TIME
                } else {
                    self.gathers_until
                };
            }
        }
        let (is_preparing, member) = (
            self.row.phase() == Phase::PreparingRebalance,
            self.find(request)?,
        );
        member.seen_at = now;
        if is_preparing && !std::mem::replace(&mut member.row.has_joined, true) {
            self.unsaved.insert(request.member.clone());
        }
        self.tick(now);
        if self.row.phase() == Phase::PreparingRebalance {
            return Ok(pending());
        }
        let has_taken_over = self.find(request)?.row.has_taken_over;
        let mut answer = self.summary(self.row.leader == request.member && !has_taken_over);
        // It must not assign, since the others have their parts already.
        if let (true, Some(group)) = (has_taken_over, &mut answer.group) {
            group.leader = format!("{}-before", group.leader);
        }
        Ok(answer)
    }

    /// Whether a member can stand beside all but `former`.
    fn check_fits(
        &self,
        row: &pb::Member,
        former: &str,
        protocol_type: &str,
    ) -> Result<(), ResponseError> {
        let others = || self.members.values().filter(|it| it.row.id != former);
        if others().count() >= MAX_MEMBERS {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let is_alike = !protocol_type.is_empty()
            && (others().next().is_none() || protocol_type == self.row.protocol_type);
        let has_common = row
            .protocols
            .iter()
            .any(|protocol| others().all(|it| it.speaks(&protocol.name)));
        (is_alike && has_common)
            .then_some(())
            .ok_or(ResponseError::InconsistentGroupProtocol)
    }

    fn sync(
        &mut self,
        request: &Request,
        mut given: pb::Assignments,
        now: Duration,
    ) -> GroupOutcome {
        self.check(request, now)?;
        self.refuse_in(Phase::PreparingRebalance)?;
        if self.row.phase() == Phase::CompletingRebalance {
            if self.row.leader != request.member {
                return Ok(pending());
            }
            for (id, member) in &mut self.members {
                member.row.assignment = given.by_member.remove(id).unwrap_or_default();
                self.unsaved.insert(id.clone());
            }
            self.row.set_phase(Phase::Stable);
        }
        Ok(Answer {
            assignment: self.find(request)?.row.assignment.clone(),
            ..Answer::default()
        })
    }

    fn remove(&mut self, now: Duration, is_gone: impl Fn(&KafkaMember) -> bool) {
        let gone = Vec::from_iter(
            self.members
                .extract_if(.., |_, it| is_gone(it))
                .map(|(id, _)| id),
        );
        if !gone.is_empty() {
            self.unsaved.extend(gone);
            self.prepare(now);
        }
    }

    fn prepare(&mut self, now: Duration) {
        if !self.has_members() {
            self.row.generation = self.row.generation.saturating_add(1);
            self.row.protocol.clear();
            self.row.set_phase(Phase::Empty);
        } else if self.row.phase() != Phase::PreparingRebalance {
            self.row.set_phase(Phase::PreparingRebalance);
            self.since = now;
        }
    }

    /// Begins the next generation, with the protocol that most members prefer among those that all speak.
    fn complete(&mut self, now: Duration) {
        let joined = || self.members.values().filter(|it| it.row.has_joined);
        let Some(leader) = joined()
            .find(|it| it.row.id == self.row.leader)
            .or_else(|| joined().next())
        else {
            return;
        };
        let names = leader.row.protocols.iter().map(|it| &it.name);
        let common =
            Set::from_iter(names.filter(|name| self.members.values().all(|it| it.speaks(name))));
        let votes = |name: &&String| {
            let choices = self
                .members
                .values()
                .filter_map(|it| it.row.protocols.iter().find(|it| common.contains(&it.name)));
            choices.filter(|it| it.name == **name).count()
        };
        let protocol = common
            .iter()
            .copied()
            .rev()
            .max_by_key(votes)
            .cloned()
            .unwrap_or_default();
        (self.row.leader, self.row.protocol) = (leader.row.id.clone(), protocol);
        self.row.generation = self.row.generation.saturating_add(1);
        self.row.set_phase(Phase::CompletingRebalance);
        self.since = now;
        for (id, member) in &mut self.members {
            if std::mem::take(&mut member.row.has_joined) {
                (member.seen_at, member.row.has_taken_over) = (now, false);
                self.unsaved.insert(id.clone());
            }
        }
    }
}
