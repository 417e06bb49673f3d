//! The broker's refusals as Kafka's error codes.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use trefoil_adapter::model::Refusal;

/// A code, and its cause for the answers that have room for one.
#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub error: ResponseError,
    pub cause: String,
}

impl Fault {
    pub fn new(error: ResponseError, cause: impl ToString) -> Self {
        Self {
            error,
            cause: cause.to_string(),
        }
    }

    /// As the `From`, with another code for what is merely invalid.
    pub fn or_invalid(error: ResponseError) -> impl Fn(Refusal) -> Self {
        move |why| match Self::from(why) {
            fault if fault.error == ResponseError::InvalidRequest => Self { error, ..fault },
            fault => fault,
        }
    }
}

impl From<Refusal> for Fault {
    fn from(why: Refusal) -> Self {
        use Refusal::*;
        let error = match why {
            NoSuchTopic(_) | NotStored(_) => ResponseError::UnknownTopicOrPartition,
            BadId { .. } | Reserved(_) => ResponseError::InvalidTopicException,
            Forbidden(_) | BadLogin(_) | NotOwner(_) => ResponseError::TopicAuthorizationFailed,
            Exists(_) => ResponseError::TopicAlreadyExists,
            OutOfSequence { .. } => ResponseError::OutOfOrderSequenceNumber,
            OldEpoch => ResponseError::InvalidProducerEpoch,
            TooLong { .. } => ResponseError::MessageTooLarge,
            Disk(_) => ResponseError::KafkaStorageError,
            Full { .. } | TooMany { .. } | OverQuota(_) => ResponseError::PolicyViolation,
            // Clients try again, and know that a write may have been stored.
            Unavailable(_) | Unconfirmed | Deposed | ShuttingDown => ResponseError::RequestTimedOut,
            _ => ResponseError::InvalidRequest,
        };
        Self::new(error, why)
    }
}

pub fn code<T>(outcome: &Result<T, Fault>) -> i16 {
    outcome
        .as_ref()
        .map_or_else(|fault| fault.error.code(), |_| 0)
}

pub fn cause<T>(outcome: &Result<T, Fault>) -> Option<StrBytes> {
    outcome
        .as_ref()
        .err()
        .map(|fault| fault.cause.clone().into())
}

/// For a request about a group, whose clients know other codes.
pub fn of_group(why: Refusal) -> ResponseError {
    match why {
        Refusal::Fenced => ResponseError::IllegalGeneration,
        // It has members of another protocol.
        Refusal::GroupConflict { .. } => ResponseError::InconsistentGroupProtocol,
        Refusal::NoSuchGroup(..) => ResponseError::GroupIdNotFound,
        why => match Fault::from(why).error {
            ResponseError::RequestTimedOut | ResponseError::KafkaStorageError => {
                ResponseError::CoordinatorNotAvailable
            }
            ResponseError::InvalidRequest => ResponseError::InvalidGroupId,
            other => other,
        },
    }
}
