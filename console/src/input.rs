//! Command lines one at a time, from a terminal's editor or from anything else.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use crate::command::Spec;
use crate::lines::{Line, Lines};
use crate::terminal::{self, Completions, Screen, Terminal, Typed};

pub(crate) struct Input {
    source: InputSource,
    ready: VecDeque<Line>,
}

enum InputSource {
    Terminal(Terminal),
    Stream(Lines),
}

impl Input {
    pub(crate) fn open<V>(
        specs: &[Spec<V>],
        screen: Arc<Screen>,
        max_line_bytes: usize,
    ) -> io::Result<Self> {
        let source = if terminal::is_present() {
            InputSource::Terminal(Terminal::start(Completions::new(specs), screen)?)
        } else {
            InputSource::Stream(Lines::from_stdin(max_line_bytes))
        };
        Ok(Self {
            source,
            ready: VecDeque::new(),
        })
    }

    /// Cancel safe.
    pub(crate) async fn next(&mut self) -> io::Result<Typed> {
        loop {
            if let Some(line) = self.ready.pop_front() {
                return Ok(Typed::Line(line));
            }
            self.ready = match &mut self.source {
                InputSource::Stream(lines) => match lines.next_batch().await? {
                    Some(batch) => batch.into(),
                    None => return Ok(Typed::End),
                },
                InputSource::Terminal(terminal) => match terminal.next().await? {
                    Typed::Line(Line::Whole(text)) => {
                        let lines = text.split(|&byte| byte == b'\n');
                        lines.map(|it| Line::Whole(text.slice_ref(it))).collect()
                    }
                    other => return Ok(other),
                },
            };
        }
    }
}
