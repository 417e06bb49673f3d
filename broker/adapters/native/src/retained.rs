//! The retained messages that a subscription has asked for, between its reply and its deliveries.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use trefoil_adapter::model::{Map, Notice, NoticeKind, Refusal, Reply, TopicInfo};
use trefoil_adapter::retained::{Retained, RetainedMessage};
use trefoil_adapter::{SinkOutput, headers};
use trefoil_proto::data::DeliveryEncoder;
use trefoil_proto::data::attributes::RETAINED;

use super::responses;

#[derive(Default)]
pub struct RetainedFirst {
    /// The unanswered requests, each with its key filter.
    asked: Map<u64, Option<Bytes>>,
    sending: Option<Sending>,
}

struct Sending {
    topics: Vec<TopicInfo>,
    key: Option<Bytes>,
    pages: BoxStream<'static, Result<Vec<RetainedMessage>, Refusal>>,
}

impl RetainedFirst {
    pub fn expect(&mut self, request: u64, key: Option<Bytes>) {
        self.asked.insert(request, key);
    }

    /// Whether this is a reply that retained messages follow, ahead of all other output.
    pub fn begins_after(&mut self, output: &SinkOutput, retained: &Arc<Retained>) -> bool {
        if let SinkOutput::Reply(request, reply) = output
            && let Some(key) = self.asked.swap_remove(request)
            && let Reply::Topics(topics) = &**reply
        {
            let pages = retained.pages(topics.iter().map(|it| it.id.clone()).collect());
            self.sending = Some(Sending {
                topics: topics.clone(),
                key,
                pages,
            });
        }
        self.sending.is_some()
    }

    /// Writes the next page, and says whether there was one.
    pub fn poll_page(&mut self, cx: &mut Context, out: &mut BytesMut) -> Poll<bool> {
        let Some(Sending { topics, key, pages }) = &mut self.sending else {
            return Poll::Ready(false);
        };
        match ready!(pages.poll_next_unpin(cx)) {
            Some(Ok(page)) => {
                let wanted = page
                    .iter()
                    .filter(|it| key.as_ref().is_none_or(|key| *key == it.key));
                wanted.for_each(|message| put(message, out));
            }
            Some(Err(_)) => {
                for topic in topics.drain(..) {
                    let notice = Notice {
                        kind: NoticeKind::Missed(0),
                        topic,
                        ends_subscription: false,
                    };
                    responses::put_notice(&notice, out);
                }
            }
            None => self.sending = None,
        }
        Poll::Ready(self.sending.is_some())
    }
}

fn put(message: &RetainedMessage, out: &mut BytesMut) {
    let mut all = BytesMut::from(&message.headers[..]);
    headers::put(RETAINED, b"", &mut all);
    let encoder = DeliveryEncoder::default();
    encoder.topic(message.topic.as_bytes(), b"").head(
        0,
        &message.key,
        &all,
        message.data.len(),
        out,
    );
    out.extend_from_slice(&message.data);
}
