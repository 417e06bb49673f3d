//! A plain blocking HTTP/1.1 client, with one connection for each request.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::{DEADLINE, Server};

/// An answer.
#[derive(Debug)]
pub struct Answer {
    /// Its status code.
    pub status: u16,
    /// Its body; null if there is none.
    pub json: Value,
    head: String,
}

impl Answer {
    /// The value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find_map(|(other, value)| other.eq_ignore_ascii_case(name).then_some(value))
    }

    /// The body, of an answer that must have this status.
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.json);
        self.json
    }
}

/// Sends a request such as `GET /topics`. It fails if the server is down, or dies meanwhile.
pub fn request(
    address: &str,
    line: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> io::Result<Answer> {
    let mut text = format!("{line} HTTP/1.1\r\nConnection: close\r\n");
    let length = body.len().to_string();
    let usual = [("Host", address), ("Content-Length", &length)];
    let is_missing = |name| headers.iter().all(|(given, _)| *given != name);
    let usual = usual.iter().filter(|(name, _)| is_missing(*name));
    for (name, value) in usual.chain(headers) {
        text += &format!("{name}: {value}\r\n");
    }
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(format!("{text}\r\n{body}").as_bytes())?;
    answer(stream)
}

/// Reads the last answer of a connection.
pub fn answer(mut stream: TcpStream) -> io::Result<Answer> {
    let mut text = String::new();
    stream.set_read_timeout(Some(DEADLINE))?;
    stream.read_to_string(&mut text)?;
    let unreadable = || io::Error::other(format!("not an HTTP answer: {text:?}"));
    let (head, body) = text.split_once("\r\n\r\n").ok_or_else(unreadable)?;
    let status = head.split(' ').nth(1).and_then(|code| code.parse().ok());
    Ok(Answer {
        status: status.ok_or_else(unreadable)?,
        json: match body {
            "" => Value::Null,
            _ => serde_json::from_str(body)?,
        },
        head: head.to_owned(),
    })
}

impl Server {
    /// Sends a request such as `POST /topics/t`, which must be answered.
    #[track_caller]
    pub fn http(&self, line: &str, body: &str) -> Answer {
        self.http_with(line, &[], body)
    }

    /// As [`Server::http`], with further headers.
    #[track_caller]
    pub fn http_with(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        request(&self.address(), line, headers, body).expect("an HTTP answer")
    }
}
