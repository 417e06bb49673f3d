//! A service's refusals on their way to the broker that asked, which gets it back, or the nearest
//! of a coarser kind.

use std::collections::BTreeSet;
use std::sync::Mutex;

use trefoil_core::locking::lock;
use trefoil_core::model::{Refusal, TopicId};
use trefoil_proto::mesh as wire;

/// Far more than the fixed phrases that refusals have.
const MAX_PHRASES: usize = 256;
const MAX_PHRASE_BYTES: usize = 256;

pub fn to_wire(refusal: &Refusal) -> wire::Refusal {
    let text = refusal.to_string();
    let size = |size: &usize| *size as u64;
    let (kind, words, numbers): (_, &[&str], &[u64]) = match refusal {
        Refusal::NoSuchTopic(id) => ("no-such-topic", &[id.as_str()], &[]),
        Refusal::NotStored(id) => ("not-stored", &[id.as_str()], &[]),
        Refusal::Exists(id) => ("exists", &[id.as_str()], &[]),
        Refusal::Reserved(id) => ("reserved", &[id.as_str()], &[]),
        Refusal::NoSuchGroup(id, group) => ("no-such-group", &[id.as_str(), group], &[]),
        Refusal::GroupConflict { group, why } => ("group-conflict", &[group, why], &[]),
        Refusal::TooLong { what, bytes, limit } => {
            ("too-long", &[what], &[size(bytes), size(limit)])
        }
        Refusal::TooMany { what, limit, flag } => ("too-many", &[what, flag], &[size(limit)]),
        Refusal::Full { what, limit } => ("full", &[what], &[size(limit)]),
        Refusal::OutOfSequence { expected } => ("out-of-sequence", &[], &[*expected]),
        Refusal::Fenced => ("fenced", &[], &[]),
        Refusal::Deposed => ("deposed", &[], &[]),
        Refusal::Forbidden(_) => ("forbidden", &[], &[]),
        Refusal::Disk(_) => ("disk", &[], &[]),
        Refusal::Invalid(_) | Refusal::BadId { .. } | Refusal::BadOptions { .. } => {
            ("invalid", &[], &[])
        }
        _ => ("unavailable", &[], &[]),
    };
    wire::Refusal {
        kind: kind.to_owned(),
        text,
        words: words.iter().map(|&word| word.to_owned()).collect(),
        numbers: numbers.to_vec(),
    }
}

pub fn from_wire(refusal: wire::Refusal) -> Refusal {
    let id = |text: &String| TopicId::plain(text.as_bytes()).ok();
    let size = |size: u64| usize::try_from(size).unwrap_or(usize::MAX);
    let known = || {
        Some(
            match (&*refusal.kind, &refusal.words[..], &refusal.numbers[..]) {
                ("no-such-topic", [topic], _) => Refusal::NoSuchTopic(id(topic)?),
                ("not-stored", [topic], _) => Refusal::NotStored(id(topic)?),
                ("exists", [topic], _) => Refusal::Exists(id(topic)?),
                ("reserved", [topic], _) => Refusal::Reserved(id(topic)?),
                ("no-such-group", [topic, group], _) => {
                    Refusal::NoSuchGroup(id(topic)?, group.clone())
                }
                ("group-conflict", [group, why], _) => Refusal::GroupConflict {
                    group: group.clone(),
                    why: phrase(why)?,
                },
                ("too-long", [what], &[bytes, limit]) => Refusal::TooLong {
                    what: phrase(what)?,
                    bytes: size(bytes),
                    limit: size(limit),
                },
                ("too-many", [what, flag], &[limit]) => Refusal::TooMany {
                    what: phrase(what)?,
                    limit: size(limit),
                    flag: phrase(flag)?,
                },
                ("full", [what], &[limit]) => Refusal::Full {
                    what: phrase(what)?,
                    limit: size(limit),
                },
                ("out-of-sequence", _, &[expected]) => Refusal::OutOfSequence { expected },
                ("fenced", ..) => Refusal::Fenced,
                ("deposed", ..) => Refusal::Deposed,
                ("forbidden", ..) => Refusal::Forbidden(refusal.text.clone()),
                ("disk", ..) => Refusal::Disk(refusal.text.clone()),
                ("invalid", ..) => Refusal::Invalid(refusal.text.clone()),
                _ => return None,
            },
        )
    };
    known().unwrap_or(Refusal::Unavailable(refusal.text))
}

/// A fixed phrase of the sender's, which is kept for good the first time that it comes.
fn phrase(text: &str) -> Option<&'static str> {
    static PHRASES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut phrases = lock(&PHRASES);
    if !phrases.contains(text) && phrases.len() < MAX_PHRASES && text.len() <= MAX_PHRASE_BYTES {
        phrases.insert(text.to_owned().leak());
    }
    phrases.get(text).copied()
}
