//! Definitions: the small records, such as exchanges and bindings, that every broker has.

use std::sync::Arc;

use bytes::Bytes;
use trefoil_proto::mesh::{self as wire, subject::Kind};

use super::{Incarnation, Refusal, TopicId, headers, wildcards};

/// The header in which a bound copy names the topic that it was published on.
pub const TOPIC_HEADER: &str = trefoil_proto::data::attributes::SOURCE;
/// On a durable subscriber's first message after a loss: how many it may have missed.
pub const MISSED_HEADER: &str = "trefoil-missed";
/// Each header of this name is one more key by which bindings take the message.
pub const MORE_KEYS_HEADER: &str = ":cc";
const MAX_VALUE_BYTES: usize = 16 * 1024;
const MAX_TEXT_BYTES: usize = 32 * 1024;
/// What a definition costs besides its texts.
const DEFINITION_BYTES: usize = 128;

/// Which of its source's messages a binding takes. In a pattern of words, which dots separate,
/// `*` stands for one word and `#` for any number.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Filter {
    All,
    Key(Bytes),
    KeyWords(Bytes),
    /// The words are those of the topic's id, with `.` for `/`.
    TopicWords(Bytes),
    /// Those whose turn it is, if the live group of this name has members, and else all.
    Share(Bytes),
    /// See [`Self::by_headers`].
    Headers(Bytes),
    /// Those that no other binding of the exchange takes.
    Otherwise,
}

/// Has what is published on `source`, an id or a pattern, copied to the stored topic `target`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Binding {
    pub target: TopicId,
    pub source: TopicId,
    pub filter: Filter,
    /// Tells apart bindings that act alike.
    pub label: Bytes,
    /// The user by whose rights it copies. Each user who asks for a binding has one of its own.
    pub maker: Option<Arc<str>>,
}

impl Binding {
    pub fn made_by(&self, maker: Option<Arc<str>>) -> Self {
        Self {
            maker,
            ..self.clone()
        }
    }
}

/// What a definition is about, which is also its name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    /// Keeps an open topic in being.
    Pin(TopicId),
    /// Of a stored topic.
    Attributes(TopicId),
    Binding(Arc<Binding>),
    /// Has one exchange's messages go on through another's bindings. Neither topic need be stored.
    Link(Arc<Binding>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Definition {
    pub subject: Subject,
    /// Means nothing to the core.
    pub value: Bytes,
    /// Only a pin or a link can choose. The others are as durable as their topic.
    pub is_durable: bool,
}

#[derive(Debug, Clone)]
pub enum Edit {
    Set(Definition),
    Remove(Subject),
}

/// What the keeper of a definition, a broker or the store, says of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Statement {
    pub subject: Subject,
    /// Of the stored topic that it ends with.
    pub incarnation: Incarnation,
    /// `None` removes it.
    pub value: Option<Bytes>,
}

impl Definition {
    pub fn binding(&self) -> Option<&Arc<Binding>> {
        self.subject.binding()
    }
}

impl Filter {
    /// Takes the messages that have all of these headers, or any. One without a value fits any value.
    pub fn by_headers<'a>(
        needs_all: bool,
        wanted: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>,
    ) -> Self {
        let mut encoded = bytes::BytesMut::from(&[u8::from(needs_all)][..]);
        for (name, value) in wanted {
            let value = value.map(|it| [b"=", it].concat());
            headers::put(name, &value.unwrap_or_default(), &mut encoded);
        }
        Self::Headers(encoded.freeze())
    }

    /// Whether a message's headers fit what [`Self::Headers`] holds.
    pub fn fits_headers(wanted: &[u8], given: &[u8]) -> bool {
        let (needs_all, wanted) = wanted.split_first().unwrap_or((&0, &[]));
        let is_there = |(name, value): (&str, &[u8])| {
            headers::find(given, name)
                .is_some_and(|it| value.get(1..).is_none_or(|value| value == it))
        };
        match needs_all {
            0 => headers::iter(wanted).any(is_there),
            _ => headers::iter(wanted).all(is_there),
        }
    }

    /// Whether it can take messages of this topic.
    pub fn admits_topic(&self, id: &TopicId) -> bool {
        let Self::TopicWords(words) = self else {
            return true;
        };
        let (_, own) = id.split_host();
        !own.starts_with(['_', '$'])
            && wildcards::matches_words(words, own.replace('/', ".").as_bytes())
    }

    fn parts(&self) -> (Kind, &[u8]) {
        match self {
            Self::All => (Kind::Binding, &[]),
            Self::Key(text) => (Kind::BindingByKey, text),
            Self::KeyWords(text) => (Kind::BindingByKeyWords, text),
            Self::TopicWords(text) => (Kind::BindingByTopicWords, text),
            Self::Share(text) => (Kind::BindingByShare, text),
            Self::Headers(text) => (Kind::BindingByHeaders, text),
            Self::Otherwise => (Kind::BindingOtherwise, &[]),
        }
    }
}

