//! Stops long work on a copy of the state once nobody waits for it.
//!
//! As in rust-analyzer, the work is left by unwinding, so that no search has to pass an error up through every step.

use std::cell::OnceCell;
use std::sync::{Arc, Weak};

thread_local! {
    static WAITER: OnceCell<Weak<()>> = const { OnceCell::new() };
}

/// Held by whoever waits for the work. To drop it is to cancel.
#[derive(Default)]
pub struct Waiter(Arc<()>);

impl Waiter {
    /// Makes the work cancellable. It must then get a thread of its own, which ends with it.
    pub fn watch<T, W: FnOnce() -> T>(&self, work: W) -> impl FnOnce() -> T + use<T, W> {
        let waiter = Arc::downgrade(&self.0);
        move || {
            WAITER.with(|own| _ = own.set(waiter));
            work()
        }
    }
}

/// Ends this thread's work if it has been cancelled. That is no panic: it runs no hook, and logs nothing.
pub fn checkpoint() {
    if WAITER.with(|own| own.get().is_some_and(|waiter| waiter.strong_count() == 0)) {
        std::panic::resume_unwind(Box::new("cancelled"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_ends_at_a_checkpoint_once_its_waiter_is_dropped() {
        let waiter = Waiter::default();
        let (awaited, abandoned) = (waiter.watch(checkpoint), waiter.watch(checkpoint));
        assert!(std::thread::spawn(awaited).join().is_ok());
        drop(waiter);
        assert!(std::thread::spawn(abandoned).join().is_err());
    }
}
