//! Taking a mutex. What a panic has left half-changed is not used again.

use std::sync::{Mutex, MutexGuard};

/// What a task unwinds with when it meets a lock under which another has panicked.
pub struct Poisoned;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| {
        // Unwinding from a destructor that runs for a panic would abort the process.
        if !std::thread::panicking() {
            std::panic::resume_unwind(Box::new(Poisoned));
        }
        poisoned.into_inner()
    })
}
