//! What the stores of a shard ask of each other.
//!
//! ```text
//! request = 2 shard call [bundle]        answer = result
//! ```

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use trefoil_log::{KeyQuery, Wanted, wire_enum};

use crate::consensus::Transport;
use crate::{Error, Lane, Partition, Pending, Pieces, StoreId};
use trefoil_log::codec::{Wire, WireReader, WireWriter};

/// The first byte of every request.
pub(crate) const CALL: u8 = 2;
/// The size of the pieces in which logs and ledgers are copied.
pub(super) const PIECE_BYTES: usize = 1 << 20;
/// How long a peer may take to read from its disk and answer.
pub(super) const FETCH_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum ShardCall {
    /// A bundle follows. Gives the index of its entry, and the ledger's answer.
    Propose,
    /// Gives the leader that the peer knows.
    Leader,
    /// Gives the index that a read must wait for.
    ReadIndex,
    /// Answers once every replica has synced this index.
    Synced(u64),
    /// Gives a page.
    Read(Partition, Wanted),
    /// Gives a page of uncut batches, unless the asker has cleaned away what it could hold.
    Pull {
        partition: Partition,
        offset: u64,
        cleaned: u64,
    },
    /// Gives a piece of a ledger that was offered.
    Ledger { offer: u64, position: usize },
    /// Succeeds if the peer takes writes, and so has taken the bundle sent just before.
    Receipt,
    /// Gives a lookup of these keys.
    Find(Partition, KeyQuery),
    /// Gives the offset before which the partition is cleaned for good.
    Cleaned(Partition),
}

wire_enum!(ShardCall:
    0 => Propose {},
    1 => Leader {},
    2 => ReadIndex {},
    3 => Synced { 0: index },
    4 => Read { 0: partition, 1: wanted },
    5 => Pull { partition: partition, offset: offset, cleaned: cleaned },
    6 => Ledger { offer: offer, position: position },
    7 => Receipt {},
    8 => Find { 0: partition, 1: query },
    9 => Cleaned { 0: partition },
);

/// The way to a shard's replicas.
pub(super) struct ShardPeers {
    pub me: StoreId,
    pub shard: u32,
    pub transport: Arc<dyn Transport>,
    pub replicas: Mutex<Vec<StoreId>>,
}

impl ShardPeers {
    /// The replicas at other stores, beginning with `first`.
    pub fn others(&self, first: Option<StoreId>) -> Vec<StoreId> {
        let replicas = self.replicas.lock();
        let rest = replicas
            .iter()
            .copied()
            .filter(|store| Some(*store) != first);
        let all = first.into_iter().chain(rest);
        all.filter(|store| *store != self.me).collect()
    }

    /// Queued before this returns.
    pub fn send<T: Wire>(
        &self,
        to: StoreId,
        lane: Lane,
        call: ShardCall,
        body: Pieces,
    ) -> Pending<T> {
        let mut request = WireWriter::default()
            .number(CALL.into())
            .put(&self.shard)
            .put(&call)
            .finish();
        request.extend(body);
        let answer = self.transport.call(to, lane, request);
        Box::pin(async move {
            let answer = answer.await.map_err(|_| unreachable())?;
            let unreadable = || {
                Err(Error::Unavailable(
                    "a broker's answer cannot be read".into(),
                ))
            };
            WireReader::new(answer).last().unwrap_or_else(unreadable)
        })
    }

    pub async fn ask<T: Wire>(
        &self,
        to: StoreId,
        call: ShardCall,
        within: Duration,
    ) -> Result<T, Error> {
        let lane = match call {
            ShardCall::Leader | ShardCall::ReadIndex => Lane::Urgent,
            _ => Lane::Data,
        };
        let answer = tokio::time::timeout(within, self.send(to, lane, call, Vec::new()));
        answer.await.unwrap_or_else(|_| Err(unreachable()))
    }
}

pub(super) fn unreachable() -> Error {
    Error::Unavailable("no broker that keeps the partition can be reached".into())
}
