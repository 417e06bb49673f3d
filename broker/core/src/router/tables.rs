//! One exchange's bindings, sorted by what they look at.

use std::collections::HashMap;

use bytes::Bytes;
use foldhash::fast::RandomState;

use crate::model::{Filter, MORE_KEYS_HEADER, Message, headers, wildcards};

/// Where a binding leads, by index.
#[derive(Debug, Clone, Copy)]
pub enum Next {
    Target(usize),
    Table(usize),
}

#[derive(Debug, Default)]
pub struct BindingTable {
    everything: Vec<Next>,
    by_key: HashMap<Bytes, Vec<Next>, RandomState>,
    by_words: Vec<(Bytes, Next)>,
    by_headers: Vec<(Bytes, Next)>,
    otherwise: Option<Next>,
}

impl BindingTable {
    /// Whether a filter takes every message of a topic that it admits.
    pub fn takes_all(filter: &Filter) -> bool {
        match filter {
            Filter::All | Filter::TopicWords(_) | Filter::Share(_) => true,
            Filter::KeyWords(words) => *words == "#",
            Filter::Key(_) | Filter::Headers(_) | Filter::Otherwise => false,
        }
    }

    pub fn add(&mut self, filter: &Filter, next: Next) {
        match filter {
            _ if Self::takes_all(filter) => self.everything.push(next),
            Filter::KeyWords(words) if words.iter().any(|byte| b"*#".contains(byte)) => {
                self.by_words.push((words.clone(), next))
            }
            Filter::Key(key) | Filter::KeyWords(key) => {
                self.by_key.entry(key.clone()).or_default().push(next)
            }
            Filter::Headers(wanted) => self.by_headers.push((wanted.clone(), next)),
            _ => self.otherwise = Some(next),
        }
    }

    pub fn is_selective(&self) -> bool {
        !(self.by_key.is_empty() && self.by_words.is_empty() && self.by_headers.is_empty())
    }

    /// Visits where a message goes, some places perhaps more than once.
    pub fn follow(&self, message: &Message, mut visit: impl FnMut(Next)) {
        let mut is_taken = false;
        let mut take = |next: &Next| {
            is_taken = true;
            visit(*next);
        };
        self.everything.iter().for_each(&mut take);
        if self.is_selective() {
            let more = headers::iter(message.headers).filter(|(name, _)| *name == MORE_KEYS_HEADER);
            for key in more.map(|(_, key)| key).chain([message.key]) {
                let by_words = self
                    .by_words
                    .iter()
                    .filter(|(words, _)| wildcards::matches_words(words, key));
                by_words.for_each(|(_, next)| take(next));
                self.by_key
                    .get(key)
                    .into_iter()
                    .flatten()
                    .for_each(&mut take);
            }
            let by_headers = self
                .by_headers
                .iter()
                .filter(|(wanted, _)| Filter::fits_headers(wanted, message.headers));
            by_headers.for_each(|(_, next)| take(next));
        }
        self.otherwise
            .into_iter()
            .filter(|_| !is_taken)
            .for_each(visit);
    }
}
