//! The socket beside the rings, on which each side wakes the other and notices its end.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;
use rustix::net::{SendFlags, send};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;

use super::ring::Want;

/// The tasks that wait, by [`Want`]. Both wait for the socket to be readable, where Tokio keeps
/// only one waker.
#[derive(Default)]
struct Sleepers(Mutex<[Option<Waker>; 2]>);

impl Wake for Sleepers {
    fn wake(self: Arc<Self>) {
        let tasks = std::mem::take(&mut *self.0.lock());
        tasks.into_iter().flatten().for_each(Waker::wake);
    }
}

pub struct Bell {
    socket: UnixStream,
    sleepers: Arc<Sleepers>,
    wake_sleepers: Waker,
    is_peer_gone: bool,
}

impl Bell {
    pub fn new(socket: UnixStream) -> Self {
        let sleepers = Arc::<Sleepers>::default();
        Self {
            socket,
            wake_sleepers: sleepers.clone().into(),
            sleepers,
            is_peer_gone: false,
        }
    }

    pub fn is_peer_gone(&self) -> bool {
        self.is_peer_gone
    }

    /// Wakes the peer.
    pub fn ring(&self) {
        // A full socket wakes the peer as it is, and a closed one is noticed by reading.
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let _ = send(&self.socket, &[1], flags);
    }

    /// Has `task` woken at the next ring, or at the peer's end.
    pub fn wake_later(&mut self, want: Want, task: &Waker) {
        self.sleepers.0.lock()[want as usize] = Some(task.clone());
        // Something may have come since the last look, and Tokio tells of nothing twice.
        self.listen();
    }

    /// Takes in what has come, and wakes the sleepers if anything has. On a quiet socket this
    /// makes no system call.
    pub fn listen(&mut self) {
        let mut cx = Context::from_waker(&self.wake_sleepers);
        let mut rings = [0; 256];
        let mut rings = ReadBuf::new(&mut rings);
        // Tokio's budget ends this loop, however fast the peer rings.
        while !self.is_peer_gone {
            rings.clear();
            let Poll::Ready(read) = Pin::new(&mut self.socket).poll_read(&mut cx, &mut rings)
            else {
                return;
            };
            self.is_peer_gone = read.is_err() || rings.filled().is_empty();
            self.wake_sleepers.wake_by_ref();
        }
    }

    pub fn poll_close(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
