//! The things that a console prints, and the words for each piece of news.

use trefoil_client::{Error, Message, Metrics, Notice, NoticeKind, Topic};

/// What ends a topic's row.
#[derive(Debug, Clone, Copy)]
pub enum LastColumn {
    /// The owner's name, or `-`.
    Owner,
    /// How many subscribe in the whole network.
    Subscribers,
}

#[derive(Clone, Copy)]
pub(crate) enum OutputRecord<'a> {
    Success {
        id: Option<&'a str>,
    },
    NoTopics,
    Error(&'a str),
    /// Each command's usage, and what it does.
    Help(&'a [(&'a str, &'a str)]),
    Row(&'a Topic, LastColumn),
    Message(&'a Message),
    Notice(&'a Topic, News<'a>),
}

/// The broker's notices, and the client's own after a reconnection.
#[derive(Clone, Copy)]
pub(crate) enum News<'a> {
    Notice(&'a Notice),
    Resubscribed,
    TopicLost(&'a Error),
    SubscriptionLost(&'a Error),
}

impl News<'_> {
    pub(super) fn text(self) -> String {
        match self {
            Self::Notice(notice) => {
                notice_text(notice.kind, notice.missed, notice.ends_subscription)
            }
            Self::Resubscribed => "resubscribed; messages may have been missed".into(),
            Self::TopicLost(reason) => format!("topic lost on reconnecting: {reason}"),
            Self::SubscriptionLost(reason) => {
                format!("{}; unsubscribed", reason.to_string().trim_end_matches('.'))
            }
        }
    }
}

fn notice_text(kind: NoticeKind, missed: u64, ends_subscription: bool) -> String {
    let what = match kind {
        NoticeKind::Unsubscribed => return "unsubscribed".into(),
        NoticeKind::TopicDeleted => "topic deleted by its publisher",
        NoticeKind::PublisherGone => "topic deleted, its publisher is gone",
        NoticeKind::BrokerLost if ends_subscription => "publisher unreachable",
        NoticeKind::BrokerLost => "publisher unreachable; messages may have been missed",
        NoticeKind::IdConflict => "topic deleted, another has its id",
        NoticeKind::Missed if missed == 0 => "missed some messages",
        NoticeKind::Missed => &format!("missed {missed} messages"),
        _ => "a notice that this release does not know",
    };
    let end = if ends_subscription {
        "; unsubscribed"
    } else {
        ""
    };
    format!("{what}{end}")
}

/// The figures in a message, if it is one of the broker's reports.
pub(super) fn metrics(message: &Message) -> Option<Metrics> {
    (message.topic_id() == Metrics::TOPIC).then(|| Metrics::decode(message.data()).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_notice_that_ends_the_subscription_says_unsubscribed() {
        use NoticeKind::*;
        for (kind, missed, ends, text) in [
            (Unsubscribed, 0, true, "unsubscribed"),
            (
                TopicDeleted,
                0,
                true,
                "topic deleted by its publisher; unsubscribed",
            ),
            (TopicDeleted, 0, false, "topic deleted by its publisher"),
            (
                PublisherGone,
                0,
                true,
                "topic deleted, its publisher is gone; unsubscribed",
            ),
            (BrokerLost, 0, true, "publisher unreachable; unsubscribed"),
            (
                BrokerLost,
                0,
                false,
                "publisher unreachable; messages may have been missed",
            ),
            (
                IdConflict,
                0,
                true,
                "topic deleted, another has its id; unsubscribed",
            ),
            (Missed, 4096, false, "missed 4096 messages"),
            (Missed, 0, false, "missed some messages"),
        ] {
            assert_eq!(notice_text(kind, missed, ends), text);
        }
    }
}
