//! Both ends of the stream in one process, and an end that breaks the rules.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::pin::Pin;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;
use std::time::Duration;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::net::recv;
use tokio::io::{AsyncRead, ReadBuf};

use super::region::{FILE_BYTES, RING_BYTES};
use super::*;

async fn pair() -> (SharedMemoryStream, SharedMemoryStream) {
    let (client, mut broker) = UnixStream::pair().unwrap();
    let broker = async {
        assert!(is_asked_for(&mut broker).await.unwrap());
        offer(broker).await
    };
    tokio::try_join!(ask(client), broker).unwrap()
}

/// A client's stream, and the bare socket and memory of its broker.
fn exposed() -> (SharedMemoryStream, UnixStream, Region) {
    let (near, far) = UnixStream::pair().unwrap();
    let file = region::create_file().unwrap();
    let map = || Region::map(&file).unwrap();
    (
        SharedMemoryStream::new(near, map(), Direction::ToBroker),
        far,
        map(),
    )
}

fn rings_heard(socket: &UnixStream) -> usize {
    recv(socket, &mut [0; 64], RecvFlags::DONTWAIT).map_or(0, |(count, _)| count)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_echo_of_many_rings_returns_whole_with_each_half_in_its_own_task() {
    let (client, broker) = pair().await;
    let sent: Vec<u8> = (0..20 * RING_BYTES).map(|n| (n % 251) as u8).collect();
    let expected = sent.clone();
    tokio::spawn(async move {
        let (mut reader, mut writer) = tokio::io::split(broker);
        tokio::io::copy(&mut reader, &mut writer).await
    });
    let (mut reader, mut writer) = tokio::io::split(client);
    tokio::spawn(async move {
        for piece in sent.chunks(70_001) {
            writer.write_all(piece).await.unwrap();
        }
    });
    let mut received = vec![0; expected.len()];
    let echo = tokio::time::timeout(Duration::from_secs(30), reader.read_exact(&mut received));
    echo.await.unwrap().unwrap();
    assert!(received == expected);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_wake_up_is_lost_in_a_long_exchange_of_single_bytes() {
    let (mut client, mut broker) = pair().await;
    tokio::spawn(async move {
        while let Ok(byte) = broker.read_u8().await {
            broker.write_u8(byte).await.unwrap();
        }
    });
    for round in 0..10_000 {
        client.write_u8(round as u8).await.unwrap();
        client.flush().await.unwrap();
        let answer = tokio::time::timeout(Duration::from_secs(30), client.read_u8());
        assert_eq!(answer.await.unwrap().unwrap(), round as u8);
    }
}

#[tokio::test]
async fn what_was_written_before_the_end_is_read_and_then_writing_fails() {
    let (mut client, mut broker) = pair().await;
    client.write_all(b"last words").await.unwrap();
    drop(client);
    let mut received = Vec::new();
    broker.read_to_end(&mut received).await.unwrap();
    assert_eq!(received, b"last words");
    let error = broker.write_all(b"hello?").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BrokenPipe);
}

#[tokio::test]
async fn only_a_sleeping_peer_is_rung_and_only_once() {
    let (mut stream, socket, memory) = exposed();
    stream.write_all(b"awake").await.unwrap();
    assert_eq!(rings_heard(&socket), 0);
    let control = memory.control(Direction::ToBroker);
    control.reader_sleeps.store(1, SeqCst);
    stream.write_all(b"asleep").await.unwrap();
    stream.write_all(b"woken").await.unwrap();
    assert_eq!(rings_heard(&socket), 1);
}

#[tokio::test]
async fn an_idle_reader_is_not_polled_again() {
    let (mut stream, socket, _memory) = exposed();
    tokio::spawn(async move {
        for _ in 0..100 {
            tokio::task::yield_now().await;
        }
        drop(socket);
    });
    let mut polls = 0;
    let read = poll_fn(|cx| -> Poll<io::Result<()>> {
        polls += 1;
        Pin::new(&mut stream).poll_read(cx, &mut ReadBuf::new(&mut [0]))
    });
    read.await.unwrap();
    assert_eq!(polls, 2, "once to fall asleep, and once for the end");
}

#[tokio::test]
async fn an_impossible_position_ends_both_directions_for_good() {
    for position in [RING_BYTES as u64 + 1, 1 << 32, u64::MAX] {
        let (mut stream, _socket, memory) = exposed();
        let written = &memory.control(Direction::ToClient).written;
        written.store(position, SeqCst);
        let error = stream.read_u8().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
        written.store(1, SeqCst);
        assert!(stream.read_u8().await.is_err() && stream.write_u8(0).await.is_err());
    }
    let (mut stream, _socket, memory) = exposed();
    memory.control(Direction::ToBroker).read.store(1, SeqCst);
    let error = stream.write_u8(0).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
}

#[test]
fn memory_that_could_shrink_or_is_short_is_not_mapped() {
    let file = memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap();
    let refusal = |file| Region::map(file).err().unwrap().to_string();
    ftruncate(&file, FILE_BYTES as u64).unwrap();
    assert_eq!(refusal(&file), "the shared memory is not sealed");
    ftruncate(&file, 4096).unwrap();
    fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
    assert_eq!(refusal(&file), "the shared memory has the wrong size");
}

/// The input is the positions that the peer claims, as varints: of writing and of reading in turn.
#[test]
fn fuzz_ring_positions() {
    use super::ring::{Rings, Want};
    let file = region::create_file().unwrap();
    let peer = Region::map(&file).unwrap();
    let (source, mut target) = (vec![1; RING_BYTES * 3 / 4], vec![0; RING_BYTES * 3 / 4]);
    let mut sample = Vec::new();
    for position in [100, 0, 200_000, 150_000, 400_000, 300_000, 500_000, 500_000] {
        prost::encoding::encode_varint(position, &mut sample);
    }
    trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &[sample], |input| {
        let mut rings = Rings::new(Region::map(&file).unwrap(), Direction::ToBroker);
        let mut claims = crate::data::wire::Fields(input);
        let (mut read, mut written, mut is_sound) = (0, 0, true);
        while let (Some(theirs_written), Some(theirs_read)) = (claims.varint(), claims.varint()) {
            peer.control(Direction::ToClient)
                .written
                .store(theirs_written, SeqCst);
            is_sound &= theirs_written.wrapping_sub(read) <= RING_BYTES as u64;
            assert_eq!(rings.available(Want::Bytes).is_ok(), is_sound);
            if let Ok(available) = rings.available(Want::Bytes) {
                let mut out = ReadBuf::new(&mut target);
                rings.read(available, &mut out);
                read += out.filled().len() as u64;
                assert!(read <= theirs_written && out.filled().last() != Some(&1));
            }
            peer.control(Direction::ToBroker)
                .read
                .store(theirs_read, SeqCst);
            is_sound &= u64::wrapping_sub(written, theirs_read) <= RING_BYTES as u64;
            assert_eq!(rings.available(Want::Room).is_ok(), is_sound);
            if let Ok(room) = rings.available(Want::Room) {
                written += rings.write(room, &[IoSlice::new(&source)]).0 as u64;
                assert!(written.wrapping_sub(theirs_read) <= RING_BYTES as u64);
            }
        }
        is_sound
    });
}
