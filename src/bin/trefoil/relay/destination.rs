//! The connection on which one direction writes, and what it hears there.

use std::pin::pin;

use serde_json::json;
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};
use trefoil::{Client, Error, ErrorCode, Event, Events, Publish, Subscription};
use trefoil_console::escaped;

use super::marks::{self, KnownMarks, RelayMark, RelayMarks, VIA};
use super::side::{Side, persist};
use super::tally::RelayCounts;
use crate::output::counted;

/// Where the relay says what did not reach the destination, whose brokers then tell the subscribers.
const MISSED_TOPIC: &str = "$relay/missed";
pub const RIGHTS: &str = "--publish for each pattern, --publish '$relay/missed', and --subscribe '$relay/mark/+' --subscribe '$relay/network/+'";

pub struct Destination<'a> {
    side: &'a Side,
    client: Client,
    pub news: Receiving<'a>,
}

/// The receiving half, which is attended to during every wait.
pub struct Receiving<'a> {
    events: Events,
    known: KnownMarks,
    pub marks: &'a RelayMarks,
    /// Whether the source is this same network, and whether that has to be asked again.
    is_source: bool,
    is_in_doubt: bool,
    /// Whether a connection broke with messages under way, and its clients have not been told.
    has_lost: bool,
    is_subscribed: bool,
    /// What ends the relay, such as the removal of its user.
    pub refusal: Option<Error>,
    pub tally: &'a mut RelayCounts,
}

impl<'a> Destination<'a> {
    pub async fn open(
        side: &'a Side,
        marks: &'a RelayMarks,
        tally: &'a mut RelayCounts,
    ) -> anyhow::Result<Self> {
        let (client, events) = side.connect(&tally.label).await?;
        let news = Receiving {
            events,
            known: KnownMarks::default(),
            marks,
            is_source: false,
            is_in_doubt: true,
            has_lost: false,
            is_subscribed: false,
            refusal: None,
            tally,
        };
        let mut destination = Self { side, client, news };
        destination.hear_of_marks().await?;
        Ok(destination)
    }

    /// Subscribes to the marks' topics, unless that is in force.
    pub async fn hear_of_marks(&mut self) -> anyhow::Result<()> {
        if std::mem::replace(&mut self.news.is_subscribed, true) {
            return Ok(());
        }
        let (client, label) = (&self.client, self.news.tally.label.clone());
        let subscribing = persist(&label, async || {
            client
                .subscribe(Subscription::new(marks::ALL_TOPICS).lossy())
                .await?;
            match self.side.has_user() {
                true => prove_rights(client).await,
                false => Ok(()),
            }
        });
        let subscribed = self.news.during(subscribing).await;
        subscribed.map_err(|error| self.side.lacks(&error, RIGHTS))
    }

    /// Whether the source is this same network.
    pub async fn is_source(&mut self) -> bool {
        if std::mem::take(&mut self.news.is_in_doubt) {
            let is_source = self.ask(self.news.marks.own).await;
            if self.news.refusal.is_some() {
                return true;
            }
            let label = &self.news.tally.label;
            match (
                std::mem::replace(&mut self.news.is_source, is_source),
                is_source,
            ) {
                (false, true) => {
                    warn!("{label}: both sides are the same network, so nothing is carried")
                }
                (true, false) => info!("{label}: the sides are separate networks now"),
                _ => {}
            }
        }
        self.news.is_source
    }

    /// Whether a message with this mark has been in this network.
    pub async fn holds(&mut self, mark: RelayMark) -> bool {
        if let Some(is_held) = self.news.known.is_held(mark) {
            return is_held;
        }
        let is_held = self.ask(mark).await;
        self.news.known.learn(mark, is_held);
        // A mark that has gone since was announced ahead of the answer.
        self.news.known.is_held(mark).unwrap_or(is_held)
    }

    async fn ask(&mut self, mark: RelayMark) -> bool {
        let label = self.news.tally.label.clone();
        let asking = persist(&label, async || marks::is_held_at(&self.client, mark).await);
        let is_held = self.news.during(asking).await;
        self.news.catch_up();
        is_held.unwrap_or_else(|error| {
            self.news.refusal = Some(error);
            true
        })
    }

    /// Waits for as long as the destination is slow or away.
    pub async fn carry(&mut self, topic: &str, message: &Publish<'_>) {
        let outcome = self.send(message).await;
        self.news.tally.sent += 1;
        if let Err(why) = outcome {
            if matches!(why, Error::TooLarge { .. }) {
                let why = "it is too large for the destination";
                self.announce_missed(&[topic.to_owned()], 1, why).await;
            }
            self.news.tally.refuse(why);
        }
    }

    async fn send(&mut self, message: &Publish<'_>) -> Result<(), Error> {
        loop {
            match self.news.during(self.client.send(message)).await {
                Err(Error::Unavailable) => {}
                outcome => return outcome,
            }
        }
    }

