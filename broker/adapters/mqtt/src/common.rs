//! What the parts of one connection share.

use trefoil_adapter::{Client, Writer};

use super::Mqtt;
use super::dialect::Dialect;
use super::state::Session;
use super::subscriptions::Subscriptions;

pub struct Common<'a> {
    pub mqtt: &'a Mqtt,
    pub client: Client,
    pub session: Session,
    pub dialect: Dialect,
    pub writer: Writer,
    pub subscriptions: Subscriptions,
    /// What marks this client's own messages.
    pub origin: u64,
    /// Whether CONNECT asked for the session to outlast the connection.
    pub has_expiry: bool,
}
