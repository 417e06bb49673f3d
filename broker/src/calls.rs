//! Calls between two linked brokers: many requests and answers at once, over one connection a lane.
//!
//! A [`Line`] lasts as long as its link. Its connection is made when either side first calls.

use crate::locking::lock;
use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
pub use trefoil_proto::mesh::CallLane as Lane;
pub use trefoil_proto::mesh::call_frame::Kind;

/// A peer that leaves this much unsent, or so many calls unanswered, loses its link.
const MAX_QUEUED_BYTES: usize = 512 << 20;
pub const MAX_CALLS: usize = 1 << 19;
/// What a frame takes besides its body, on the wire and in the queue.
const FRAME_BYTES: usize = 64;

/// A call got no answer. It may or may not have been acted on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Unreachable;

#[derive(Debug)]
pub struct Frame {
    pub kind: Kind,
    pub number: u64,
    /// Sent end to end, without being copied together.
    pub body: Vec<Bytes>,
}

impl Frame {
    fn size(&self) -> usize {
        FRAME_BYTES + self.body.iter().map(Bytes::len).sum::<usize>()
    }
}

/// One lane of one link, in both directions.
#[derive(Debug, Default)]
pub struct Line {
    state: Mutex<State>,
    /// Cancelled once the line needs its connection.
    pub wanted: CancellationToken,
}

#[derive(Debug, Default)]
struct State {
    unsent: VecDeque<Frame>,
    unsent_bytes: usize,
    writer: Option<Waker>,
    callers: HashMap<u64, oneshot::Sender<Bytes>, foldhash::fast::RandomState>,
    last_number: u64,
    is_closed: bool,
}

impl State {
    fn push(&mut self, frame: Frame) {
        if self.is_closed || self.unsent_bytes > MAX_QUEUED_BYTES || self.callers.len() > MAX_CALLS
        {
            return self.close();
        }
        self.unsent_bytes += frame.size();
        self.unsent.push_back(frame);
        self.writer.take().into_iter().for_each(Waker::wake);
    }

    fn close(&mut self) {
        self.writer.take().into_iter().for_each(Waker::wake);
        *self = Self {
            is_closed: true,
            ..Self::default()
        };
    }
}

impl Line {
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Queues a request behind the earlier ones.
    pub fn call(self: Arc<Self>, kind: Kind, body: Vec<Bytes>) -> Call {
        let (caller, answer) = oneshot::channel();
        let mut state = self.lock();
        state.last_number += 1;
        let number = state.last_number;
        state.callers.insert(number, caller);
        state.push(Frame { kind, number, body });
        let is_first = number == 1 && !state.is_closed;
        drop(state);
        if is_first {
            self.wanted.cancel();
        }
        Call(Some((self, number, answer)))
    }

    /// Answers the peer's call, or with no `body` says that nothing here takes it.
    pub fn answer(&self, number: u64, body: Option<Vec<Bytes>>) {
        let kind = body.as_ref().map_or(Kind::Unserved, |_| Kind::Answer);
        let body = body.unwrap_or_default();
        self.lock().push(Frame { kind, number, body });
    }

    /// The peer has answered our call.
    pub fn answered(&self, number: u64, body: Option<Bytes>) {
        let caller = self.lock().callers.remove(&number);
        if let (Some(caller), Some(body)) = (caller, body) {
            // The caller may just have given up.
            let _ = caller.send(body);
        }
    }

    /// The next frames, within `bytes` unless one alone is larger. `None` once the line is closed.
    pub fn poll_frames(&self, cx: &Context, bytes: usize) -> Poll<Option<Vec<Frame>>> {
        let mut state = self.lock();
        let (mut frames, mut size) = (Vec::new(), 0);
        while let Some(frame) =
            (state.unsent).pop_front_if(|frame| size == 0 || size + frame.size() <= bytes)
        {
            size += frame.size();
            frames.push(frame);
        }
        state.unsent_bytes -= size;
        if frames.is_empty() && !state.is_closed {
            state.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready((!state.is_closed).then_some(frames))
    }

    /// Fails every call, now and later.
    pub fn close(&self) {
        self.lock().close();
    }
}

/// The answer to a call. Dropping it tells the peer, which ends any wait there.
#[derive(Debug, Default)]
pub struct Call(Option<(Arc<Line>, u64, oneshot::Receiver<Bytes>)>);

impl Future for Call {
    type Output = Result<Bytes, Unreachable>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let Some((.., answer)) = &mut self.0 else {
            return Poll::Ready(Err(Unreachable));
        };
        let answer = std::task::ready!(Pin::new(answer).poll(cx));
        self.0 = None;
        Poll::Ready(answer.or(Err(Unreachable)))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some((line, number, _)) = self.0.take() {
            let mut state = line.lock();
            if state.callers.remove(&number).is_some() {
                let (kind, body) = (Kind::Cancel, Vec::new());
                state.push(Frame { kind, number, body });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn calls_leave_in_order_and_each_ends_with_its_answer_a_cancel_or_the_line() {
        let line = Arc::new(Line::default());
        let [first, dropped, last] = [(); 3].map(|()| line.clone().call(Kind::Home, Vec::new()));
        drop(dropped);
        let cx = Context::from_waker(Waker::noop());
        let Poll::Ready(Some(frames)) = line.poll_frames(&cx, usize::MAX) else {
            panic!("there are frames");
        };
        let sent: Vec<_> = frames.iter().map(|it| (it.kind, it.number)).collect();
        let (home, cancel) = (Kind::Home, Kind::Cancel);
        assert_eq!(sent, [(home, 1), (home, 2), (home, 3), (cancel, 2)]);

        line.answered(1, Some("yes".into()));
        line.close();
        assert_eq!(first.now_or_never(), Some(Ok("yes".into())));
        assert_eq!(last.now_or_never(), Some(Err(Unreachable)));
        let late = line.call(Kind::Home, Vec::new());
        assert_eq!(late.now_or_never(), Some(Err(Unreachable)));
    }
}
