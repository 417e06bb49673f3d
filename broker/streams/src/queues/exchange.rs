//! Exchanges: the built-in ones, and those that are pins on their topics.

use std::sync::{Arc, LazyLock};

use prost::Message;
use trefoil_core::model::{Definition, Edit, Principal, Refusal, Subject, TopicId};
use trefoil_proto::queues as pb;
use trefoil_proto::queues::exchange::Kind;

use super::{Error, Queues, random, the_broker};

pub const ALL_TOPICS_NAME: &str = "amq.topic";
/// Names that start so are the broker's to give.
pub const RESERVED_PREFIX: &str = "amq.";

/// Where `amq.topic` writes what no topic's id can stand for.
pub static OTHER_KEYS: LazyLock<TopicId> =
    LazyLock::new(|| TopicId::plain(b"$amq.topic").unwrap_or_default());

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
}

impl ExchangeKind {
    pub fn parse(text: &str) -> Option<Self> {
        let all = [Self::Direct, Self::Fanout, Self::Topic];
        all.into_iter().find(|kind| kind.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExchangeSettings {
    pub kind: ExchangeKind,
    pub durable: bool,
    /// It goes with its last binding.
    pub auto_delete: bool,
    /// Only dead letters may be published to it.
    pub internal: bool,
}

#[derive(Debug, Clone)]
pub struct Exchange {
    pub settings: ExchangeSettings,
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
    pub fn all_built_in() -> impl Iterator<Item = (Arc<str>, Self)> {
        let names = ["", ALL_TOPICS_NAME, "amq.direct", "amq.fanout"].into_iter();
        names.filter_map(|name| Some((name.into(), Self::built_in(name)?)))
    }

    pub fn built_in(name: &str) -> Option<Self> {
        let own = || TopicId::plain(name.as_bytes()).ok().map(Reach::Topic);
        let (kind, reach) = match name {
            "" => (ExchangeKind::Direct, Reach::Queues),
            ALL_TOPICS_NAME => (ExchangeKind::Topic, Reach::AllTopics),
            "amq.direct" => (ExchangeKind::Direct, own()?),
            "amq.fanout" => (ExchangeKind::Fanout, own()?),
            _ => return None,
        };
        let settings = ExchangeSettings {
            kind,
            durable: true,
            auto_delete: false,
            internal: false,
        };
        Some(Self { settings, reach })
    }

    pub fn of_pin(pin: &Definition) -> Option<Self> {
        let noted = pb::Exchange::decode(&pin.value[..]).ok()?;
        let settings = ExchangeSettings {
            kind: match noted.kind() {
                Kind::Direct => ExchangeKind::Direct,
                Kind::Fanout => ExchangeKind::Fanout,
                Kind::Topic => ExchangeKind::Topic,
            },
            durable: pin.is_durable,
            auto_delete: noted.auto_delete,
            internal: noted.internal,
        };
        let reach = Reach::Topic(pin.subject.topic().clone());
        Some(Self { settings, reach })
    }

    /// The topic that clients write whatever the routing key, if there is one.
    pub fn fixed_topic(&self) -> Option<&TopicId> {
        match &self.reach {
            Reach::Topic(id) if !self.settings.internal => Some(id),
            _ => None,
        }
    }

    /// The key of a message that is published with this routing key.
    pub fn key<'k>(&self, routing_key: &'k [u8]) -> &'k [u8] {
        match self.reach {
            Reach::Queues => &[],
            _ => routing_key,
        }
    }
}

fn pin(id: TopicId, settings: ExchangeSettings) -> Definition {
    let kind = match settings.kind {
        ExchangeKind::Direct => Kind::Direct,
        ExchangeKind::Fanout => Kind::Fanout,
        ExchangeKind::Topic => Kind::Topic,
    };
    let noted = pb::Exchange {
        kind: kind.into(),
        auto_delete: settings.auto_delete,
        internal: settings.internal,
        instance: random(),
    };
    Definition {
        subject: Subject::Pin(id),
        value: noted.encode_to_vec().into(),
        is_durable: settings.durable,
    }
}

/// Refuses the names that clients may neither give nor take away.
fn check_is_free(name: &str) -> Result<(), Error> {
    if name.is_empty() {
        return Err(Error::Denied(NOT_THE_DEFAULT.into()));
    }
    let mut prefixes = [RESERVED_PREFIX, "_", "$"].into_iter();
    match prefixes.find(|prefix| name.starts_with(prefix)) {
        Some(prefix) => Err(Error::Denied(format!(
            "exchange name {name:?} has the reserved prefix {prefix:?}"
        ))),
        None => Ok(()),
    }
}

/// Publishers and consumers both declare an exchange, so either right will do for one that exists.
pub fn may_know(principal: &Principal, exchange: &str) -> Result<(), Refusal> {
    match TopicId::plain(exchange.as_bytes()) {
        Ok(id) if Exchange::built_in(exchange).is_none() => principal.may_describe(&id),
        _ => Ok(()),
    }
}

pub const NOT_THE_DEFAULT: &str = "operation not permitted on the default exchange";

impl Queues {
    /// Takes the hub's lock.
    pub fn exchange(&self, name: &str) -> Result<Exchange, Error> {
        let declared = || {
            let id = TopicId::plain(name.as_bytes()).ok()?;
            Exchange::of_pin(&self.stored.definition(&Subject::Pin(id))?)
        };
        let found = Exchange::built_in(name).or_else(declared);
        found.ok_or_else(|| Error::missing("exchange", name))
    }

