//! A raw Hop client. Forms are given readably, as `(post q1 (post "" hi "") "")`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crate::harness::{DEADLINE, Server};

pub struct Hop {
    input: BufReader<TcpStream>,
    /// The relay name that it has bound.
    name: String,
}

/// The canonical form of a readable one.
pub fn encode(readable: &str) -> String {
    let spaced = ["(", ")", "[", "]"]
        .iter()
        .fold(readable.to_owned(), |text, mark| {
            text.replace(mark, &format!(" {mark} "))
        });
    let words = spaced.split_whitespace().map(|word| match word {
        "(" | ")" | "[" | "]" => word.to_owned(),
        "\"\"" => "0:".to_owned(),
        _ => format!("{}:{word}", word.len()),
    });
    words.collect()
}

impl Hop {
    /// Connects to a broker that was started with `--hop 0`, and takes its greeting.
    #[track_caller]
    pub fn dial(server: &Server) -> Self {
        let lines = server.stderr.lines();
        let known = lines.into_iter().find(|it| it.contains("serving Hop on"));
        let line = known.unwrap_or_else(|| server.stderr.wait_for("serving Hop on"));
        let port = line.trim_end().rsplit(':').next().unwrap();
        let stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.set_nodelay(true).unwrap();
        let (input, name) = (BufReader::new(stream), String::new());
        let mut hop = Self { input, name };
        assert_eq!(hop.form(), "(3:hop0:)");
        assert_eq!(hop.form(), "(9:subscribe6:server0:0:0:0:)");
        hop
    }

    #[track_caller]
    pub fn named(server: &Server, name: &str) -> Self {
        Self::dial(server).take_name(name)
    }

    #[track_caller]
    pub fn take_name(mut self, name: &str) -> Self {
        self.send(&format!(r#"(subscribe {name} "" "" {name} k)"#));
        self.expect(&format!(r#"(post k (subscribe-ok {name}) "")"#));
        self.name = name.to_owned();
        self
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.input.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    pub fn send(&mut self, readable: &str) {
        self.write(encode(readable));
    }

    /// The next list, unless the connection ends.
    pub fn next_form(&mut self) -> Option<String> {
        let (mut form, mut depth) = (Vec::new(), 0);
        loop {
            let byte = *self.input.fill_buf().unwrap().first()?;
            let mut length = 1;
            if byte.is_ascii_digit() {
                let start = form.len();
                self.input.read_until(b':', &mut form).unwrap();
                let digits = str::from_utf8(&form[start..form.len() - 1]).unwrap();
                length = digits.parse().unwrap();
            }
            let mut bytes = (&mut self.input).take(length);
            bytes.read_to_end(&mut form).unwrap();
            depth += i32::from(byte == b'(') - i32::from(byte == b')');
            if depth == 0 {
                return Some(String::from_utf8(form).unwrap());
            }
        }
    }

    #[track_caller]
    pub fn form(&mut self) -> String {
        self.next_form().expect("the connection is open")
    }

    #[track_caller]
    pub fn expect(&mut self, readable: &str) {
        assert_eq!(self.form(), encode(readable));
    }

    #[track_caller]
    pub fn delivery(&mut self, body: &str, token: &str) {
        self.expect(&format!("(post in {body} {token})"));
    }

    #[track_caller]
    pub fn error(&mut self, words: &str) {
        let form = self.form();
        let is_meant = form.starts_with("(5:error") && form.contains(words);
        assert!(is_meant, "{form} is no error about {words:?}");
    }

    /// Hands a form to a node.
    pub fn hand(&mut self, node: &str, form: &str) {
        self.send(&format!(r#"(post {node} {form} "")"#));
    }

    pub fn publish(&mut self, node: &str, key: &str, body: &str) {
        self.hand(node, &format!(r#"(post {key} {body} "")"#));
    }

    /// Waits for its earlier forms to take effect, and for nothing else to come first.
    #[track_caller]
    pub fn sync(&mut self) {
        self.hand(&self.name.clone(), "(synced)");
        self.expect("(synced)");
    }

    #[track_caller]
    pub fn create(&mut self, class: &str, name: &str) {
        self.hand(
            "factory",
            &format!("(create {class} ({name}) {} k)", self.name),
        );
        self.expect(&format!(r#"(post k (create-ok {name}) "")"#));
    }

    /// Gives the token.
    #[track_caller]
    pub fn connect(&mut self, source: &str, filter: &str, sink: &str, name: &str) -> String {
        let form = format!("(subscribe {filter} {sink} {name} {} k)", self.name);
        self.hand(source, &form);
        let reply = self.form();
        let token = reply.strip_prefix("(4:post1:k(12:subscribe-ok34:");
        let token = token.and_then(|rest| rest.strip_suffix(")0:)"));
        token.unwrap_or_else(|| panic!("{reply}")).to_owned()
    }

    /// Subscribes itself, under the name `in`.
    #[track_caller]
    pub fn subscribe(&mut self, source: &str, filter: &str) -> String {
        self.connect(source, filter, &self.name.clone(), "in")
    }
}
