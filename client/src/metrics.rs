//! A broker's figures about itself.

use prost::Message;
use trefoil_proto::bus;

use crate::{Error, Result};

/// A broker's figures about itself, by name, in the broker's order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Metrics(Vec<(String, f64)>);

impl Metrics {
    /// The topic on which each broker publishes its metrics every second.
    pub const TOPIC: &str = "_metrics";

    /// Decodes the data of a message on [`Metrics::TOPIC`].
    ///
    /// ```
    /// # use trefoil_client::{Message, Metrics};
    /// # fn show(message: Message) -> trefoil_client::Result<()> {
    /// for (name, value) in Metrics::decode(message.data())?.iter() {
    ///     println!("{name}={value}");
    /// }
    /// # Ok(()) }
    /// ```
    pub fn decode(data: &[u8]) -> Result<Self> {
        let metrics = bus::Metrics::decode(data).map_err(Error::protocol)?;
        Ok(Self::from_wire(metrics))
    }

    /// The figure of this name, such as `num_clients`.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.iter()
            .find_map(|(found, value)| (found == name).then_some(value))
    }

    /// Every name with its figure.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().map(|(name, value)| (name.as_str(), *value))
    }

    pub(crate) fn from_wire(metrics: bus::Metrics) -> Self {
        let all = metrics.all.into_iter();
        Self(all.map(|metric| (metric.name, metric.value)).collect())
    }
}
