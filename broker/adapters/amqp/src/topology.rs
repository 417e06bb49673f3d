//! The methods of the classes exchange and queue.

use amq_protocol::protocol::{exchange, queue};
use amq_protocol::types::ShortString;
use futures_util::FutureExt;
use trefoil_adapter::queues::{
    ExchangeKind, ExchangeSettings, MAX_TTL_MS, Outcome, QueueSettings, Session,
};

use super::arguments::{argument, as_integer, as_text, refuse_all, refuse_others};
use super::call::{Completion, not_for_servers, then};
use super::channels::Channel;
use super::content::count;
use super::exception::{Exception, NOT_FOUND, NOT_IMPLEMENTED, PRECONDITION_FAILED};
use super::frame::method;

const QUEUE_ARGUMENTS: [&str; 14] = [
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-delivery-limit",
    "x-message-ttl",
    "x-queue-type",
    // These only say where and how RabbitMQ keeps a queue, which no client can see.
    "x-ha-policy",
    "x-max-in-memory-bytes",
    "x-max-in-memory-length",
    "x-queue-leader-locator",
    "x-queue-master-locator",
    "x-queue-mode",
    "x-queue-version",
    "x-quorum-initial-group-size",
    "x-quorum-target-group-size",
];

pub fn exchange(
    session: &Session,
    method: exchange::AMQPMethod,
) -> Result<Outcome<Completion>, Exception> {
    use exchange::AMQPMethod::*;
    Ok(match method {
        Declare(declare) => {
            let name = declare.exchange.as_str();
            let declared = match declare.passive {
                true => std::future::ready(session.inspect_exchange(name)).boxed(),
                false => session.declare_exchange(name, exchange_settings(&declare)?),
            };
            let done = Completion::unless(declare.nowait, method!(Exchange.exchange.DeclareOk {}));
            then(declared, |()| done)
        }
        Delete(delete) => {
            let deleted = session.delete_exchange(delete.exchange.as_str(), delete.if_unused);
            let done = Completion::unless(delete.nowait, method!(Exchange.exchange.DeleteOk {}));
            then(deleted, |()| done)
        }
        Bind(_) | Unbind(_) => return Err(NOT_IMPLEMENTED.because("bindings between exchanges")),
        _ => return Err(not_for_servers()),
    })
}

fn exchange_settings(declare: &exchange::Declare) -> Result<ExchangeSettings, Exception> {
    refuse_others(&declare.arguments, &[])?;
    let name = declare.kind.as_str();
    let kind = ExchangeKind::parse(name).ok_or_else(|| match name {
        "headers" => NOT_IMPLEMENTED.because("exchanges of type headers"),
        _ => PRECONDITION_FAILED.because(format_args!("unknown exchange type {name:?}")),
    })?;
    Ok(ExchangeSettings {
        kind,
        durable: declare.durable,
        auto_delete: declare.auto_delete,
        internal: declare.internal,
    })
}

pub fn queue(
    session: &Session,
    channel: &Channel,
    method: queue::AMQPMethod,
) -> Result<Outcome<Completion>, Exception> {
    use queue::AMQPMethod::*;
    Ok(match method {
        Declare(declare) => {
            let declared = match declare.passive {
                true => session.inspect_queue(queue_name(channel, &declare.queue)?),
                false => session.declare_queue(declare.queue.as_str(), queue_settings(&declare)?),
            };
            let nowait = declare.nowait;
            then(declared, move |status| Completion::Declared {
                status,
                nowait,
            })
        }
        Bind(bind) => {
            refuse_all(&bind.arguments)?;
            let (queue, key) = binding(channel, &bind.queue, &bind.routing_key)?;
            let done = Completion::unless(bind.nowait, method!(Queue.queue.BindOk {}));
            then(session.bind(queue, bind.exchange.as_str(), key), |()| done)
        }
        Unbind(unbind) => {
            refuse_all(&unbind.arguments)?;
            let (queue, key) = binding(channel, &unbind.queue, &unbind.routing_key)?;
            let done = Completion::Reply(Some(method!(Queue.queue.UnbindOk {})));
            then(session.unbind(queue, unbind.exchange.as_str(), key), |()| {
                done
            })
        }
        Purge(queue::Purge { queue, nowait }) => then(
            session.purge(queue_name(channel, &queue)?),
            move |messages| {
                let message_count = count(messages);
                Completion::unless(nowait, method!(Queue.queue.PurgeOk { message_count }))
            },
        ),
        Delete(delete) => {
            let (queue, nowait) = (queue_name(channel, &delete.queue)?, delete.nowait);
            let deleted = session.delete_queue(queue, delete.if_unused, delete.if_empty);
            then(deleted, move |messages| {
                let message_count = count(messages);
                Completion::unless(nowait, method!(Queue.queue.DeleteOk { message_count }))
            })
        }
        _ => return Err(not_for_servers()),
    })
}

/// An empty name means the channel's last declared queue.
pub fn queue_name<'a>(channel: &'a Channel, name: &'a ShortString) -> Result<&'a str, Exception> {
    match name.is_empty() {
        true => (channel.last_queue.as_deref())
            .ok_or_else(|| NOT_FOUND.because("no previously declared queue")),
        false => Ok(name.as_str()),
    }
}

/// With no name and no key, both are the last declared queue's name.
fn binding<'a>(
    channel: &'a Channel,
    name: &'a ShortString,
    key: &'a ShortString,
) -> Result<(&'a str, &'a [u8]), Exception> {
    let queue = queue_name(channel, name)?;
    let key = match name.is_empty() && key.is_empty() {
        true => queue,
        false => key.as_str(),
    };
    Ok((queue, key.as_bytes()))
}

fn queue_settings(declare: &queue::Declare) -> Result<QueueSettings, Exception> {
    let all = &declare.arguments;
    refuse_others(all, &QUEUE_ARGUMENTS)?;
    let as_ttl = |value: &_| {
        u64::try_from(as_integer(value)?)
            .ok()
            .filter(|&ttl| ttl <= MAX_TTL_MS)
    };
    let text = |name| argument(all, name, "a string", as_text);
    Ok(QueueSettings {
        durable: declare.durable,
        exclusive: declare.exclusive,
        auto_delete: declare.auto_delete,
        queue_type: text("x-queue-type")?,
        dead_letter_exchange: text("x-dead-letter-exchange")?,
        dead_letter_key: text("x-dead-letter-routing-key")?.map(String::into_bytes),
        message_ttl_ms: argument(all, "x-message-ttl", "from 0 ms to ten years", as_ttl)?,
        // A negative limit is none.
        delivery_limit: argument(all, "x-delivery-limit", "an integer", as_integer)?
            .and_then(|limit| limit.try_into().ok()),
    })
}
