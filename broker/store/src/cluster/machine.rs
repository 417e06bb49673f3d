//! The metadata as the state machine of a Raft group.

use std::io;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use prost::Message;
use tokio::sync::watch;

use super::folder::Folder;
use super::metadata::Metadata;
use crate::StoreId;
use crate::consensus::{Entry, StateMachine};
use crate::schema::{Checkpoint, Command, Snapshot};

/// The state, and where its checkpoint goes.
pub struct MetadataMachine(pub watch::Sender<Metadata>, pub Folder);

impl MetadataMachine {
    fn save(&self, snapshot: Snapshot, mark: Bytes) -> BoxFuture<'static, io::Result<()>> {
        (self.1).run(move |folder| folder.write_checkpoint(&Checkpoint { mark, snapshot }))
    }
}

impl StateMachine for MetadataMachine {
    fn apply<'a>(
        &'a mut self,
        entries: &'a [Entry],
        answers: &'a mut Vec<Bytes>,
    ) -> BoxFuture<'a, io::Result<()>> {
        self.0.send_modify(|metadata| {
            for entry in entries {
                let command = Command::decode(&entry.command.concat()[..]).unwrap_or_default();
                answers.push(metadata.apply(entry.index, command).encode_to_vec().into());
            }
        });
        Box::pin(async { Ok(()) })
    }

    fn checkpoint(&mut self, mark: Bytes) -> BoxFuture<'static, io::Result<()>> {
        let snapshot = self.0.borrow().snapshot();
        self.save(snapshot, mark)
    }

    fn manifest(&mut self) -> Bytes {
        self.0.borrow().snapshot().encode_to_vec().into()
    }

    fn install(
        &mut self,
        _: StoreId,
        manifest: Bytes,
        mark: Bytes,
    ) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async move {
            let snapshot = Snapshot::decode(manifest).map_err(io::Error::other)?;
            self.save(snapshot.clone(), mark).await?;
            self.0.send_replace(Metadata::restore(snapshot));
            Ok(())
        })
    }
}
