//! The checks of rights that depend on the network's state: whose an id for replies is, and whether
//! a binding's maker may still have what it copies.

use std::sync::{Arc, Mutex};

use tracing::warn;
use trefoil_proto::reply;

use super::Catalogue;
use crate::locking::lock;
use crate::model::{Binding, Map, Principal, Refusal, Set, TopicId};

/// Today's users.
#[derive(Debug)]
pub(super) struct Makers {
    by_name: Map<Arc<str>, Principal>,
    /// Those whose idle bindings are in the log.
    logged: Mutex<Set<Arc<str>>>,
}

impl Catalogue {
    /// It outdates every route.
    pub fn set_users(&mut self, users: Vec<Principal>) {
        let by_name = users.into_iter().map(|it| (it.name.clone(), it));
        self.makers = Some(Makers {
            by_name: by_name.collect(),
            logged: Mutex::default(),
        });
    }

    /// As [`Principal::may_read`], and also refuses an id for replies that another user holds.
    pub fn check_reader(&self, principal: &Principal, selector: &TopicId) -> Result<(), Refusal> {
        principal.may_read(selector)?;
        if !selector.is_for_replies()
            || principal.reads_all_replies()
            || selector.as_str().starts_with(reply::NAMED_PREFIX)
        {
            return Ok(());
        }
        let direct = self.entries.get(selector).map(|entry| &entry.demands);
        let demands = (direct.into_iter().flatten()).chain(self.patterns.get(selector.as_str()));
        let bound = self.bindings_from(selector);
        let makers = bound.iter().filter_map(|it| it.binding()?.maker.as_deref());
        let mut readers = (demands.map(|demand| demand.interest.user.as_deref()))
            .chain(makers.map(Some))
            .peekable();
        // A log would keep replies for whoever comes next.
        let why = if self.stored(selector).is_some() {
            "it stores replies"
        } else if readers.peek().is_some() && readers.all(|it| it != principal.user_name()) {
            "it has another user's replies"
        } else {
            return Ok(());
        };
        Err(principal.refused(format_args!("subscribe to {selector:?}: {why}")))
    }

    /// Whether a binding copies the messages of `id`, which takes the rights that making it took.
    pub fn may_copy(&self, binding: &Binding, id: &TopicId) -> bool {
        let (Some(makers), Some(name)) = (&self.makers, &binding.maker) else {
            return true;
        };
        let why = match makers
            .by_name
            .get(name)
            .map(|it| check_maker(it, binding, id))
        {
            Some(Ok(())) => return true,
            Some(Err(refusal)) => refusal.to_string(),
            None => format!("user {name:?} has been removed"),
        };
        if lock(&makers.logged).insert(name.clone()) {
            let target = &binding.target;
            warn!("bindings have stopped copying, such as that of {id:?} to {target:?}: {why}");
        }
        false
    }
}

fn check_maker(maker: &Principal, binding: &Binding, id: &TopicId) -> Result<(), Refusal> {
    // A pattern still copies the topics that are left to its maker, but nobody's replies.
    maker.may_read(if id.is_for_replies() {
        &binding.source
    } else {
        id
    })?;
    // No right names the queue of an MQTT session.
    match binding.target.is_reserved() {
        true => Ok(()),
        false => maker.may_read(&binding.target),
    }
}
