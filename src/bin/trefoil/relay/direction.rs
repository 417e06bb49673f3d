//! One direction of a relay: reading a network, and choosing what to write to the other.

use anyhow::{Result, bail};
use tokio::sync::watch;
use tracing::{info, warn};
use trefoil::{
    Client, ErrorCode, Event, Events, Message, NewTopic, NoticeKind, Publish, Subscription,
};
use trefoil_console::escaped;

use super::Options;
use super::destination::Destination;
use super::logs::LogRelay;
use super::marks::retain_header;
use super::marks::{RelayMark, RelayMarks, VIA};
use super::side::{Side, persist};
use super::tally::RelayCounts;

const RIGHTS: &str =
    "--subscribe for each pattern, and --publish '$relay/mark/+' --publish '$relay/network/+'";

pub struct Leg<'a> {
    from: &'a Side,
    to: &'a Side,
    options: &'a Options,
    label: String,
    logs: LogRelay<'a>,
}

impl<'a> Leg<'a> {
    pub fn new(from: &'a Side, to: &'a Side, options: &'a Options) -> Self {
        Self {
            from,
            to,
            options,
            label: format!("{from} -> {to}"),
            logs: LogRelay::new(from, to, options),
        }
    }

    /// Runs until it is stopped, and then passes on what it has taken.
    pub async fn run(&self, stopping: &watch::Receiver<bool>) -> Result<()> {
        let stopped = async || drop(stopping.clone().wait_for(|&stop| stop).await);
        let mut tally = RelayCounts::new(&self.label, "live", self.options.json);
        let (source, mut events, marks, was_relayed) = tokio::select! {
            source = self.open_source() => source?,
            () = stopped() => return Ok(()),
        };
        tally.is_unconfirmed = true;
        let mut destination = tokio::select! {
            destination = Destination::open(self.to, &marks, &mut tally) => destination?,
            () = stopped() => return Ok(()),
        };
        let closing = async {
            stopped().await;
            // Its events end after the last that came, and tell of any failure.
            drop(source.close().await);
            std::future::pending().await
        };
        let carrying = async {
            if was_relayed {
                destination.announce_start(&self.logs.live_patterns()).await;
            }
            self.carry_all(&source, &mut events, &mut destination).await
        };
        let carried = tokio::select! {
                    carried = carrying => carried,
                    never = closing => never,
        failure = self.logs.carry(&source, &marks) => Err(failure),
                };
        destination.news.tally.is_unconfirmed = !destination.close().await;
        carried?;
        if !*stopping.borrow() {
            bail!("{}: the connection to the source has ended", self.label);
        }
        Ok(())
    }

    /// Also answers whether a relay has read this network before.
    async fn open_source(&self) -> Result<(Client, Events, RelayMarks, bool)> {
        let (source, events) = self.from.connect(&self.label).await?;
        let topics = persist(&self.label, async || source.list().await).await;
        let topics = topics.map_err(|error| self.from.refused(&error))?;
        let storage = self
            .logs
            .look(&source)
            .await
            .map_err(|error| self.from.lacks(&error, RIGHTS))?;
        let marks = RelayMarks::new(RelayMark::of_network(&topics), storage);
        self.attach(&source, &marks).await?;
        info!("{}: subscribed to {:?}", self.label, self.options.patterns);
        let was_relayed = topics.iter().any(|it| it.id == marks.network.topic());
        Ok((source, events, marks, was_relayed))
    }

    /// The whole network knows the marks before any message can bear them.
    async fn attach(&self, source: &Client, marks: &RelayMarks) -> Result<()> {
        let topic = marks.own.topic();
        persist(&self.label, async || {
            source.declare(&marks.network.topic()).await?;
            source
                .add_topic(NewTopic::open(&topic).watch_subscribers())
                .await?;
            source.publish(&topic, "").await?;
            for pattern in &self.options.patterns {
                source
                    .subscribe(Subscription::new(pattern).wait().skip_durable())
                    .await?;
            }
            Ok(())
        })
        .await
        .map_err(|error| self.from.lacks(&error, RIGHTS))
    }

