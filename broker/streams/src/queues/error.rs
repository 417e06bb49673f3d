//! Why a request about an exchange or a queue fails.

use trefoil_core::model::Refusal;

/// Its text is one sentence for the client.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    NotFound(String),
    /// The queue is exclusive to another connection.
    #[error("{0}")]
    Locked(String),
    /// It does not fit what exists, or can never succeed.
    #[error("{0}")]
    Precondition(String),
    #[error("{0}")]
    Denied(String),
    /// Messages may not have reached the queue.
    #[error("{0}")]
    Gap(String),
    #[error(transparent)]
    Core(#[from] Refusal),
}

/// Each setting's name, and its value as text.
type NamedValues = [(&'static str, String)];

impl Error {
    pub(super) fn missing(what: &str, name: &str) -> Self {
        let name = Refusal::excerpt(name.as_bytes());
        Self::NotFound(format!("no {what} {name:?}"))
    }

    /// Refuses to declare something again with another value for any setting.
    pub(super) fn compare(
        what: &str,
        name: &str,
        old: &NamedValues,
        new: &NamedValues,
    ) -> Result<(), Self> {
        for ((setting, current), (_, asked)) in old.iter().zip(new) {
            if current != asked {
                return Err(Self::Precondition(format!(
                    "inequivalent arg '{setting}' for {what} {name:?}: received {asked} but current is {current}"
                )));
            }
        }
        Ok(())
    }
}
