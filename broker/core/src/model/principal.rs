//! Who is acting, and the one check of what they may do.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use trefoil_proto::reply;

use super::{HOST_PREFIX, PrivateArea, Refusal, TopicId, wildcards};

/// The one right that reads other users' replies, as a relay has to.
const ALL_REPLIES: &str = "$reply/#";

/// Who is acting.
#[derive(Debug, Clone)]
pub struct Principal {
    /// The name that others see as a topic's publisher.
    pub name: Arc<str>,
    standing: Role,
    /// One more topic that it may read and write.
    entrusted: Option<TopicId>,
    /// Tells one connection's principal from all others in this process. 0 stands for no connection.
    pub login: u64,
}

#[derive(Debug, Clone)]
enum Role {
    /// A client of a broker without users, or one inside the broker's process.
    Trusted,
    User(Arc<Rights>, Option<Arc<Device>>),
    Broker,
}

/// What the users file grants one user.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rights {
    pub publish: Vec<TopicId>,
    pub subscribe: Vec<TopicId>,
    pub admin: bool,
}

/// One of a user's clients, whose id or certificate sets it apart.
#[derive(Debug)]
pub struct Device {
    /// In place of the user's.
    pub rights: Option<Rights>,
    /// The name that its certificate proves, if that is not the user's own.
    pub name: Option<String>,
    /// That certificate's serial number.
    pub certificate: Option<String>,
}

impl Principal {
    /// A client that may do whatever a client can.
    pub fn trusted(name: impl Into<Arc<str>>) -> Self {
        Self::new(name, Role::Trusted).logged_in()
    }

    /// A client that has logged in.
    pub fn user(name: impl Into<Arc<str>>, rights: Arc<Rights>) -> Self {
        Self::new(name, Role::User(rights, None))
    }

    /// The same, for a new connection.
    #[must_use]
    pub fn logged_in(mut self) -> Self {
        static LAST: AtomicU64 = AtomicU64::new(0);
        self.login = LAST.fetch_add(1, Relaxed) + 1;
        self
    }

    /// The same user, as one of its devices.
    #[must_use]
    pub fn on(mut self, device: Device) -> Self {
        if let Role::User(_, slot) = &mut self.standing {
            *slot = Some(Arc::new(device));
        }
        self
    }

    pub fn device(&self) -> Option<&Device> {
        match &self.standing {
            Role::User(_, device) => device.as_deref(),
            _ => None,
        }
    }

    /// The broker itself, which may also write reserved topics.
    pub fn own() -> Self {
        Self::new("broker", Role::Broker)
    }

    fn new(name: impl Into<Arc<str>>, standing: Role) -> Self {
        let name = name.into();
        Self {
            name,
            standing,
            entrusted: None,
            login: 0,
        }
    }

    /// Whether the name was proved by a login.
    pub fn is_user(&self) -> bool {
        matches!(self.standing, Role::User(..))
    }

    /// The name, if a login has proved it.
    pub fn user_name(&self) -> Option<&str> {
        self.is_user().then_some(&self.name)
    }

    /// What its bindings note of it.
    pub fn maker(&self) -> Option<Arc<str>> {
        self.is_user().then(|| self.name.clone())
    }

    /// Whether there is anything that clients can do and this one may not.
    pub fn is_confined(&self) -> bool {
        self.confined_to().is_some()
    }

    /// What is put in front of an id that a client chooses, so that users cannot take each other's.
    pub fn namespace(&self) -> String {
        let device = self.device().and_then(|it| it.name.as_deref());
        self.user_name()
            .into_iter()
            .chain(device)
            .flat_map(|name| [name, "\0"])
            .collect()
    }

    /// The same principal for the steps of a request that it was found to have the right for, as
    /// when a consumer's declaration makes a queue's topic.
    pub fn entrusted_with(&self, id: &TopicId) -> Self {
        Self {
            entrusted: Some(id.clone()),
            ..self.clone()
        }
    }

