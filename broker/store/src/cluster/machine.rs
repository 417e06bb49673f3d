//! The metadata as the state machine of a Raft group.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{oneshot, watch};

use super::definitions::Touched;
use super::folder::Folder;
use super::metadata::Metadata;
use crate::StoreId;
use crate::consensus::{Entry, StateMachine};
use crate::schema::{Change, Checkpoint, Command, Snapshot};

pub struct MetadataMachine {
    state: watch::Sender<Metadata>,
    /// Changed only together with the state.
    touched: Arc<Mutex<Touched>>,
    /// Where its checkpoint goes.
    folder: Folder,
    /// Ends once a checkpoint has its copy of the state, which must not change before.
    copying: Option<oneshot::Receiver<()>>,
}

impl MetadataMachine {
    pub fn new(
        state: watch::Sender<Metadata>,
        touched: Arc<Mutex<Touched>>,
        folder: Folder,
    ) -> Self {
        Self {
            state,
            touched,
            folder,
            copying: None,
        }
    }

    async fn await_copy(&mut self) {
        OptionFuture::from(self.copying.as_mut()).await;
        self.copying = None;
    }
}

impl StateMachine for MetadataMachine {
    fn apply<'a>(
        &'a mut self,
        entries: &'a [Entry],
        answers: &'a mut Vec<Bytes>,
    ) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move {
            self.await_copy().await;
            self.state.send_modify(|metadata| {
                for entry in entries {
                    let command = Command::decode(&entry.command.concat()[..]).unwrap_or_default();
                    match (&command.change, &mut *self.touched.lock()) {
                        (Some(Change::Define(rows)), Some(touched)) => {
                            touched.extend(rows.all.iter().map(|it| (it.topic, it.name.clone())))
                        }
                        (Some(Change::Delete(_) | Change::Unseal(_)), touched) => *touched = None,
                        _ => {}
                    }
                    answers.push(metadata.apply(entry.index, command).encode_to_vec().into());
                }
            });
            Ok(())
        })
    }

    fn checkpoint(&mut self, mark: Bytes) -> BoxFuture<'static, io::Result<()>> {
        // Copying much of it here would hold live traffic up.
        let (state, (copied, copying)) = (self.state.subscribe(), oneshot::channel());
        self.copying = Some(copying);
        self.folder.run(move |folder| {
            let snapshot = state.borrow().snapshot();
            drop(copied);
            folder.write_checkpoint(&Checkpoint { mark, snapshot })
        })
    }

    fn manifest(&mut self) -> Bytes {
        self.state.borrow().snapshot().encode_to_vec().into()
    }

    fn install(
        &mut self,
        _: StoreId,
        manifest: Bytes,
        mark: Bytes,
    ) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async move {
            let snapshot = Snapshot::decode(manifest).map_err(io::Error::other)?;
            let checkpoint = Checkpoint {
                mark,
                snapshot: snapshot.clone(),
            };
            self.await_copy().await;
            (self
                .folder
                .run(move |folder| folder.write_checkpoint(&checkpoint)))
            .await?;
            let restored = Metadata::restore(snapshot);
            self.state
                .send_modify(|metadata| (*metadata, *self.touched.lock()) = (restored, None));
            Ok(())
        })
    }
}
