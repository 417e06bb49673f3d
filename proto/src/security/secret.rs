//! The cluster's secret, and how two ends prove to each other that they have it.
//!
//! 1. The dialler sends [`PROOF_START`], a version byte and a nonce.
//! 2. The listener sends a verdict byte and a nonce.
//! 3. The dialler sends its proof. It goes first, so that a stranger gets nothing to guess at.
//! 4. The listener sends a verdict byte and its proof. HTTP/2 follows.
//!
//! A proof is an HMAC-SHA256 of the role, both nonces and the TLS session's exported key, so it
//! is of no use in the other direction, on another connection, or to a relay between two sessions.

use std::io;
use std::path::Path;

use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Socket, USE_TLS, denied, warn_if_shared};
use crate::tls::files::{self, unusable};

/// The first bytes of a connection whose dialler offers a proof.
pub const PROOF_START: &[u8; 4] = b"PEER";
const VERSION: u8 = 1;
const MIN_BYTES: usize = 16;
const DIALLER: &[u8] = b"trefoil dialler\0";
const LISTENER: &[u8] = b"trefoil listener\0";

// The verdicts. None is 0, with which a frame of the clients' protocol starts.
const GO_ON: u8 = 1;
const NO_SECRET: u8 = 2;
const WRONG: u8 = 3;
const NOT_TLS: u8 = 4;
const OTHER_VERSION: u8 = 5;

const DIFFERENT: &str = "its cluster secret is not the same as ours";

/// A nonce or a proof.
type Block = [u8; 32];

/// What the brokers and the directory of one cluster share. It never crosses the wire.
#[derive(Clone, derive_more::Debug)]
#[debug("ClusterSecret(..)")]
pub struct ClusterSecret(hmac::Key);

impl ClusterSecret {
    /// At least 16 bytes. White space at either end does not count.
    pub fn new(secret: impl AsRef<[u8]>) -> io::Result<Self> {
        let secret = secret.as_ref().trim_ascii();
        if secret.len() < MIN_BYTES {
            return Err(io::Error::other(format!(
                "a cluster secret needs at least {MIN_BYTES} bytes, and this one is too short; \
                 `trefoil cert` makes one"
            )));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, secret)))
    }

    /// The content of a file.
    pub fn load(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let secret = Self::new(files::read(path)?).map_err(|cause| unusable(path, cause))?;
        warn_if_shared(path);
        Ok(secret)
    }

    /// The dialler's side.
    pub(super) async fn prove(&self, socket: &mut Socket) -> io::Result<()> {
        let ours = nonce()?;
        send(socket, &[PROOF_START, &[VERSION], &ours]).await?;
        let theirs = receive_if_accepted(socket).await?;
        let terms = [ours, theirs, socket.binding()?];
        send(socket, &[self.sign(DIALLER, &terms).as_ref()]).await?;
        let proof = receive_if_accepted(socket).await?;
        match self.verifies(LISTENER, &terms, &proof) {
            true => Ok(()),
            false => Err(denied(DIFFERENT)),
        }
    }

    fn sign(&self, role: &[u8], terms: &[Block; 3]) -> hmac::Tag {
        hmac::sign(&self.0, &[role, terms.as_flattened()].concat())
    }

    fn verifies(&self, role: &[u8], terms: &[Block; 3], proof: &Block) -> bool {
        hmac::verify(&self.0, &[role, terms.as_flattened()].concat(), proof).is_ok()
    }
}

/// The listener's side.
pub(super) async fn check(
    secret: Option<&ClusterSecret>,
    is_allowed: bool,
    socket: &mut Socket,
) -> io::Result<()> {
    let mut start = [0; PROOF_START.len() + 1];
    socket.read_exact(&mut start).await?;
    let theirs = receive(socket).await?;
    let secret = match (secret, start) {
        _ if !is_allowed => return refuse(socket, NOT_TLS, USE_TLS).await,
        (Some(secret), [.., VERSION]) => secret,
        (Some(_), _) => {
            let why = "it proves the cluster secret in an unknown way";
            return refuse(socket, OTHER_VERSION, why).await;
        }
        (None, _) => {
            let why = "it has a cluster secret, and we have no --cluster-secret-file";
            return refuse(socket, NO_SECRET, why).await;
        }
    };
    let ours = nonce()?;
    send(socket, &[&[GO_ON], &ours]).await?;
    let terms = [theirs, ours, socket.binding()?];
    if !secret.verifies(DIALLER, &terms, &receive(socket).await?) {
        return refuse(socket, WRONG, DIFFERENT).await;
    }
    send(socket, &[&[GO_ON], secret.sign(LISTENER, &terms).as_ref()]).await
}

async fn refuse(socket: &mut Socket, verdict: u8, why: &str) -> io::Result<()> {
    // The refusal stands whether or not it is heard.
    let _ = send(socket, &[&[verdict]]).await;
    Err(denied(why))
}

async fn send(socket: &mut Socket, parts: &[&[u8]]) -> io::Result<()> {
    socket.write_all(&parts.concat()).await?;
    socket.flush().await
}

async fn receive(socket: &mut Socket) -> io::Result<Block> {
    let mut block = Block::default();
    socket.read_exact(&mut block).await?;
    Ok(block)
}

async fn receive_if_accepted(socket: &mut Socket) -> io::Result<Block> {
    Err(denied(match socket.read_u8().await? {
        GO_ON => return receive(socket).await,
        NO_SECRET => "it has no cluster secret; give it the same --cluster-secret-file",
        WRONG => DIFFERENT,
        NOT_TLS => USE_TLS,
        _ => "it does not understand our proof of the cluster secret",
    }))
}

fn nonce() -> io::Result<Block> {
    let mut nonce = Block::default();
    let filled = SystemRandom::new().fill(&mut nonce);
    filled.map_err(|_| io::Error::other("the system gives no random numbers"))?;
    Ok(nonce)
}
