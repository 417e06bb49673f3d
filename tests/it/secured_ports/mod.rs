//! TLS and the cluster secret, at the ports of brokers and directories.

mod bursts;
mod cluster;
mod ports;
mod start;

use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;
use trefoil_proto::bus::request::Payload;

use crate::harness::{DEADLINE, Server, run, wire};

type Secured = StreamOwned<ClientConnection, TcpStream>;

/// What `trefoil cert` makes.
struct Keys {
    folder: TempDir,
    cert: String,
    key: String,
    ca: String,
    secret: String,
}

impl Keys {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name).to_str().unwrap().to_owned();
        assert_eq!(run("trefoil", &["cert", "--out", &path("")]).code, Some(0));
        Self {
            cert: path("localhost.pem"),
            key: path("localhost.key"),
            ca: path("ca.pem"),
            secret: path("cluster.secret"),
            folder,
        }
    }

    fn tls<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        [&["--tls-cert", &self.cert, "--tls-key", &self.key], more].concat()
    }

    fn secret<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        [&["--cluster-secret-file", &self.secret], more].concat()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path: PathBuf = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// A users file with `root`, an admin, and `ada`. Both have the password `open sesame`.
    fn users(&self) -> String {
        let hash = trefoil::broker::Users::hash_password(b"open sesame").unwrap();
        let text = format!(
            "[users.root]\npassword = '{hash}'\nadmin = true\n[users.ada]\npassword = '{hash}'\n"
        );
        self.write("users.toml", text)
    }

    fn dial(&self, address: &str, protocols: &[&str]) -> std::io::Result<Secured> {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(&self.ca).unwrap())
            .unwrap();
        #[allow(deprecated, reason = "ring is the provider that the product has")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = protocols.iter().map(|it| it.as_bytes().to_vec()).collect();
        let name = "localhost".try_into().unwrap();
        let mut session = ClientConnection::new(Arc::new(config), name).unwrap();
        let mut socket = plain(address);
        while session.is_handshaking() {
            session.complete_io(&mut socket)?;
        }
        Ok(StreamOwned::new(session, socket))
    }
}

fn plain(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket
}

/// Sends `words`, and reads until `expected` has come.
#[track_caller]
fn exchange(stream: &mut (impl Read + Write), words: &[u8], expected: &[u8]) {
    stream.write_all(words).unwrap();
    stream.flush().unwrap();
    let (mut heard, mut byte) = (Vec::new(), [0]);
    while !heard.ends_with(expected) {
        let outcome = stream.read_exact(&mut byte);
        assert!(
            outcome.is_ok(),
            "{outcome:?} after {}",
            heard.escape_ascii()
        );
        heard.push(byte[0]);
    }
}

fn handshake() -> Vec<u8> {
    wire::request(1, Payload::Handshake(wire::handshake("probe")))
}

fn hop_port(broker: &Server) -> u16 {
    let line = broker.stderr.wait_for("serving Hop on");
    line.trim_end().rsplit(':').next().unwrap().parse().unwrap()
}

/// An address of this machine that is not loopback, so that its connections count as another's.
fn outer_ip() -> Option<IpAddr> {
    let listed = std::process::Command::new("hostname")
        .arg("-I")
        .output()
        .ok()?;
    let listed = String::from_utf8(listed.stdout).ok()?;
    let mut ips = listed.split_whitespace().filter_map(|ip| ip.parse().ok());
    ips.find(|ip: &IpAddr| ip.is_ipv4() && !ip.is_loopback())
}
