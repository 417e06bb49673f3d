//! The events of a stored topic, read from its log at the client's pace. Each one's id is the
//! cursor behind it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use tokio::time::{Instant, sleep};
use trefoil_adapter::groups::{Position, Reading};
use trefoil_adapter::model::{Ending, Refusal};
use trefoil_adapter::reading::LoneReader;
use trefoil_adapter::stored::{RecordSelection, StoredTopic};
use trefoil_log::{Limits, Start};

use super::text::{EventMessage, EventNotice, Text};
use super::{Api, EventStream, EventsQuery};
use crate::failure::{DEADLINE, Failure, HttpResult, in_time};
use crate::{cursor, merge, outbound, read};

/// What is read at a time, and so about what a stream that has stalled holds.
const PAGE: Limits = Limits {
    records: 1000,
    bytes: 256 * 1024,
};
const WAIT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

struct StoredStream {
    api: Arc<Api>,
    topic: StoredTopic,
    /// Where the client stands, sorted.
    told: Vec<Position>,
    reader: LoneReader,
    /// The events of one page. Ids can be long, so they are added late.
    events: Bytes,
    /// The position behind each event, and where that lies in `events`.
    untold: VecDeque<(Position, Range<usize>)>,
}

pub async fn open(
    api: Arc<Api>,
    topic: StoredTopic,
    asked: &EventsQuery,
) -> HttpResult<EventStream> {
    let start = if asked.is_watch {
        Start::Earliest
    } else {
        Start::Latest
    };
    let given = read::origin(&api, &topic, asked.partition, [&asked.offset, &asked.since])?;
    let is_resumed = given.is_some();
    let mut reader =
        given.map_or_else(|| LoneReader::starting(&topic, asked.partition, start), Ok)?;
    let key = asked.key.clone().map(Bytes::from);
    reader = reader.select(RecordSelection { key, until: None });
    if reader.from.is_empty() {
        return Err(Failure::bad("the offset has no position in any partition"));
    }
    if asked.is_watch {
        reader.watch = Some(in_time(api.stored.watch(&topic, is_resumed)).await?);
    }
    let found = reader.read(&api.stored, Limits::NOTHING, Duration::ZERO);
    let Reading { mut next, gaps, .. } = in_time(found).await?;
    // The first read finds these again, and they become events.
    for gap in gaps {
        advance(&mut next, (gap.partition, gap.asked));
    }
    // A client that loses its connection before the first message must not skip any either.
    let mut first = Text::default();
    first.identified(&cursor::encode(&topic, &next), None);
    reader.go_on(&next);
    let follower = StoredStream {
        api,
        topic,
        told: next,
        reader,
        events: Bytes::new(),
        untold: VecDeque::new(),
    };
    let events = stream::unfold(Some(follower), async |follower| {
        let mut follower = follower?;
        Some(match follower.text().await {
            Ok(text) => (text, Some(follower)),
            Err(why) => (last_words(&follower.topic, why), None),
        })
    });
    Ok(stream::iter([first]).chain(events).boxed())
}

impl StoredStream {
    async fn text(&mut self) -> Result<Text, Refusal> {
        while self.untold.is_empty() {
            let reading = tokio::select! {
                biased;
                () = self.api.stopping() => return Err(Refusal::ShuttingDown),
                reading = self.read() => reading?,
            };
            self.take(&reading);
        }
        let mut text = Text::default();
        while !text.is_full()
            && let Some((position, event)) = self.untold.pop_front()
        {
            advance(&mut self.told, position);
            text.identified(
                &cursor::encode(&self.topic, &self.told),
                Some(&self.events[event]),
            );
        }
        if self.untold.is_empty() {
            self.events = Bytes::new();
        }
        Ok(text)
    }

    /// Outlasts the election of a new leader.
    async fn read(&self) -> Result<Reading, Refusal> {
        let mut give_up_at = None;
        loop {
            // A retry that succeeds returns at once, so that the next failure gets its own time.
            let wait = give_up_at.map_or(WAIT, |_| Duration::ZERO);
            match self.reader.read(&self.api.stored, PAGE, wait).await {
                Err(Refusal::Unavailable(_) | Refusal::Deposed)
                    if Instant::now() < *give_up_at.get_or_insert(Instant::now() + DEADLINE) =>
                {
                    sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    fn take(&mut self, reading: &Reading) {
        let mut events = Text::default();
        for gap in &reading.gaps {
            let event = events.span(|it| it.notice(&EventNotice::gap(&self.topic.id, gap)));
            self.untold
                .push_back(((gap.partition, gap.earliest), event));
        }
        let (messages, next) = merge::by_time(reading, usize::MAX, &[]);
        self.api.stored.count_sent(messages.len());
        // A partition that the topic has gained is read from its start.
        for &(partition, _) in &next {
            if let Err(place) = self.told.binary_search_by_key(&partition, |told| told.0) {
                self.told.insert(place, (partition, 0));
            }
        }
        self.reader.go_on(&next);
        for message in messages {
            let position = (message.partition, message.offset + 1);
            let message = EventMessage::stored(self.topic.id.as_str(), message);
            (self.untold).push_back((position, events.span(|it| it.message(&message))));
        }
        self.events = outbound::counted(&self.api, events.into());
    }
}

fn advance(positions: &mut [Position], to: Position) {
    if let Some(position) = positions.iter_mut().find(|(at, _)| *at == to.0) {
        *position = to;
    }
}

fn last_words(topic: &StoredTopic, why: Refusal) -> Text {
    Text::of(&match why {
        Refusal::NoSuchTopic(_) => EventNotice::ended(&topic.id, Ending::Deleted),
        why => EventNotice::closing(&topic.id, why),
    })
}
