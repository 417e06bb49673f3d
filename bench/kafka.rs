//! Times producing and fetching messages of 1 KB by Kafka's protocol, beside the native one on the
//! same three brokers: `cargo build --release --bin broker --example kafka`, and run it.
//! If `kcat` is installed, it gives librdkafka's rates too.

mod brokers;

use std::collections::BTreeMap;
use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut};
use prost::encoding::{decode_varint, encode_varint};
use trefoil::{Client, ConsumerOptions, DurableSettings, ProducerOptions};

use self::brokers::Broker;

const COUNT: usize = 512_000;
const DATA: [u8; 1000] = [b'x'; 1000];
const ROUNDS: usize = 5;
/// Both protocols send batches of so many messages.
const BATCH: usize = 256;
/// What an idempotent Kafka producer may have unanswered.
const IN_FLIGHT: usize = 5;
const FETCH_BYTES: i32 = 1 << 20;

/// One connection to partition 0 of one topic.
struct Wire {
    stream: BufReader<TcpStream>,
    /// The topic and the partition, as requests name them.
    place: Vec<u8>,
    frame: Vec<u8>,
}

impl Wire {
    fn open(address: &str, topic: &str) -> Result<Self> {
        let (stream, mut place) = (TcpStream::connect(address)?, Vec::new());
        stream.set_nodelay(true)?;
        place.put_i32(1);
        place.put_u16(topic.len() as u16);
        place.put_slice(topic.as_bytes());
        place.put_slice(&[0, 0, 0, 1, 0, 0, 0, 0]);
        Ok(Self {
            stream: BufReader::new(stream),
            place,
            frame: Vec::new(),
        })
    }

    fn send(&mut self, key: u8, version: u8, body: impl FnOnce(&[u8], &mut Vec<u8>)) -> Result<()> {
        self.frame.clear();
        self.frame
            .put_slice(&[0, 0, 0, 0, 0, key, 0, version, 0, 0, 0, 0, 0xff, 0xff]);
        body(&self.place, &mut self.frame);
        put_length(0, &mut self.frame);
        Ok(self.stream.get_mut().write_all(&self.frame)?)
    }

    /// What follows the partition's error code, which is so far behind the correlation id and the place.
    fn receive(&mut self, skipped: usize) -> Result<&[u8]> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        self.frame.resize(u32::from_be_bytes(length) as usize, 0);
        self.stream.read_exact(&mut self.frame)?;
        let mut rest = &self.frame[4 + skipped + self.place.len()..];
        let error = rest.get_i16();
        ensure!(error == 0, "the broker answers with the error {error}");
        Ok(rest)
    }

    fn produce(&mut self) -> Result<()> {
        let batches = COUNT / BATCH;
        for number in 0..batches + IN_FLIGHT {
            if let Some(answered) = number.checked_sub(IN_FLIGHT) {
                ensure!(
                    self.receive(0)?.get_u64() == (answered * BATCH) as u64,
                    "a batch is misplaced"
                );
            }
            if number < batches {
                self.send(0, 3, |place, out| {
                    // No transaction, acks from all, and no timeout.
                    out.put_slice(&[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0]);
                    out.put_slice(place);
                    put_batch(number, out);
                })?;
            }
        }
        Ok(())
    }

    /// It checks each batch's checksum and reads each record, as a client does.
    fn fetch(&mut self) -> Result<()> {
        let mut next = 0;
        while next < COUNT as u64 {
            self.send(1, 4, |place, out| {
                [-1, 500, 1, FETCH_BYTES]
                    .into_iter()
                    .for_each(|it| out.put_i32(it));
                out.put_u8(0);
                out.put_slice(place);
                out.put_u64(next);
                out.put_i32(FETCH_BYTES);
            })?;
            let batch = &self.receive(4)?[24..];
            ensure!((&batch[..]).get_u64() == next, "a batch is misplaced");
            ensure!(
                (&batch[17..]).get_u32() == crc_fast::crc32_iscsi(&batch[21..]),
                "a batch is damaged"
            );
            let mut records = &batch[61..];
            while !records.is_empty() {
                let length = decode_varint(&mut records)? as usize / 2;
                ensure!(length > DATA.len(), "a record is short");
                (records, next) = (&records[length..], next + 1);
            }
        }
        Ok(())
    }
}

fn put_length(start: usize, out: &mut [u8]) {
    let length = (out.len() - start - 4) as u32;
    out[start..][..4].copy_from_slice(&length.to_be_bytes());
}

