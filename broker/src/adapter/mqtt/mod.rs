//! MQTT, on any stream of bytes.

#![allow(dead_code, unused_imports)]

mod filter;
mod marks;
mod state;

use std::sync::Arc;

use bytes::Bytes;

use super::common::{Arrival, BoxStream, Core, close};
use crate::model::Refusal;

pub struct Mqtt;

impl Mqtt {
    pub fn new(_core: Arc<Core>) -> Arc<Self> {
        Arc::new(Self)
    }

    pub async fn serve(self: Arc<Self>, stream: BoxStream, _arrival: Arrival) {
        close(stream, Bytes::new()).await;
    }
}

pub async fn refuse(stream: BoxStream, _refusal: Refusal) {
    close(stream, Bytes::new()).await;
}
