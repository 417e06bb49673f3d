//! A TCP proxy on loopback that plays a bad network.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::{eventually, free_port, local};

const CHUNK_BYTES: usize = 64 * 1024;
const CHUNKS_IN_FLIGHT: usize = 64;

/// Forwards connections from a port of its own to a target port, until it is dropped.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    bytes: AtomicUsize,
}

#[derive(Default)]
struct State {
    delay: Duration,
    blackholed: bool,
    refusing: bool,
    stopped: bool,
    pairs: Vec<Arc<Pair>>,
}

struct Pair {
    dialler: TcpStream,
    target: TcpStream,
    /// Nothing is passed on any more, not even the end of the stream.
    mute: AtomicBool,
    ended: AtomicBool,
}

impl Proxy {
    /// Starts a proxy to `127.0.0.1:target`, where nothing need listen yet.
    pub fn to(target: u16) -> Self {
        Self::at(free_port(), target)
    }

    /// As [`Proxy::to`], on a given port, which a proxy that was just dropped may still hold.
    pub fn at(port: u16, target: u16) -> Self {
        let mut listener = None;
        eventually("the proxy's port is free", || {
            listener = TcpListener::bind(local(port)).ok();
            listener.is_some()
        });
        let listener = listener.expect("a free port");
        let shared = Arc::<Shared>::default();
        let serving = Arc::clone(&shared);
        thread::spawn(move || serving.accept(&listener, target));
        Self { port, shared }
    }

    /// Its own port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its own address.
    pub fn address(&self) -> String {
        local(self.port)
    }

    /// How many bytes it has passed on, in both directions.
    pub fn bytes(&self) -> usize {
        self.shared.bytes.load(SeqCst)
    }

    /// How many connections it has ever passed on.
    pub fn accepted(&self) -> usize {
        self.shared.lock().pairs.len()
    }

    /// How many connections neither end has closed.
    pub fn open(&self) -> usize {
        let pairs = &self.shared.lock().pairs;
        pairs.iter().filter(|pair| !pair.ended.load(SeqCst)).count()
    }

    /// From now on, bytes take this long in each direction.
    pub fn delay(&self, delay: Duration) {
        self.shared.update(|state| state.delay = delay);
    }

    /// Closes both ends of every connection. New ones work.
    pub fn cut(&self) {
        for pair in &self.shared.lock().pairs {
            pair.close();
        }
    }

    /// Closes the dialler's end of every connection; the target's stays open and hears nothing.
    /// New connections work.
    pub fn half_close(&self) {
        for pair in &self.shared.lock().pairs {
            pair.mute.store(true, SeqCst);
            let _ = pair.dialler.shutdown(Shutdown::Both);
        }
    }

    /// As [`Proxy::half_close`], but new connections are closed at once, until [`Proxy::heal`].
    pub fn strand(&self) {
        self.shared.update(|state| state.refusing = true);
        self.half_close();
    }

    /// Cuts every connection, and closes new ones at once, until [`Proxy::heal`].
    pub fn refuse(&self) {
        self.shared.update(|state| state.refusing = true);
        self.cut();
    }

    /// Passes nothing on and closes nothing, like an unplugged cable, until [`Proxy::heal`].
    pub fn blackhole(&self) {
        self.shared.update(|state| state.blackholed = true);
    }

    /// Ends every fault. What a black hole held up arrives, as it would over TCP.
    pub fn heal(&self) {
        self.shared.update(|state| {
            (state.delay, state.blackholed, state.refusing) = (Duration::ZERO, false, false);
        });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.update(|state| state.stopped = true);
        self.cut();
        // Wakes the accepting thread.
        let _ = TcpStream::connect(self.address());
    }
}

impl Pair {
    fn close(&self) {
        self.mute.store(true, SeqCst);
        let _ = self.dialler.shutdown(Shutdown::Both);
        let _ = self.target.shutdown(Shutdown::Both);
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    fn accept(&self, listener: &TcpListener, target: u16) {
        thread::scope(|scope| {
            for dialler in listener.incoming().map_while(Result::ok) {
                let mut state = self.lock();
                if state.stopped {
                    return;
                }
                if state.refusing {
                    continue;
                }
                let Ok(target) = TcpStream::connect(local(target)) else {
                    continue;
                };
                let pair = Arc::new(Pair {
                    dialler,
                    target,
                    mute: AtomicBool::new(false),
                    ended: AtomicBool::new(false),
                });
                state.pairs.push(Arc::clone(&pair));
                let back = Arc::clone(&pair);
                scope.spawn(move || self.pump(&pair, &pair.dialler, &pair.target));
                scope.spawn(move || self.pump(&back, &back.target, &back.dialler));
            }
        });
    }

    /// Reading and writing are separate threads, so that delays overlap as on a long wire.
    fn pump(&self, pair: &Pair, mut from: &TcpStream, mut to: &TcpStream) {
        let _ = to.set_nodelay(true);
        let (wire, arrivals) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        thread::scope(|scope| {
            scope.spawn(move || {
                let mut buffer = vec![0; CHUNK_BYTES];
                while let Ok(length @ 1..) = from.read(&mut buffer) {
                    let due = Instant::now() + self.lock().delay;
                    if wire.send((due, buffer[..length].to_vec())).is_err() {
                        return;
                    }
                }
            });
            for (due, chunk) in arrivals {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                if self.passes(pair) {
                    self.bytes.fetch_add(chunk.len(), SeqCst);
                    if to.write_all(&chunk).is_err() && self.passes(pair) {
                        pair.close();
                    }
                }
            }
            if self.passes(pair) {
                let _ = to.shutdown(Shutdown::Write);
            }
            pair.ended.store(true, SeqCst);
        });
    }

    /// Waits out a black hole, and tells whether `pair` still carries anything.
    fn passes(&self, pair: &Pair) -> bool {
        let blocked = |state: &mut State| state.blackholed && !state.stopped;
        drop(self.changed.wait_while(self.lock(), blocked));
        !pair.mute.load(SeqCst)
    }
}
