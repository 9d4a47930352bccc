//! Work on a copy of the state, which must not slow the answers to the scheduler.

use crate::cancel::Waiter;

/// On a thread that gives way to all others. It cannot be a pool's, as it may not rise again.
/// The work stops at its next checkpoint if this future is dropped, as it is when a caller hangs up.
pub async fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, String> {
    let (sender, result) = tokio::sync::oneshot::channel();
    let waiter = Waiter::default();
    let work = waiter.watch(work);
    let yielding = move || {
        // Elsewhere this would slow the whole process.
        #[cfg(target_os = "linux")]
        let _if_allowed = rustix::process::nice(19);
        let _if_awaited = sender.send(work());
    };
    std::thread::Builder::new().name("background".into()).spawn(yielding).map_err(|error| error.to_string())?;
    result.await.map_err(|error| error.to_string())
}
