//! The words that every layer shares: ids, topics, selectors, messages, commands and notices.

mod areas;
mod capture;
mod checks;
mod codec;
mod command;
mod definition;
pub mod headers;
mod ids;
mod loss;
mod message;
mod patterns;
mod principal;
mod private;
mod refusal;
mod selector;
mod topic;
mod whereabouts;
pub mod wildcards;

use std::time::Duration;

pub use areas::{DELAYED_PREFIX, HOST_PREFIX, QUEUE_PREFIX};
pub use capture::Capture;
pub use checks::{MAX_EXTRAS_BYTES, check_sizes};
pub use command::{Command, NewTopic, Reply, Selection, SubscribeOptions};
pub use definition::{
    Binding, Definition, Edit, Filter, MISSED_HEADER, MORE_KEYS_HEADER, Statement, Subject,
    TOPIC_HEADER,
};
pub use ids::{BrokerId, ClientId, Incarnation, Stamp, TopicId};
pub use loss::Loss;
pub use message::{Acked, Batch, Origin, Room, Run, Via, Wishes};
pub use patterns::Patterns;
pub use principal::{Device, Principal, Rights};
pub use private::PrivateArea;
pub use refusal::Refusal;
pub use selector::{Group, Interest, Scope, Selector};
pub use topic::{
    DurableSettings, Ending, MemoryLimits, Notice, NoticeKind, Partitioner, SettingsChange,
    StoredTopic, TopicInfo,
};
pub use trefoil_log::Message;
pub use whereabouts::Whereabouts;

/// A hash map whose order depends on its history alone, so that a simulation replays exactly.
pub type Map<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;
/// A hash set with the order of [`Map`].
pub type Set<K> = indexmap::IndexSet<K, foldhash::fast::RandomState>;

/// A reading of the clocks, which the state machines get as an argument.
#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    /// Time since the broker started. Every deadline uses this.
    pub uptime: Duration,
    /// The wall clock, for messages' timestamps only.
    pub unix_ns: i64,
}

impl Now {
    /// The same clocks at a later uptime.
    pub fn moved_to(self, uptime: Duration) -> Self {
        let unix_ns = self.unix_ns + uptime.saturating_sub(self.uptime).as_nanos() as i64;
        Self { uptime, unix_ns }
    }
}

/// Adds `item` to a sorted list unless it is there.
pub fn insert_sorted<T: Ord>(list: &mut Vec<T>, item: T) {
    if let Err(position) = list.binary_search(&item) {
        // Most of these lists hold one item, and there can be millions of them.
        if list.is_empty() {
            list.reserve_exact(1);
        }
        list.insert(position, item);
    }
}

/// Removes `item` from a sorted list if it is there.
pub fn remove_sorted<T: Ord>(list: &mut Vec<T>, item: &T) {
    if let Ok(position) = list.binary_search(item) {
        list.remove(position);
    }
}

/// FNV-1a, which every release must compute alike.
pub fn stable_hash(bytes: &[u8]) -> u64 {
    (bytes.iter()).fold(0xcbf2_9ce4_8422_2325, |hash: u64, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
