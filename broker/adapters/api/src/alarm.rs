//! A timer for a deadline that every frame moves, which would be too dear to set each time.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Sleep, sleep_until};
use trefoil_streams::hub::Hub;

/// It is moved only when it has rung or must ring sooner.
#[derive(Default)]
pub struct Alarm(Option<(Duration, Pin<Box<Sleep>>)>);

impl Alarm {
    /// Clears an alarm whose time has come, and says how long ago that was.
    pub fn take_lateness(&mut self, now: Duration) -> Option<Duration> {
        let (set_for, _) = self.0.take_if(|(set_for, _)| *set_for <= now)?;
        Some(now - set_for)
    }

    /// Has the task woken at this time or before it.
    pub fn wake_by(&mut self, cx: &mut Context, hub: &Hub, at: Duration) {
        self.0.take_if(|(set_for, _)| at < *set_for);
        let set = || (at, Box::pin(sleep_until(hub.instant_at(at))));
        let (_, sleep) = self.0.get_or_insert_with(set);
        if sleep.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}
