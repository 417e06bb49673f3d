//! The connections of a link that passes through a third broker, at their ends and in the middle.
//!
//! Their bytes travel in calls, on the two links that are there already. So a detour opens no socket,
//! leads only to a linked peer, and is guarded by TLS and the secret as those links are.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use trefoil_core::locking::lock;
use trefoil_core::model::BrokerId;
use trefoil_proto::grpc::{Rope, bulk};
use trefoil_proto::mesh::Piece;
use trefoil_streams::calls::{Call, Kind, Lane};
use trefoil_streams::hub::NodeLock;

use super::{LocalBroker, MAX_FRAME_BYTES};

/// A larger write is divided, so that other calls get their turns.
const PIECE_BYTES: usize = 128 << 10;
/// So many pieces may be unread, which bounds what a connection takes at each of the three brokers.
const WINDOW_PIECES: usize = 64;
const MAX_CONNECTIONS: usize = 4096;

/// The broker at a connection's other end, and its number.
type Id = (BrokerId, u64);

/// The connections that end at this broker.
#[derive(Default)]
pub struct DetourEnds {
    inboxes: Mutex<HashMap<Id, DetourIn>>,
    dialled: AtomicU64,
    /// Takes each call that a peer starts: its path, what arrives, and the way back.
    pub(super) listener:
        OnceLock<mpsc::UnboundedSender<(String, bulk::IncomingMessages, DetourOut)>>,
}

struct DetourIn {
    next_index: u64,
    /// The bytes of each piece, and whom to tell when they are read.
    pieces: mpsc::Sender<(Bytes, oneshot::Sender<()>)>,
}

/// Starts the call `path` to `peer`, on a connection through `via` that lasts as long as the answer.
pub fn call(
    member: &LocalBroker,
    [peer, via]: [BrokerId; 2],
    (path, lane): (&str, Lane),
    frames: bulk::MessageSource,
) -> bulk::IncomingMessages {
    // As in a link's token, the id keeps the numbers of the two ends apart.
    let number = (member.hub.id.0).wrapping_add(member.detours.dialled.fetch_add(1, Relaxed));
    let (key, hang_up) = ((peer, number), CancellationToken::new());
    let answers = open_inbox(&member.detours, key, Some(hang_up.clone().drop_guard()));
    let mut outlet = DetourOut::new(member, key, via, lane);
    path.clone_into(&mut outlet.next.path);
    member.hub.spawn(async move {
        hang_up.run_until_cancelled(outlet.send_all(frames)).await;
    });
    answers
}

/// Takes a piece that `sender` has brought. The outcome says whether its addressee has read it.
pub fn take(
    member: &LocalBroker,
    sender: BrokerId,
    lane: Lane,
    body: Bytes,
) -> Option<BoxFuture<'static, bool>> {
    let mut data = body.clone();
    let piece = Piece::decode_length_delimited(&mut data).ok()?;
    let (from, to, hub) = (BrokerId(piece.from), BrokerId(piece.to), &member.hub);
    if to != hub.id {
        let may_pass =
            from == sender && from != to && hub.lock().node.mesh().relays_between([from, to]);
        let passed = may_pass.then(|| hub.call(to, lane, Kind::Detour, vec![body]))?;
        return Some(passed.map(|answer| answer.is_ok()).boxed());
    }
    let key = (from, piece.connection);
    if !piece.path.is_empty() && !piece.is_last {
        accept(member, key, sender, lane, piece.path)?;
    }
    let mut inboxes = lock(&member.detours.inboxes);
    let inbox = inboxes.get_mut(&key)?;
    let (tell, read) = oneshot::channel();
    if piece.is_last
        || piece.index != inbox.next_index
        || inbox.pieces.try_send((data, tell)).is_err()
    {
        inboxes.remove(&key);
        return None;
    }
    inbox.next_index += 1;
    Some(read.map(|read| read.is_ok()).boxed())
}

fn accept(member: &LocalBroker, key: Id, via: BrokerId, lane: Lane, path: String) -> Option<()> {
    if lock(&member.detours.inboxes).len() >= MAX_CONNECTIONS {
        return None;
    }
    let frames = open_inbox(&member.detours, key, None);
    let outlet = DetourOut::new(member, key, via, lane);
    (member.detours.listener.get()?)
        .send((path, frames, outlet))
        .ok()
}

/// What arrives on a connection. Dropping it refuses further pieces, and drops `guard`.
fn open_inbox(
    detours: &Arc<DetourEnds>,
    key: Id,
    guard: Option<DropGuard>,
) -> bulk::IncomingMessages {
    let (pieces, arrivals) = mpsc::channel(WINDOW_PIECES);
    let next_index = 0;
    lock(&detours.inboxes).insert(key, DetourIn { next_index, pieces });
    let mut reader = PieceReader {
        detours: detours.clone(),
        key,
        arrivals,
        _guard: guard,
    };
    bulk::IncomingMessages::in_chunks(Box::new(move |cx| reader.poll(cx)), MAX_FRAME_BYTES)
}

struct PieceReader {
    detours: Arc<DetourEnds>,
    key: Id,
    arrivals: mpsc::Receiver<(Bytes, oneshot::Sender<()>)>,
    _guard: Option<DropGuard>,
}

impl PieceReader {
    fn poll(&mut self, cx: &mut Context) -> Poll<Option<Bytes>> {
        self.arrivals.poll_recv(cx).map(|arrival| {
            let (data, tell) = arrival?;
            // The sender may have hung up.
            let _ = tell.send(());
            Some(data)
        })
    }
}

impl Drop for PieceReader {
    fn drop(&mut self) {
        lock(&self.detours.inboxes).remove(&self.key);
    }
}

/// The sending side of a connection. Dropping it ends the connection at both ends.
pub struct DetourOut {
    member: LocalBroker,
    pub via: BrokerId,
    lane: Lane,
    next: Piece,
}

impl DetourOut {
    fn new(member: &LocalBroker, (peer, connection): Id, via: BrokerId, lane: Lane) -> Self {
        let next = Piece {
            from: member.hub.id.0,
            to: peer.0,
            connection,
            ..Piece::default()
        };
        let member = member.clone();
        Self {
            member,
            via,
            lane,
            next,
        }
    }

    /// Until the frames end, or a piece does not arrive.
    pub async fn send_all(&mut self, mut frames: bulk::MessageSource) {
        let (mut unread, mut rest) = (FuturesOrdered::<Call>::new(), Rope::default());
        loop {
            while rest.has_remaining() && unread.len() < WINDOW_PIECES {
                unread.push_back(self.send(rest.copy_to_bytes(rest.remaining().min(PIECE_BYTES))));
            }
            tokio::select! {
                Some(answer) = unread.next() => if answer.is_err() { return },
                more = poll_fn(&mut frames), if unread.len() < WINDOW_PIECES => match more {
                    Some(more) => rest = more,
                    None => return,
                },
            }
        }
    }

    fn send(&mut self, data: Bytes) -> Call {
        let body = vec![self.next.encode_length_delimited_to_vec().into(), data];
        self.next.index += 1;
        self.next.path.clear();
        (self.member.hub).call(self.via, self.lane, Kind::Detour, body)
    }
}

impl Drop for DetourOut {
    fn drop(&mut self) {
        let key = (BrokerId(self.next.to), self.next.connection);
        lock(&self.member.detours.inboxes).remove(&key);
        self.next.is_last = true;
        // A call takes effect even if nobody waits for its answer.
        drop(self.send(Bytes::new()));
    }
}