    /// Tells the log and the destination's clients. A `count` of 0 is not known.
    pub async fn report_missed(&mut self, topics: &[String], count: u64, why: &str) {
        if topics.is_empty() {
            return;
        }
        let tally = &mut *self.news.tally;
        tally.missed = tally.missed.saturating_add(count);
        tally.gaps += u64::from(count == 0);
        let what = match count {
            0 => "may have missed messages".to_owned(),
            _ => format!("missed {}", counted(count, "message")),
        };
        warn!("{}: {what} of {topics:?}: {why}", tally.label);
        self.announce_missed(topics, count, why).await;
    }

    /// Tells the destination's clients of the time before this relay started.
    pub async fn announce_start(&mut self, topics: &[String]) {
        (self.announce_missed(topics, 0, "the relay was not running")).await;
        // Those who subscribe from now on are not meant. A broken connection is reported by itself.
        drop(self.news.during(self.client.flush()).await);
    }

    /// Tells the destination's clients alone.
    pub async fn announce_missed(&mut self, topics: &[String], count: u64, why: &str) {
        if self.is_source().await {
            return;
        }
        for topic in topics {
            let text = missed_text(topic, count, why);
            let report = missed_report(topic, &text, self.news.marks);
            if let Err(error) = self.send(&report).await {
                let (label, error) = (&self.news.tally.label, escaped(&error));
                warn!("{label}: cannot write to {MISSED_TOPIC}: {error}");
            }
        }
    }

    /// Answers whether all that was sent has been acted on.
    pub async fn close(&mut self) -> bool {
        let outcome = self.news.during(self.client.close()).await;
        self.news.catch_up();
        // What an earlier connection lost has been reported.
        matches!(outcome, Ok(()) | Err(Error::PublishesLost)) && !self.news.has_lost
    }
}

/// A `count` of 0 is not known.
pub fn missed_text(topic: &str, count: u64, why: &str) -> String {
    json!({ "topic": topic, "missed": (count > 0).then_some(count), "why": why }).to_string()
}

pub fn missed_report<'a>(topic: &'a str, text: &'a str, marks: &'a RelayMarks) -> Publish<'a> {
    Publish::new(MISSED_TOPIC, text)
        .key(topic)
        .undeclared()
        .header(VIA, marks.via.as_bytes())
}

/// Tries the rights whose lack would show too late, or never.
async fn prove_rights(client: &Client) -> Result<(), Error> {
    // A mark that may not be listed looks absent, and messages would loop. Nothing is published on
    // these topics, but the subscription is lost if the right is.
    client
        .subscribe(Subscription::new(marks::NETWORK_TOPICS).lossy())
        .await?;
    match client.declare(MISSED_TOPIC).await {
        Ok(_) => client.undeclare(MISSED_TOPIC).await.map(drop),
        Err(error) if error.code() == Some(ErrorCode::NotAllowed) => Err(error),
        // It may be a stored topic there.
        Err(_) => Ok(()),
    }
}

impl Receiving<'_> {
    async fn during<T>(&mut self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        loop {
            tokio::select! {
                biased;
                outcome = &mut call => return outcome,
                () = self.attend() => {}
            }
        }
    }

    /// Deals with one thing that happens. It is safe to cancel.
    pub async fn attend(&mut self) {
        let due = self.tally.due();
        tokio::select! {
            Some(event) = self.events.next() => self.hear(event),
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => self.tally.log_refusals(),
            else => std::future::pending().await,
        }
    }

    /// The two networks may have become one, or two again.
    pub fn doubt_source(&mut self) {
        self.is_in_doubt = true;
    }

    /// Only the source can tell of a split: here its mark is also missing while it is away.
    fn suspect_merge(&mut self) {
        self.is_in_doubt |= !self.is_source;
    }

    pub fn take_loss(&mut self) -> bool {
        std::mem::take(&mut self.has_lost)
    }

    fn catch_up(&mut self) {
        while let Some(event) = self.events.try_next() {
            self.hear(event);
        }
    }

    fn hear(&mut self, event: Event) {
        let label = &self.tally.label;
        match event {
            Event::Message(message) => match RelayMark::of_topic(message.topic_id()) {
                Some(mark) if mark == self.marks.own => self.suspect_merge(),
                Some(mark) => self.known.learn(mark, true),
                None => {}
            },
            Event::PublishRefused { reason, .. } => self.tally.refuse(reason),
            Event::ConnectionLost {
                reason,
                publishes_lost,
                ..
            } => {
                warn!("{label}: the destination is away: {}", escaped(&reason));
                self.has_lost |= publishes_lost;
            }
            Event::ConnectionRestored { broker, .. } => {
                info!("{label}: the destination is back, at {}", escaped(&broker));
                self.known.doubt();
                self.suspect_merge();
            }
            Event::SubscriptionLost { .. } => self.is_subscribed = false,
            Event::Closed(why) if why.code() == Some(ErrorCode::NotAllowed) => {
                self.refusal = Some(why);
            }
            Event::Notice(_) => self.known.doubt(),
            _ => {}
        }
    }
}
