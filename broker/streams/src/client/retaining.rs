//! Publishes that ask, by a header, to be retained. Each is stored before it is published.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::BytesMut;
use futures_util::FutureExt;
use trefoil_core::model::{Batch, Message, Principal, Refusal, TopicId, Wishes, headers};
use trefoil_core::router::Published;
use trefoil_proto::data::attributes::RETAIN;

use crate::hub::Pending;
use crate::retained::{Retained, RetainedMessage};

pub struct Retainer {
    retained: Arc<Retained>,
    waker: Waker,
    /// The client's next messages, which are stored or on their way there.
    held: VecDeque<RetainedMessage>,
    storing: Option<Pending<()>>,
}

impl Retainer {
    pub fn new(retained: Arc<Retained>, waker: Waker) -> Self {
        Self {
            retained,
            waker,
            held: VecDeque::new(),
            storing: None,
        }
    }

    /// Deals with the front of a batch: the messages before the first that asks, or a run that do.
    pub fn publish(
        &mut self,
        batch: &Batch,
        principal: &Principal,
        publish: impl FnOnce(&Batch) -> Published,
    ) -> Published {
        let all = || {
            batch
                .runs()
                .flat_map(|(run, all)| all.iter().map(move |it| (run.topic, it)))
        };

        let plain = all().take_while(|(_, it)| !it.asks_retention()).count();
        if plain > 0 {
            return self.go_on(batch, plain, publish(&front(batch, plain, |it| it)));
        }
        let asking = || {
            all()
                .take_while(|(_, it)| it.asks_retention())
                .map(|(id, it)| to_store(id, it))
        };
        let is_held = |(new, held): &(Result<_, _>, _)| new.as_ref().ok() == Some(*held);
        let mut count = asking().zip(&self.held).take_while(is_held).count();
        if count == 0 {
            let checked = |it: Result<RetainedMessage, Refusal>| {
                it.and_then(|it| self.retained.check(principal, &it.topic).map(|()| it))
            };
            if let Some(Err(refusal)) = asking().next().map(checked) {
                return self.go_on(batch, 1, Published::refusing(1, refusal));
            }
            self.held = asking().map_while(|it| checked(it).ok()).collect();
            self.storing = Some(self.retained.set(self.held.clone().into()));
            count = self.held.len();
        }
        if let Some(storing) = &mut self.storing {
            let Poll::Ready(stored) = storing.poll_unpin(&mut Context::from_waker(&self.waker))
            else {
                return Published::default();
            };
            self.storing = None;
            if let Err(refusal) = stored {
                self.held = VecDeque::new();
                return self.go_on(batch, count, Published::refusing(count, refusal));
            }
        }
        // It is stored, so it must not be refused for want of a declaration or a subscriber.
        let open = |wishes| Wishes {
            undeclared: true,
            require_subscriber: false,
            ..wishes
        };
        let published = publish(&front(batch, count, open));
        self.held = self.held.split_off(published.count);
        self.go_on(batch, count, published)
    }

    /// The core wakes a client only if it was the one to hold it back.
    fn go_on(&self, batch: &Batch, offered: usize, published: Published) -> Published {
        if published.count == offered && offered < batch.messages.len() {
            self.waker.wake_by_ref();
        }
        published
    }
}

fn to_store(topic: &[u8], message: &Message) -> Result<RetainedMessage, Refusal> {
    let mut others = BytesMut::new();
    headers::put_all_but(RETAIN, message.headers, &mut others);
    Ok(RetainedMessage::new(
        TopicId::plain(topic)?,
        &Message {
            headers: &others,
            ..*message
        },
    ))
}

pub(super) fn front<'a>(
    batch: &Batch<'a>,
    count: usize,
    wishes: impl Fn(Wishes) -> Wishes,
) -> Batch<'a> {
    let mut front = Batch::new(batch.source);
    let all = batch
        .runs()
        .flat_map(|(run, all)| all.iter().map(move |it| (run, it)));
    all.take(count)
        .for_each(|(run, it)| front.push(run.topic, wishes(run.wishes), *it));
    front.asking = batch.asking_in(&(0..count)).to_vec();
    front.awaits_peers = batch.awaits_peers;
    (front.rooms, front.retains) = (batch.rooms, batch.retains);
    if batch.rooms.is_some_and(|it| !it.is_empty()) {
        front.split_runs();
    }
    front
}