impl Subject {
    /// The topic that is pinned, described or written to.
    pub fn topic(&self) -> &TopicId {
        match self {
            Self::Pin(id) | Self::Attributes(id) => id,
            Self::Binding(binding) | Self::Link(binding) => &binding.target,
        }
    }

    pub fn binding(&self) -> Option<&Arc<Binding>> {
        match self {
            Self::Binding(binding) => Some(binding),
            _ => None,
        }
    }

    pub fn link(&self) -> Option<&Arc<Binding>> {
        match self {
            Self::Link(link) => Some(link),
            _ => None,
        }
    }

    /// Whether it lasts by itself, and not as long as a stored topic.
    pub fn stands_alone(&self) -> bool {
        matches!(self, Self::Pin(_) | Self::Link(_))
    }

    /// About how much memory it takes with this value.
    pub fn size_with(&self, value: &[u8]) -> usize {
        let binding = self.binding().or(self.link()).map_or(0, |it| {
            let maker = it.maker.as_deref().map_or(0, str::len);
            it.source.as_str().len() + it.filter.parts().1.len() + it.label.len() + maker
        });
        DEFINITION_BYTES + self.topic().as_str().len() + binding + value.len()
    }

    pub fn to_wire(&self) -> wire::Subject {
        let mut subject = wire::Subject {
            id: self.topic().as_str().to_owned(),
            ..wire::Subject::default()
        };
        let kind = match self {
            Self::Pin(_) => Kind::Pin,
            Self::Attributes(_) => Kind::Attributes,
            Self::Binding(binding) | Self::Link(binding) => {
                subject.is_link = self.link().is_some();
                let (kind, filter) = binding.filter.parts();
                subject.source = binding.source.as_str().to_owned();
                (subject.filter, subject.label) = (own(filter), binding.label.clone());
                subject.maker = binding.maker.as_deref().unwrap_or_default().to_owned();
                kind
            }
        };
        subject.set_kind(kind);
        subject
    }

    pub fn from_wire(subject: &wire::Subject) -> Option<Self> {
        let id = TopicId::plain(subject.id.as_bytes()).ok()?;
        let filter = match Kind::try_from(subject.kind).ok()? {
            Kind::Pin => return Some(Self::Pin(id)),
            Kind::Attributes => return Some(Self::Attributes(id)),
            Kind::Binding => Filter::All,
            Kind::BindingByKey => Filter::Key(own(&subject.filter)),
            Kind::BindingByKeyWords => Filter::KeyWords(own(&subject.filter)),
            Kind::BindingByTopicWords => Filter::TopicWords(own(&subject.filter)),
            Kind::BindingByShare => Filter::Share(own(&subject.filter)),
            Kind::BindingByHeaders => Filter::Headers(own(&subject.filter)),
            Kind::BindingOtherwise => Filter::Otherwise,
        };
        let of_kind = if subject.is_link {
            Self::Link
        } else {
            Self::Binding
        };
        Some(of_kind(Arc::new(Binding {
            target: id,
            source: TopicId::or_pattern(subject.source.as_bytes()).ok()?,
            filter,
            label: own(&subject.label),
            maker: (!subject.maker.is_empty()).then(|| subject.maker.as_str().into()),
        })))
    }
}

impl Statement {
    /// Checks a client's words, and copies them.
    pub fn new(
        subject: &Subject,
        incarnation: Incarnation,
        value: Option<&[u8]>,
    ) -> Result<Self, Refusal> {
        let length = value.map_or(0, <[u8]>::len);
        Refusal::check_length("a set of attributes", length, MAX_VALUE_BYTES)?;
        let wire = subject.to_wire();
        Refusal::check_length("a binding's key", wire.filter.len(), MAX_TEXT_BYTES)?;
        Refusal::check_length("a binding's label", wire.label.len(), MAX_TEXT_BYTES)?;
        TopicId::plain(wire.id.as_bytes())?;
        let no_source = || Refusal::Invalid("a binding needs a source".into());
        Ok(Self {
            subject: Subject::from_wire(&wire).ok_or_else(no_source)?,
            incarnation,
            value: value.map(own),
        })
    }

    pub fn size(&self) -> usize {
        (self.subject).size_with(self.value.as_deref().unwrap_or_default())
    }

    pub fn removal(&self) -> Self {
        Self {
            value: None,
            ..self.clone()
        }
    }

    pub fn to_wire(&self) -> wire::Definition {
        wire::Definition {
            subject: Some(self.subject.to_wire()),
            incarnation: self.incarnation.0,
            value: self.value.clone(),
        }
    }

    pub fn from_wire(definition: &wire::Definition) -> Option<Self> {
        Some(Self {
            subject: Subject::from_wire(definition.subject.as_ref()?)?,
            incarnation: Incarnation(definition.incarnation),
            value: definition.value.as_deref().map(own),
        })
    }
}

/// A copy, since a slice would keep all that was read with it alive.
fn own(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}