    pub(super) async fn declare_exchange(
        &self,
        principal: &Principal,
        name: &str,
        asked: ExchangeSettings,
    ) -> Result<(), Error> {
        may_know(principal, name)?;
        // Read first: whatever is bound by now to an exchange that is then missing is left over
        // from a transient one that a restart has ended.
        let id = TopicId::plain(name.as_bytes());
        let leftovers = id.iter().flat_map(|id| self.unbind_leftovers(id)).collect();
        if name.is_empty() || self.exchange(name).is_err() {
            check_is_free(name)?;
            let id = id.map_err(|why| Error::Precondition(why.to_string()))?;
            principal.may_write(&id)?;
            self.check_is_unowned(&id)?;
            let mut edits: Vec<_> = leftovers;
            edits.push(Edit::Set(pin(id, asked)));
            self.stored.define(&the_broker(), edits).await?;
        }
        // Another broker's declaration may have won.
        let [current, asked] = [self.exchange(name)?.settings, asked].map(|it| {
            [
                ("type", format!("{:?}", it.kind.as_str())),
                ("durable", it.durable.to_string()),
                ("auto_delete", it.auto_delete.to_string()),
                ("internal", it.internal.to_string()),
            ]
        });
        Error::compare("exchange", name, &current, &asked)
    }

    fn check_is_unowned(&self, id: &TopicId) -> Result<(), Error> {
        let holder = self.stored.hub.lock().node.catalogue().holder(id);
        if holder.is_some_and(|holder| holder.is_owned()) {
            return Err(Error::Denied(Refusal::NotOwner(id.clone()).to_string()));
        }
        Ok(())
    }

    pub(super) async fn delete_exchange(
        &self,
        principal: &Principal,
        name: &str,
        if_unused: bool,
    ) -> Result<(), Error> {
        check_is_free(name)?;
        let Ok(id) = TopicId::plain(name.as_bytes()) else {
            return Ok(());
        };
        principal.may_write(&id)?;
        let Ok(exchange) = self.exchange(name) else {
            return Ok(());
        };
        principal.may_remove("delete", &id, exchange.settings.durable)?;
        let mut edits = self.unbind_all(&id);
        if if_unused && !edits.is_empty() {
            return Err(Error::Precondition(format!("exchange {name:?} in use")));
        }
        edits.push(Edit::Remove(Subject::Pin(id)));
        Ok(self.stored.define(&the_broker(), edits).await?)
    }
}
