//! The acknowledgements that a publisher is owed. The core answers in any order, and these go out
//! in the order of the packets.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};
use trefoil_adapter::Hub;
use trefoil_adapter::model::{Refusal, Set};
use trefoil_adapter::stored::Pending;

use super::common::Common;
use super::fault::{Fault, code};
use super::state::Session;
use super::wire::kind;

/// With this many owed, publishes wait.
const MAX_OWED: usize = 16 * 1024;

/// Version 3 can refuse only by closing. While storage is out of reach a new connection would fare
/// no better, so this one keeps its deliveries and its messages at QoS 0: until storage is back, or
/// for this long if it cannot be seen to be away.
const CLOSING_DELAY: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub enum PublishOutcome {
    Unknown,
    Code(u8),
    Refused(Box<Fault>),
    /// Refused for now. That is not worth closing for at QoS 0, nor at once in version 3.
    Unavailable(Box<Fault>),
}

impl From<Refusal> for PublishOutcome {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoSubscribers(_) => Self::Code(code::NO_MATCHING_SUBSCRIBERS),
            Refusal::Unavailable(_) => Self::Unavailable(Box::new(refusal.into())),
            refusal => Self::Refused(Box::new(refusal.into())),
        }
    }
}

struct OwedAck {
    /// The acknowledgement's first byte. DISCONNECT is for a refusal at QoS 0.
    first: u8,
    packet_id: u16,
    outcome: PublishOutcome,
}

#[derive(Default)]
pub struct Receipts {
    owed: VecDeque<OwedAck>,
    /// How many have left `owed`. A receipt's request to the core is its number, from 1.
    gone: u64,
    /// The ids of QoS 2 publishes whose outcome is unknown.
    unsettled: Set<u16>,
    /// How many QoS 2 publishes of this connection wait for PUBREL.
    unreleased: usize,
    /// Acknowledgements that wait until the session has stored what they say.
    syncing: Option<(Pending<()>, BytesMut)>,
    /// A refusal that will close the connection, and the wait for that.
    closing: Option<(Box<Fault>, BoxFuture<'static, ()>)>,
}

impl Receipts {
    pub fn is_empty(&self) -> bool {
        self.owed.is_empty() && self.syncing.is_none()
    }

    pub fn is_full(&self) -> bool {
        self.owed.len() >= MAX_OWED
    }

    pub fn next_request(&self) -> u64 {
        self.gone + self.owed.len() as u64 + 1
    }

    pub fn is_unsettled(&self, packet_id: u16) -> bool {
        self.unsettled.contains(&packet_id)
    }

    /// How many QoS 2 publishes are under way.
    pub fn unfinished(&self) -> usize {
        self.unsettled.len() + self.unreleased
    }

    /// Adds the receipt of a PUBLISH. At QoS 0 only a refusal has one.
    #[inline]
    pub fn add(&mut self, qos: u8, packet_id: u16, outcome: PublishOutcome, session: &mut Session) {
        let first = match (qos, &outcome) {
            (0, PublishOutcome::Refused(_)) => kind::DISCONNECT,
            (0, _) => return,
            (1, _) => kind::PUBACK,
            _ => {
                self.note_exactly_once(packet_id, &outcome, session);
                kind::PUBREC
            }
        };
        self.push(first, packet_id, outcome);
    }

    fn note_exactly_once(
        &mut self,
        packet_id: u16,
        outcome: &PublishOutcome,
        session: &mut Session,
    ) {
        match outcome {
            PublishOutcome::Unknown => _ = self.unsettled.insert(packet_id),
            PublishOutcome::Code(_) if !session.has_received(packet_id) => {
                session.receive(packet_id);
                self.unreleased += 1;
            }
            _ => {}
        }
    }

    #[inline]
    fn push(&mut self, first: u8, packet_id: u16, outcome: PublishOutcome) {
        self.owed.push_back(OwedAck {
            first,
            packet_id,
            outcome,
        });
    }

