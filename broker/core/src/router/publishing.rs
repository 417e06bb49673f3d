//! A client's batch in the router: who may write, who has to wait, and what bindings copy.

use std::ops::Range;

use super::Router;
use super::bound::{Pick, Spans};
use super::dispatch::{Dispatch, RouteContext};
use super::overflow::{Overflow, QueueVerdict};
use super::route::{Links, Route};
use super::routes::Routes;
use super::sinks::{Hold, Sinks};
use crate::model::{Batch, ClientId, Incarnation, Loss, Message, Refusal, StoredTopic, TopicId};

/// What becomes of messages whose answer would say that they are stored.
#[derive(Debug, Clone, Copy)]
pub enum Promise<'a> {
    Give,
    Wait,
    Refuse(&'a Refusal),
}

/// What the layer that stores has to say about a client's batch.
#[derive(Clone, Copy)]
pub struct StorageTerms<'a> {
    pub promise: Promise<'a>,
    /// Whether writers of a durable topic, or of a memory topic whose home is here, have to wait.
    /// With none, they never do.
    pub is_full: Option<&'a dyn Fn(&StoredTopic) -> bool>,
}

/// Who publishes a batch here.
pub struct BatchPublisher<'a, F> {
    pub client: ClientId,
    /// Whether to wait for full sinks, peers and logs.
    pub patient: bool,
    pub storage: StorageTerms<'a>,
    /// Says which incarnation of an id the client may write, as a declared publisher or not.
    pub authorize: F,
}

/// What became of a client's batch.
#[derive(Debug, Default)]
pub struct Published {
    /// How many messages were dealt with. The others have to be offered again.
    pub count: usize,
    /// Those of them that were refused, by position.
    pub refused: Vec<(Range<usize>, Refusal)>,
    /// Those that are answered later, by rising position.
    pub deferred: Vec<Range<usize>>,
    /// Those that belong in a log at this broker, until they are taken to be stored.
    pub stored: Spans,
    /// Likewise those that bindings copy.
    pub copies: Spans,
    /// What full queues have done, if the batch heeds them.
    pub overflow: Overflow,
    /// A relay's reports, behind which the router has stopped.
    pub(crate) reports: Option<Range<usize>>,
    /// How many runs were dealt with.
    runs: usize,
}

impl Published {
    /// The first `count` messages are refused, without the router.
    pub fn refusing(count: usize, refusal: Refusal) -> Self {
        Self {
            count,
            refused: vec![(0..count, refusal)],
            ..Self::default()
        }
    }

    /// All that were taken and not refused are answered later.
    pub fn defer_all(&mut self) {
        self.deferred.clear();
        let (refused, mut start) = (self.refused.iter().map(|(at, _)| at.clone()), 0);
        for refused in refused.chain(std::iter::once(self.count..self.count)) {
            (self.deferred).extend(Some(start..refused.start).filter(|it| !it.is_empty()));
            start = refused.end;
        }
    }
}

