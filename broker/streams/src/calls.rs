//! Calls between two linked brokers: many requests and answers at once, over one connection a lane.
//!
//! A [`CallChannel`] lasts as long as its session, so a call outlives a broken link: frames are kept until
//! the peer reports them, and each new connection starts with those. The first connection is made
//! when either side first calls.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::future::AbortHandle;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use trefoil_core::locking::lock;
pub use trefoil_proto::mesh::CallLane as Lane;
pub use trefoil_proto::mesh::call_frame::Kind;

/// With this much unreported, or so many calls unanswered, further calls fail. A peer that has
/// twice as much kept for it is given up.
const MAX_KEPT_BYTES: usize = 512 << 20;
const MAX_CALLS: usize = 1 << 19;
/// What a frame takes besides its body, on the wire and in the queue.
const FRAME_BYTES: usize = 64;
/// Every frame reports what its sender has received. After this much, one is made just for that.
const REPORT_BYTES: usize = 256 << 10;
const REPORT_FRAMES: usize = 64;

/// Those of one session, by lane.
pub type CallChannels = [Arc<CallChannel>; 2];
type ByNumber<T> = HashMap<u64, T, foldhash::fast::RandomState>;

/// A call got no answer. It may or may not have been acted on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Unreachable;

/// The peer has left a frame out, or takes more than its share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Broken;

#[derive(Debug, Clone)]
pub struct ChannelFrame<Body = Vec<Bytes>> {
    pub kind: Kind,
    pub number: u64,
    /// It leaves in pieces, which are not copied together, and arrives whole.
    pub body: Body,
    /// Its place among the channel's frames. A mere report has 0.
    pub sequence: u64,
    /// The sequence of the last frame that its sender has received.
    pub received: u64,
}

impl ChannelFrame {
    fn size(&self) -> usize {
        FRAME_BYTES + self.body.iter().map(Bytes::len).sum::<usize>()
    }
}

/// One lane of one session, in both directions.
#[derive(Debug, Default)]
pub struct CallChannel {
    state: Mutex<ChannelState>,
    /// Cancelled once the channel needs a connection.
    pub wanted: CancellationToken,
    /// Held by the reader of a connection, so that two never overlap and requests keep their order.
    pub reading: tokio::sync::Mutex<()>,
}

#[derive(Debug, Default)]
struct ChannelState {
    /// The frames that the peer has not reported. The first is `reported + 1`.
    kept: VecDeque<ChannelFrame>,
    kept_bytes: usize,
    reported: u64,
    /// The last frame written to the current connection.
    written: u64,
    connection: u64,
    writer: Option<Waker>,

    received: u64,
    unreported_bytes: usize,

    callers: ByNumber<oneshot::Sender<Bytes>>,
    last_number: u64,
    /// What ends the work on each of the peer's calls.
    serving: ByNumber<AbortHandle>,
    is_closed: bool,
}

impl ChannelState {
    fn push(&mut self, kind: Kind, number: u64, body: Vec<Bytes>) {
        if self.is_closed {
            return;
        }
        let frame = ChannelFrame {
            kind,
            number,
            body,
            sequence: self.reported + self.kept.len() as u64 + 1,
            received: 0,
        };
        self.kept_bytes += frame.size();
        self.kept.push_back(frame);
        self.wake_writer();
    }

    fn wake_writer(&mut self) {
        self.writer.take().into_iter().for_each(Waker::wake);
    }

    fn release(&mut self, received: u64) {
        while let Some(frame) = self.kept.pop_front_if(|frame| frame.sequence <= received) {
            self.reported = frame.sequence;
            self.kept_bytes -= frame.size();
        }
        self.written = self.written.max(self.reported);
    }
}

