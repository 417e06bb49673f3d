//! Who chose a dead letter's key. A dead letter is published in another's name, and its key may
//! pick a topic at a later death, so the earlier names travel with it.
//!
//! Anybody can write this header. That does no harm, since each name only adds a check.

use std::sync::Arc;

use bytes::BytesMut;
use trefoil_core::model::headers;

use super::DeadLetter;

pub const KEY_AUTHOR_HEADER: &str = ":keyed-by";

impl DeadLetter<'_> {
    /// Its publisher, and those in whose names it went before with the same key.
    #[cfg(feature = "network")]
    pub fn key_authors(&self) -> impl Iterator<Item = Arc<str>> {
        let earlier = self.earlier_key_authors();
        let earlier = earlier.map(|name| String::from_utf8_lossy(name).into());
        earlier.chain([self.publisher.clone()])
    }

    /// Appends the header that names its publisher, if `sender` would otherwise hide that name.
    pub fn put_key_author(&self, sender: &Arc<str>, out: &mut BytesMut) {
        let name = self.publisher.as_bytes();
        if self.publisher != sender && self.earlier_key_authors().all(|it| it != name) {
            headers::put(KEY_AUTHOR_HEADER, name, out);
        }
    }

    fn earlier_key_authors(&self) -> impl Iterator<Item = &[u8]> {
        let all = headers::iter(self.message.headers);
        all.filter_map(|(name, value)| (name == KEY_AUTHOR_HEADER).then_some(value))
    }
}
