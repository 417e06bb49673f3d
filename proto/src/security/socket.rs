//! A TCP connection with or without TLS, whose first bytes can be looked at.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::Error::InvalidMessage;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsStream};

use super::denied;
use crate::certificate::Certificate;
use crate::tls::Trust;

const EXPORTER_LABEL: &[u8] = b"EXPORTER-trefoil-cluster-secret";

/// A connection. With TLS it buffers, so a writer has to flush.
#[derive(Debug)]
pub struct Socket {
    carrier: Carrier,
    /// What has been looked at inside TLS, and not yet read.
    peeked: Vec<u8>,
    local: SocketAddr,
    remote: SocketAddr,
}

#[derive(Debug)]
enum Carrier {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Socket {
    /// Without TLS so far.
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        Ok(Self {
            local: stream.local_addr()?,
            remote: stream.peer_addr()?,
            carrier: Carrier::Plain(stream),
            peeked: Vec::new(),
        })
    }

    /// This end.
    pub fn local(&self) -> SocketAddr {
        self.local
    }

    /// The other end.
    pub fn remote(&self) -> SocketAddr {
        self.remote
    }

    /// Whether it is encrypted.
    pub fn is_tls(&self) -> bool {
        matches!(self.carrier, Carrier::Tls(_))
    }

    /// The other end's, which has been verified.
    pub fn certificate(&self) -> Option<Arc<Certificate>> {
        let Carrier::Tls(stream) = &self.carrier else {
            return None;
        };
        Certificate::parse(stream.get_ref().1.peer_certificates()?.first()?).map(Arc::new)
    }

    /// The connection underneath, for its options.
    pub fn tcp(&self) -> &TcpStream {
        match &self.carrier {
            Carrier::Plain(stream) => stream,
            Carrier::Tls(stream) => stream.get_ref().0,
        }
    }

    /// The stream itself, unless it has TLS.
    pub fn into_plain(self) -> Result<TcpStream, Box<Self>> {
        match self.carrier {
            Carrier::Plain(stream) => Ok(stream),
            Carrier::Tls(_) => Err(Box::new(self)),
        }
    }

    /// Looks at the first bytes until `judge` knows what they are, which it must after four.
    pub async fn recognise<T>(&mut self, judge: impl Fn(&[u8]) -> Option<T>) -> io::Result<T> {
        const PEEK_PAUSE: std::time::Duration = std::time::Duration::from_millis(10);
        let mut first = [0; 5];
        loop {
            let verdict = match &mut self.carrier {
                Carrier::Plain(stream) => match stream.peek(&mut first).await? {
                    0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                    length => judge(&first[..length]),
                },
                Carrier::Tls(stream) => {
                    self.peeked.push(stream.read_u8().await?);
                    judge(&self.peeked)
                }
            };
            match verdict {
                Some(verdict) => return Ok(verdict),
                None if self.is_tls() => {}
                None => tokio::time::sleep(PEEK_PAUSE).await,
            }
        }
    }

    pub(super) fn tune(&self) -> io::Result<()> {
        crate::listen::tune(self.tcp())
    }

    pub(super) async fn accept_tls(self, acceptor: TlsAcceptor) -> io::Result<Self> {
        self.secure(async |stream| Ok(acceptor.accept(stream).await?.into()))
            .await
    }

    pub(super) async fn connect_tls(self, trust: &Trust, host: &str) -> io::Result<Self> {
        let secured = self.secure(async |stream| Ok(trust.secure(stream, host).await?.into()));
        secured.await.map_err(|error| {
            match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(InvalidMessage(_)) => denied("it does not speak TLS"),
                Some(cause) => denied(format!("TLS failed: {cause}")),
                None => error,
            }
        })
    }

    async fn secure(
        self,
        handshake: impl AsyncFnOnce(TcpStream) -> io::Result<TlsStream<TcpStream>>,
    ) -> io::Result<Self> {
        let Carrier::Plain(stream) = self.carrier else {
            return Err(io::Error::other("TLS has been started already"));
        };
        let carrier = Carrier::Tls(Box::new(handshake(stream).await?));
        Ok(Self { carrier, ..self })
    }

    /// What only the two ends of this TLS session share, or zeros without one.
    pub(super) fn binding(&self) -> io::Result<[u8; 32]> {
        let (key, label) = ([0; 32], EXPORTER_LABEL);
        let Carrier::Tls(stream) = &self.carrier else {
            return Ok(key);
        };
        let exported = match &**stream {
            TlsStream::Client(it) => it.get_ref().1.export_keying_material(key, label, None),
            TlsStream::Server(it) => it.get_ref().1.export_keying_material(key, label, None),
        };
        exported.map_err(io::Error::other)
    }

    fn writer(self: Pin<&mut Self>) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match &mut self.get_mut().carrier {
            Carrier::Plain(stream) => Pin::new(stream),
            Carrier::Tls(stream) => Pin::new(&mut **stream),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let stream = match &mut this.carrier {
            Carrier::Plain(stream) => return Pin::new(stream).poll_read(cx, buffer),
            Carrier::Tls(stream) => stream,
        };
        if !this.peeked.is_empty() {
            let length = this.peeked.len().min(buffer.remaining());
            buffer.put_slice(this.peeked.drain(..length).as_slice());
            return Poll::Ready(Ok(()));
        }
        Poll::Ready(match ready!(Pin::new(stream).poll_read(cx, buffer)) {
            // Many clients just close. Every protocol here has frames, which show a cut by themselves.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            outcome => outcome,
        })
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, data: &[u8]) -> Poll<io::Result<usize>> {
        self.writer().poll_write(cx, data)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.writer().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.writer().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.writer().poll_shutdown(cx)
    }
}
