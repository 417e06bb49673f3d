//! The routes in use, and which of them a change outdates.

use std::collections::BTreeMap;
use std::collections::hash_map::{Entry, HashMap};

use foldhash::fast::RandomState;

use super::route::Route;
use super::subscriptions::Subscriptions;
use super::tallies::Tallies;
use crate::catalogue::Catalogue;
use crate::model::{BrokerId, Incarnation, Scope, Selector, Set, StoredTopic, TopicId, wildcards};

/// A pattern whose search passes so many other ids drops every route, which bounds its cost.
const MAX_PASSED: usize = 64;

/// Any of them can be dropped at any time.
#[derive(Debug, Default)]
pub struct Routes {
    kept: HashMap<TopicId, Route, RandomState>,
    /// The same ids, in which a pattern is searched for.
    sorted: BTreeMap<TopicId, ()>,
    /// Those that rest on other topics' bindings.
    linked: Set<TopicId>,
    tallies: Tallies,
}

impl Routes {
    /// Undeclared ids have no topic whose end would drop their routes.
    const MAX_KEPT: usize = 1 << 18;

    #[inline]
    pub fn get(&self, id: &[u8]) -> Option<&Route> {
        self.kept.get(id)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: &[u8]) -> Option<&mut Route> {
        self.kept.get_mut(id)
    }

    /// The route of this holder of an id, which is made if it is not at hand.
    pub fn ensure(
        &mut self,
        id: TopicId,
        incarnation: Incarnation,
        me: BrokerId,
        catalogue: &Catalogue,
        subscriptions: &Subscriptions,
    ) -> &mut Route {
        if self.kept.len() >= Self::MAX_KEPT {
            self.drop_all();
        }
        match self.kept.entry(id.clone()) {
            Entry::Occupied(kept) if kept.get().incarnation == incarnation => kept.into_mut(),
            entry => {
                let tally = self.tallies.get(&id);
                self.sorted.insert(id.clone(), ());
                let mut route = Route::build(id, incarnation, me, catalogue, subscriptions);
                route.tally = tally;
                if route.bound.as_ref().is_some_and(|it| it.has_links) {
                    self.linked.insert(route.id.clone());
                }
                entry.insert_entry(route).into_mut()
            }
        }
    }

    pub fn of_stored(
        &mut self,
        topic: &StoredTopic,
        me: BrokerId,
        catalogue: &Catalogue,
        subscriptions: &Subscriptions,
    ) -> &Route {
        let (id, incarnation) = (topic.id.clone(), topic.incarnation);
        self.ensure(id, incarnation, me, catalogue, subscriptions)
    }

    pub fn tally(&mut self, id: &TopicId) -> u64 {
        let tally = self.tallies.start(id);
        if let Some(route) = self.kept.get_mut(id) {
            route.tally = Some(tally.clone());
        }
        tally.get()
    }

    pub fn drop_all(&mut self) {
        (self.kept, self.sorted, self.linked) = Default::default();
    }

    pub fn drop_linked(&mut self) {
        for id in std::mem::take(&mut self.linked) {
            self.drop_topic(&id);
        }
    }

    pub fn drop_topic(&mut self, id: &TopicId) {
        if self.kept.remove(id).is_some() {
            self.sorted.remove(id);
        }
    }

    /// Drops every route that a subscription with this selector could be part of.
    pub fn drop_selected(&mut self, selector: &Selector) {
        if selector.scope != Scope::Pattern || !selector.text.is_pattern() {
            return self.drop_topic(&selector.text);
        }
        let (mut outdated, mut passed) = (Vec::new(), 0);
        for (id, found) in wildcards::search(selector.text.as_str(), &self.sorted, None) {
            match found {
                Some(()) => outdated.push(id.clone()),
                None if passed < MAX_PASSED => passed += 1,
                None => break,
            }
        }
        match passed < MAX_PASSED {
            true => outdated.iter().for_each(|id| self.drop_topic(id)),
            false => self.drop_all(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_drops_the_routes_that_it_matches_and_leaves_others() {
        let (catalogue, subscriptions) = (Catalogue::default(), Subscriptions::default());
        let kept_after = |pattern: &str| {
            let mut routes = Routes::default();
            for id in (0..1000).flat_map(|it| [format!("a/{it}/heat"), format!("a/{it}/speed")]) {
                let (id, me) = (TopicId::plain(id.as_bytes()).unwrap(), BrokerId(1));
                routes.ensure(id, Incarnation::OPEN, me, &catalogue, &subscriptions);
            }
            routes.drop_selected(&Selector::pattern(
                TopicId::or_pattern(pattern.as_bytes()).unwrap(),
            ));
            assert_eq!(routes.kept.len(), routes.sorted.len());
            assert!(
                routes
                    .kept
                    .keys()
                    .all(|id| !wildcards::matches(pattern, id.as_str()))
            );
            routes.kept.len()
        };
        assert_eq!(kept_after("+/7/speed"), 1999);
        assert_eq!(kept_after("a/7/#"), 1998);
        assert_eq!(kept_after("b/#"), 2000);
        assert!(kept_after("a/+/heat") <= 1000);
    }
}
