//! Lets each store's bundles take effect once and in order, however often they are sent.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::command::BundleId;
use trefoil_log::wire_struct;

/// A session is one run of one store. The one that has been idle longest makes room.
const MAX_SESSIONS: usize = 256;
/// No store has more bundles unanswered.
pub(super) const MAX_FLIGHTS: usize = 8;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Proposers {
    by_id: BTreeMap<u64, ProposerState>,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct ProposerState {
    next: u64,
    /// The index of its last entry.
    used: u64,
    /// By sequence, those that its store may still ask for.
    answers: BTreeMap<u64, Bytes>,
}

wire_struct!(Proposers: by_id);
wire_struct!(ProposerState: next, used, answers);

impl Proposers {
    /// Runs `apply` if it is this bundle's turn. A repeat gets the first answer, and a bundle that
    /// has overtaken another or has been given up gets none.
    pub fn once(
        &mut self,
        id: BundleId,
        index: u64,
        apply: impl FnOnce() -> Bytes,
    ) -> Option<Bytes> {
        if self.by_id.len() >= MAX_SESSIONS && !self.by_id.contains_key(&id.session) {
            let (&idle, _) = self.by_id.iter().min_by_key(|(_, session)| session.used)?;
            self.by_id.remove(&idle);
        }
        let session = self.by_id.entry(id.session).or_default();
        session.used = index;
        session.next = session.next.max(id.floor);
        session.answers.retain(|sequence, _| *sequence >= id.floor);
        if id.sequence == session.next {
            session.next = session.next.saturating_add(1);
            if session.answers.len() == MAX_FLIGHTS {
                session.answers.pop_first();
            }
            session.answers.insert(id.sequence, apply());
        }
        session.answers.get(&id.sequence).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_is_applied_once_in_its_turn_and_never_after_it_was_given_up() {
        let mut sessions = Proposers::default();
        let mut send = |sequence, floor, answer: &'static str| {
            let id = BundleId {
                session: 7,
                sequence,
                floor,
            };
            sessions.once(id, 1, || answer.into())
        };
        assert_eq!(send(1, 0, "early"), None);
        assert_eq!(send(0, 0, "a"), Some("a".into()));
        assert_eq!(send(1, 0, "b"), Some("b".into()));
        assert_eq!(send(0, 0, "again"), Some("a".into()));
        assert_eq!(send(3, 3, "d"), Some("d".into()));
        assert_eq!(send(2, 0, "late"), None);
    }

    #[test]
    fn the_idlest_session_makes_room() {
        let mut sessions = Proposers::default();
        for index in 0..1000 {
            for session in [0, index] {
                let id = BundleId {
                    session,
                    sequence: 0,
                    floor: 0,
                };
                let answer = sessions.once(id, index, || index.to_string().into());
                assert_eq!(answer, Some(session.to_string().into()));
            }
        }
        assert_eq!(sessions.by_id.len(), MAX_SESSIONS);
    }
}
