//! Ports that belong to one test for the whole run.
//!
//! Brokers keep redialling dead addresses and tests restart servers in place, so a port from the
//! system's ephemeral range will not do: anyone may get it next. A test process instead claims
//! blocks below that range, by listening on each block's first port until it exits.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use socket2::{Domain, Socket, Type};

const FIRST_PORT: u16 = 12_000;
const BLOCK_PORTS: u16 = 100;
const BLOCKS: u16 = 200;

struct Pool {
    claims: Vec<TcpListener>,
    unused: Range<u16>,
}

static POOL: Mutex<Pool> = Mutex::new(Pool {
    claims: Vec::new(),
    unused: 0..0,
});

/// A port that nothing listens on and that no other test is given.
pub fn free_port() -> u16 {
    let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        match pool.unused.find(|&port| is_free(port)) {
            Some(port) => return port,
            None => pool.claim_block(),
        }
    }
}

/// `127.0.0.1:port`.
pub fn local(port: u16) -> String {
    format!("127.0.0.1:{port}")
}

impl Pool {
    fn claim_block(&mut self) {
        let offset = (std::process::id() % u32::from(BLOCKS)) as u16;
        let (first, claim) = (0..BLOCKS)
            .map(|block| FIRST_PORT + (block + offset) % BLOCKS * BLOCK_PORTS)
            .find_map(|port| Some((port, TcpListener::bind(local(port)).ok()?)))
            .expect("every block of test ports is taken");
        self.claims.push(claim);
        self.unused = first + 1..first + BLOCK_PORTS;
    }
}

/// The probe never listens, so a copy that a starting child holds for a moment blocks nobody.
fn is_free(port: u16) -> bool {
    let probe = Socket::new(Domain::IPV4, Type::STREAM, None).expect("a socket");
    probe.set_reuse_address(true).expect("SO_REUSEADDR");
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    probe.bind(&address.into()).is_ok()
}
