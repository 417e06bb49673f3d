//! The ids that each user has without any right, and that no right lets another user read.

use trefoil_proto::reply::put_escaped;

use super::TopicId;

/// Below each, a user's ids start with a level that stands for the user's name.
#[derive(Debug, Clone, Copy)]
pub enum PrivateArea {
    /// Of the queues that the broker names.
    Queues,
    /// Of the names of Hop's connections.
    Relays,
}

impl PrivateArea {
    const ALL: [Self; 2] = [Self::Queues, Self::Relays];

    fn levels(self) -> [&'static str; 2] {
        match self {
            Self::Queues => ["$queue", "amq.gen"],
            // No escaped name starts so.
            Self::Relays => ["$hop", "%user"],
        }
    }

    /// What this user's ids start with.
    pub fn prefix(self, user: &str) -> String {
        let mut prefix = self.levels().join("/") + "/";
        put_escaped(user, &mut prefix);
        prefix + "/"
    }

    /// Whether all that a selector can match is this user's.
    pub(super) fn is_of(user: &str, selector: &TopicId) -> bool {
        let is_within = |area: Self| selector.split_host().1.starts_with(&area.prefix(user));
        selector.split_host().1.starts_with('$') && Self::ALL.into_iter().any(is_within)
    }

    /// Whether a selector can match an id of any user's. A leading wildcard matches none.
    pub(super) fn is_reached_by(selector: &TopicId) -> bool {
        let mut levels = selector.as_str().split('/');
        let (first, second, goes_on) = (levels.next(), levels.next(), levels.next().is_some());
        Self::ALL.into_iter().map(Self::levels).any(|[top, area]| {
            let is_below = goes_on && (second == Some("+") || second == Some(area));
            first == Some(top) && (second == Some("#") || is_below)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Principal, Rights};

    fn id(text: &str) -> TopicId {
        TopicId::or_pattern(text.as_bytes()).unwrap()
    }

    #[test]
    fn no_right_reads_another_users_ids() {
        let rights = Rights {
            subscribe: vec![id("#")],
            ..Rights::default()
        };
        let reader = Principal::user("ada", Arc::new(rights));
        let of = |user| PrivateArea::Queues.prefix(user) + "1";
        for open in [
            &of("ada"),
            "$queue/amq.gen/ada/#",
            "$queue/+",
            "$queue/a/#",
            "#",
        ] {
            assert!(reader.may_read(&id(open)).is_ok(), "{open}");
        }
        let patterns = ["$queue/#", "$queue/+/bo/1", "$queue/amq.gen/+/1", "$hop/#"];
        for closed in [&*of("bo"), &of("ada/x")].into_iter().chain(patterns) {
            assert!(reader.may_read(&id(closed)).is_err(), "{closed}");
        }
    }
}
