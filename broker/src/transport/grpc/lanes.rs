//! Reading and writing the two streams of a link, which is the same at both of its ends.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio_stream::Stream;
use tokio_util::sync::CancellationToken;
use tonic::Streaming;
use trefoil_proto::grpc::{Rope, bulk};
use trefoil_proto::mesh::{ControlFrame, OrderedFrame, control_frame, ordered_frame};

use super::CALLS_FEATURE;
use super::convert::{self, Sender};
use super::ordered::{self, Load};
use crate::calls::{self, Line};
use crate::hub::{Hub, LinkTasks};
use crate::mesh::frames::{Frame, Ordered};
use crate::mesh::{Closed, Lane, LinkId, Mesh};
use crate::model::BrokerId;

/// One write to a link has about this much, if so much is waiting.
const LOAD_BYTES: usize = 256 * 1024;

/// Applying so many changes takes long enough to let others have a turn.
const MANY_CHANGES: usize = 128;

/// One link, as its tasks hold it.
#[derive(Clone)]
pub struct Link {
    hub: Arc<Hub>,
    id: LinkId,
    sender: Sender,
    lines: [Arc<Line>; 2],
    closed: CancellationToken,
}

impl Link {
    /// Joins the link that `find` makes or finds, if it does.
    pub fn join(
        hub: &Arc<Hub>,
        sender: Sender,
        find: impl FnOnce(&mut Mesh) -> Option<LinkId>,
    ) -> Option<Self> {
        hub.visit_state(|state| {
            let id = find(&mut state.node.mesh)?;
            let tasks: &mut LinkTasks = state.links.entry(id)?.or_default();
            Some(Self {
                hub: hub.clone(),
                id,
                sender,
                lines: tasks.lines.clone(),
                closed: tasks.closed.clone(),
            })
        })
    }

    pub fn peer(&self) -> BrokerId {
        self.sender.id
    }

    pub fn line(&self, lane: calls::Lane) -> &Arc<Line> {
        &self.lines[lane as usize]
    }

    /// Fails all calls at once if the peer's hello does not offer to take any.
    pub fn heed_features(&self, hello: &OrderedFrame) {
        if !matches!(&hello.body, Some(ordered_frame::Body::Hello(hello)) if hello.features.iter().any(|name| name == CALLS_FEATURE))
        {
            self.lines.iter().for_each(|line| line.close());
        }
    }

    /// Runs `task` until it ends or the link is closed. Either ends the other.
    pub async fn live_with(&self, task: impl Future) {
        self.closed.run_until_cancelled(task).await;
        self.hub.visit(|node| node.mesh.closed(self.id));
    }

    pub async fn read_ordered(&self, mut frames: bulk::Messages) {
        while let Some(frame) = ordered::read(&mut frames).await {
            let (ordered, now) = (
                convert::ordered_from_wire(frame, self.sender),
                self.hub.uptime(),
            );
            let is_long = matches!(&ordered, Ordered::Numbered(_, Frame::Changes { changes, .. }) if changes.len() >= MANY_CHANGES);
            self.hub
                .visit(|node| node.receive_ordered(self.id, ordered, now));
            // Frames that are already buffered never make this task yield by themselves.
            if is_long {
                tokio::task::yield_now().await;
            } else {
                tokio::task::coop::consume_budget().await;
            }
        }
    }

    pub async fn read_control(&self, mut frames: Streaming<ControlFrame>) {
        while let Ok(Some(frame)) = frames.message().await {
            if let Some(control_frame::Body::Dial(lane)) = frame.body {
                let lane = calls::Lane::try_from(lane);
                lane.into_iter()
                    .for_each(|lane| self.line(lane).wanted.cancel());
            } else if let Some(control) = convert::control_from_wire(frame, self.sender.ip) {
                self.hub.visit(|node| {
                    node.mesh
                        .receive_control(self.id, control, self.hub.uptime())
                });
            }
        }
    }

    pub fn ordered_frames(&self) -> Outgoing<Rope> {
        let link = self.clone();
        Outgoing(Box::new(move |cx| {
            let mut load = Load::default();
            while load.size() < LOAD_BYTES {
                match link.poll_frame(cx, Lane::Ordered, Mesh::next_ordered) {
                    Poll::Ready(Some(ordered)) => load.push(ordered),
                    ended if load.size() == 0 => return ended.map(|_| None),
                    _ => break,
                }
            }
            Poll::Ready(Some(load.finish()))
        }))
    }

    pub fn control_frames(&self) -> Outgoing<ControlFrame> {
        let link = self.clone();
        Outgoing(Box::new(move |cx| {
            link.poll_frame(cx, Lane::Control, Mesh::next_control)
                .map(|frame| frame.map(convert::control_to_wire))
        }))
    }

    fn poll_frame<T>(
        &self,
        cx: &Context,
        lane: Lane,
        next: fn(&mut Mesh, LinkId) -> Result<Option<T>, Closed>,
    ) -> Poll<Option<T>> {
        // Taking a frame has no consequence that the node would have to draw.
        let mut state = self.hub.lock();
        match next(&mut state.node.mesh, self.id) {
            Ok(None) => {
                state.wake_writer_later(self.id, lane, cx.waker());
                Poll::Pending
            }
            other => Poll::Ready(other.ok().flatten()),
        }
    }
}

type Poller<W> = Box<dyn FnMut(&mut Context) -> Poll<Option<W>> + Send>;

/// The frames that the mesh has for one lane of a link, until the link is closed.
pub struct Outgoing<W>(pub Poller<W>);

impl<W: Send + 'static> Outgoing<W> {
    /// `first`, and then the frames of `rest` if that comes to be.
    pub fn after(first: W, rest: impl Future<Output = Option<Self>> + Send + 'static) -> Self {
        let (mut first, mut coming, mut rest) = (Some(first), Box::pin(rest), None);
        Self(Box::new(move |cx| {
            if first.is_some() {
                return Poll::Ready(first.take());
            }
            if rest.is_none() {
                rest = Some(std::task::ready!(coming.as_mut().poll(cx)));
            }
            rest.as_mut()
                .and_then(Option::as_mut)
                .map_or(Poll::Ready(None), |Self(next)| next(cx))
        }))
    }
}

impl<W> Stream for Outgoing<W> {
    type Item = W;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<W>> {
        (self.0)(cx)
    }
}
