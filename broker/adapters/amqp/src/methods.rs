//! The methods of the classes connection, channel, basic and confirm, other than for publishing
//! and acknowledging.

use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection};
use amq_protocol::types::ShortString;
use trefoil_adapter::queues::{ConsumeOptions, Outcome, REPLY_TO, Verdict};

use super::arguments::integer;
use super::call::{Completion, InProgress, after, at_once, not_for_servers, reply, then};
use super::channels::Channels;
use super::content::count;
use super::exception::{
    CHANNEL_ERROR, Exception, NOT_ALLOWED, NOT_IMPLEMENTED, PRECONDITION_FAILED, SYNTAX_ERROR,
};
use super::frame::{self, Frame, Settle, method, put_method};
use super::handshake::HangUp;
use super::topology::queue_name;

/// For one connection.
const MAX_CONSUMERS: usize = 4096;

impl Channels<'_> {
    fn start(&mut self, frame: &Frame, outcome: Outcome<Completion>) {
        self.call = Some(InProgress {
            channel: frame.channel,
            method: frame.method_id(),
            outcome,
        });
    }

    pub fn serve_connection_method(&mut self, frame: &Frame) -> Result<(), Exception> {
        let outcome = match frame.parse_method()? {
            AMQPClass::Connection(connection::AMQPMethod::Close(_)) => {
                self.tell();
                let channels = self.open.drain(..);
                let mut all: Vec<_> = channels
                    .flat_map(|(_, mut it)| it.consumers.close())
                    .collect();
                all.push(self.session.close());
                after(all, Completion::Closed)
            }
            AMQPClass::Connection(connection::AMQPMethod::UpdateSecret(_)) => {
                reply(method!(Connection.connection.UpdateSecretOk {}))
            }
            AMQPClass::Connection(_) => return Err(not_for_servers()),
            _ => return Err(CHANNEL_ERROR.because("channel 0 is for the connection's methods")),
        };
        self.start(frame, outcome);
        Ok(())
    }

    pub fn serve_channel_method(&mut self, frame: &Frame) -> Result<(), Exception> {
        let number = frame.channel;
        // The library drops this argument.
        if let Some((frame::QOS, mut arguments)) = frame.method()
            && arguments.array().is_some_and(|size| size != [0; 4])
        {
            return Err(NOT_IMPLEMENTED.because("prefetch_size!=0"));
        }
        let Some(channel) = self.open.get_mut(&number) else {
            return Ok(());
        };
        let outcome = match frame.parse_method()? {
            AMQPClass::Channel(channel::AMQPMethod::Open(_)) => {
                return Err(CHANNEL_ERROR.because("second 'channel.open' seen"));
            }
            AMQPClass::Channel(channel::AMQPMethod::Flow(channel::Flow { active })) => {
                channel.consumers.is_paused = !active;
                reply(method!(Channel.channel.FlowOk { active }))
            }
            AMQPClass::Channel(channel::AMQPMethod::Close(_)) => {
                let clean_ups = channel.consumers.close();
                self.open.swap_remove(&number);
                after(
                    clean_ups,
                    Completion::Reply(Some(method!(Channel.channel.CloseOk {}))),
                )
            }
            AMQPClass::Channel(channel::AMQPMethod::CloseOk(_)) => return Ok(()),
            AMQPClass::Confirm(_) if channel.transaction.is_some() => {
                return Err(PRECONDITION_FAILED.because("cannot switch from tx to confirm mode"));
            }
            AMQPClass::Confirm(confirm::AMQPMethod::Select(confirm::Select { nowait })) => {
                channel.confirms.select();
                at_once(Completion::unless(
                    nowait,
                    method!(Confirm.confirm.SelectOk {}),
                ))
            }
            AMQPClass::Access(_) => reply(method!(Access.access.RequestOk {})),
            AMQPClass::Exchange(method) => super::topology::exchange(&self.session, method)?,
            AMQPClass::Queue(method) => super::topology::queue(&self.session, channel, method)?,
            AMQPClass::Basic(method) => self.basic(number, method)?,
            AMQPClass::Tx(method) => return self.serve_transaction(number, &method),
            _ => return Err(not_for_servers()),
        };
        self.start(frame, outcome);
        Ok(())
    }

    fn basic(
        &mut self,
        number: u16,
        method: basic::AMQPMethod,
    ) -> Result<Outcome<Completion>, Exception> {
        use basic::AMQPMethod::*;
        let is_full = self.consumer_count() >= MAX_CONSUMERS;
        let channel = self.open.get_mut(&number).ok_or_else(not_for_servers)?;
        let consumers = &mut channel.consumers;
        Ok(match method {
            Qos(qos) => {
                match qos.global {
                    true => consumers.shared_prefetch = qos.prefetch_count,
                    false => consumers.prefetch = qos.prefetch_count,
                }
                if !qos.global && self.terms.revises_prefetch {
                    consumers.revise_prefetch();
                }
                reply(method!(Basic.basic.QosOk {}))
            }
            // It could not be written in the answer.
            Consume(basic::Consume { consumer_tag, .. })
            | Cancel(basic::Cancel { consumer_tag, .. })
                if consumer_tag.as_str().contains('\0') =>
            {
                return Err(SYNTAX_ERROR.because("a consumer tag has a zero byte"));
            }
            Consume(_) if is_full => {
                let why =
                    format!("the limit of {MAX_CONSUMERS} consumers for one connection is reached");
                return Err(NOT_ALLOWED.because(why));
            }
            Consume(basic::Consume { consumer_tag, .. }) if consumers.has_tag(&consumer_tag) => {
                let why = format!("attempt to reuse consumer tag {:?}", consumer_tag.as_str());
                return Err(NOT_ALLOWED.because(why));
            }

            Consume(mut consume) => {
                if consume.consumer_tag.is_empty() {
                    let tag = format!("amq.ctag-{}", uuid::Uuid::new_v4().simple());
                    consume.consumer_tag = tag.into();
                }
                let options = ConsumeOptions {
                    acknowledges: !consume.no_ack,
                    exclusive: consume.exclusive,
                    priority: integer(&consume.arguments, "x-priority", i32::MIN..=i32::MAX)?
                        .unwrap_or(0),
                };
                let started = match queue_name(channel, &consume.queue)? {
                    REPLY_TO if options.acknowledges => {
                        return Err(
                            PRECONDITION_FAILED.because("reply consumer cannot acknowledge")
                        );
                    }
                    REPLY_TO if channel.consumers.reply_address().is_some() => {
                        return Err(PRECONDITION_FAILED.because("reply consumer already set"));
                    }
                    REPLY_TO => self.session.consume_replies(),
                    queue => self.session.consume(queue, options),
                };
                then(started, |consumer| Completion::Consuming(consumer, consume))
            }
            Cancel(basic::Cancel {
                consumer_tag,
                nowait,
            }) => {
                let clean_up = Vec::from_iter(consumers.cancel(&consumer_tag));
                after(
                    clean_up,
                    Completion::unless(nowait, method!(Basic.basic.CancelOk { consumer_tag })),
                )
            }
            // Some clients answer the server's cancel.
            CancelOk(_) => at_once(Completion::Reply(None)),
            Get(get) => {
                let (queue, acknowledges) = (queue_name(channel, &get.queue)?, !get.no_ack);
                let earlier = channel.consumers.getter(queue, acknowledges);
                let got = self.session.get(queue, acknowledges, earlier);
                then(got, move |got| Completion::Got { got, acknowledges })
            }
            Recover(basic::Recover { requeue: true })
            | RecoverAsync(basic::RecoverAsync { requeue: true }) => {
                consumers.settle(Settle {
                    tag: 0,
                    multiple: true,
                    verdict: Verdict::Requeue,
                });
                consumers.tell_queues();
                let nowait = matches!(method, RecoverAsync(_));
                at_once(Completion::unless(
                    nowait,
                    method!(Basic.basic.RecoverOk {}),
                ))
            }
            Recover(_) | RecoverAsync(_) => return Err(NOT_IMPLEMENTED.because("requeue=false")),
            _ => return Err(not_for_servers()),
        })
    }

    pub fn finish_call(&mut self, number: u16, done: Completion) {
        let answer = match (done, self.open.get_mut(&number)) {
            (Completion::Closed, _) => {
                self.ending.get_or_insert(HangUp::Quiet);
                Some(method!(Connection.connection.CloseOk {}))
            }
            (Completion::Reply(answer), _) => answer,
            // An exception has ended the channel meanwhile.
            (_, None) => None,
            (Completion::Rooms(rooms), Some(channel)) => {
                channel.prepared.rooms = rooms;
                None
            }
            (Completion::Copied(any), Some(channel)) => {
                channel.prepared.copied = Some(any);
                None
            }
            (Completion::Declared { status, nowait }, Some(channel)) => {
                channel.last_queue = Some(status.name.to_string());
                (!nowait).then(|| {
                    method!(Queue.queue.DeclareOk {
                        queue: ShortString::truncated(&*status.name),
                        message_count: count(status.messages),
                        consumer_count: status.consumers,
                    })
                })
            }
            (Completion::Consuming(consumer, asked), Some(channel)) => {
                let consumer_tag = asked.consumer_tag;
                (channel.consumers).add(consumer_tag.clone(), consumer, !asked.no_ack);
                (!asked.nowait).then_some(method!(Basic.basic.ConsumeOk { consumer_tag }))
            }
            (Completion::Got { got, acknowledges }, Some(channel)) => match got {
                Some(got) => {
                    (channel.consumers).deliver_got(number, got, acknowledges, &mut self.out);
                    None
                }
                None => Some(method!(Basic.basic.GetEmpty {})),
            },
        };
        if let Some(answer) = answer {
            put_method(number, answer, self.out.tail());
        }
    }
}
