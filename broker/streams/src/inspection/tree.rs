//! Some levels of the tree of topics that have had traffic lately or hold a retained message.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join, join_all};
use tokio::time::timeout;
use trefoil_core::model::{Principal, Refusal, TopicId};
use trefoil_log::codec::{WireReader, WireWriter};

use super::Inspector;
use crate::hub::Service;
use crate::outline::{Outline, Sample};
use crate::retained::Retained;
use crate::stored::Stored;

const SERVICE: Service<Outline, Vec<Sample>> = Service::new("recent topics", "that broker");
/// The tree is shown without a source that takes longer.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Tree {
    /// One for each parent that was asked for.
    pub levels: Vec<TreeLevel>,
    /// Why a broker's traffic or the retained messages are missing, if they are.
    pub missing: Option<Refusal>,
}

#[derive(Debug, Default)]
pub struct TreeLevel {
    /// By the last level of their ids.
    pub children: BTreeMap<String, Child>,
    /// Whether there may be more.
    pub is_partial: bool,
}

#[derive(Debug, Default)]
pub struct Child {
    pub has_children: bool,
    /// The time since its last message, at any broker.
    pub idle: Option<Duration>,
    /// The beginning of its retained message.
    pub retained: Option<Bytes>,
}

/// Answers with the topics that this broker's clients have published on.
pub(super) fn serve(stored: &Stored) {
    stored.hub.serve(&SERVICE, &stored.hub, |hub, _, outline| {
        let sampling = tokio::task::spawn_blocking(move || {
            let (now, mut engine) = (hub.uptime(), hub.lock());
            let recent = engine.node.router().recent();
            let (ages, is_partial) = (recent.ages(now), recent.is_partial(now));
            drop(engine);
            let say = |age: &Duration| Some(WireWriter::default().put(age).join());
            let mut samples = outline.samples(&BTreeMap::from_iter(ages), say);
            (samples.iter_mut().take(1)).for_each(|top| top.is_partial |= is_partial);
            samples
        });
        Box::pin(async { sampling.await.map_err(|_| Refusal::ShuttingDown) })
    });
}

impl Inspector {
    /// The children of each parent, which is empty or ends with a slash. The search looks at whole ids.
    pub async fn tree(
        &self,
        principal: &Principal,
        retained: &Arc<Retained>,
        parents: Vec<Arc<str>>,
        search: &str,
    ) -> Tree {
        let outline = Outline {
            parents,
            search: search.to_lowercase().into(),
            is_exhaustive: principal.is_confined(),
        };
        let hub = &self.stored.hub;
        let mut brokers = vec![hub.id];
        brokers.extend(hub.members().serving());
        let ask = |broker| in_time("a broker", hub.ask(broker, &SERVICE, outline.clone()));
        let kept = in_time("the home of retained messages", retained.samples(&outline));
        let (traffic, kept) = join(join_all(brokers.into_iter().map(ask)), kept).await;

        let mut tree = Tree::default();
        (tree.levels).resize_with(outline.parents.len(), TreeLevel::default);
        for samples in traffic {
            let is_seen = |id: &TopicId| principal.may_list(id);
            tree.add(&outline, samples, is_seen, |child, age| {
                let ages = [child.idle, WireReader::new(age).last()];
                child.idle = ages.into_iter().flatten().min();
            });
        }
        let is_seen = |id: &TopicId| principal.may_read(id).is_ok();
        tree.add(&outline, kept, is_seen, |it, data| it.retained = Some(data));
        tree.levels.iter_mut().for_each(TreeLevel::cut);
        tree
    }
}

impl Tree {
    fn add(
        &mut self,
        outline: &Outline,
        samples: Result<Vec<Sample>, Refusal>,
        is_seen: impl Fn(&TopicId) -> bool,
        note: impl Fn(&mut Child, Bytes),
    ) {
        let samples = samples.map_err(|why| self.missing = Some(why));
        let levels = self.levels.iter_mut().zip(&outline.parents);
        for ((level, parent), sample) in levels.zip(samples.unwrap_or_default()) {
            level.is_partial |= sample.is_partial;
            for (id, said) in sample.ids.into_iter().filter(|(id, _)| is_seen(id)) {
                let below = id.as_str().strip_prefix(&**parent).unwrap_or_default();
                match below.split_once('/') {
                    Some((name, _)) => level.child(name).has_children = true,
                    None => note(level.child(below), said),
                }
            }
        }
    }
}

impl TreeLevel {
    fn child(&mut self, name: &str) -> &mut Child {
        self.children.entry(name.to_owned()).or_default()
    }

    fn cut(&mut self) {
        while self.children.len() > Outline::MAX_CHILDREN {
            self.children.pop_last();
            self.is_partial = true;
        }
    }
}

async fn in_time<T>(
    who: &str,
    work: impl Future<Output = Result<T, Refusal>>,
) -> Result<T, Refusal> {
    let late = || Refusal::Unavailable(format!("{who} did not answer within {PATIENCE:?}"));
    (timeout(PATIENCE, work).await).unwrap_or_else(|_| Err(late()))
}
