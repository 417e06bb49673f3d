//! Bodies as messages. An atom is its bytes; the header `:hop` keeps what else a body had.

use bytes::BytesMut;
use trefoil_adapter::headers;
use trefoil_adapter::model::Message;

use super::sexp::{Value, put_atom};

/// An atom's display hint, in its brackets, or [`LIST`].
const HEADER: &str = ":hop";
/// The data is the whole encoded body.
const LIST: &[u8] = b"list";

/// Gives a body's data, and adds its header if it needs one.
pub fn to_data<'a>(body: Value<'a>, encoded_headers: &mut BytesMut) -> &'a [u8] {
    let (data, mark) = match body.atom() {
        Some(data) => (data, body.split_hints().0),
        None => (body.bytes(), LIST),
    };
    if !mark.is_empty() {
        headers::put(HEADER, mark, encoded_headers);
    }
    data
}

/// Writes a message as one value, whatever its header claims: any client can set that.
pub fn put(message: &Message, out: &mut Vec<u8>) {
    let start = out.len();
    match headers::find(message.headers, HEADER) {
        None => return put_atom(message.data, out),
        Some(LIST) => out.extend_from_slice(message.data),
        Some(hints) => {
            out.extend_from_slice(hints);
            put_atom(message.data, out);
        }
    }
    if out.get(start..).and_then(Value::checked).is_none() {
        out.truncate(start);
        put_atom(message.data, out);
    }
}
