//! Keeps blocking work off the async workers.

use tokio::sync::oneshot;

/// Runs `work` on a thread that may block. It runs to its end even if the future is dropped.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, result) = oneshot::channel();
    run_boxed(Box::new(move || _ = sender.send(work()))).await;
    result.await.expect("work that has ended has sent its result")
}

/// Boxed, because tokio's code for a task is compiled once more for each type of closure.
async fn run_boxed(work: Box<dyn FnOnce() + Send>) {
    match tokio::task::spawn_blocking(work).await {
        Ok(()) => {}
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
