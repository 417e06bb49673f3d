//! Why the store turns a request down.

/// Its text is one sentence for the client.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It never existed, or has been deleted.
    #[error("the topic does not exist")]
    NoSuchTopic,
    /// The id is that of a durable topic with other settings.
    #[error("the topic already exists with other settings")]
    Exists,
    /// There is no leader or no majority. A write may or may not have been stored.
    #[error("{0}")]
    Unavailable(String),
    /// A disk is full or failing.
    #[error("{0}")]
    Disk(String),
    /// A producer's earlier append is missing.
    #[error("this producer's batch {expected} has not been stored; send again from there")]
    OutOfSequence {
        /// The sequence that has to come next.
        expected: u64,
    },
    /// This broker is no longer the topic's home.
    #[error("another broker has become the topic's home")]
    Deposed,
    /// The producer has written in a later epoch.
    #[error("this producer has written in a later epoch")]
    OldEpoch,
    /// A conditional append's key may have been written since. Look it up again.
    #[error("the key may have been written meanwhile")]
    Conflict,
    /// The request can never succeed as it is.
    #[error("{0}")]
    Invalid(String),
}

trefoil_log::wire_enum!(Error:
    1 => NoSuchTopic {},
    2 => Exists {},
    3 => Unavailable { 0: text },
    4 => Disk { 0: text },
    5 => OutOfSequence { expected: expected },
    6 => Deposed {},
    7 => Invalid { 0: text },
    8 => OldEpoch {},
    9 => Conflict {},
);
