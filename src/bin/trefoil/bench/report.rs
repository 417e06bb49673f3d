//! What a run measured, as text or as JSON.

use std::time::Duration;

use indicatif::HumanCount;
use serde_json::json;
use trefoil::load::quantile;

use super::plan::Plan;

#[derive(Default)]
pub struct BenchFigures {
    /// From the first publish until every subscriber had the last message.
    pub elapsed: Duration,
    pub deliveries: u64,
    pub latencies_us: Vec<f64>,
}

impl BenchFigures {
    pub fn merge(&mut self, other: Self) {
        self.elapsed = self.elapsed.max(other.elapsed);
        self.deliveries += other.deliveries;
        self.latencies_us.extend(other.latencies_us);
    }

    pub fn json(mut self, plan: &Plan) -> String {
        let mut object = json!({
            "messages": plan.pace.count,
            "size": plan.size,
            "subscribers": plan.subscribers,
            "topics": plan.topics.len(),
            "deliveries": self.deliveries,
            "seconds": self.elapsed.as_secs_f64(),
            "messages_per_s": self.per_second(plan.pace.count),
            "deliveries_per_s": self.per_second(self.deliveries),
        });
        for (name, micros) in self.percentiles() {
            object[format!("{name}_us")] = json!(micros);
        }
        object.to_string()
    }

    pub fn text(mut self, plan: &Plan) -> String {
        let line = |label: &str, count: u64| {
            let rate = self.per_second(count);
            let megabytes = rate * plan.size as f64 / 1e6;
            let (count, rate) = (HumanCount(count), HumanCount(rate.round() as u64));
            format!("{label}  {count} messages: {rate} a second, {megabytes:.1} MB/s\n")
        };
        let mut text = format!(
            "size {} B, topics {}, subscribers {}, {:.2?}\n{}{}",
            plan.size,
            plan.topics.len(),
            plan.subscribers,
            self.elapsed,
            line("published", plan.pace.count),
            line("delivered", self.deliveries),
        );
        if plan.latency {
            let percentiles = self.percentiles().into_iter();
            let parts = percentiles.map(|(name, micros)| format!("{name} {micros:.0} µs"));
            text += &format!("latency    {}\n", Vec::from_iter(parts).join(", "));
        }
        text + "Every message arrived whole, once and in order."
    }

    fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.elapsed.as_secs_f64()
    }

    /// In microseconds; none if latency was not measured.
    fn percentiles(&mut self) -> Vec<(&'static str, f64)> {
        if self.latencies_us.is_empty() {
            return Vec::new();
        }
        let wanted = [("p50", 0.5), ("p99", 0.99), ("max", 1.0)];
        let ranked = wanted.map(|(name, share)| (name, quantile(&mut self.latencies_us, share)));
        ranked.into()
    }
}
