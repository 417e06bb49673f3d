//! The least, the greatest and the mean of some values.

/// All three are 0 while there is no value.
#[derive(Debug, Clone, Copy, Default)]
pub struct Spread {
    pub min: f64,
    pub max: f64,
    sum: f64,
    count: u64,
}

impl Spread {
    /// Adds `value` so many `times`.
    pub fn add(&mut self, value: f64, times: u64) {
        self.min = if self.count == 0 {
            value
        } else {
            self.min.min(value)
        };
        self.max = self.max.max(value);
        self.sum += value * times as f64;
        self.count += times;
    }

    pub fn mean(&self) -> f64 {
        // Rounding must not put the mean outside the range.
        (self.sum / self.count.max(1) as f64).clamp(self.min, self.max)
    }
}
