//! What a message may say of itself besides its data, key and headers. Each is a header with a
//! reserved name, so it passes through every broker, log and copy that headers do.

/// The value is null, and not merely empty. In a compacted topic this deletes the key.
pub const NULL: &str = ":null";
/// The key is empty, and not absent.
pub const EMPTY_KEY: &str = ":empty-key";
/// The value of the header that follows is null, and not merely empty.
pub const NULL_HEADER: &str = ":null-header";
/// When its writer says that it was made, in decimal Unix nanoseconds.
pub const CREATED: &str = ":created";
/// Its topic is to keep it for later subscribers, or, if it is empty, to keep none.
pub const RETAIN: &str = ":retain";
/// Work queues hold it back for so many decimal milliseconds from when it is stored.
pub const DELAY: &str = ":delay";
/// The longest delay or time to live: ten years.
pub const MAX_MILLIS: u64 = 315_360_000_000;

/// The value of [`DELAY`] for this time, or for the longest.
pub fn delay_text(time: std::time::Duration) -> String {
    time.as_nanos()
        .div_ceil(1_000_000)
        .min(MAX_MILLIS.into())
        .to_string()
}

/// Its decimal priority, in a queue that has priorities.
pub const PRIORITY: &str = ":priority";
/// It is not new, but what its topic had retained. Like the next, it is shown as a header.
pub const RETAINED: &str = ":retained";
/// The topic that it was published on, if it is a copy.
pub const SOURCE: &str = ":topic";

/// Whether these encoded headers have one of this name.
pub fn has(headers: &[u8], name: &str) -> bool {
    super::header(headers, name).is_some()
}

/// The writer's timestamp in these encoded headers.
pub fn created(headers: &[u8]) -> Option<i64> {
    let text = super::header(headers, CREATED)?;
    str::from_utf8(text).ok()?.parse().ok()
}

/// The headers that are not attributes, each with its value or null.
pub fn others(headers: &[u8]) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
    let mut is_null = false;
    super::headers(headers).filter_map(move |(name, value)| {
        let has_value = !std::mem::replace(&mut is_null, name == NULL_HEADER);
        let is_attribute = [NULL, EMPTY_KEY, NULL_HEADER, CREATED, RETAIN].contains(&name);
        (!is_attribute).then_some((name, has_value.then_some(value)))
    })
}
