//! Encoding a long run before the lock is taken, on the guess that it goes where its publisher's
//! last one went. The router checks the guess, and after a wrong one encodes the run itself.

use std::ops::Range;
use std::sync::Arc;

use super::arena::Arena;
use super::encoding::Encoding;
use super::numbers::Numbers;
use super::records;
use super::route::Route;
use super::sinks::Sinks;
use super::workspace::Workspace;
use crate::model::{Batch, Message, Origin, insert_sorted};

/// A shorter run is encoded in less time than it takes to pass a draft.
const LONG_RUN: usize = 32;

/// What one publisher keeps from batch to batch.
#[derive(Default)]
pub struct Draft {
    /// Where the messages of the batch that is being published lie, which tells it from others.
    messages_at: Range<usize>,
    guess: Option<Guess>,
}

struct Guess {
    /// Without its receivers.
    route: Route,
    publisher: Arc<str>,
    numbers: Numbers,
    /// Each with its place among the router's formats.
    formats: Vec<(usize, Box<dyn Encoding>, Arena)>,
    link: Option<Arena>,
    /// The first update number, while the arenas hold the run.
    number: Option<u64>,
}

fn place_of(messages: &[Message]) -> Range<usize> {
    let Range { start, end } = messages.as_ptr_range();
    start.addr()..end.addr()
}

impl Draft {
    pub fn suits(batch: &Batch) -> bool {
        batch.runs.len() == 1 && batch.messages.len() >= LONG_RUN
    }

    /// Encodes a batch that [suits](Self::suits), which is then to be published at `unix_ns`.
    pub fn write(&mut self, batch: &Batch, unix_ns: i64) {
        let messages = &batch.messages[..];
        self.messages_at = place_of(messages);
        (self.guess).take_if(|it| it.route.id.as_bytes() != batch.runs[0].topic);
        let Some(guess) = &mut self.guess else {
            return;
        };
        let (route, publisher) = (&guess.route, guess.publisher.clone());
        let origin = Origin { publisher, unix_ns };
        let number = *guess
            .number
            .insert(guess.numbers.take(messages.len()).start);
        for (_, encoding, arena) in &mut guess.formats {
            arena.open_for(batch);
            encoding.begin(&origin);
            encoding.encode(route, number, messages, arena);
        }
        if let Some(arena) = &mut guess.link {
            arena.open_for(batch);
            records::encode(
                &route.id,
                route.incarnation,
                batch.acked(),
                &[],
                messages,
                arena,
            );
        }
    }

    /// Lets go of what the router has not used. The next run is then left to the router.
    pub fn finish(&mut self) {
        self.guess.take_if(|it| it.number.is_some());
    }

    pub(super) fn is_for(&self, messages: &[Message]) -> bool {
        self.messages_at == place_of(messages)
    }

    /// Gives the router what was encoded, if the guess was right. Answers with the first update
    /// number, and where the run is in the arena for links.
    pub(super) fn hand_over(
        &mut self,
        (route, origin): (&Route, &Origin),
        sinks: &Sinks,
        workspace: &mut Workspace,
    ) -> Option<(u64, Option<Range<usize>>)> {
        let guess = self.guess.as_mut()?;
        // Another publisher may have drawn later numbers, and have come first.
        let is_in_order = |number| {
            let mut receivers = route
                .everyone
                .targets
                .iter()
                .flat_map(|it| sinks.all.get(it.sink));
            receivers.all(|sink| sink.offered < number)
        };
        let is_same = (guess.route.incarnation, &guess.route.name, &guess.publisher)
            == (route.incarnation, &route.name, &origin.publisher);
        let number = guess.number.take_if(|it| is_same && is_in_order(*it))?;
        for (index, _, arena) in &mut guess.formats {
            let format = &mut workspace.formats[*index];
            format.last = (number, 0..arena.position());
            std::mem::swap(&mut format.arena, arena);
        }
        let link = guess.link.as_mut().map(|arena| {
            std::mem::swap(&mut workspace.link_arena, arena);
            0..workspace.link_arena.position()
        });
        Some((number, link))
    }

    /// Bases the next guess on this run's receivers.
    pub(super) fn learn(
        &mut self,
        (route, origin): (&Route, &Origin),
        workspace: &Workspace,
        sinks: &Sinks,
    ) {
        let receivers = route
            .everyone
            .targets
            .iter()
            .flat_map(|it| sinks.all.get(it.sink));
        let mut wanted = Vec::new();
        receivers.for_each(|sink| insert_sorted(&mut wanted, sink.encoding.0));
        let has_peers = !route.everyone.peers.is_empty();
        if self.guess.as_ref().is_some_and(|it| {
            it.number.is_none()
                && it.link.is_some() == has_peers
                && it.formats.iter().map(|(index, ..)| index).eq(&wanted)
        }) {
            return;
        }
        let format = |index: usize| {
            (
                index,
                workspace.formats[index].encoding.another(),
                Arena::default(),
            )
        };
        self.guess = Some(Guess {
            route: route.without_receivers(),
            publisher: origin.publisher.clone(),
            numbers: workspace.numbers.clone(),
            formats: wanted.into_iter().map(format).collect(),
            link: has_peers.then(Arena::default),
            number: None,
        });
    }
}
