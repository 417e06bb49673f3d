//! Reading and writing the two streams of a link, which is the same at both of its ends.

use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use trefoil_core::mesh::frames::{Ordered, SessionFrame};
use trefoil_core::mesh::wire::{self as convert, LinkPeer};
use trefoil_core::mesh::{Closed, Lane, LinkId, Mesh};
use trefoil_core::model::BrokerId;
use trefoil_proto::grpc::{Rope, bulk};
use trefoil_proto::mesh::{ControlFrame, control_frame};
use trefoil_streams::calls::{self, CallChannel, CallChannels};
use trefoil_streams::hub::{Hub, LinkTasks, NodeLock};

use super::ordered::{self, Load};

/// One write to a link has about this much, if so much is waiting.
const LOAD_BYTES: usize = 256 * 1024;

/// Applying so many changes takes long enough to let others have a turn.
const MANY_CHANGES: usize = 128;

/// One link, as its tasks hold it.
#[derive(Clone)]
pub struct Link {
    hub: Arc<Hub>,
    id: LinkId,
    sender: LinkPeer,
    channels: Arc<SetOnce<CallChannels>>,
    /// By lane of calls: cancelled once the peer has asked for its connection.
    asked: [CancellationToken; 2],
    closed: CancellationToken,
}

impl Link {
    /// Joins the link that `find` makes or finds, if it does.
    pub fn join(
        hub: &Arc<Hub>,
        sender: LinkPeer,
        find: impl FnOnce(&mut Mesh) -> Option<LinkId>,
    ) -> Option<Self> {
        hub.visit_state(|state| {
            let id = find(state.node.mesh_mut())?;
            let tasks: &mut LinkTasks = state.links.entry(id)?.or_default();
            Some(Self {
                hub: hub.clone(),
                id,
                sender,
                channels: tasks.channels.clone(),
                asked: Default::default(),
                closed: tasks.closed.clone(),
            })
        })
    }

    pub fn peer(&self) -> BrokerId {
        self.sender.id
    }

    /// A channel of the link's session, once it is agreed which session that is.
    pub async fn channel(&self, lane: calls::Lane) -> Arc<CallChannel> {
        self.channels.wait().await[lane as usize].clone()
    }

    /// The same, once either side needs its connection.
    pub async fn wanted_channel(&self, lane: calls::Lane) -> Arc<CallChannel> {
        let channel = self.channel(lane).await;
        let asked = &self.asked[lane as usize];
        asked.run_until_cancelled(channel.wanted.cancelled()).await;
        channel
    }

    /// Gives the peer up, unless the link has been closed already.
    pub fn lose_peer(&self, why: &str) {
        self.hub.visit_state(|state| {
            if state.links.contains_key(self.id) {
                state.node.mesh_mut().lose(self.peer(), why);
            }
        });
    }

    /// Cancels `hang_up` when the link is closed.
    pub fn end_with(&self, hang_up: CancellationToken) {
        let (closed, hang_up) = (self.closed.clone(), hang_up.drop_guard());
        self.hub.spawn(async move {
            closed.cancelled().await;
            drop(hang_up);
        });
    }

    /// Runs `task` until it ends or the link is closed. Either ends the other.
    pub async fn live_with(&self, task: impl Future) {
        self.closed.run_until_cancelled(task).await;
        self.hub.visit(|node| node.mesh_mut().closed(self.id));
    }

    pub async fn read_ordered(&self, mut frames: bulk::IncomingMessages) {
        while let Some(frame) = ordered::read(&mut frames).await {
            let (ordered, now) = (
                convert::ordered_from_wire(frame, self.sender),
                self.hub.uptime(),
            );
            let is_long = matches!(&ordered, Ordered::Numbered(_, SessionFrame::Changes { changes, .. }) if changes.len() >= MANY_CHANGES);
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

    pub async fn read_control(&self, mut frames: bulk::IncomingMessages) {
        while let Some(frame) = ordered::read::<ControlFrame>(&mut frames).await {
            if let Some(control_frame::Body::Dial(lane)) = frame.body {
                let lane = calls::Lane::try_from(lane);
                lane.into_iter()
                    .for_each(|lane| self.asked[lane as usize].cancel());
            } else if let Some(control) = convert::control_from_wire(frame, self.sender.ip) {
                self.hub.visit(|node| {
                    node.mesh_mut()
                        .receive_control(self.id, control, self.hub.uptime())
                });
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    pub fn ordered_frames(&self) -> Outgoing {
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

    pub fn control_frames(&self) -> Outgoing {
        let link = self.clone();
        Outgoing(Box::new(move |cx| {
            link.poll_frame(cx, Lane::Control, Mesh::next_control)
                .map(|frame| frame.map(|it| Load::of(&convert::control_to_wire(it))))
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
        match next(state.node.mesh_mut(), self.id) {
            Ok(None) => {
                state.wake_writer_later(self.id, lane, cx.waker());
                Poll::Pending
            }
            other => Poll::Ready(other.ok().flatten()),
        }
    }
}

/// The frames that the mesh has for one lane of a link, until the link is closed.
pub struct Outgoing(pub bulk::MessageSource);

impl Outgoing {
    /// `first`, and then the frames of `rest` if that comes to be.
    pub fn after(first: Rope, rest: impl Future<Output = Option<Self>> + Send + 'static) -> Self {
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
