//! The forms that clients send, and those that they are sent.

use std::fmt::Display;

use trefoil_adapter::model::Refusal;

use super::invalid;
use super::sexp::{Value, put_atom};

pub const GREETING: &[u8] = b"(3:hop0:)(9:subscribe6:server0:0:0:0:)";
/// An error repeats the form that caused it, up to this size.
const MAX_DETAILS_BYTES: usize = 1024;
const MAX_ITEMS: usize = 6;

pub enum Form<'a> {
    Post(HopPost<'a>),
    Subscribe(Subscribe<'a>),
    Unsubscribe(&'a [u8]),
    Create {
        class: Value<'a>,
        arguments: Value<'a>,
        reply: ReplyTo<'a>,
    },
    Login {
        user: &'a [u8],
        password: &'a [u8],
    },
    /// The other end's `hop` or `error`, to which an answer could start an endless exchange.
    Remark,
}

pub struct HopPost<'a> {
    pub name: Value<'a>,
    pub body: Value<'a>,
    /// Whether it came as `retain`, which is our addition to Hop.
    pub retains: bool,
}

#[derive(Clone, Copy)]
pub struct Subscribe<'a> {
    pub filter: Value<'a>,
    pub sink: Value<'a>,
    pub name: Value<'a>,
    pub reply: ReplyTo<'a>,
}

#[derive(Clone, Copy)]
pub struct ReplyTo<'a> {
    pub sink: Value<'a>,
    pub name: Value<'a>,
}

impl<'a> Form<'a> {
    pub fn parse(value: Value<'a>) -> Result<Self, Refusal> {
        let (mut items, mut count) = ([value; MAX_ITEMS + 1], 0);
        for (slot, item) in items.iter_mut().zip(value.items().into_iter().flatten()) {
            (*slot, count) = (item, count + 1);
        }
        let [verb, first, second, third, fourth, fifth, _] = items;
        let reply = |sink, name| ReplyTo { sink, name };
        Ok(match (verb.atom().unwrap_or_default(), count) {
            (verb @ (b"post" | b"retain"), 4) => Self::Post(HopPost {
                name: first,
                body: second,
                retains: verb == b"retain",
            }),
            (b"subscribe", 6) => Self::Subscribe(Subscribe {
                filter: first,
                sink: second,
                name: third,
                reply: reply(fourth, fifth),
            }),
            (b"unsubscribe", 2) => Self::Unsubscribe(first.text()),
            (b"create", 5) => Self::Create {
                class: first,
                arguments: second,
                reply: reply(third, fourth),
            },
            (b"login", 3) => Self::Login {
                user: first.text(),
                password: second.text(),
            },
            (b"hop", 2) | (b"error", 3) => Self::Remark,
            _ => return Err(not_understood()),
        })
    }
}

pub fn not_understood() -> Refusal {
    invalid("the form is not understood")
}

/// Writes `(post name body token)`, whose name is an encoded value.
#[inline]
pub fn put_post(name: &[u8], body: impl FnOnce(&mut Vec<u8>), token: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b"(4:post");
    out.extend_from_slice(name);
    body(out);
    put_atom(token, out);
    out.push(b')');
}

/// `(post name body "")`, of two encoded values.
pub fn post(name: &[u8], body: &[u8]) -> Vec<u8> {
    [b"(4:post", name, body, b"0:)"].concat()
}

pub fn error(why: &dyn Display, form: Option<Value>) -> Vec<u8> {
    let mut out = b"(5:error".to_vec();
    put_atom(why.to_string().as_bytes(), &mut out);
    let details = form.map(Value::bytes);
    let details = details.filter(|form| form.len() <= MAX_DETAILS_BYTES);
    out.extend_from_slice(details.unwrap_or(b"0:"));
    out.push(b')');
    out
}
