//! Transactions, as far as RabbitMQ's go: publishes and acknowledgements take effect with the
//! commit, whose answer says that they are stored. A commit that fails may have done some of them.

use amq_protocol::protocol::tx;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use trefoil_adapter::model::Batch;

use super::call::{Completion, InProgress, not_for_servers, then};
use super::channels::Channels;
use super::content::put_header;
use super::exception::{Exception, MethodId, PRECONDITION_FAILED};
use super::fields::put_short_string;
use super::frame::{self, method, put_method};
use super::partial::Incoming;

const COMMIT: MethodId = (90, 20);
/// A batch ends with the message that passes this, since one write to storage has a limit.
const BATCH_BYTES: usize = 1 << 20;

/// The frames of the messages that wait for the commit, each with its body in one.
#[derive(Default)]
pub struct Transaction(BytesMut);

/// Those that a commit has yet to publish.
pub struct Commit {
    channel: u16,
    frames: Bytes,
}

impl Transaction {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    fn add(
        &mut self,
        channel: u16,
        Incoming {
            publish,
            list,
            body,
            ..
        }: &Incoming,
    ) {
        frame::put_arguments(channel, frame::PUBLISH, &mut self.0, |out| {
            out.put_u16(0);
            put_short_string(publish.exchange, out);
            put_short_string(publish.routing_key, out);
            out.put_u8(publish.mandatory.into());
        });
        put_header(channel, body.len(), &mut self.0, |out| {
            out.extend_from_slice(list)
        });
        if !body.is_empty() {
            frame::put_frame(frame::BODY, channel, &mut self.0, |out| {
                out.extend_from_slice(body)
            });
        }
    }
}

impl Commit {
    pub fn size(&self) -> usize {
        self.frames.len()
    }
}

impl Channels<'_> {
    pub fn is_transactional(&self, number: u16) -> bool {
        self.open
            .get(&number)
            .is_some_and(|it| it.transaction.is_some())
    }

    pub fn serve_transaction(
        &mut self,
        number: u16,
        method: &tx::AMQPMethod,
    ) -> Result<(), Exception> {
        use tx::AMQPMethod::{Rollback, Select};
        let channel = &mut self.open[&number];
        let answer = match (method, &mut channel.transaction) {
            (Select(_), _) if channel.confirms.is_selected() => {
                return Err(PRECONDITION_FAILED.because("cannot switch from confirm to tx mode"));
            }
            (Select(_), transaction) => {
                transaction.get_or_insert_default();
                method!(Tx.tx.SelectOk {})
            }
            (tx::AMQPMethod::Commit(_), Some(Transaction(frames))) => {
                self.commit = Some(Commit {
                    channel: number,
                    frames: std::mem::take(frames).freeze(),
                });
                return Ok(());
            }
            (Rollback(_), Some(transaction)) => {
                *transaction = Transaction::default();
                channel.consumers.roll_back();
                method!(Tx.tx.RollbackOk {})
            }
            (tx::AMQPMethod::Commit(_) | Rollback(_), None) => {
                return Err(PRECONDITION_FAILED.because("channel is not transactional"));
            }
            _ => return Err(not_for_servers()),
        };
        put_method(number, answer, self.out.tail());
        Ok(())
    }

    /// Checks the first few messages, keeps them for the commit, and says how many they were.
    pub fn hold_back(&mut self, number: u16, messages: &[Incoming]) -> Result<usize, Exception> {
        let count = self.plan(number, messages)?.count().max(1);
        let transaction = self.open[&number].transaction.get_or_insert_default();
        messages[..count]
            .iter()
            .for_each(|it| transaction.add(number, it));
        Ok(count)
    }

    /// Answers whether no commit waits for its messages. The acknowledgements come after those,
    /// so that a failure cannot lose a message that was being passed on.
    pub fn go_on_committing(&mut self) -> bool {
        while let Some(Commit { channel, frames }) = &self.commit {
            let (number, frames) = (*channel, frames.clone());
            let Some(channel) = self.open.get_mut(&number).filter(|_| self.ending.is_none()) else {
                break;
            };
            if frames.is_empty() {
                if !channel.confirms.is_idle() {
                    return false;
                }
                let settling = try_join_all(channel.consumers.commit()).boxed();
                let outcome = then(settling, |_| {
                    Completion::Reply(Some(method!(Tx.tx.CommitOk {})))
                });
                (self.call, self.has_new_call) = (
                    Some(InProgress {
                        channel: number,
                        method: COMMIT,
                        outcome,
                    }),
                    true,
                );
                break;
            }
            let mut rest = &frames[..];
            let all = std::iter::from_fn(|| {
                (frames.len() - rest.len() < BATCH_BYTES)
                    .then(|| Incoming::take(number, &mut rest))?
            });
            let messages = Vec::from_iter(all.take(Batch::MAX_MESSAGES));
            let count = self.publish(number, &frames, &messages);
            if let (Some(commit), Some(last)) = (&mut self.commit, messages[..count].last()) {
                commit.frames.advance(frames.len() - last.rest);
            }
            if count < messages.len() {
                return false;
            }
        }
        self.commit = None;
        true
    }
}
