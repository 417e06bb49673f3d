//! What the parts of one connection share.

use std::net::SocketAddr;
use std::sync::Arc;

use trefoil_adapter::{Client, Writer};

use super::Mqtt;
use super::dialect::Dialect;
use super::fault::Fault;
use super::state::Session;
use super::subscriptions::Subscriptions;
use crate::fault::code;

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
    /// Its client id and address, for the log.
    pub who: (Arc<str>, Option<SocketAddr>),
}

impl Common<'_> {
    pub fn log(&self, what: &str, fault: &Fault) {
        let hub = &self.mqtt.backend.hub;
        if let code::MALFORMED | code::PROTOCOL_ERROR | code::TOO_LARGE = fault.code {
            hub.count_bad_request(fault.code == code::TOO_LARGE);
        }
        hub.log_closing(what, Some(&self.who.0), self.who.1, &fault.reason);
    }
}
