//! Cuts standard input into lines of bounded length, a batch for each read.

use std::io::{self, Read};
use std::thread;

use bytes::{Bytes, BytesMut};
use tokio::sync::mpsc;

const READ_BYTES: usize = 64 * 1024;
const QUEUED_BATCHES: usize = 2;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// What a line may hold beyond its limit until it is trimmed: a byte-order mark and a CR.
const TRIMMED_BYTES: usize = BYTE_ORDER_MARK.len() + 1;

/// One line of input.
#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    /// The line's bytes, without its LF or CRLF.
    Whole(Bytes),
    /// A line over the limit, which was skipped rather than kept in memory.
    TooLong,
}

/// The lines of standard input.
#[derive(Debug)]
pub struct Lines(mpsc::Receiver<io::Result<Vec<Line>>>);

impl Lines {
    /// Starts reading, on a thread of its own because such a read cannot be cancelled.
    pub fn from_stdin(max_line_bytes: usize) -> Self {
        let (batches, receiver) = mpsc::channel(QUEUED_BATCHES);
        thread::spawn(move || {
            let mut reader = LineSplitter::new(io::stdin().lock(), max_line_bytes);
            while let Some(batch) = reader.next_batch().transpose() {
                if batches.blocking_send(batch).is_err() {
                    break;
                }
            }
        });
        Self(receiver)
    }

    /// The lines that are ready, or `None` at the end of input. Cancel safe.
    pub async fn next_batch(&mut self) -> io::Result<Option<Vec<Line>>> {
        self.0.recv().await.transpose()
    }
}

struct LineSplitter<R> {
    source: R,
    max_line_bytes: usize,
    chunk: Vec<u8>,
    /// The line so far, unless it is `too_long`.
    pending: BytesMut,
    too_long: bool,
    first_line: bool,
    ended: bool,
}

impl<R: Read> LineSplitter<R> {
    fn new(source: R, max_line_bytes: usize) -> Self {
        Self {
            source,
            max_line_bytes,
            chunk: vec![0; READ_BYTES],
            pending: BytesMut::new(),
            too_long: false,
            first_line: true,
            ended: false,
        }
    }

    fn next_batch(&mut self) -> io::Result<Option<Vec<Line>>> {
        let mut batch = Vec::new();
        while batch.is_empty() && !self.ended {
            match self.source.read(&mut self.chunk) {
                Ok(0) => {
                    self.ended = true;
                    if self.too_long || !self.pending.is_empty() {
                        batch.push(self.end_line());
                    }
                }
                Ok(count) => self.cut(count, &mut batch),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok((!batch.is_empty()).then_some(batch))
    }

    fn cut(&mut self, count: usize, batch: &mut Vec<Line>) {
        let chunk = std::mem::take(&mut self.chunk);
        // The lines of one read share one allocation.
        self.pending.reserve(count);
        for (index, piece) in chunk[..count].split(|&byte| byte == b'\n').enumerate() {
            if index > 0 {
                batch.push(self.end_line());
            }
            self.too_long |= self.pending.len() + piece.len() > self.max_line_bytes + TRIMMED_BYTES;
            if !self.too_long {
                self.pending.extend_from_slice(piece);
            }
        }
        self.chunk = chunk;
    }

    fn end_line(&mut self) -> Line {
        let mut line = self.pending.split().freeze();
        if std::mem::take(&mut self.first_line) && line.starts_with(BYTE_ORDER_MARK) {
            line = line.slice(BYTE_ORDER_MARK.len()..);
        }
        if line.ends_with(b"\r") {
            line.truncate(line.len() - 1);
        }
        if std::mem::take(&mut self.too_long) || line.len() > self.max_line_bytes {
            Line::TooLong
        } else {
            Line::Whole(line)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(source: impl Read, max_line_bytes: usize) -> Vec<Line> {
        let mut reader = LineSplitter::new(source, max_line_bytes);
        std::iter::from_fn(|| reader.next_batch().unwrap())
            .flatten()
            .collect()
    }

    fn whole(text: &'static str) -> Line {
        Line::Whole(text.into())
    }

    #[test]
    fn lines_are_the_same_wherever_a_read_ends() {
        let input = "\u{feff}four\r\n\nfives\nmuch too long\nlast".as_bytes();
        for cut in 0..input.len() {
            let (head, tail) = input.split_at(cut);
            let expected = [
                whole("four"),
                whole(""),
                Line::TooLong,
                Line::TooLong,
                whole("last"),
            ];
            assert_eq!(all(head.chain(tail), 4), expected, "cut at {cut}");
        }
    }

    #[test]
    fn an_endless_line_is_not_kept() {
        let mut reader = LineSplitter::new(io::repeat(b'x').take(4 << 20), 100);
        assert_eq!(reader.next_batch().unwrap(), Some(vec![Line::TooLong]));
        assert!(reader.pending.capacity() <= 2 * READ_BYTES);
        assert_eq!(reader.next_batch().unwrap(), None);
    }

    #[test]
    fn fuzz_lines() {
        const LIMIT: usize = 8;
        trefoil_fuzz::run(
            trefoil_fuzz::Shape::Raw,
            &["\u{feff}just fit\r\n\nmuch too long\nlast"],
            |input| {
                let expected = input
                    .split_inclusive(|&byte| byte == b'\n')
                    .enumerate()
                    .map(|(index, line)| {
                        let line = line
                            .strip_prefix(BYTE_ORDER_MARK)
                            .filter(|_| index == 0)
                            .unwrap_or(line);
                        let line = line.strip_suffix(b"\n").unwrap_or(line);
                        match line.strip_suffix(b"\r").unwrap_or(line) {
                            line if line.len() > LIMIT => Line::TooLong,
                            line => Line::Whole(Bytes::copy_from_slice(line)),
                        }
                    });
                let reads = input.chunks(trefoil_fuzz::read_size(input).max(input.len() / 50));
                let source = reads.fold(Box::new(io::empty()) as Box<dyn Read>, |earlier, read| {
                    Box::new(earlier.chain(read))
                });
                assert_eq!(all(source, LIMIT), expected.collect::<Vec<_>>());
                !input.is_empty()
            },
        );
    }
}
