//! Exchanges: the built-in ones, and those that are pins on their topics.

use std::sync::Arc;

use prost::Message;
use trefoil_core::model::{Definition, Subject, TopicId};
use trefoil_proto::queues as pb;
use trefoil_proto::queues::exchange::Kind;

use super::host::VirtualHost;
use super::random;

pub const ALL_TOPICS_NAME: &str = "amq.topic";
/// Names that start so are the broker's to give.
pub const RESERVED_PREFIX: &str = "amq.";
pub const NOT_THE_DEFAULT: &str = "operation not permitted on the default exchange";
const BUILT_IN: [(&str, ExchangeKind); 6] = [
    ("", ExchangeKind::Direct),
    (ALL_TOPICS_NAME, ExchangeKind::Topic),
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ExchangeKind {
    #[default]
    Direct,
    Fanout,
    Topic,
    Headers,
}

impl ExchangeKind {
    pub fn parse(text: &str) -> Option<Self> {
        let all = [Self::Direct, Self::Fanout, Self::Topic, Self::Headers];
        all.into_iter().find(|kind| kind.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ExchangeSettings {
    pub kind: ExchangeKind,
    pub durable: bool,
    /// It goes with its last binding.
    pub auto_delete: bool,
    /// Clients may not publish to it.
    pub internal: bool,
    /// The exchange that takes what none of its bindings does.
    pub alternate: Option<String>,
    /// It routes a message only after the time in its header `x-delay`.
    pub delayed: bool,
}

#[derive(Debug, Clone)]
pub struct Exchange {
    pub settings: ExchangeSettings,
    pub(super) host: VirtualHost,
    pub(super) reach: Reach,
}

/// Which topics an exchange writes.
#[derive(Debug, Clone)]
pub enum Reach {
    /// The default exchange: that of the queue which the key names.
    Queues,
    /// `amq.topic`: the one that the key names.
    AllTopics,
    Topic(TopicId),
}

impl Exchange {
    pub fn all_built_in(host: &VirtualHost) -> impl Iterator<Item = (Arc<str>, Self)> {
        (BUILT_IN.into_iter())
            .filter_map(|(name, _)| Some((name.into(), Self::built_in(host, name)?)))
    }

    pub fn built_in(host: &VirtualHost, name: &str) -> Option<Self> {
        let (_, kind) = BUILT_IN.into_iter().find(|(known, _)| *known == name)?;
        let reach = match name {
            "" => Reach::Queues,
            ALL_TOPICS_NAME => Reach::AllTopics,
            _ => Reach::Topic(host.exchange_topic(name).ok()?),
        };
        let settings = ExchangeSettings {
            kind,
            durable: true,
            ..ExchangeSettings::default()
        };
        Some(Self {
            settings,
            host: host.clone(),
            reach,
        })
    }

    pub fn of_pin(pin: &Definition) -> Option<Self> {
        let noted = pb::Exchange::decode(&pin.value[..]).ok()?;
        let settings = ExchangeSettings {
            kind: match noted.kind() {
                Kind::Direct => ExchangeKind::Direct,
                Kind::Fanout => ExchangeKind::Fanout,
                Kind::Topic => ExchangeKind::Topic,
                Kind::Headers => ExchangeKind::Headers,
            },
            durable: pin.is_durable,
            auto_delete: noted.auto_delete,
            internal: noted.internal,
            alternate: noted.alternate,
            delayed: noted.delayed,
        };
        let id = pin.subject.topic();
        Some(Self {
            settings,
            host: VirtualHost::of(id),
            reach: Reach::Topic(id.clone()),
        })
    }

    /// The topic that clients write whatever the routing key, if there is one.
    pub fn fixed_topic(&self) -> Option<&TopicId> {
        match &self.reach {
            Reach::Topic(id) if !self.settings.internal => Some(id),
            _ => None,
        }
    }

    pub fn is_default(&self) -> bool {
        matches!(self.reach, Reach::Queues)
    }

    /// The key of a message that is published with this routing key.
    pub fn key<'k>(&self, routing_key: &'k [u8]) -> &'k [u8] {
        match self.reach {
            Reach::Queues => &[],
            _ => routing_key,
        }
    }
}

impl ExchangeSettings {
    pub(super) fn pin(&self, id: TopicId) -> Definition {
        let kind = match self.kind {
            ExchangeKind::Direct => Kind::Direct,
            ExchangeKind::Fanout => Kind::Fanout,
            ExchangeKind::Topic => Kind::Topic,
            ExchangeKind::Headers => Kind::Headers,
        };
        let noted = pb::Exchange {
            kind: kind.into(),
            auto_delete: self.auto_delete,
            internal: self.internal,
            instance: random(),
            alternate: self.alternate.clone(),
            delayed: self.delayed,
        };
        Definition {
            subject: Subject::Pin(id),
            value: noted.encode_to_vec().into(),
            is_durable: self.durable,
        }
    }
}