/// An idempotent producer's, with its length in front.
fn put_batch(number: usize, out: &mut Vec<u8>) {
    let start = out.len();
    out.put_bytes(0, 20);
    out.put_slice(&[2, 0, 0, 0, 0, 0, 0]);
    out.put_i32(BATCH as i32 - 1);
    let time = jiff::Timestamp::now().as_millisecond();
    [time, time, 1].into_iter().for_each(|it| out.put_i64(it));
    out.put_i16(0);
    out.put_i32((number * BATCH) as i32);
    out.put_i32(BATCH as i32);
    for delta in 0..BATCH as u64 {
        encode_varint(
            2 * (DATA.len() + 6 + prost::length_delimiter_len(2 * delta as usize)) as u64,
            out,
        );
        [0, 0, 2 * delta, 1, 2 * DATA.len() as u64]
            .into_iter()
            .for_each(|it| encode_varint(it, out));
        out.put_slice(&DATA);
        out.put_u8(0);
    }
    let crc = crc_fast::crc32_iscsi(&out[start + 25..]);
    out[start + 21..][..4].copy_from_slice(&crc.to_be_bytes());
    put_length(start + 12, out);
    put_length(start, out);
}

async fn produce_natively(client: &Client, topic: &str) -> Result<()> {
    let bytes = BATCH * DATA.len();
    let producer = client
        .producer(
            ProducerOptions::new(topic)
                .batch_bytes(bytes)
                .buffer_bytes(IN_FLIGHT * bytes),
        )
        .await?;
    for _ in 0..COUNT {
        drop(producer.send(&DATA).await?);
    }
    Ok(producer.close().await?)
}

async fn fetch_natively(client: &Client, topic: &str) -> Result<()> {
    let mut consumer = client.consumer(ConsumerOptions::new(topic)).await?;
    for offset in 0..COUNT as u64 {
        ensure!(
            consumer.next().await?.offset() == offset,
            "a record is misplaced"
        );
    }
    Ok(consumer.close().await?)
}

fn kcat(address: &str, topic: &str, words: &[&str]) -> Result<()> {
    let status = Command::new("kcat")
        .args(["-q", "-b", address, "-t", topic])
        .args(words)
        .stdout(Stdio::null())
        .status()?;
    ensure!(status.success(), "kcat has failed");
    Ok(())
}

async fn measure(binary: &Path, folder: &Path) -> Result<BTreeMap<&'static str, Vec<f64>>> {
    let mut brokers = Vec::<Broker>::new();
    for number in 0..3 {
        let data = folder.join(number.to_string());
        let mut arguments = vec![
            "--data-dir",
            data.to_str().context("the folder is not UTF-8")?,
        ];
        arguments.extend(brokers.iter().flat_map(|it| ["-b", &it.address]));
        let broker = Broker::start(binary, &arguments, 1)?;
        brokers.push(broker);
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    let lines = folder.join("lines");
    std::fs::write(&lines, [&DATA[..], b"\n"].concat().repeat(COUNT))?;
    std::fs::File::open(&lines)?.sync_all()?;
    let has_kcat = Command::new("kcat").arg("-V").output().is_ok();
    let (first, mut rates) = (
        Client::connect(&brokers[0].address, "bench").await?.0,
        BTreeMap::<_, Vec<_>>::new(),
    );
    for (round, way) in
        (0..ROUNDS).flat_map(|round| (0..2 + usize::from(has_kcat)).map(move |way| (round, way)))
    {
        let topic = &format!("t{round}.{way}");
        first
            .create_durable(topic, DurableSettings::default().partitions(1))
            .await?;
        // Both go to the leader, as Kafka's clients do.
        let leader = &first.details(topic).await?.partitions[0]
            .leader
            .clone()
            .context("there is no leader")?;
        let (client, mut wire) = (
            Client::connect(leader, "bench").await?.0,
            Wire::open(leader, topic)?,
        );
        let began = Instant::now();
        match way {
            0 => produce_natively(&client, topic).await?,
            1 => wire.produce()?,
            _ => kcat(
                leader,
                topic,
                &[
                    "-P",
                    "-l",
                    lines.to_str().context("the folder is not UTF-8")?,
                ],
            )?,
        }
        let producing = began.elapsed();
        tokio::time::sleep(Duration::from_secs(1)).await;
        let began = Instant::now();
        match way {
            0 => fetch_natively(&client, topic).await?,
            1 => wire.fetch()?,
            _ => kcat(leader, topic, &["-C", "-c", &COUNT.to_string()])?,
        }
        let names = [
            ["produce, native", "fetch, native"],
            ["produce, Kafka", "fetch, Kafka"],
            ["produce, kcat", "fetch, kcat"],
        ];
        for (name, time) in names[way].into_iter().zip([producing, began.elapsed()]) {
            rates
                .entry(name)
                .or_default()
                .push(COUNT as f64 / time.as_secs_f64());
        }
        first.delete(topic.as_str()).await?;
    }
    ensure!(
        brokers
            .iter_mut()
            .all(|it| matches!(it.process.try_wait(), Ok(None))),
        "a broker has exited"
    );
    Ok(rates)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let binary = brokers::binary(std::env::var_os("TREFOIL_BROKER").map(PathBuf::from))?;
    let folder = tempfile::tempdir()?;
    for (name, mut rates) in measure(&binary, folder.path()).await? {
        rates.sort_by(f64::total_cmp);
        let [lowest, median, highest] = [0, ROUNDS / 2, ROUNDS - 1].map(|it| rates[it]);
        println!("{name}: {median:.0} messages a second ({lowest:.0} to {highest:.0})");
    }
    Ok(())
}
