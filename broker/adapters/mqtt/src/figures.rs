//! Mosquitto's common `$SYS/broker/` topics. Each connection is told of its own broker.

use std::task::Context;
use std::time::Duration;

use trefoil_adapter::model::{Message, TopicId};
use trefoil_adapter::retained::RetainedMessage;
use trefoil_adapter::{Alarm, Hub};

use super::marks::Marks;

/// Mosquitto's default `sys_interval`.
const INTERVAL: Duration = Duration::from_secs(10);

pub fn now(hub: &Hub) -> Vec<RetainedMessage> {
    let status = hub.status();
    let (received, sent) = (status.messages.received, status.messages.sent);
    let all = [
        (
            "version",
            concat!("Trefoil version ", env!("CARGO_PKG_VERSION")).into(),
        ),
        ("uptime", format!("{} seconds", hub.uptime().as_secs())),
        ("clients/connected", status.clients.to_string()),
        ("clients/total", status.clients.to_string()),
        ("messages/received", received.to_string()),
        ("messages/sent", sent.to_string()),
        ("publish/messages/received", received.to_string()),
        ("publish/messages/sent", sent.to_string()),
        (
            "subscriptions/count",
            status.table.subscriptions.to_string(),
        ),
    ];
    let figure = |(name, text): (&str, String)| {
        let topic = TopicId::plain(format!("$SYS/broker/{name}").as_bytes()).ok()?;
        let message = Message {
            data: text.as_bytes(),
            key: &[],
            headers: Marks::bare(0),
        };
        Some(RetainedMessage::new(topic, &message))
    };
    all.into_iter().filter_map(figure).collect()
}

/// What one connection was last told.
pub struct SysFigures {
    known: Vec<RetainedMessage>,
    due: Duration,
    alarm: Alarm,
}

impl SysFigures {
    pub fn new(hub: &Hub) -> Self {
        Self {
            known: now(hub),
            due: hub.uptime() + INTERVAL,
            alarm: Alarm::default(),
        }
    }

    /// Those that have changed, once in each interval. The task is woken for the next.
    pub fn poll(&mut self, cx: &mut Context, hub: &Hub) -> Vec<RetainedMessage> {
        let (time, mut changed) = (hub.uptime(), Vec::new());
        if self.due <= time {
            let before = std::mem::replace(&mut self.known, now(hub));
            let pairs = self.known.iter().zip(before);
            changed.extend(
                pairs
                    .filter(|(new, old)| new.data != old.data)
                    .map(|(new, _)| new.clone()),
            );
            self.due = time + INTERVAL;
        }
        self.alarm.take_lateness(time);
        self.alarm.wake_by(cx, hub, self.due);
        changed
    }
}
