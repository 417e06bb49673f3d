//! Why the core turns a request or a connection down. Each adapter maps these to its own codes.

use super::TopicId;

const EXCERPT_CHARS: usize = 80;

/// Its text is one sentence for the client, in which others' words are quoted and escaped.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{id:?} is not a valid topic id: {why}")]
    BadId { id: String, why: &'static str },
    #[error("{0:?} is reserved: ids that start with _ are the broker's own")]
    Reserved(TopicId),
    /// The principal lacks the right.
    #[error("{0}")]
    Forbidden(String),
    /// The client has not proved who it is, or its user is gone.
    #[error("{0}")]
    BadLogin(&'static str),
    #[error("topic {0:?} does not exist")]
    NoSuchTopic(TopicId),
    #[error("no topic is named {0:?}")]
    NoSuchName(String),
    #[error("topic {0:?} already exists")]
    Exists(TopicId),
    #[error("topic {0:?} belongs to another publisher")]
    NotOwner(TopicId),
    #[error("this connection has not declared itself a publisher of topic {0:?}")]
    NotDeclared(TopicId),
    #[error("topic {0:?} is open, so it cannot be deleted; it ends when nobody uses it")]
    OpenTopic(TopicId),
    #[error("topic {0:?} already exists as a live topic, so it cannot store messages")]
    ExistsLive(TopicId),
    #[error("cannot subscribe to {id:?} in this way: {why}")]
    BadOptions { id: TopicId, why: &'static str },
    #[error("not subscribed to {0:?}")]
    NotSubscribed(String),
    #[error("nobody is subscribed to topic {0:?}")]
    NoSubscribers(TopicId),
    #[error("{what} of {bytes} bytes is over the limit of {limit}")]
    TooLong {
        what: &'static str,
        bytes: usize,
        limit: usize,
    },
    #[error("the limit of {} is reached; the broker's {flag} raises it", Self::counted(*limit as u64, what))]
    TooMany {
        what: &'static str,
        limit: usize,
        flag: &'static str,
    },
    #[error("the limit of {limit} {what} is reached")]
    Full { what: &'static str, limit: usize },
    #[error("a queue is at its limit, and refuses more")]
    QueueFull,
    #[error("the broker has used up its {0} file descriptors; raise its ulimit -n")]
    OutOfDescriptors(u64),
    #[error("this connection left too much unread, and the broker can hold no more for it")]
    Backlog,
    #[error("another broker did not confirm the change in time; try again")]
    Unconfirmed,
    #[error("the same client has connected again, which replaces this connection")]
    Replaced,
    #[error("the broker is shutting down; connect to another")]
    ShuttingDown,
    #[error("topic {0:?} is live, so it has no stored messages")]
    NotStored(TopicId),
    #[error("topic {0:?} is not compacted, so it does not keep values by key")]
    NotCompacted(TopicId),
    /// What a conditional write has found instead.
    #[error("the condition does not hold: {0}")]
    ConditionFailed(String),
    #[error("topic {0:?} has no group {1:?}")]
    NoSuchGroup(TopicId, String),
    #[error("group {group:?} {why}")]
    GroupConflict { group: String, why: &'static str },
    #[error("the consumer is not a member of a group on this topic: it has left or timed out")]
    Fenced,
    #[error("this producer's batch {expected} has not been stored; send again from there")]
    OutOfSequence { expected: u64 },
    #[error("this producer has written in a later epoch")]
    OldEpoch,
    #[error("another broker has become the topic's home; try again")]
    Deposed,
    /// There is no leader or no majority, or a broker cannot be reached.
    #[error("{0}")]
    Unavailable(String),
    /// A disk is full or failing.
    #[error("{0}")]
    Disk(String),
    /// The request can never succeed as it is.
    #[error("{0}")]
    Invalid(String),
    #[error("an admin has ended this connection")]
    Kicked,
    /// A user has reached one of its own limits.
    #[error("{0}")]
    OverQuota(String),
    #[error("the client has ended the connection")]
    Left,
}

impl Refusal {
    /// Its kind, by which refusals are counted.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::BadLogin(_) => "login",
            Self::Forbidden(_) | Self::Reserved(_) | Self::NotOwner(_) => "forbidden",
            Self::NoSuchTopic(_) | Self::NoSuchName(_) | Self::NoSuchGroup(..) => "not_found",
            Self::NoSubscribers(_) => "no_subscribers",
            Self::TooLong { .. } => "too_large",
            Self::TooMany { .. }
            | Self::Full { .. }
            | Self::OutOfDescriptors(_)
            | Self::Backlog => "limit",
            Self::OverQuota(_) => "user_limit",
            Self::QueueFull => "queue_full",
            Self::Disk(_) => "disk",
            Self::Unavailable(_) | Self::Unconfirmed | Self::Deposed | Self::ShuttingDown => {
                "unavailable"
            }
            _ => "invalid",
        }
    }

    /// All that [`Self::cause`] gives.
    pub const CAUSES: [&str; 11] = [
        "login",
        "forbidden",
        "not_found",
        "no_subscribers",
        "too_large",
        "limit",
        "user_limit",
        "queue_full",
        "disk",
        "unavailable",
        "invalid",
    ];

    /// The start of some unchecked text, short enough to quote.
    pub fn excerpt(text: &[u8]) -> String {
        String::from_utf8_lossy(text)
            .chars()
            .take(EXCERPT_CHARS)
            .collect()
    }

    /// Puts a number before words such as "topics for one client", in the singular if it is 1.
    pub fn counted(count: u64, plural: &str) -> String {
        let phrase = format!("{count} {plural} ");
        let phrase = phrase.replacen("s ", " ", usize::from(count == 1));
        phrase.trim_end().into()
    }

    /// Refuses to add `more` to `count` things beyond `limit`, which the broker's `flag` sets.
    pub fn check_room(
        count: usize,
        more: usize,
        limit: usize,
        what: &'static str,
        flag: &'static str,
    ) -> Result<(), Self> {
        match more > 0 && count.saturating_add(more) > limit {
            true => Err(Self::TooMany { what, limit, flag }),
            false => Ok(()),
        }
    }

    /// Refuses `what` if it has more than `limit` bytes.
    pub fn check_length(what: &'static str, bytes: usize, limit: usize) -> Result<(), Self> {
        if bytes > limit {
            Err(Self::TooLong { what, bytes, limit })
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_of_one_is_in_the_singular() {
        let refusal = Refusal::check_room(1, 1, 1, "connections", "--max-connections");
        let text = refusal.unwrap_err().to_string();
        assert!(text.starts_with("the limit of 1 connection is"), "{text}");
        assert_eq!(
            Refusal::counted(1, "messages a second"),
            "1 message a second"
        );
        assert_eq!(Refusal::counted(1, "stored bytes"), "1 stored byte");
        assert_eq!(Refusal::counted(2, "stored bytes"), "2 stored bytes");
    }
}