impl CallChannel {
    fn lock(&self) -> MutexGuard<'_, ChannelState> {
        lock(&self.state)
    }

    /// Queues a request behind the earlier ones.
    pub fn call(self: Arc<Self>, kind: Kind, body: Vec<Bytes>) -> Call {
        let (caller, answer) = oneshot::channel();
        let mut state = self.lock();
        if state.is_closed || state.kept_bytes > MAX_KEPT_BYTES || state.callers.len() > MAX_CALLS {
            return Call::default();
        }
        state.last_number += 1;
        let number = state.last_number;
        state.callers.insert(number, caller);
        state.push(kind, number, body);
        drop(state);
        if number == 1 {
            self.wanted.cancel();
        }
        Call(Some((self, number, answer)))
    }

    /// Takes a frame from the peer, and passes on a request that has not come before.
    pub fn receive(
        &self,
        frame: ChannelFrame<Bytes>,
    ) -> Result<Option<ChannelFrame<Bytes>>, Broken> {
        let mut state = self.lock();
        state.release(frame.received);
        if frame.sequence <= state.received || state.is_closed {
            return Ok(None);
        }
        if frame.sequence != state.received + 1
            || state.kept_bytes / 2 > MAX_KEPT_BYTES
            || state.serving.len() / 2 > MAX_CALLS
        {
            return Err(Broken);
        }
        state.received = frame.sequence;
        state.unreported_bytes += frame.body.len().max(REPORT_BYTES / REPORT_FRAMES);
        if state.unreported_bytes >= REPORT_BYTES {
            state.wake_writer();
        }
        match frame.kind {
            Kind::Answer => {
                if let Some(caller) = state.callers.remove(&frame.number) {
                    // The caller may just have given up.
                    let _ = caller.send(frame.body);
                }
            }
            Kind::Unserved => drop(state.callers.remove(&frame.number)),
            Kind::Cancel => {
                (state.serving.remove(&frame.number).iter()).for_each(AbortHandle::abort)
            }
            _ => return Ok(Some(frame)),
        }
        Ok(None)
    }

    /// The work on the peer's call has begun. It is aborted if the peer cancels, or the channel closes.
    pub fn serve(&self, number: u64, work: AbortHandle) {
        let mut state = self.lock();
        match state.is_closed {
            true => work.abort(),
            false => drop(state.serving.insert(number, work)),
        }
    }

    /// Answers the peer's call, or with no `body` says that nothing here takes it.
    pub fn answer(&self, number: u64, body: Option<Vec<Bytes>>) {
        let kind = body.as_ref().map_or(Kind::Unserved, |_| Kind::Answer);
        let mut state = self.lock();
        state.serving.remove(&number);
        state.push(kind, number, body.unwrap_or_default());
    }

    /// Starts to write to a new connection, in place of the last one.
    pub fn connect(self: Arc<Self>) -> LineWriter {
        let mut state = self.lock();
        state.wake_writer();
        state.connection += 1;
        state.written = state.reported;
        let connection = state.connection;
        drop(state);
        LineWriter {
            channel: self,
            connection,
        }
    }

    /// Fails every call, now and later.
    pub fn close(&self) {
        let closed = ChannelState {
            is_closed: true,
            ..ChannelState::default()
        };
        let mut last = std::mem::replace(&mut *self.lock(), closed);
        last.wake_writer();
        last.serving.values().for_each(AbortHandle::abort);
    }
}

/// What a channel has to send on one connection.
pub struct LineWriter {
    channel: Arc<CallChannel>,
    connection: u64,
}

impl LineWriter {
    /// The next frames, within `bytes` unless one alone is larger. `None` once the channel is closed,
    /// or has a later connection.
    pub fn poll_frames(&self, cx: &Context, bytes: usize) -> Poll<Option<Vec<ChannelFrame>>> {
        let mut state = self.channel.lock();
        if state.is_closed || state.connection != self.connection {
            return Poll::Ready(None);
        }
        let (mut frames, mut size, received) = (Vec::new(), 0, state.received);
        for frame in (state.kept).range((state.written - state.reported) as usize..) {
            size += frame.size();
            if size > bytes && !frames.is_empty() {
                break;
            }
            frames.push(ChannelFrame {
                received,
                ..frame.clone()
            });
        }
        state.written += frames.len() as u64;
        if frames.is_empty() {
            if state.unreported_bytes < REPORT_BYTES {
                state.writer = Some(cx.waker().clone());
                return Poll::Pending;
            }
            frames.push(ChannelFrame {
                kind: Kind::Report,
                number: 0,
                body: Vec::new(),
                sequence: 0,
                received,
            });
        }
        state.unreported_bytes = 0;
        Poll::Ready(Some(frames))
    }
}

