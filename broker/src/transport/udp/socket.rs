//! A UDP socket that answers from the address at which it was reached.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use socket2::{Domain, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;

/// All clients share this buffer. The system may grant less.
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;

/// The two ends of a client's datagrams.
#[derive(Debug, Clone, Copy)]
pub struct Path {
    pub remote: SocketAddr,
    pub local_ip: Option<IpAddr>,
}

pub struct DatagramSocket {
    socket: UdpSocket,
    state: UdpSocketState,
}

impl DatagramSocket {
    /// The IPv6 wildcard takes IPv4 datagrams too.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        if address.is_ipv6() && address.ip().is_unspecified() {
            socket.set_only_v6(false)?;
        }
        // The default size works too, with more loss in a burst.
        let _ = socket.set_recv_buffer_size(RECEIVE_BUFFER_BYTES);
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        let socket = UdpSocket::from_std(socket.into())?;
        let state = UdpSocketState::new((&socket).into())?;
        Ok(Self { socket, state })
    }

    /// Waits for datagrams. The system may hand over several from one sender at once.
    pub async fn receive<'a>(
        &self,
        buffer: &'a mut [u8],
    ) -> io::Result<(Path, impl Iterator<Item = &'a [u8]> + use<'a>)> {
        let mut about = [RecvMeta::default()];
        let receive = || {
            let buffers = &mut [IoSliceMut::new(buffer)];
            self.state.recv((&self.socket).into(), buffers, &mut about)
        };
        self.socket.async_io(Interest::READABLE, receive).await?;
        let [about] = about;
        let path = Path {
            remote: about.addr,
            local_ip: about.dst_ip,
        };
        let received = buffer.get(..about.len).unwrap_or_default();
        Ok((path, received.chunks(about.stride.max(1))))
    }

    /// A datagram that cannot be sent counts as lost.
    pub async fn send(&self, path: Path, datagram: &[u8]) {
        let transmit = Transmit {
            destination: path.remote,
            ecn: None,
            contents: datagram,
            segment_size: None,
            src_ip: path.local_ip,
        };
        let send = || self.state.try_send((&self.socket).into(), &transmit);
        let _ = self.socket.async_io(Interest::WRITABLE, send).await;
    }
}
