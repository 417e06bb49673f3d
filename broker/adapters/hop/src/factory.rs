//! The node `factory`, which makes queues and exchanges.

use trefoil_adapter::model::{Principal, Refusal, TopicId};
use trefoil_adapter::queues::{self, ExchangeKind, ExchangeSettings, QueueSettings, VirtualHost};

use super::Hop;
use super::nodes::NamedNode;
use super::sexp::{Value, list};

const CLASS_NOT_FOUND: [&[u8]; 2] = [b"factory", b"class-not-found"];
const BAD_ARGUMENT: [&[u8]; 2] = [b"constructor", b"bad-arg"];
const CLASS_MISMATCH: [&[u8]; 2] = [b"constructor", b"class-mismatch"];
const BIND_FAILED: [&[u8]; 2] = [b"constructor", b"bind-failed"];
const NOT_ALLOWED: [&[u8]; 2] = [b"constructor", b"not-allowed"];

/// Carries out a `create`, and gives the reply.
pub async fn create(hop: &Hop, who: &Principal, class: Value<'_>, arguments: Value<'_>) -> Vec<u8> {
    match make(hop, who, class, arguments).await {
        Ok(name) => list(&[b"create-ok", name.as_bytes()]),
        Err(why) => [b"(13:create-failed", &list(&why)[..], b")"].concat(),
    }
}

fn only_name(arguments: Value<'_>) -> Option<&str> {
    let mut items = arguments.items()?;
    let name = items.next()?.atom()?;
    (items.next().is_none() && TopicId::plain(name).is_ok()).then_some(str::from_utf8(name).ok()?)
}

async fn make<'a>(
    hop: &Hop,
    principal: &Principal,
    class: Value<'_>,
    arguments: Value<'a>,
) -> Result<&'a str, [&'static [u8]; 2]> {
    let kind = match class.text() {
        b"queue" => None,
        b"fanout" => Some(ExchangeKind::Fanout),
        b"direct" => Some(ExchangeKind::Direct),
        _ => return Err(CLASS_NOT_FOUND),
    };
    let name = only_name(arguments).ok_or(BAD_ARGUMENT)?;
    if VirtualHost::ROOT.queue_topic(name).is_err() {
        return Err(BAD_ARGUMENT);
    }
    // An AMQP client may have made it with other settings, which Hop has no words for.
    let existing = || match (hop.node(principal, name.as_bytes()), kind) {
        (None | Some(NamedNode::Topic(_)), _) => None,
        (Some(NamedNode::Queue(_)), None) | (Some(NamedNode::Meta), Some(ExchangeKind::Direct)) => {
            Some(Ok(name))
        }
        (Some(NamedNode::Exchange(found)), Some(kind)) if found.settings.kind == kind => {
            Some(Ok(name))
        }
        _ => Some(Err(CLASS_MISMATCH)),
    };
    if let Some(outcome) = existing() {
        return outcome;
    }
    let session = hop
        .backend
        .queues
        .session(VirtualHost::ROOT, principal.clone());
    let made = match kind {
        None => (session.declare_queue(name, QueueSettings::default()).await).map(drop),
        Some(kind) => {
            let settings = ExchangeSettings {
                kind,
                ..ExchangeSettings::default()
            };
            session.declare_exchange(name, settings).await
        }
    };
    made.map(|()| name).or_else(|error| {
        tracing::debug!("a Hop client cannot create {name:?}: {error}");
        match error {
            queues::Error::Core(Refusal::Forbidden(_)) => Err(NOT_ALLOWED),
            _ => existing().unwrap_or(Err(BIND_FAILED)),
        }
    })
}
