//! System calls, and all `unsafe`.
#![allow(unsafe_code)]

pub mod cgroup;
pub mod children;
pub mod clock;
pub mod crash;
pub mod fs;
pub mod keeper;
pub mod lock;
pub mod memory;
pub mod process;
pub mod relay;
pub mod sandbox;
pub mod signal;
pub mod watch;

use std::os::fd::AsFd;
use std::os::fd::AsRawFd;
use std::os::fd::OwnedFd;

use anyhow::Context;
use anyhow::Result;
use futures_util::FutureExt;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::JoinHandle;

/// Runs a future to its end on this thread.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start an event loop; check `ulimit -n`")?;
    let result = runtime.block_on(future);
    // A helper thread may be stuck on a lock or a slow disk. It must not hold up a stop.
    runtime.shutdown_background();
    result
}

/// Boxes the future, so that the large code of `tokio::spawn` is built once for each `T`, not for each future.
pub fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(task.boxed())
}

/// Not `spawn_blocking`, whose thread would stay, and wake an idle member when it times out. If the
/// future is dropped the work goes on, and keeps any lock that was moved into it.
pub async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    // Boxed for the same reason as in `spawn`.
    let work: Box<dyn FnOnce() + Send> = Box::new(move || drop(sender.send(work())));
    let started = std::thread::Builder::new().spawn(work);
    started.context("cannot start a thread; check `ulimit -u`")?;
    receiver.await?
}

/// Waits for `future`, or for ever if there is none. For an optional arm of `select!`.
pub async fn maybe<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

/// Whether it is a pipe or a socket whose other end is closed.
pub fn has_no_reader(output: impl AsFd) -> bool {
    let mut events = [PollFd::new(&output, PollFlags::OUT)];
    poll(&mut events, Some(&Timespec::default())).is_ok()
        && events[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

/// Hands a descriptor to the event loop, to await its becoming readable.
fn readable<T: AsRawFd + Into<OwnedFd>>(file: T) -> std::io::Result<AsyncFd<T>> {
    // SAFETY: `file` owns its descriptor, which so stays open and the same while it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(file, Interest::READABLE) }?)
}
