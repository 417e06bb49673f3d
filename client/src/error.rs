//! Why a call failed.

use trefoil_proto::{address::AddressError, bus};

use crate::Gap;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed, or a connection ended.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The broker said no.
    #[error("{description}")]
    #[non_exhaustive]
    Refused {
        /// The kind of refusal.
        code: ErrorCode,
        /// The broker's own sentence.
        description: String,
    },
    /// Some text is no address.
    #[error(transparent)]
    Address(#[from] AddressError),
    /// No broker accepted a connection. The text names each address and what happened there.
    #[error("cannot reach a broker: {0}")]
    Unreachable(String),
    /// The connection broke, for this reason.
    #[error("lost the broker: {0}")]
    Disconnected(String),
    /// The call waited in vain for a connection. It had no effect, and is safe to repeat.
    #[error("no broker is available at the moment; try again")]
    Unavailable,
    /// The connection broke before the answer came.
    #[error("lost the broker before it answered, so this may or may not have taken effect")]
    Interrupted,
    /// A connection broke with unacknowledged messages under way.
    #[error("lost the broker, and some published messages may not have reached it")]
    PublishesLost,
    /// A message or a command is larger than the broker takes. Nothing was sent.
    #[error("{bytes} bytes is over the broker's limit of {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The size that was offered.
        bytes: usize,
        /// The largest size allowed.
        limit: usize,
    },
    /// The broker does not offer this feature. Nothing was sent.
    #[error("the broker does not offer the feature {0:?}; upgrade it")]
    Unsupported(&'static str),
    /// Nobody replied to a request in time.
    #[error("no reply came in time")]
    TimedOut,
    /// The message to reply to is no request.
    #[error("the message has no reply-to header")]
    NotARequest,
    /// The other side sent something that this protocol does not allow.
    #[error("the other side broke the protocol: {0}")]
    Protocol(String),
    /// Retention has removed messages that a consumer had not read. It can go on reading.
    #[error("retention removed offsets {} to {} of partition {} before they were read", .0.asked, .0.earliest.saturating_sub(1), .0.partition)]
    Gap(Gap),
    /// A producer has given up on a message.
    #[error("the message was not acknowledged in time, and {}: {cause}", if *.may_be_stored { "may or may not be stored" } else { "is not stored" })]
    #[non_exhaustive]
    DeliveryTimedOut {
        /// Whether it was ever sent.
        may_be_stored: bool,
        /// The last obstacle.
        cause: String,
    },
    /// Some of a producer's messages have failed. Their receipts say which.
    #[error("{messages} of the messages failed; the first because {first}")]
    #[non_exhaustive]
    Undelivered {
        /// How many.
        messages: u64,
        /// Why the first did.
        first: Box<Error>,
    },
    /// The call does not fit the way in which the consumer was made.
    #[error("{0}")]
    Misuse(&'static str),
    /// The program closed the client.
    #[error("the client is closed")]
    Closed,
}

impl Error {
    /// The code of a refusal, or the one that a broker would give for the same cause.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Unavailable => Some(ErrorCode::Unavailable),
            Self::TooLarge { .. } => Some(ErrorCode::LimitExceeded),
            _ => None,
        }
    }

    pub(crate) fn refused(error: bus::Error) -> Self {
        let code = error.code();
        let description = if error.description.is_empty() {
            format!("the broker refused with {}", code.as_str_name())
        } else {
            error.description
        };
        Self::Refused {
            code: ErrorCode::from_wire(code),
            description,
        }
    }

    /// A refusal of the client's own making.
    #[doc(hidden)]
    pub fn with_code(code: ErrorCode, description: impl ToString) -> Self {
        let description = description.to_string();
        Self::Refused { code, description }
    }

    /// Whether the same request may succeed later.
    pub(crate) fn is_transient(&self) -> bool {
        use ErrorCode::{StorageFailed, Unavailable};
        matches!(self.code(), Some(Unavailable | StorageFailed))
    }

    pub(crate) fn unexpected_answer() -> Self {
        Self::protocol("an answer of an unknown kind")
    }

    pub(crate) fn protocol(cause: impl ToString) -> Self {
        Self::Protocol(cause.to_string())
    }
}

/// The kinds of refusal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorCode {
    /// A code that this release does not know.
    Unknown,
    /// The broker does not speak this version of the protocol.
    BadProtoVersion,
    /// The broker does not accept this release of the client.
    BadPeerVersion,
    /// Ids that start with `_` are the broker's own.
    ReservedTopicName,
    /// No topic matches.
    TopicDoesNotExist,
    /// Another topic has this id.
    TopicExists,
    /// This client neither owns the topic nor has declared it.
    NotAPublisher,
    /// This client has no such subscription.
    NotSubscribed,
    /// The request makes no sense.
    BadRequest,
    /// Something is over one of the broker's limits.
    LimitExceeded,
    /// Not now; it is safe to try again.
    Unavailable,
    /// The other side is a directory.
    UseABroker,
    /// This client may not do that.
    NotAllowed,
    /// The broker has forgotten this client.
    UnknownClient,
    /// The message required a subscriber, and there is none.
    NoSubscribers,
    /// The consumer has left its group or timed out.
    Fenced,
    /// An earlier batch of this producer is missing.
    OutOfSequence,
    /// A disk is full or failing; it is safe to try again.
    StorageFailed,
    /// The topic has no such group.
    GroupDoesNotExist,
    /// The group has other settings, or has members and so cannot be changed.
    GroupConflict,
    /// The key is not as a conditional write required.
    ConditionFailed,
}

impl ErrorCode {
    fn from_wire(code: bus::ErrorCode) -> Self {
        use bus::ErrorCode as Wire;
        match code {
            Wire::UnknownError => Self::Unknown,
            Wire::BadProtoVersion => Self::BadProtoVersion,
            Wire::BadPeerVersion => Self::BadPeerVersion,
            Wire::ReservedTopicName => Self::ReservedTopicName,
            Wire::TopicDoesNotExist => Self::TopicDoesNotExist,
            Wire::TopicExists => Self::TopicExists,
            Wire::NotAPublisher => Self::NotAPublisher,
            Wire::NotSubscribed => Self::NotSubscribed,
            Wire::BadRequest => Self::BadRequest,
            Wire::LimitExceeded => Self::LimitExceeded,
            Wire::Unavailable => Self::Unavailable,
            Wire::UseABroker => Self::UseABroker,
            Wire::NotAllowed => Self::NotAllowed,
            Wire::UnknownClient => Self::UnknownClient,
            Wire::NoSubscribers => Self::NoSubscribers,
            Wire::Fenced => Self::Fenced,
            Wire::OutOfSequence => Self::OutOfSequence,
            Wire::StorageFailed => Self::StorageFailed,
            Wire::GroupDoesNotExist => Self::GroupDoesNotExist,
            Wire::GroupConflict => Self::GroupConflict,
            Wire::ConditionFailed => Self::ConditionFailed,
        }
    }
}
