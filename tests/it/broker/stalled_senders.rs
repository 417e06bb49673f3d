//! Clients that stop in the middle of a message, in every protocol.

use std::fs;
use std::io::Write;
use std::net::TcpStream;

use crate::amqp::client::{Amqp, Properties};
use crate::amqp::verbs::publish;
use crate::harness::{Server, eventually, wire};
use crate::ports::MQTT_CONNECT;
use crate::websocket::upgrade;

const MESSAGE_BYTES: usize = 1_000_000;
const SENT_BYTES: usize = 900_000;
const PROTOCOLS: [&str; 6] = ["native", "mqtt", "amqp", "hop", "http", "websocket"];

struct Site {
    broker: Server,
    hop_port: u16,
}

impl Site {
    fn start(budget: &str) -> Self {
        let broker = Server::broker(&["--hop", "0", "--max-inbound-total", budget]);
        let line = broker.stderr.wait_for("serving Hop on");
        let hop_port = line.trim_end().rsplit(':').next().unwrap().parse().unwrap();
        Self { broker, hop_port }
    }

    fn stall(&self, protocol: &str) -> TcpStream {
        let broker = &self.broker;
        let dial = |port| TcpStream::connect(("127.0.0.1", port)).unwrap();
        let (mut stream, mut bytes) = match protocol {
            "native" => (
                broker.client("stalled").socket().try_clone().unwrap(),
                wire::frame(&vec![0; MESSAGE_BYTES]),
            ),
            "mqtt" => (
                dial(broker.port()),
                [MQTT_CONNECT, b"\x30\xc0\x84\x3d\0\x01t"].concat(),
            ),
            "amqp" => {
                let (client, body) = (Amqp::connect(broker), vec![0; MESSAGE_BYTES]);
                let frames = client.publication(publish("", "q"), &Properties::default(), &body);
                (client.socket().try_clone().unwrap(), frames)
            }
            "hop" => (dial(self.hop_port), b"(4:post1:t1000000:".to_vec()),
            "http" => (
                dial(broker.port()),
                b"POST /topics/t HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n\r\n"
                    .to_vec(),
            ),
            _ => (
                upgrade(broker, &[]).unwrap().get_ref().try_clone().unwrap(),
                b"\x82\xff\0\0\0\0\0\x0f\x42\x40mask".to_vec(),
            ),
        };
        bytes.extend(vec![0; SENT_BYTES.saturating_sub(bytes.len())]);
        stream.write_all(&bytes[..SENT_BYTES]).unwrap();
        stream
    }

    /// Whether no socket has anything queued for the broker.
    fn has_read_all(&self) -> bool {
        let ports = [self.broker.port(), self.hop_port].map(|port| format!(":{port:04X}"));
        let is_ours = |address: &str| ports.iter().any(|port| address.ends_with(port));
        let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
        sockets.lines().skip(1).all(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let (unsent, unread) = fields[4].split_once(':').unwrap();
            (!is_ours(fields[1]) || unread == "00000000")
                && (!is_ours(fields[2]) || unsent == "00000000")
        })
    }

    fn resident_mib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.broker.id())).unwrap();
        let mut words = status.split_whitespace().skip_while(|it| *it != "RssAnon:");
        words.nth(1).unwrap().parse::<u64>().unwrap() >> 10
    }
}

#[test]
fn stalled_senders_give_way_to_healthy_ones() {
    for protocol in PROTOCOLS {
        let site = Site::start("2MiB");
        let _stalled = [(); 2].map(|()| site.stall(protocol));
        eventually("the broker has read all", || site.has_read_all());
        let mut alice = site.broker.client("alice");
        alice.create("t1", protocol).unwrap();
        alice.publish("t1", vec![0; MESSAGE_BYTES]).unwrap();

        let _another = site.stall(protocol);
        eventually("the broker has read all", || site.has_read_all());
        let padded = format!("{{{}}}", " ".repeat(MESSAGE_BYTES));
        site.broker.http("POST /topics/new", &padded).expect(201);
    }
}

#[test]
fn stalled_senders_take_about_the_budget_and_their_memory_comes_back() {
    let site = Site::start("96MiB");
    let mut healthy = Vec::new();
    for protocol in PROTOCOLS {
        let stalled: Vec<_> = (0..120).map(|_| site.stall(protocol)).collect();
        eventually("the broker has read all", || site.has_read_all());
        // Its memory lies above theirs, and so would keep the heap from shrinking.
        healthy.push(site.broker.client("healthy"));
        // Those that have given way free theirs only when their tasks next run.
        eventually(&format!("{protocol} takes about the budget"), || {
            site.resident_mib() < 96 + 48
        });
        drop(stalled);
        eventually(&format!("the memory of {protocol} is back"), || {
            site.resident_mib() < 64
        });
    }
}