    /// Whether a publish was left unacknowledged. No later one may overtake its resend.
    pub fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    /// Takes a PUBREL.
    pub fn release(&mut self, packet_id: u16, session: &mut Session) {
        let mut code = code::UNKNOWN_PACKET_ID;
        if session.release(packet_id) {
            (code, self.unreleased) = (code::SUCCESS, self.unreleased.saturating_sub(1));
        }
        self.push(kind::PUBCOMP, packet_id, PublishOutcome::Code(code));
    }

    /// Takes the core's later answer. A failure at QoS 0 has request 0, and the core counts it.
    pub fn settle(&mut self, request: u64, outcome: PublishOutcome, session: &mut Session) {
        let Some(index) = request.checked_sub(self.gone + 1).map(|it| it as usize) else {
            return;
        };
        let Some(&OwedAck {
            first,
            packet_id,
            outcome: PublishOutcome::Unknown,
        }) = self.owed.get(index)
        else {
            return;
        };
        if first == kind::PUBREC {
            self.unsettled.swap_remove(&packet_id);
            self.note_exactly_once(packet_id, &outcome, session);
        }
        self.owed[index].outcome = outcome;
    }

    /// Writes those that are due. An error is a refusal that only closing can express.
    pub fn flush(&mut self, cx: &mut Context, common: &mut Common) -> Result<(), Fault> {
        loop {
            if let Some((sync, acks)) = &mut self.syncing {
                let Poll::Ready(synced) = sync.poll_unpin(cx) else {
                    return Ok(());
                };
                let acks = mem::take(acks);
                self.syncing = None;
                synced.inspect_err(|_| self.abandon())?;
                common.writer.tail().extend_from_slice(&acks);
            }
            let (out, dialect) = (common.writer.tail(), &common.dialect);
            let (mut unsynced_from, mut fault) = (None, None);
            let is_known = |it: &mut OwedAck| !matches!(it.outcome, PublishOutcome::Unknown);
            while let Some(receipt) = self.owed.pop_front_if(is_known) {
                self.gone += 1;
                let (first, packet_id) = (receipt.first, receipt.packet_id);
                if matches!(first, kind::PUBREC | kind::PUBCOMP) && common.session.is_persistent() {
                    unsynced_from.get_or_insert(out.len());
                }
                match receipt.outcome {
                    PublishOutcome::Unknown => {}
                    PublishOutcome::Code(code) => dialect.put_ack(first, packet_id, code, out),
                    PublishOutcome::Refused(why) | PublishOutcome::Unavailable(why)
                        if dialect.is_v5 && first != kind::DISCONNECT =>
                    {
                        dialect.put_refusal(first, packet_id, &why, out);
                    }
                    PublishOutcome::Refused(why) => {
                        fault = Some(*why);
                        self.abandon();
                        break;
                    }
                    PublishOutcome::Unavailable(why) => {
                        self.closing =
                            Some((why, Box::pin(recovery(common.mqtt.backend.hub.clone()))));
                        self.abandon();
                        break;
                    }
                }
                if first == kind::PUBREC {
                    common.session.answer(self.gone);
                }
            }
            if let Some(from) = unsynced_from {
                self.syncing = Some((common.session.sync(), out[from..].into()));
                out.truncate(from);
            }
            let due = (self.closing).take_if(|(_, delay)| delay.poll_unpin(cx).is_ready());
            if let Some(fault) = fault.or(due.map(|(why, _)| *why)) {
                return Err(fault);
            } else if self.syncing.is_none() {
                if self.owed.is_empty() {
                    self.owed.shrink_to(16);
                }
                return Ok(());
            }
        }
    }

    /// Nothing behind a missing acknowledgement may be acknowledged.
    fn abandon(&mut self) {
        self.gone += self.owed.len() as u64;
        self.owed.clear();
    }
}

async fn recovery(hub: Arc<Hub>) {
    let (end, mut was_away) = (Instant::now() + CLOSING_DELAY, false);
    loop {
        match hub.doubt() {
            Some(_) => was_away = true,
            None if was_away || Instant::now() >= end => return,
            None => {}
        }
        sleep(LOOK_INTERVAL).await;
    }
}