/// The answer to a call. Dropping it tells the peer, which ends any wait there.
#[derive(Debug, Default)]
pub struct Call(Option<(Arc<CallChannel>, u64, oneshot::Receiver<Bytes>)>);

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
        if let Some((channel, number, _)) = self.0.take() {
            let mut state = channel.lock();
            if state.callers.remove(&number).is_some() {
                state.push(Kind::Cancel, number, Vec::new());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn written(writer: &LineWriter) -> Vec<ChannelFrame<Bytes>> {
        let frames = match writer.poll_frames(&Context::from_waker(Waker::noop()), usize::MAX) {
            Poll::Ready(frames) => frames.expect("the writer is the channel's latest"),
            Poll::Pending => Vec::new(),
        };
        let whole = |frame: ChannelFrame| ChannelFrame {
            kind: frame.kind,
            number: frame.number,
            body: frame.body.concat().into(),
            sequence: frame.sequence,
            received: frame.received,
        };
        frames.into_iter().map(whole).collect()
    }

    /// The numbers of the requests that `to` passes on.
    fn deliver(frames: Vec<ChannelFrame<Bytes>>, to: &CallChannel) -> Vec<u64> {
        let requests = (frames.into_iter()).filter_map(|frame| to.receive(frame).unwrap());
        requests.map(|request| request.number).collect()
    }

    fn call(channel: &Arc<CallChannel>) -> Call {
        channel.clone().call(Kind::Request, Vec::new())
    }

    #[test]
    fn calls_leave_in_order_and_each_ends_with_its_answer_a_cancel_or_the_line() {
        let [channel, far] = CallChannels::default();
        let [first, dropped, last] = [(); 3].map(|()| call(&channel));
        drop(dropped);
        let frames = written(&channel.clone().connect());
        let sent: Vec<_> = frames.iter().map(|it| (it.kind, it.number)).collect();
        let (home, cancel) = (Kind::Request, Kind::Cancel);
        assert_eq!(sent, [(home, 1), (home, 2), (home, 3), (cancel, 2)]);

        far.answer(1, Some(vec!["yes".into()]));
        deliver(written(&far.connect()), &channel);
        channel.close();
        assert_eq!(first.now_or_never(), Some(Ok("yes".into())));
        assert_eq!(last.now_or_never(), Some(Err(Unreachable)));
        assert_eq!(call(&channel).now_or_never(), Some(Err(Unreachable)));
    }

    #[test]
    fn a_new_connection_brings_each_request_and_answer_that_the_last_one_lost_once() {
        let [near, far] = CallChannels::default();
        let (old, first) = (near.clone().connect(), call(&near));
        assert_eq!(deliver(written(&old), &far), [1]);
        far.answer(1, Some(vec!["one".into()]));
        let _second = call(&near);
        let lost = [written(&old), written(&far.clone().connect())];
        assert_eq!(lost.map(|frames| frames.len()), [1, 1]);

        let new = near.clone().connect();
        let cx = Context::from_waker(Waker::noop());
        assert!(matches!(old.poll_frames(&cx, 1), Poll::Ready(None)));
        assert_eq!(deliver(written(&new), &far), [2]);
        deliver(written(&far.connect()), &near);
        assert_eq!(first.now_or_never(), Some(Ok("one".into())));
        assert_eq!(near.lock().kept_bytes, 0);
    }

    #[test]
    fn a_side_with_nothing_to_say_still_reports_and_a_gap_is_noticed() {
        let [near, far] = CallChannels::default();
        let (out, back) = (near.clone().connect(), far.clone().connect());
        let _large = (near.clone()).call(Kind::Request, vec![vec![0; REPORT_BYTES].into()]);
        deliver(written(&out), &far);
        deliver(written(&back), &near);
        assert_eq!(near.lock().kept_bytes, 0);
        assert!(written(&back).is_empty());

        let _calls = [call(&near), call(&near)];
        let last = written(&out).pop().unwrap();
        assert_eq!(far.receive(last).unwrap_err(), Broken);
    }
}