impl Router {
    /// Routes what is left of a client's batch, up to the first run that has to wait. Answers
    /// whether it stopped only because that run would overtake copies that are not stored yet, or
    /// notices that are not sent yet.
    pub fn publish(
        &mut self,
        publisher: BatchPublisher<impl Fn(&TopicId, bool) -> Result<Incarnation, Refusal>>,
        context: RouteContext,
        batch: &Batch,
        published: &mut Published,
        links: &mut impl Links,
    ) -> bool {
        let (routes, all, storage) = (&mut self.routes, &self.subscriptions, publisher.storage);
        let may_wait = publisher.patient
            && (storage.is_full.is_some() || self.sinks.any_full() || links.any_holds());
        let is_unhindered = !may_wait && matches!(storage.promise, Promise::Give);
        self.workspace.counters.read_bytes += batch.source.len() as u64;
        let mut dispatch = Dispatch::new(&mut self.workspace, &mut self.sinks, all, context, batch);
        let (mut picks, mut would_overtake) = (Vec::new(), false);
        for (index, (run, messages)) in batch.runs().enumerate().skip(published.runs) {
            let positions = published.count..published.count + messages.len();
            let writer = Some((publisher.client, run.wishes.undeclared));
            let route = match routes.get(run.topic).filter(|route| route.writer == writer) {
                // Most runs are only delivered, and a batch of many topics has a run for each message.
                Some(route)
                    if is_unhindered
                        && route.log.is_none()
                        && route.bound.is_none()
                        && !route.is_guarded
                        && !run.wishes.require_subscriber
                        && run.topic != Loss::RELAY_TOPIC
                        && published.copies.is_empty() =>
                {
                    dispatch.run(route, &[], messages);
                    (published.count, published.runs) = (positions.end, index + 1);
                    continue;
                }
                Some(route) => Ok(route),
                None => {
                    let allowed = TopicId::plain(run.topic).and_then(|id| {
                        let holder = (publisher.authorize)(&id, run.wishes.undeclared)?;
                        (routes.ensure(id.clone(), holder, self.me, context.catalogue, all))
                            .writer = writer;
                        Ok(id)
                    });
                    allowed.and_then(|id| routes.get(run.topic).ok_or(Refusal::NoSuchTopic(id)))
                }
            };
            let is_promised = |route: &Route| {
                let is_durable = route.log.as_ref().is_some_and(|topic| topic.is_durable);
                run.wishes.promises_storage
                    || (is_durable && !batch.asking_in(&positions).is_empty())
            };
            match (route, storage.promise) {
                (Ok(route), Promise::Wait) if is_promised(route) => {
                    dispatch.sinks.hold(publisher.client, Hold::Storage);
                    break;
                }
                (Ok(route), Promise::Refuse(why)) if is_promised(route) => {
                    published.refused.push((positions.clone(), why.clone()));
                }
                (Ok(route), _) => {
                    if published.copies.has(&route.id) {
                        would_overtake = true;
                        break;
                    }
                    picks.clear();
                    if let Some(bound) = &route.bound {
                        bound.pick(run.wishes.via, positions.start, messages, &mut picks);
                    }
                    let sinks = &mut *dispatch.sinks;
                    let room = Backpressure(sinks, links, storage);
                    if may_wait
                        && let Some(hold) = (room.hold_on(route, messages))
                            .or_else(|| room.hold_on_copies(route, &picks, batch, routes))
                    {
                        sinks.hold(publisher.client, hold);
                        break;
                    }
                    let admission = match batch.rooms.filter(|_| route.meets_guards()) {
                        Some(rooms) => published.overflow.admit(
                            rooms,
                            route,
                            (positions.start, &messages[0]),
                            &mut picks,
                        ),
                        None => QueueVerdict::Granted,
                    };
                    let is_whole = match admission {
                        QueueVerdict::Granted => true,
                        QueueVerdict::Partial => false,
                        QueueVerdict::Unknown => break,
                        QueueVerdict::Refused => {
                            published
                                .refused
                                .push((positions.clone(), Refusal::QueueFull));
                            (published.count, published.runs) = (positions.end, index + 1);
                            continue;
                        }
                    };
                    if !is_whole {
                        published
                            .refused
                            .push((positions.clone(), Refusal::QueueFull));
                    }
                    dispatch.position = positions.start;
                    if is_whole && run.wishes.require_subscriber && route.log.is_none() {
                        run_or_refuse(&mut dispatch, route, messages, &picks, published);
                    } else {
                        dispatch.run(route, &[], messages);
                    }
                    if run.topic == Loss::RELAY_TOPIC {
                        published.reports = Some(positions.clone());
                    }
                    if let Some(topic) = &route.log {
                        published.stored.add(topic, index, positions.clone());
                    }
                    if let Some(bound) = &route.bound {
                        picks.append(&mut dispatch.turns);
                        published.copies.add_picks(bound, index, &picks);
                    }
                }
                (Err(refusal), _) => published.refused.push((positions.clone(), refusal)),
            }
            (published.count, published.runs) = (positions.end, index + 1);
            if published.reports.is_some() {
                would_overtake = true;
                break;
            }
        }
        dispatch.finish(links);
        would_overtake
    }
}

/// Routes the next run, and refuses those of its messages that nobody takes.
fn run_or_refuse(
    dispatch: &mut Dispatch,
    route: &Route,
    messages: &[Message],
    picks: &[Pick],
    published: &mut Published,
) {
    let mut refuse = |positions: Range<usize>| match published.refused.last_mut() {
        Some((earlier, Refusal::NoSubscribers(id)))
            if earlier.end == positions.start && *id == route.id =>
        {
            earlier.end = positions.end
        }
        _ => (published.refused).push((positions, Refusal::NoSubscribers(route.id.clone()))),
    };
    let step = if route.is_selective() {
        1
    } else {
        messages.len().max(1)
    };
    let (mut start, mut bound_until) = (published.count, 0);
    // They start at rising positions.
    let mut picks = picks.iter().peekable();
    for alike in messages.chunks(step) {
        if !dispatch.run(route, &[], alike) {
            for position in start..start + alike.len() {
                while let Some((_, bound)) = picks.next_if(|(_, it)| it.start <= position) {
                    bound_until = bound.end.max(bound_until);
                }
                if position >= bound_until {
                    refuse(position..position + 1);
                }
            }
        }
        start += alike.len();
    }
}

/// All that can be full.
struct Backpressure<'a, L>(&'a Sinks, &'a L, StorageTerms<'a>);

impl<L: Links> Backpressure<'_, L> {
    /// What a publisher of these messages has to wait for, if anything.
    fn hold_on(&self, route: &Route, messages: &[Message]) -> Option<Hold> {
        let hold = route.hold(messages.iter().copied(), self.0, self.1);
        hold.or_else(|| self.hold_on_log(route.log.as_ref()?))
    }

    fn hold_on_log(&self, topic: &StoredTopic) -> Option<Hold> {
        (self.2.is_full?)(topic).then_some(Hold::Storage)
    }

    /// Likewise for the copies that bindings make of them.
    #[inline]
    fn hold_on_copies(
        &self,
        route: &Route,
        picks: &[Pick],
        batch: &Batch,
        routes: &Routes,
    ) -> Option<Hold> {
        let bound = route.bound.as_ref()?;
        picks.iter().find_map(|(target, positions)| {
            let (topic, home) = bound.target(*target);
            match (routes.get(topic.id.as_bytes()), home) {
                (Some(route), _) if route.incarnation == topic.incarnation => {
                    self.hold_on(route, &batch.messages[positions.clone()])
                }
                (_, Some(peer)) => self.1.holds(peer, &topic.id).then_some(Hold::Peer(peer)),
                (_, None) => self.hold_on_log(topic),
            }
        })
    }
}
