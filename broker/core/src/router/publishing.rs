//! A client's batch in the router: who may write, who has to wait, and what bindings copy.

use std::ops::Range;
use std::time::Duration;

use trefoil_log::Records;

use super::bound::{Copies, Pick};
use super::dispatch::{Dispatch, Source};
use super::route::{Route, Routes};
use super::{Hold, Links, Router, Sinks, hold_on};
use crate::catalogue::Catalogue;
use crate::model::{
    Batch, ClientId, Incarnation, Loss, Message, Origin, Refusal, StoredTopic, TopicId,
};

/// How it stands with a broker that cannot show that it knows every durable subscription.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Doubt {
    /// There may well be none, so it acknowledges all the same.
    Slight,
    /// What it would acknowledge as stored waits.
    Passing,
    /// That is refused.
    Lasting(Refusal),
}

/// Who publishes a batch here.
pub struct Publisher<'a, F> {
    pub client: ClientId,
    pub origin: &'a Origin,
    /// The version of our own table.
    pub version: u64,
    /// Whether to wait for full sinks and peers.
    pub patient: bool,
    pub doubt: Option<&'a Doubt>,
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
    /// The runs that belong in a log at this broker, by position.
    pub stored: Vec<usize>,
    /// The messages that the core answers itself, later, by rising position.
    pub deferred: Vec<Range<usize>>,
    /// What bindings make of them, until that is stored.
    pub copies: Copies,
    /// How many messages of which topics were routed in doubt.
    pub doubtful: Vec<(TopicId, usize)>,
    /// The run with a relay's reports that it has stopped behind, by position.
    pub reports: Option<usize>,
    /// How many runs were dealt with.
    runs: usize,
}

impl Router {
    /// Routes what is left of a client's batch, up to the first run that has to wait. Answers
    /// whether it stopped only because that run would overtake copies that are not stored yet, or
    /// notices that are not sent yet.
    pub fn publish(
        &mut self,
        publisher: Publisher<impl Fn(&TopicId, bool) -> Result<Incarnation, Refusal>>,
        (batch, published): (&Batch, &mut Published),
        catalogue: &Catalogue,
        links: &mut impl Links,
        now: Duration,
    ) -> bool {
        let Self {
            me,
            sinks,
            subscriptions,
            routes,
            workspace,
            ..
        } = self;
        let may_wait = publisher.patient && (sinks.any_full() || links.any_holds());
        let source = Source {
            peer: None,
            applied: publisher.version,
        };
        let mut dispatch = Dispatch::new(
            (workspace, sinks, subscriptions),
            catalogue,
            batch,
            publisher.origin,
            source,
            now,
        );
        let (mut picks, mut would_overtake) = (Vec::new(), false);
        for (index, (run, messages)) in batch.runs().enumerate().skip(published.runs) {
            let positions = published.count..published.count + messages.len();
            let writer = Some((publisher.client, run.wishes.undeclared));
            let route = match routes.get(run.topic).filter(|route| route.writer == writer) {
                Some(route) => Ok(route),
                None => {
                    let allowed = TopicId::plain(run.topic).and_then(|id| {
                        let incarnation = (publisher.authorize)(&id, run.wishes.undeclared)?;
                        let build =
                            |id| Route::build(id, incarnation, *me, catalogue, subscriptions);
                        routes.ensure(id.clone(), incarnation, build).writer = writer;
                        Ok(id)
                    });
                    allowed.and_then(|id| routes.get(run.topic).ok_or(Refusal::NoSuchTopic(id)))
                }
            };
            let is_promised = || {
                run.wishes.promises_storage
                    || (catalogue.durable(run.topic).is_some()
                        && !batch.asking_in(&positions).is_empty())
            };
            match (route, publisher.doubt) {
                (Ok(_), Some(Doubt::Passing)) if is_promised() => {
                    dispatch.sinks.hold(publisher.client, Hold::Lease);
                    break;
                }
                (Ok(_), Some(Doubt::Lasting(why))) if is_promised() => {
                    published.refused.push((positions.clone(), why.clone()));
                }
                (Ok(route), doubt) => {
                    if published.copies.go_to(&route.id) {
                        would_overtake = true;
                        break;
                    }
                    picks.clear();
                    if let Some(bound) = &route.bound {
                        bound.pick(positions.start, messages, &mut picks);
                    }
                    if may_wait
                        && let Some(hold) =
                            hold_on(route, messages, dispatch.sinks, links).or_else(|| {
                                hold_on_copies(route, &picks, batch, routes, dispatch.sinks, links)
                            })
                    {
                        dispatch.sinks.hold(publisher.client, hold);
                        break;
                    }
                    if run.wishes.require_subscriber && route.stored_at.is_none() {
                        run_or_refuse(&mut dispatch, route, messages, &picks, published);
                    } else {
                        dispatch.run(route, &[], messages);
                    }
                    if run.topic == Loss::RELAY_TOPIC {
                        published.reports = Some(index);
                    }
                    if route.stored_at.is_some() {
                        published.stored.push(index);
                    }
                    if let Some(bound) = &route.bound {
                        published.copies.add(bound, index, &picks);
                    }
                    if doubt.is_some() {
                        published.doubtful.push((route.id.clone(), messages.len()));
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

    /// What bindings make of messages that are appended to a stored topic.
    pub fn copies_of(
        &mut self,
        topic: &StoredTopic,
        records: &Records,
        catalogue: &Catalogue,
    ) -> Vec<(StoredTopic, Records)> {
        let route = (self.routes).of_stored(topic, self.me, catalogue, &self.subscriptions);
        let Some(bound) = &route.bound else {
            return Vec::new();
        };
        let batch = Batch::of_stored(&topic.id, topic.incarnation, records);
        let (mut picks, mut copies) = (Vec::new(), Copies::default());
        bound.pick(0, &batch.messages, &mut picks);
        copies.add(bound, 0, &picks);
        let copies = copies.encode(&batch);
        (copies.map(|(target, _, records)| (target.clone(), records))).collect()
    }

    /// Passes copies for a memory topic to its home, if that is a peer, and to its live readers.
    pub fn relay(
        &mut self,
        (topic, records): (&StoredTopic, &Records),
        source: Source,
        origin: &Origin,
        catalogue: &Catalogue,
        links: &mut impl Links,
        now: Duration,
    ) {
        let route = (self.routes).of_stored(topic, self.me, catalogue, &self.subscriptions);
        if route.has_audience() {
            let batch = Batch::of_stored(&topic.id, topic.incarnation, records);
            // No client has sent these.
            let received = self.workspace.counters.received;
            self.deliver(source, origin, &batch, catalogue, links, now);
            self.workspace.counters.received = received;
        }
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

/// What these copies have to wait for, if anything.
#[inline]
fn hold_on_copies(
    route: &Route,
    picks: &[Pick],
    batch: &Batch,
    routes: &Routes,
    sinks: &Sinks,
    links: &impl Links,
) -> Option<Hold> {
    let bound = route.bound.as_ref()?;
    picks.iter().find_map(|(target, positions)| {
        let (topic, home) = &bound.targets[*target];
        match routes.get(topic.id.as_bytes()) {
            Some(route) if route.incarnation == topic.incarnation => {
                hold_on(route, &batch.messages[positions.clone()], sinks, links)
            }
            _ => links.holds(*home, &topic.id).then_some(Hold::Peer(*home)),
        }
    })
}
