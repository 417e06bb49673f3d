//! A table's rows as keyed records.

use std::sync::LazyLock;

use bytes::Bytes;
use prost::Message as _;
use trefoil_log::{Message, Records, RecordsBuilder};
use trefoil_proto::bus::{Header, Headers};
use trefoil_proto::data::attributes::NULL;

/// The records that set and remove these rows. One without a key changes nothing.
pub(crate) fn records<'a>(edits: impl Iterator<Item = (&'a Bytes, Option<&'a Bytes>)>) -> Records {
    static NULL_HEADERS: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let all = vec![Header {
            name: NULL.into(),
            value: Bytes::new(),
        }];
        Headers { all }.encode_to_vec()
    });
    let mut records = RecordsBuilder::default();
    for (key, value) in edits.filter(|(key, _)| !key.is_empty()) {
        let (data, headers) = value.map_or((&[][..], &NULL_HEADERS[..]), |data| (data, &[]));
        records.push(&Message { data, key, headers });
    }
    records.finish()
}
