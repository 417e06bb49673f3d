//! A plain blocking reader of server-sent events, which reads only when asked to.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use serde_json::Value;

use crate::harness::{DEADLINE, Server};

pub struct EventStream {
    socket: BufReader<TcpStream>,
    unread: VecDeque<u8>,
    /// The answer's headers, in lower case.
    pub head: String,
    /// What a browser would send as `Last-Event-ID`.
    pub last_id: Option<String>,
}

impl EventStream {
    #[track_caller]
    pub fn open(broker: &Server, path: &str) -> Self {
        Self::resume(broker, path, None)
    }

    #[track_caller]
    pub fn resume(broker: &Server, path: &str, last_id: Option<String>) -> Self {
        let mut socket = TcpStream::connect(broker.address()).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let header =
            (last_id.as_ref()).map_or(String::new(), |id| format!("Last-Event-ID: {id}\r\n"));
        let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n{header}\r\n");
        socket.write_all(request.as_bytes()).unwrap();
        let mut socket = BufReader::new(socket);
        let lines = (&mut socket).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        assert_eq!(head[0], "HTTP/1.1 200 OK");
        Self {
            socket,
            unread: VecDeque::new(),
            head: head.join("\n").to_lowercase(),
            last_id,
        }
    }

    /// None at the orderly end of the body.
    fn line(&mut self) -> Option<String> {
        while !self.unread.contains(&b'\n') {
            let mut size = String::new();
            self.socket.read_line(&mut size).unwrap();
            let size = usize::from_str_radix(size.trim(), 16).expect("a chunk");
            if size == 0 {
                return None;
            }
            let mut chunk = vec![0; size + 2];
            self.socket.read_exact(&mut chunk).unwrap();
            self.unread.extend(&chunk[..size]);
        }
        let mut line = String::new();
        self.unread.read_line(&mut line).unwrap();
        line.pop();
        assert!(!line.contains('\r'), "{line:?}");
        Some(line)
    }

    /// Reads up to an empty line, and gives the event's name and data, which may be null.
    pub fn block(&mut self) -> Option<(String, Value)> {
        let (mut name, mut data) = ("message".to_owned(), Value::Null);
        loop {
            let line = self.line()?;
            match line.split_once(": ") {
                _ if line.is_empty() => return Some((name, data)),
                Some(("id", id)) => self.last_id = Some(id.to_owned()),
                Some(("event", given)) => name = given.to_owned(),
                Some(("data", json)) => data = serde_json::from_str(json).unwrap(),
                _ => assert!(
                    line.starts_with(':') || line.starts_with("retry: "),
                    "{line}"
                ),
            }
        }
    }

    #[track_caller]
    pub fn event(&mut self) -> Option<(String, Value)> {
        let start = Instant::now();
        loop {
            match self.block()? {
                (_, Value::Null) => assert!(start.elapsed() < DEADLINE, "no event came"),
                event => return Some(event),
            }
        }
    }

    #[track_caller]
    pub fn message(&mut self) -> Value {
        self.expect("message")
    }

    #[track_caller]
    pub fn notice(&mut self) -> Value {
        self.expect("notice")
    }

    #[track_caller]
    fn expect(&mut self, wanted: &str) -> Value {
        let (name, data) = self.event().expect("the stream has ended");
        assert_eq!(name, wanted, "{data}");
        data
    }
}
