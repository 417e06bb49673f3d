//! A link's lines on real connections. Every call between brokers passes through here.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::{FuturesUnordered, StreamExt};
use prost::Message;
use tokio::time::timeout;
use trefoil_proto::address::Address;
use trefoil_proto::grpc::bulk;
use trefoil_proto::mesh::{Attach, CallFrame};

use super::lanes::{Link, Outgoing};
use super::ordered::Load;
use super::{CALLS_PATH, MAX_FRAME_BYTES, Member, STEP_TIMEOUT};
use crate::calls::{Kind, Lane, Line, MAX_CALLS};
use crate::stored::Stored;

/// This much fits one HTTP/2 frame, so the receiver need not copy it together.
const LOAD_BYTES: usize = 1 << 20;

/// At the end that dialled the link: connects a lane once either side wants it, and serves it.
pub async fn dial(link: &Link, member: &Member, address: &Address, attach: Attach, lane: Lane) {
    let line = link.line(lane);
    line.wanted.cancelled().await;
    let first = Load::of(&CallFrame {
        attach: Some(attach),
        lane: lane.into(),
        ..CallFrame::default()
    });
    let rest = Outgoing(frames_of(line.clone()));
    let Outgoing(frames) = Outgoing::after(first, std::future::ready(Some(rest)));
    let connect = async {
        let stream = member.security.dial(address).await?;
        bulk::call(stream, address, CALLS_PATH, frames, MAX_FRAME_BYTES).await
    };
    if let Ok(Ok(messages)) = timeout(STEP_TIMEOUT, connect).await {
        serve(link, &member.stored, lane, messages).await;
    }
}

/// What a line has to send, with all that has gathered in one write.
pub fn frames_of(line: Arc<Line>) -> bulk::Source {
    Box::new(move |cx| {
        line.poll_frames(cx, LOAD_BYTES).map(|frames| {
            let mut load = Load::default();
            frames?.into_iter().for_each(|frame| load.push_call(frame));
            Some(load.finish())
        })
    })
}

pub async fn read(messages: &mut bulk::Messages) -> Option<CallFrame> {
    CallFrame::decode(messages.next().await?).ok()
}

/// Takes the peer's answers and calls until the connection ends.
pub async fn serve(link: &Link, stored: &Arc<Stored>, lane: Lane, mut messages: bulk::Messages) {
    let line = link.line(lane);
    let mut answers = FuturesUnordered::new();
    let mut open = HashMap::<u64, AbortHandle, foldhash::fast::RandomState>::default();
    while answers.len() <= MAX_CALLS {
        let frame = tokio::select! {
            biased;
            Some(answer) = answers.next() => {
                if let Ok((number, body)) = answer {
                    open.remove(&number);
                    line.answer(number, Some(body));
                }
                continue;
            }
            frame = read(&mut messages) => frame,
        };
        let Some(CallFrame {
            kind, number, body, ..
        }) = frame
        else {
            return;
        };
        match Kind::try_from(kind) {
            Ok(Kind::Answer) => line.answered(number, Some(body)),
            Ok(Kind::Unserved) => line.answered(number, None),
            Ok(Kind::Cancel) => open.remove(&number).iter().for_each(AbortHandle::abort),
            kind => match (kind.ok()).and_then(|kind| stored.answer(link.peer(), kind, body)) {
                Some(answer) => {
                    let (answer, handle) = abortable(async move { (number, answer.await) });
                    open.insert(number, handle);
                    answers.push(answer);
                }
                None => line.answer(number, None),
            },
        }
        // Frames that are already buffered never make this task yield by themselves.
        tokio::task::coop::consume_budget().await;
    }
}
