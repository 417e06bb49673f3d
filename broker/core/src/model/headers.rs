//! Reading and building an encoded `Headers` message in place. Two of them concatenate.

use bytes::{BufMut, BytesMut};
use prost::encoding::{encode_varint, encoded_len_varint};
pub use trefoil_proto::data::headers as iter;
use trefoil_proto::data::wire::Fields;

const FIRST_FIELD: u8 = 0x0a;
const SECOND_FIELD: u8 = 0x12;

/// The users' own headers. Names that start with `:` belong to adapters.
pub fn plain(encoded: &[u8]) -> impl Iterator<Item = (&str, &[u8])> {
    iter(encoded).filter(|(name, _)| !name.starts_with(':'))
}

/// The value of the first header of this name.
#[inline]
pub fn find<'a>(encoded: &'a [u8], name: &str) -> Option<&'a [u8]> {
    trefoil_proto::data::header(encoded, name)
}

/// Appends one header.
#[inline]
pub fn put(name: &str, value: &[u8], out: &mut BytesMut) {
    let parts = [(FIRST_FIELD, name.as_bytes()), (SECOND_FIELD, value)];
    let parts = || parts.into_iter().filter(|(_, part)| !part.is_empty());
    let sizes = parts().map(|(_, part)| 1 + encoded_len_varint(part.len() as u64) + part.len());
    out.put_u8(FIRST_FIELD);
    encode_varint(sizes.sum::<usize>() as u64, out);
    for (tag, part) in parts() {
        out.put_u8(tag);
        encode_varint(part.len() as u64, out);
        out.extend_from_slice(part);
    }
}

/// Appends encoded headers, but for those of one name.
#[inline]
pub fn put_all_but(name: &str, mut encoded: &[u8], out: &mut BytesMut) {
    while let [FIRST_FIELD, rest @ ..] = encoded
        && let mut fields = Fields(rest)
        && let Some(header) = fields.bytes()
    {
        let own = header.strip_prefix(&[FIRST_FIELD]);
        if own.and_then(|own| Fields(own).bytes()) != Some(name.as_bytes()) {
            out.extend_from_slice(&encoded[..encoded.len() - fields.0.len()]);
        }
        encoded = fields.0;
    }
    out.extend_from_slice(encoded);
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use trefoil_proto::bus::Headers;

    use super::*;

    #[test]
    fn built_headers_are_what_prost_makes_and_can_be_found() {
        let all: [(&str, &[u8]); 4] = [(":via", b"x"), ("a", b""), ("", b""), ("a", &[7; 300])];
        let mut out = BytesMut::new();
        for (name, value) in all {
            put(name, value, &mut out);
        }
        assert_eq!(Headers::decode(&out[..]).unwrap().encode_to_vec(), out);
        assert_eq!(iter(&out).collect::<Vec<_>>(), all);
        assert_eq!(plain(&out).collect::<Vec<_>>(), all[1..]);
        assert_eq!((find(&out, "a"), find(&out, "b")), (Some(&b""[..]), None));
    }
}
