//! What a client is given for a subscription, and ends it by.

use bytes::Bytes;
use trefoil_adapter::model::BrokerId;
use uuid::Uuid;

use super::sexp::list;

/// 34 bytes: `b-` and a random number for a binding, or `f-`, a broker and one for a feed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Token(pub Bytes);

impl Token {
    pub fn for_binding() -> Self {
        Self(format!("b-{}", Uuid::new_v4().simple()).into())
    }

    pub fn for_feed(broker: BrokerId) -> Self {
        Self(format!("f-{broker}{:016x}", Uuid::new_v4().as_u64_pair().1).into())
    }

    pub fn broker(&self) -> Option<BrokerId> {
        let digits = str::from_utf8(self.0.strip_prefix(b"f-")?.get(..16)?).ok()?;
        u64::from_str_radix(digits, 16).ok().map(BrokerId)
    }

    pub fn reply(&self) -> Vec<u8> {
        list(&[b"subscribe-ok", &self.0])
    }
}