    /// Whether it needs no right for this.
    fn has(&self, selector: &TopicId) -> bool {
        self.entrusted.as_ref() == Some(selector)
            || PrivateArea::is_of(&self.name, selector) && self.may_enter(selector.split_host().0)
    }

    /// Whether both are one user, as of one version of its entry in the users file.
    pub fn is_same_login(&self, other: &Self) -> bool {
        matches!((&self.standing, &other.standing),
            (Role::User(own, _), Role::User(others, _)) if Arc::ptr_eq(own, others))
    }

    /// The rights that confine this principal, if any do.
    pub fn confined_to(&self) -> Option<&Rights> {
        match &self.standing {
            Role::User(rights, _) if !rights.admin => Some(
                self.device()
                    .and_then(|it| it.rights.as_ref())
                    .unwrap_or(rights),
            ),
            _ => None,
        }
    }

    /// Whether this principal may make or write a topic.
    pub fn may_write(&self, id: &TopicId) -> Result<(), Refusal> {
        if id.is_reserved() && !matches!(self.standing, Role::Broker) {
            return Err(Refusal::Reserved(id.clone()));
        }
        if id.is_brokers_figure() {
            return Err(Refusal::Forbidden(format!("only the broker writes {id:?}")));
        }
        match self.has_publish_right(id) {
            true => Ok(()),
            false => Err(self.refused(format_args!("publish to {id:?}"))),
        }
    }

    pub fn has_publish_right(&self, id: &TopicId) -> bool {
        self.confined_to()
            .is_none_or(|rights| any_covers(&rights.publish, id) || self.has(id))
    }

    /// Whether this principal may read a topic, or all that a pattern can match.
    pub fn may_read(&self, selector: &TopicId) -> Result<(), Refusal> {
        match self.confined_to() {
            Some(rights) if !rights.reads(selector) && !self.has(selector) => {
                Err(self.refused(format_args!("subscribe to {selector:?}")))
            }
            Some(_) if selector.is_for_replies() && !self.could_own_replies(selector) => Err(self
                .refused(format_args!(
                    "subscribe to {selector:?}: other users' replies take the right {ALL_REPLIES:?}"
                ))),
            _ => Ok(()),
        }
    }

    /// Whether it has any right in the virtual host whose ids have this prefix.
    pub fn may_enter(&self, prefix: &str) -> bool {
        let reaches = |right: &TopicId| {
            let own = right
                .as_str()
                .strip_prefix(HOST_PREFIX)
                .and_then(|it| it.split('/').next());
            matches!(own, Some("+" | "#")) || right.split_host().0 == prefix
        };
        let is_granted =
            |rights: &Rights| rights.publish.iter().chain(&rights.subscribe).any(reaches);
        prefix.is_empty() || self.confined_to().is_none_or(is_granted)
    }

    /// Whether this principal may read the replies to others' requests.
    pub fn reads_all_replies(&self) -> bool {
        (self.confined_to())
            .is_none_or(|rights| rights.subscribe.iter().any(|it| it.as_str() == ALL_REPLIES))
    }

    /// An id that names no user is its first subscriber's, which only the catalogue knows.
    fn could_own_replies(&self, selector: &TopicId) -> bool {
        let text = selector.as_str();
        let is_anothers = text.starts_with(reply::NAMED_PREFIX)
            && !text.starts_with(&reply::prefix_of(&self.name));
        self.reads_all_replies() || !(selector.is_pattern() || is_anothers)
    }

    /// Whether a listing for this principal has the topic.
    pub fn may_list(&self, id: &TopicId) -> bool {
        (self.confined_to()).is_none_or(|rights| {
            rights.reads(id) || any_covers(&rights.publish, id) || self.has(id)
        })
    }

    /// Whether this principal may learn if a topic exists, which takes either right.
    pub fn may_describe(&self, id: &TopicId) -> Result<(), Refusal> {
        match self.may_list(id) {
            true => Ok(()),
            false => Err(self.refused(format_args!("publish or subscribe to {id:?}"))),
        }
    }

