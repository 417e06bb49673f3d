//! What a client's producers and consumers inherit from it.

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Endpoint, Error, Options, Result};

pub(crate) struct Endpoints {
    pub options: Options,
    state: Mutex<EndpointsState>,
    /// Each running line holds a receiver.
    closing: watch::Sender<bool>,
}

struct EndpointsState {
    /// The client's present broker comes first.
    brokers: Vec<Endpoint>,
    /// The first failure that a line could tell nobody else.
    failure: Option<Error>,
}

impl Endpoints {
    pub fn new(options: Options, brokers: Vec<Endpoint>) -> Self {
        let failure = None;
        Self {
            options,
            state: Mutex::new(EndpointsState { brokers, failure }),
            closing: watch::Sender::new(false),
        }
    }

    pub fn moved(&self, brokers: Vec<Endpoint>) {
        self.state.lock().brokers = brokers;
    }

    /// The client's options, leading to where it is now.
    pub fn options_for_line(&self) -> Options {
        let mut options = self.options.clone();
        options
            .endpoints
            .splice(..0, self.state.lock().brokers.clone());
        options
    }

    pub fn closing(&self) -> watch::Receiver<bool> {
        self.closing.subscribe()
    }

    pub fn failed(&self, error: Error) {
        self.state.lock().failure.get_or_insert(error);
    }

    /// Closes every line, and waits until they have ended.
    pub async fn close(&self) -> Result<()> {
        self.closing.send_replace(true);
        self.closing.closed().await;
        self.state.lock().failure.clone().map_or(Ok(()), Err)
    }
}
