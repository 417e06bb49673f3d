//! The methods of the classes exchange and queue.

use amq_protocol::protocol::{exchange, queue};
use amq_protocol::types::{AMQPValue, ShortString};
use futures_util::FutureExt;
use trefoil_adapter::queues::{
    ExchangeKind, ExchangeSettings, MAX_TTL_MS, Outcome, Overflow, QueueSession, QueueSettings,
};

use super::arguments::{argument, choice, integer, terms, text};
use super::call::{Completion, not_for_servers, then};
use super::channels::Channel;
use super::content::count;
use super::exception::{Exception, NOT_FOUND, PRECONDITION_FAILED};
use super::frame::method;

pub fn exchange(
    session: &QueueSession,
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
        Bind(bind) => {
            let terms = terms(
                bind.source.as_str(),
                bind.routing_key.as_str().as_bytes(),
                &bind.arguments,
            );
            let done = Completion::unless(bind.nowait, method!(Exchange.exchange.BindOk {}));
            then(session.link(bind.destination.as_str(), terms), |()| done)
        }
        Unbind(unbind) => {
            let terms = terms(
                unbind.source.as_str(),
                unbind.routing_key.as_str().as_bytes(),
                &unbind.arguments,
            );
            let done = Completion::unless(unbind.nowait, method!(Exchange.exchange.UnbindOk {}));
            then(session.unlink(unbind.destination.as_str(), terms), |()| {
                done
            })
        }
        _ => return Err(not_for_servers()),
    })
}

fn exchange_settings(declare: &exchange::Declare) -> Result<ExchangeSettings, Exception> {
    let (all, delayed) = (
        &declare.arguments,
        declare.kind.as_str() == "x-delayed-message",
    );
    let name = match delayed {
        true => text(all, "x-delayed-type")?.ok_or_else(|| {
            PRECONDITION_FAILED.because("a delayed exchange needs the argument x-delayed-type")
        })?,
        false => declare.kind.to_string(),
    };
    let kind = ExchangeKind::parse(&name).ok_or_else(|| {
        PRECONDITION_FAILED.because(format_args!("unknown exchange type {name:?}"))
    })?;
    Ok(ExchangeSettings {
        kind,
        durable: declare.durable,
        auto_delete: declare.auto_delete,
        internal: declare.internal,
        alternate: text(all, "alternate-exchange")?,
        delayed,
    })
}

pub fn queue(
    session: &QueueSession,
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
            let (queue, key) = binding(channel, &bind.queue, &bind.routing_key)?;
            let done = Completion::unless(bind.nowait, method!(Queue.queue.BindOk {}));
            then(
                session.bind(queue, terms(bind.exchange.as_str(), key, &bind.arguments)),
                |()| done,
            )
        }
        Unbind(unbind) => {
            let (queue, key) = binding(channel, &unbind.queue, &unbind.routing_key)?;
            let done = Completion::Reply(Some(method!(Queue.queue.UnbindOk {})));
            let terms = terms(unbind.exchange.as_str(), key, &unbind.arguments);
            then(session.unbind(queue, terms, false), |()| done)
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
    let overflows = [
        ("drop-head", Overflow::DropHead),
        ("reject-publish", Overflow::RejectPublish),
        ("reject-publish-dlx", Overflow::RejectPublishDlx),
    ];
    let strategies = [("at-most-once", false), ("at-least-once", true)];
    let limit = |name| integer(all, name, 0..=i64::MAX as u64);
    Ok(QueueSettings {
        durable: declare.durable,
        exclusive: declare.exclusive,
        auto_delete: declare.auto_delete,
        queue_type: text(all, "x-queue-type")?,
        dead_letter_exchange: text(all, "x-dead-letter-exchange")?,
        dead_letter_key: text(all, "x-dead-letter-routing-key")?.map(String::into_bytes),
        message_ttl_ms: integer(all, "x-message-ttl", 0..=MAX_TTL_MS)?,
        // A negative limit is none.
        delivery_limit: integer(all, "x-delivery-limit", i64::MIN..=i64::MAX)?
            .and_then(|limit| limit.try_into().ok()),
        expires_ms: integer(all, "x-expires", 1..=MAX_TTL_MS)?,
        max_messages: limit("x-max-length")?,
        max_bytes: limit("x-max-length-bytes")?,
        overflow: choice(all, "x-overflow", &overflows)?.unwrap_or_default(),
        max_priority: integer(all, "x-max-priority", 0..=u8::MAX)?.unwrap_or(0),
        single_consumer: argument(
            all,
            "x-single-active-consumer",
            "a boolean",
            AMQPValue::as_bool,
        )?
        .unwrap_or(false),
        keeps_unroutable_dead: choice(all, "x-dead-letter-strategy", &strategies)?.unwrap_or(false),
    })
}
