//! Why a request about an exchange or a queue fails.

use std::fmt::Debug;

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

/// A setting's name, as it was declared before, and as it is asked for now.
pub type Comparison<'a> = (&'a str, &'a dyn Debug, &'a dyn Debug);

impl Error {
    pub(super) fn missing(what: &str, name: &str) -> Self {
        let name = Refusal::excerpt(name.as_bytes());
        Self::NotFound(format!("no {what} {name:?}"))
    }

    /// Refuses to declare something again with another value for any setting.
    pub(super) fn compare(what: &str, name: &str, settings: &[Comparison]) -> Result<(), Self> {
        for (setting, current, asked) in settings {
            let (current, asked) = (format!("{current:?}"), format!("{asked:?}"));
            if current != asked {
                return Err(Self::Precondition(format!(
                    "inequivalent arg '{setting}' for {what} {name:?}: received {asked} but current is {current}"
                )));
            }
        }
        Ok(())
    }
}