    async fn carry_all(
        &self,
        source: &Client,
        events: &mut Events,
        to: &mut Destination<'_>,
    ) -> Result<()> {
        if !to.is_source().await {
            info!("{}: relaying", self.label);
        }
        loop {
            let event = tokio::select! {
                biased;
                event = events.next() => event,
                () = to.news.attend() => {
                    self.tend(to).await?;
                    continue;
                }
            };
            match event {
                Some(Event::Message(message)) => self.carry(&message, to).await,
                Some(event) => self.hear(event, source, to).await?,
                None => return Ok(()),
            }
            self.tend(to).await?;
        }
    }

    /// Acts on what the destination's connection has told.
    async fn tend(&self, to: &mut Destination<'_>) -> Result<()> {
        if let Some(error) = &to.news.refusal {
            return Err(self.to.refused(error));
        }
        if to.news.take_loss() {
            let why = "the connection to the destination broke with messages under way";
            to.report_missed(&self.logs.live_patterns(), 0, why).await;
        }
        to.hear_of_marks().await
    }

    async fn carry(&self, message: &Message, to: &mut Destination<'_>) {
        if RelayMark::of_topic(message.topic_id()).is_some()
            || self.logs.captures(message.topic_id())
        {
            return;
        }
        if !self.may_cross(message, to).await {
            to.news.tally.left += 1;
            return;
        }
        let copy = Publish::new(message.topic_id(), message.data()).key(message.key());
        let marks = to.news.marks;
        let headers = message
            .headers()
            .chain(retain_header(message.headers()))
            .chain([(VIA, marks.via.as_bytes())]);
        let copy = headers.fold(copy, |copy, (name, value)| copy.header(name, value));
        to.carry(message.topic_id(), &copy.undeclared()).await;
    }

    async fn may_cross(&self, message: &Message, to: &mut Destination<'_>) -> bool {
        let hops = RelayMark::hops_of(message.headers());
        if hops >= self.options.max_hops.into() || to.is_source().await {
            return false;
        }
        // What has come by a log also has the marks of the relay that has read it.
        for mark in
            RelayMark::all_of(message.headers()).filter(|it| !matches!(it, RelayMark::Storage(_)))
        {
            if mark == to.news.marks.own || to.holds(mark).await {
                return false;
            }
        }
        true
    }

    async fn hear(&self, event: Event, source: &Client, to: &mut Destination<'_>) -> Result<()> {
        let (label, patterns) = (&self.label, &self.logs.live_patterns());
        match event {
            Event::Notice(notice) if notice.kind == NoticeKind::Missed => {
                let why = "the source could not deliver them to the relay";
                to.report_missed(&[notice.topic.id], notice.missed, why)
                    .await;
            }
            // Another relay has begun to write to the source, or networks have merged or split.
            Event::Subscribers { .. } => self.announce(source, to).await,
            Event::ConnectionLost { reason, .. } => {
                warn!("{label}: the source is away: {}", escaped(&reason));
                to.report_missed(patterns, 0, "the source is away").await;
            }
            Event::Resubscribed { .. } => to.news.doubt_source(),
            Event::ConnectionRestored { broker, .. } => {
                info!("{label}: the source is back, at {}", escaped(&broker));
                self.announce(source, to).await;
                // For those who have subscribed since it went.
                to.announce_missed(patterns, 0, "the source was away").await;
            }
            Event::TopicLost { reason, .. } | Event::SubscriptionLost { reason, .. } => {
                let why = format!("the source refused: {}", escaped(&reason));
                to.report_missed(patterns, 0, &why).await;
                self.attach(source, to.news.marks).await?;
            }
            Event::Closed(reason) if reason.code() == Some(ErrorCode::NotAllowed) => {
                return Err(self.from.refused(&reason));
            }
            _ => {}
        }
        Ok(())
    }

    async fn announce(&self, source: &Client, to: &mut Destination<'_>) {
        to.news.doubt_source();
        // This fails only without a connection, and the next one announces it anew.
        drop(source.publish(&to.news.marks.own.topic(), "").await);
    }
}
