//! Definitions: the small records, such as exchanges and bindings, that every broker has.

use std::sync::Arc;

use bytes::Bytes;
use trefoil_proto::mesh::{self as wire, subject::Kind};

use super::{Incarnation, Refusal, TopicId, wildcards};

/// The header in which a bound copy names the topic that it was published on.
pub const TOPIC_HEADER: &str = trefoil_proto::data::attributes::SOURCE;
/// On a durable subscriber's first message after a loss: how many it may have missed.
pub const MISSED_HEADER: &str = "trefoil-missed";
const MAX_VALUE_BYTES: usize = 16 * 1024;
const MAX_TEXT_BYTES: usize = 1024;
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
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Definition {
    pub subject: Subject,
    /// Means nothing to the core.
    pub value: Bytes,
    /// Only a pin can choose. The others are as durable as their topic.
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
    /// Whether it can take messages of this topic.
    pub fn admits_topic(&self, id: &TopicId) -> bool {
        let dotted = || id.as_str().replace('/', ".");
        !matches!(self, Self::TopicWords(words) if !wildcards::matches_words(words, dotted().as_bytes()))
    }

    fn parts(&self) -> (Kind, &[u8]) {
        match self {
            Self::All => (Kind::Binding, &[]),
            Self::Key(text) => (Kind::BindingByKey, text),
            Self::KeyWords(text) => (Kind::BindingByKeyWords, text),
            Self::TopicWords(text) => (Kind::BindingByTopicWords, text),
            Self::Share(text) => (Kind::BindingByShare, text),
        }
    }
}

impl Subject {
    /// The topic that is pinned, described or written to.
    pub fn topic(&self) -> &TopicId {
        match self {
            Self::Pin(id) | Self::Attributes(id) => id,
            Self::Binding(binding) => &binding.target,
        }
    }

    pub fn binding(&self) -> Option<&Arc<Binding>> {
        match self {
            Self::Binding(binding) => Some(binding),
            _ => None,
        }
    }

    pub fn is_pin(&self) -> bool {
        matches!(self, Self::Pin(_))
    }

    /// About how much memory it takes with this value.
    pub fn size_with(&self, value: &[u8]) -> usize {
        let binding = self.binding().map_or(0, |it| {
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
            Self::Binding(binding) => {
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
        };
        Some(Self::Binding(Arc::new(Binding {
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
