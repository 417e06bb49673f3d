//! The text of `next`: positions in one holder of a topic's id.
//!
//! ```text
//! cursor = "t" check *("_" partition "-" offset) ["_"]      all in hexadecimal
//! ```
//!
//! The last mark says that the partitions were picked, where they could be taken for all that the
//! topic once had.

use std::fmt::Write;
use std::hash::Hasher;

use siphasher::sip::SipHasher13;
use trefoil_adapter::groups::Position;
use trefoil_adapter::model::Refusal;
use trefoil_adapter::reading::check_positions;
use trefoil_adapter::stored::StoredTopic;

use super::failure::{Failure, HttpResult};

/// What an `offset` parameter says.
#[derive(Debug, PartialEq, Eq)]
pub enum Offset {
    Number(u64),
    /// With whether it is narrowed to these partitions.
    Cursor(Vec<Position>, bool),
}

pub fn encode(topic: &StoredTopic, next: &[Position]) -> String {
    // An event stream makes one for each message, so this is allocated only once.
    let mut text = String::with_capacity(10 + 12 * next.len());
    // A string takes all that is written.
    let _ = write!(text, "t{:08x}", check(topic));
    for (partition, offset) in next {
        let _ = write!(text, "_{partition:x}-{offset:x}");
    }
    if topic.has_outgrown(next.iter().map(|it| it.0)) {
        text.push('_');
    }
    text
}

/// Reads a number or a cursor. With a `partition`, a cursor is narrowed to that.
pub fn offset(topic: &StoredTopic, text: &str, partition: Option<u32>) -> HttpResult<Offset> {
    if let Ok(number) = text.parse() {
        return Ok(Offset::Number(number));
    }
    let shown = Refusal::excerpt(text.as_bytes());
    let (given, next) = decode(text.strip_suffix('_').unwrap_or(text)).ok_or_else(|| {
        Failure::bad(format!(
            "the offset {shown:?} is neither a whole number from 0 nor an earlier answer's next"
        ))
    })?;
    if given != check(topic) {
        return Err(Failure::bad(format!(
            "the offset {shown:?} is of another topic, or of one with this name that was deleted"
        )));
    }
    let mut next = check_positions(topic, next)?;
    if let Some(partition) = partition {
        next.retain(|&(other, _)| other == partition);
        if next.is_empty() {
            let why = format!("the offset {shown:?} has no position in partition {partition}");
            return Err(Failure::bad(why));
        }
    }
    Ok(Offset::Cursor(
        next,
        partition.is_some() || text.ends_with('_'),
    ))
}

fn decode(text: &str) -> Option<(u32, Vec<Position>)> {
    let mut parts = text.strip_prefix('t')?.split('_');
    let check = u32::from_str_radix(parts.next()?, 16).ok()?;
    let positions = parts.map(|part| {
        let (partition, offset) = part.split_once('-')?;
        let partition = u32::from_str_radix(partition, 16).ok()?;
        Some((partition, u64::from_str_radix(offset, 16).ok()?))
    });
    Some((check, positions.collect::<Option<_>>()?))
}

/// Users keep cursors, so every release must compute this alike.
fn check(topic: &StoredTopic) -> u32 {
    let mut hasher = SipHasher13::new();
    hasher.write(&topic.incarnation.0.to_le_bytes());
    hasher.write(topic.id.as_bytes());
    hasher.finish() as u32
}

#[cfg(test)]
mod tests {
    use trefoil_adapter::model::{DurableSettings, Incarnation, TopicId};

    use super::*;

    #[test]
    fn fuzz_cursors() {
        let settings = DurableSettings::default().partitions(20);
        let topic = StoredTopic::durable(&TopicId::plain(b"t").unwrap(), Incarnation(7), settings);
        let samples = [encode(&topic, &[(0, 41), (19, u64::MAX)]), "41".to_owned()];
        trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &samples, |input| {
            let parsed = offset(&topic, &String::from_utf8_lossy(input), None);
            if let Ok(Offset::Cursor(next, _)) = &parsed {
                assert!(next.iter().all(|&(partition, _)| partition < 20));
                let again = offset(&topic, &encode(&topic, next), None);
                assert_eq!(again.unwrap(), Offset::Cursor(next.clone(), false));
            }
            parsed.is_ok()
        });
    }
}
