//! The signals and the threads of this process.

use tokio::signal::unix::{SignalKind, signal};

use crate::error::{Result, failed};

/// Ends at SIGTERM or SIGINT, even one that comes before it is first polled.
pub fn termination() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).map_err(|error| failed!("cannot listen for signals: {error}"));
    let (mut terminate, mut interrupt) = (
        listen(SignalKind::terminate())?,
        listen(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Runs blocking work on a thread that the runtime does not wait for when it ends.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let ((sender, receiver), runtime) = (
        tokio::sync::oneshot::channel(),
        tokio::runtime::Handle::current(),
    );
    std::thread::spawn(move || {
        let _context = runtime.enter();
        sender.send(work()).ok()
    });
    receiver.await.map_err(|_| failed!("a thread panicked"))?
}

/// Waits for a thread, and passes its panic on.
pub fn joined<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
