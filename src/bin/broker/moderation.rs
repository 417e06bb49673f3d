//! Rests between turns while small writes come densely, as a network card moderates interrupts.
//!
//! A broker that answers each small write at once pays a wake-up, a read and a write to each link
//! and subscriber for every message. After a short rest one of each serves many. But clients that
//! wait for each answer would only be slowed, so resting is a trial that has to keep the rate up.

use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use trefoil_broker::Activity;

/// Linux adds up to 50 µs.
const REST: Duration = Duration::from_micros(50);
const WINDOW: Duration = Duration::from_millis(10);
/// Messages a second. A client that waits for each answer stays far below.
const DENSE_RATE: f64 = 40_000.0;
/// Turns that have more messages gain little from a rest, and those with more bytes lose.
const SMALL_TURN: u64 = 16;
const SMALL_TURN_BYTES: u64 = 16 << 10;
/// Each step of a commit would wait for a rest, so a window with more syncs has none.
const MAX_SYNCS: u64 = 2;
/// Nor have those that follow it, in which a sync may only be slow.
const STORING_WINDOWS: u32 = 5;
const KEPT_SHARE: f64 = 0.93;
/// After so many windows of rest, the rate without it is measured again.
const TRIAL_WINDOWS: u32 = 100;
const MAX_BACKOFF_WINDOWS: u32 = 100;

#[derive(Default)]
pub struct Moderator {
    activity: OnceLock<Box<dyn Fn() -> Activity + Send + Sync>>,
    rules: Mutex<Option<RestRules>>,
}

impl Moderator {
    pub fn watch(&self, activity: impl Fn() -> Activity + Send + Sync + 'static) {
        self.activity.get_or_init(|| Box::new(activity));
    }

    /// For a thread that has run out of work, and is about to wait for sockets.
    pub fn end_turn(&self) {
        let (Some(activity), Ok(mut rules)) = (self.activity.get(), self.rules.try_lock()) else {
            return;
        };
        let now = Instant::now();
        let rests = (rules.get_or_insert_with(|| RestRules::new(now))).end_turn(now, activity);
        drop(rules);
        if rests {
            std::thread::sleep(REST);
        }
    }
}

/// A time, and how many messages had been received by then.
#[derive(Clone, Copy)]
struct CountAt(Instant, u64);

impl CountAt {
    fn rate_since(self, earlier: Self) -> f64 {
        (self.1 - earlier.1) as f64 / (self.0 - earlier.0).as_secs_f64()
    }
}

enum Mode {
    /// With the windows that must pass before the next trial.
    Prompt(u32),
    Resting {
        since: CountAt,
        prompt_rate: f64,
        windows: u32,
    },
}

struct RestRules {
    window: CountAt,
    turns: u64,
    bytes: u64,
    syncs: u64,
    mode: Mode,
    backoff: u32,
}

impl RestRules {
    fn new(now: Instant) -> Self {
        Self {
            window: CountAt(now, 0),
            turns: 0,
            bytes: 0,
            syncs: 0,
            mode: Mode::Prompt(0),
            backoff: 0,
        }
    }

    /// Says whether to rest.
    fn end_turn(&mut self, now: Instant, activity: impl Fn() -> Activity) -> bool {
        self.turns += 1;
        if now - self.window.0 >= WINDOW {
            let Activity {
                messages,
                bytes,
                syncs,
            } = activity();
            let end = CountAt(now, messages);
            self.mode = match syncs.saturating_sub(std::mem::replace(&mut self.syncs, syncs)) {
                ..=MAX_SYNCS => self.next_mode(end, bytes - self.bytes),
                _ => Mode::Prompt(STORING_WINDOWS),
            };
            (self.window, self.bytes, self.turns) = (end, bytes, 0);
        }
        matches!(self.mode, Mode::Resting { .. })
    }

    fn next_mode(&mut self, end: CountAt, bytes: u64) -> Mode {
        let (rate, count) = (end.rate_since(self.window), end.1 - self.window.1);
        let are_turns_small =
            count < SMALL_TURN * self.turns && bytes < SMALL_TURN_BYTES * self.turns;
        match self.mode {
            Mode::Prompt(0) if rate >= DENSE_RATE && are_turns_small => Mode::Resting {
                since: end,
                prompt_rate: rate,
                windows: 1,
            },
            Mode::Prompt(wait) => Mode::Prompt(wait.saturating_sub(1)),
            Mode::Resting {
                since, prompt_rate, ..
            } if rate < DENSE_RATE / 2.0 || end.rate_since(since) < KEPT_SHARE * prompt_rate => {
                self.backoff = (2 * self.backoff + 1).min(MAX_BACKOFF_WINDOWS);
                Mode::Prompt(self.backoff / 2)
            }
            Mode::Resting {
                windows: TRIAL_WINDOWS,
                ..
            } => Mode::Prompt(0),
            Mode::Resting {
                since,
                prompt_rate,
                windows,
            } => {
                // One good window may be chance, and ten are not.
                self.backoff = if windows < 10 { self.backoff } else { 0 };
                Mode::Resting {
                    since,
                    prompt_rate,
                    windows: windows + 1,
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of ten seconds that is spent resting. `turn` gives a turn's microseconds and
    /// messages, after a rest or without one.
    fn share_at_rest(size: u64, syncs_a_milli: u64, turn: impl Fn(bool) -> (u64, u64)) -> f64 {
        let start = Instant::now();
        let (mut rules, mut rests) = (RestRules::new(start), false);
        let (mut micros, mut received, mut rested) = (0, 0, 0);
        while micros < 10_000_000 {
            let (took, messages) = turn(rests);
            (micros, received) = (micros + took, received + messages);
            rested += took * u64::from(rests);
            rests = rules.end_turn(start + Duration::from_micros(micros), || Activity {
                messages: received,
                bytes: received * size,
                syncs: micros / 1000 * syncs_a_milli,
            });
        }
        rested as f64 / micros as f64
    }

    #[test]
    fn a_stream_of_small_writes_is_gathered() {
        assert!(share_at_rest(100, 0, |rests| if rests { (110, 11) } else { (10, 1) }) > 0.95);
    }

    #[test]
    fn lone_messages_and_large_batches_wait_for_nothing() {
        assert_eq!(share_at_rest(100, 0, |_| (100, 1)), 0.0);
        assert_eq!(share_at_rest(100, 0, |_| (100, 500)), 0.0);
    }

    #[test]
    fn a_stream_of_large_messages_waits_for_nothing() {
        assert_eq!(share_at_rest(50_000, 0, |_| (80, 4)), 0.0);
    }

    #[test]
    fn commits_wait_for_nothing() {
        assert_eq!(share_at_rest(100, 1, |_| (10, 1)), 0.0);
    }

    #[test]
    fn clients_that_wait_for_their_answers_are_seldom_tried() {
        assert!(share_at_rest(100, 0, |rests| if rests { (150, 8) } else { (25, 2) }) < 0.03);
    }
}
