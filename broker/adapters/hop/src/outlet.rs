//! What waits to be written to one connection. Any task may add whole forms to it.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use trefoil_adapter::lock;

use super::forms;

/// With this much unwritten, whoever posts to the connection waits.
const BUDGET_BYTES: u64 = 1 << 20;
/// A connection that keeps a poster waiting has to take so much in so long.
const PACE: (u64, Duration) = (64 * 1024, Duration::from_secs(5));

#[derive(Default)]
struct SendBuffer {
    bytes: Vec<u8>,
    /// How many bytes were ever added.
    added: u64,
    has_failed: bool,
}

#[derive(Default, Clone, Copy)]
struct OutletProgress {
    /// It stops rising when the client has gone: what is written then may not be read.
    written: u64,
    has_gone: bool,
}

pub struct Outlet {
    buffer: Mutex<SendBuffer>,
    filled: Notify,
    progress: watch::Sender<OutletProgress>,
    /// Cancelled once the connection has to be closed.
    pub failed: CancellationToken,
    /// One for each feed that may still lead here.
    pub places: Arc<Semaphore>,
}

impl Outlet {
    pub fn new(places: Arc<Semaphore>) -> Arc<Self> {
        Arc::new(Self {
            buffer: Mutex::default(),
            filled: Notify::new(),
            progress: watch::Sender::default(),
            failed: CancellationToken::new(),
            places,
        })
    }

    /// Adds forms without waiting, and says where they end in the stream.
    pub fn push(&self, forms: &[u8]) -> u64 {
        let has_gone = self.progress.borrow().has_gone;
        let mut buffer = lock(&self.buffer);
        // Nobody waits for a client that has gone, so nothing else bounds this.
        buffer.has_failed |= has_gone && buffer.bytes.len() as u64 > BUDGET_BYTES;
        if !buffer.has_failed {
            buffer.bytes.extend_from_slice(forms);
            self.filled.notify_one();
        }
        buffer.added += forms.len() as u64;
        buffer.added
    }

    /// Waits until the stream is written up to `end`. `false` if the client went first.
    pub async fn written(&self, end: u64) -> bool {
        let mut progress = self.progress.subscribe();
        let progress = progress.wait_for(|it| it.written >= end || it.has_gone);
        progress.await.is_ok_and(|it| it.written >= end)
    }

    /// Adds forms that nothing else holds. A client that does not take them is closed.
    pub async fn post(&self, forms: &[u8]) {
        let needed = self.push(forms).saturating_sub(BUDGET_BYTES);
        loop {
            let OutletProgress { written, has_gone } = *self.progress.borrow();
            if written >= needed || has_gone {
                return;
            }
            let step = self.written(needed.min(written + PACE.0));
            if timeout(PACE.1, step).await.is_err() {
                return self.fail(&"this connection does not read what is posted to it");
            }
        }
    }

    /// Ends the connection, with an error as its last form.
    pub fn fail(&self, why: &dyn Display) {
        let mut buffer = lock(&self.buffer);
        if !std::mem::replace(&mut buffer.has_failed, true) {
            buffer.bytes.extend(forms::error(why, None));
        }
        drop(buffer);
        self.leave();
        self.failed.cancel();
    }

    /// The client has gone, or is about to.
    pub fn leave(&self) {
        self.progress.send_modify(|it| it.has_gone = true);
    }

    pub fn take(&self) -> Bytes {
        std::mem::take(&mut lock(&self.buffer).bytes).into()
    }

    /// Writes until the stream fails. If it is dropped, `unwritten` has the rest of what it took.
    pub async fn write(&self, stream: &mut (impl AsyncWrite + Unpin), unwritten: &mut Bytes) {
        loop {
            if unwritten.is_empty() {
                *unwritten = Bytes::new();
                if stream.flush().await.is_err() {
                    return;
                }
                self.filled.notified().await;
                *unwritten = self.take();
                continue;
            }
            let Ok(count @ 1..) = stream.write_buf(unwritten).await else {
                return;
            };
            self.progress.send_if_modified(|it| {
                it.written += if it.has_gone { 0 } else { count as u64 };
                !it.has_gone
            });
        }
    }
}
