//! A broker's shared memory, under a client that breaks the rules or dies.

use std::fs::File;
use std::io::{ErrorKind, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::{fs::FileExt, net::UnixStream};

use bytes::BytesMut;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use trefoil_proto::bus::{self, request::Payload};
use trefoil_proto::frame;

use crate::harness::{Console, DEADLINE, eventually_eq, wire};
use crate::local_sockets::{assert_fails, broker, socket_path};

/// Places in the memory, as `proto/src/shm/mod.rs` gives them.
const TO_BROKER_WRITTEN: u64 = 0;
const TO_CLIENT_READ: u64 = 512 + 128;
const TO_BROKER_BYTES: u64 = 4096;
const FILE_BYTES: usize = 4096 + 2 * (256 << 10);

/// A client that writes to its memory by hand. It promises no heartbeats, so no timeout ends it.
struct Scribbler {
    socket: UnixStream,
    memory: File,
    written: u64,
}

impl Scribbler {
    fn connect(path: &str) -> Self {
        let mut socket = UnixStream::connect(path).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket.write_all(b"TRFLSHM1").unwrap();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let mut greeting = [0; 8];
        let into = &mut [IoSliceMut::new(&mut greeting)];
        recvmsg(&socket, into, &mut attached, RecvFlags::CMSG_CLOEXEC).unwrap();
        let Some(RecvAncillaryMessage::ScmRights(mut files)) = attached.drain().next() else {
            panic!("no memory came");
        };
        let memory = files.next().unwrap().into();
        let mut scribbler = Self {
            socket,
            memory,
            written: 0,
        };
        scribbler.send(Payload::Handshake(wire::handshake("mallory")));
        scribbler
    }

    fn send(&mut self, payload: Payload) {
        let (mut bytes, payload) = (BytesMut::new(), Some(payload));
        frame::put(&bus::Request { id: 1, payload }, &mut bytes);
        self.append(&bytes);
    }

    fn append(&mut self, bytes: &[u8]) {
        self.scribble(TO_BROKER_BYTES + self.written, bytes);
        self.written += bytes.len() as u64;
        self.scribble(TO_BROKER_WRITTEN, &self.written.to_ne_bytes());
    }

    fn scribble(&mut self, offset: u64, bytes: &[u8]) {
        self.memory.write_all_at(bytes, offset).unwrap();
        // The broker may have hung up already.
        let _ = self.socket.write(&[1]);
    }

    fn wait_until_cut_off(&mut self) {
        if let Err(error) = self.socket.read_to_end(&mut Vec::new()) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
    }
}

/// A scribbler that the broker counts as a subscriber of alice's `t1`.
fn subscribed(path: &str, alice: &mut Console) -> Scribbler {
    let mut scribbler = Scribbler::connect(path);
    let subscribe = wire::command(bus::CommandType::SubTopics, [wire::topic("t1")]);
    scribbler.send(Payload::Command(subscribe));
    eventually_eq(|| alice.ask("show t1"), "t1 News 2");
    scribbler
}

#[test]
fn a_client_that_scribbles_or_vanishes_harms_only_itself() {
    let (_folder, path) = socket_path();
    let mut broker = broker("--shm", &path);
    let mut alice = Console::start("publisher", &["alice", "--shm", &path]);
    let mut bob = Console::start("subscriber", &["bob", "--shm", &path]);
    assert_eq!(alice.ask("create t1 News"), "success");
    assert_eq!(bob.ask("sub t1"), "success");
    let noise: Vec<u8> = (1..=FILE_BYTES as u64)
        .map(|n| (n.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8)
        .collect();
    let misdeeds: [&dyn Fn(&mut Scribbler); 6] = [
        &|it| it.scribble(TO_BROKER_WRITTEN, &u64::MAX.to_ne_bytes()),
        &|it| it.scribble(TO_BROKER_WRITTEN, &0_u64.to_ne_bytes()),
        &|it| it.scribble(TO_CLIENT_READ, &(1_u64 << 40).to_ne_bytes()),
        &|it| it.append(&[0xFF; 100]),
        &|it| it.scribble(0, &noise),
        &|it| it.socket.shutdown(std::net::Shutdown::Both).unwrap(),
    ];
    for misdeed in misdeeds {
        let mut scribbler = subscribed(&path, &mut alice);
        misdeed(&mut scribbler);
        assert_eq!(alice.ask("publish t1 still here"), "success");
        assert_eq!(bob.stamped(), "t1:News: still here (from alice)");
        scribbler.wait_until_cut_off();
        eventually_eq(|| alice.ask("show t1"), "t1 News 1");
    }
    assert!(broker.terminate().success());
    assert_eq!(broker.stderr.count("panicked"), 0);
}

#[test]
fn a_client_cannot_resize_the_memory() {
    let (_folder, path) = socket_path();
    let _broker = broker("--shm", &path);
    let scribbler = Scribbler::connect(&path);
    for length in [0, 2 * FILE_BYTES as u64] {
        let error = scribbler.memory.set_len(length).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
    }
}

#[test]
fn a_client_at_the_wrong_kind_of_socket_is_told_the_right_option() {
    for (served, tried) in [("--shm", "--unix"), ("--unix", "--shm")] {
        let (_folder, path) = socket_path();
        let _broker = broker(served, &path);
        assert_fails("subscriber", &["bob", tried, &path], 1, served);
    }
}