    /// What deleting a topic or its messages takes, besides the right to make it.
    pub fn may_remove(&self, verb: &str, id: &TopicId, is_durable: bool) -> Result<(), Refusal> {
        if is_durable {
            self.may_administer(&format!("{verb} {id:?}, which is durable"))
        } else if PrivateArea::is_reached_by(id) {
            self.may_read(id)
        } else {
            Ok(())
        }
    }

    /// Whether this principal may do `what`, such as "delete a durable topic".
    pub fn may_administer(&self, what: &str) -> Result<(), Refusal> {
        match self.confined_to() {
            Some(_) => Err(self.refused(format_args!("{what}: that needs an admin"))),
            None => Ok(()),
        }
    }

    pub fn refused(&self, what: std::fmt::Arguments<'_>) -> Refusal {
        Refusal::Forbidden(format!("user {:?} may not {what}", self.name))
    }
}

impl Rights {
    fn reads(&self, selector: &TopicId) -> bool {
        (any_covers(&self.subscribe, selector) && !PrivateArea::is_reached_by(selector))
            || selector.as_str() == TopicId::METRICS
    }
}

/// A right to an exchange also covers its delayed messages.
fn any_covers(rights: &[TopicId], selector: &TopicId) -> bool {
    let is_covered = |selector: &TopicId| rights.iter().any(|right| covers(right, selector));
    is_covered(selector) || selector.delayed_for().is_some_and(|it| is_covered(&it))
}

/// Whether `right` matches all that `selector` does. Unlike a subscription's, its first wildcard
/// reaches ids that start with `$`, so that `#` grants queues too. It reaches no other virtual host.
fn covers(right: &TopicId, selector: &TopicId) -> bool {
    let names_host = |id: &TopicId| id.as_str().starts_with(HOST_PREFIX);
    (right.is_reserved() || !selector.is_reserved())
        && (names_host(right) || !names_host(selector))
        && wildcards::covers(right.as_str(), selector.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Patterns;

    fn id(text: &str) -> TopicId {
        TopicId::or_pattern(text.as_bytes()).unwrap()
    }

    fn all_of(levels: &[&str], longest: usize) -> Vec<TopicId> {
        let mut texts: Vec<String> = levels.iter().map(|level| level.to_string()).collect();
        for depth in 1..longest {
            for start in texts.clone() {
                if start.split('/').count() == depth && !start.ends_with('#') {
                    texts.extend(levels.iter().map(|level| format!("{start}/{level}")));
                }
            }
        }
        texts.iter().map(|text| id(text)).collect()
    }

    #[test]
    fn a_covered_pattern_matches_nothing_outside_its_right() {
        let (patterns, topics) = (
            all_of(&["a", "b", "+", "#"], 3),
            all_of(&["a", "b", "c"], 4),
        );
        for right in &patterns {
            assert!(covers(right, right), "{right:?}");
            let granted = Patterns::of(right.as_str());
            for topic in &topics {
                assert_eq!(covers(right, topic), granted.matches(topic.as_str()));
            }
            for pattern in patterns.iter().filter(|pattern| covers(right, pattern)) {
                let asked = Patterns::of(pattern.as_str());
                for topic in topics.iter().map(TopicId::as_str) {
                    assert!(
                        !asked.matches(topic) || granted.matches(topic),
                        "{right:?} lets {pattern:?} reach {topic}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_right_to_everything_covers_queues_but_not_the_brokers_own_topics() {
        let rights = Rights {
            subscribe: vec![id("#")],
            ..Rights::default()
        };
        let reader = Principal::user("ada", Arc::new(rights));
        assert!(reader.may_read(&id("$queue/jobs")).is_ok());
        assert!(reader.may_read(&TopicId::metrics()).is_ok());
        assert!(reader.may_read(&TopicId::meta()).is_err());
        assert!(reader.may_write(&id("a")).is_err());
        assert!(reader.may_administer("change the cluster").is_err());
    }
}
