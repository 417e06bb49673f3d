//! A session's channels on the connections of a link. Every call between brokers passes through here.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{OptionFuture, abortable};
use futures_util::stream::{FuturesUnordered, StreamExt};
use trefoil_proto::grpc::bulk;
use trefoil_proto::mesh::CallFrame;
use trefoil_streams::calls::{Broken, CallChannel, ChannelFrame, Kind, Lane};

use super::lanes::Link;
use super::ordered::{Load, read};
use super::{LocalBroker, detour};

/// This much fits one HTTP/2 frame, so the receiver need not copy it together.
const LOAD_BYTES: usize = 1 << 20;

/// What a channel has to send on a new connection, with all that has gathered in one write.
pub fn frames_of(channel: Arc<CallChannel>) -> bulk::MessageSource {
    let writer = channel.connect();
    Box::new(move |cx| {
        writer.poll_frames(cx, LOAD_BYTES).map(|frames| {
            let mut load = Load::default();
            frames?.into_iter().for_each(|frame| load.push_call(frame));
            Some(load.finish())
        })
    })
}

/// Takes the peer's answers and calls while the link lasts, and then finishes the work on those
/// calls, whose answers the next link carries.
pub async fn serve(
    link: Link,
    member: LocalBroker,
    lane: Lane,
    mut messages: bulk::IncomingMessages,
) {
    let (mut answers, mut channel) = (FuturesUnordered::new(), None);
    let reading = async {
        let channel = &*channel.insert(link.channel(lane).await);
        let _turn = channel.reading.lock().await;
        loop {
            let frame = tokio::select! {
                biased;
                Some(answer) = answers.next() => {
                    if let Ok((number, body)) = answer {
                        channel.answer(number, body);
                    }
                    continue;
                }
                frame = read(&mut messages) => frame,
            };
            match frame
                .and_then(from_wire)
                .map(|frame| channel.receive(frame))
            {
                None => return,
                Some(Err(Broken)) => {
                    return link.lose_peer("its calls are too many, or have a gap");
                }
                Some(Ok(None)) => {}
                Some(Ok(Some(request))) => {
                    let number = request.number;
                    let (answer, work) = abortable(start(&link, &member, lane, request));
                    channel.serve(number, work);
                    answers.push(answer);
                }
            }
            // Frames that are already buffered never make this task yield by themselves.
            tokio::task::coop::consume_budget().await;
        }
    };
    link.live_with(reading).await;
    drop(messages);
    while let Some((channel, answer)) = channel.as_ref().zip(answers.next().await) {
        if let Ok((number, body)) = answer {
            channel.answer(number, body);
        }
    }
}

/// Lets a request take effect. What is left to do gives its number, and its answer if it has one.
fn start(
    link: &Link,
    member: &LocalBroker,
    lane: Lane,
    ChannelFrame {
        kind, number, body, ..
    }: ChannelFrame<Bytes>,
) -> impl Future<Output = (u64, Option<Vec<Bytes>>)> + use<> {
    let answer = match kind {
        Kind::Detour => {
            let passing = OptionFuture::from(detour::take(member, link.peer(), lane, body));
            (passing.map(|passed| (passed == Some(true)).then(Vec::new))).left_future()
        }
        _ => member
            .hub
            .answer(link.peer(), body)
            .map(Some)
            .right_future(),
    };
    answer.map(move |body| (number, body))
}

fn from_wire(frame: CallFrame) -> Option<ChannelFrame<Bytes>> {
    Some(ChannelFrame {
        kind: Kind::try_from(frame.kind).ok()?,
        number: frame.number,
        body: frame.body,
        sequence: frame.sequence,
        received: frame.received,
    })
}
