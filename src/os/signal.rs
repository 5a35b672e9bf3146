//! Signals. They only ever stop things.

use std::io;
use std::io::Read;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::time::Duration;

use signal_hook::consts::SIGALRM;
use signal_hook::consts::SIGCHLD;
use signal_hook::consts::SIGHUP;
use signal_hook::consts::SIGINT;
use signal_hook::consts::SIGTERM;
use signal_hook::consts::SIGUSR1;
use signal_hook::consts::SIGXFSZ;
use signal_hook::low_level;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::os::process::Signal;

/// The supervisor's "stop as the roster says". Unlike SIGTERM it can be repeated without harm,
/// so it never turns a person's first signal into their second.
pub const OBEY_ROSTER: Signal = Signal::USR1;

static STOPPING: AtomicBool = AtomicBool::new(false);
static TERMINATED: AtomicBool = AtomicBool::new(false);
static HAS_LENT_TERMINAL: AtomicBool = AtomicBool::new(false);
static DEADLINE_SECONDS: AtomicU32 = AtomicU32::new(1);
static EXIT_CODE: AtomicI32 = AtomicI32::new(0);
/// Becomes readable on a stop and is never read, so any number of threads can wait on it.
static STOP_PIPE: OnceLock<(UnixStream, UnixStream)> = OnceLock::new();

/// Turns SIGTERM and SIGINT into a request to stop. A second one exits at once with `exit_code`,
/// and so does a process that is still there after `deadline`, whatever it is stuck on.
/// A later call only changes the two.
pub fn catch_stop(deadline: Duration, exit_code: i32) -> io::Result<()> {
    DEADLINE_SECONDS.store(deadline.as_secs_f64().ceil().max(1.0) as u32, SeqCst);
    EXIT_CODE.store(exit_code, SeqCst);
    if STOP_PIPE.get().is_some() {
        return Ok(());
    }
    let (reader, writer) = UnixStream::pair()?;
    writer.set_nonblocking(true)?;
    STOP_PIPE.get_or_init(|| (reader, writer));
    let exit = || low_level::exit(EXIT_CODE.load(SeqCst));
    let stop = || {
        if !STOPPING.load(SeqCst) {
            nix::unistd::alarm::set(DEADLINE_SECONDS.load(SeqCst));
        }
        request_stop();
    };
    let terminate = move || if TERMINATED.swap(true, SeqCst) { exit() } else { stop() };
    let interrupt = move || {
        if !HAS_LENT_TERMINAL.load(SeqCst) {
            terminate();
        }
    };
    // SAFETY: the handlers use only atomics, alarm, write and _exit, which are async-signal-safe.
    unsafe {
        low_level::register(SIGALRM, exit)?;
        low_level::register(SIGTERM, terminate)?;
        low_level::register(SIGINT, interrupt)?;
        low_level::register(SIGUSR1, stop)?;
    }
    Ok(())
}

/// While a child has our terminal, Ctrl-C is meant for that child alone.
pub fn ignore_interrupts(has_lent_terminal: bool) {
    HAS_LENT_TERMINAL.store(has_lent_terminal, SeqCst);
}

/// Lets a member work on when its terminal closes.
pub fn survive_hangup() -> io::Result<()> {
    survive(SIGHUP)
}

/// Makes a write past `ulimit -f` an error, like any other full disk.
pub fn survive_file_size_limit() -> io::Result<()> {
    survive(SIGXFSZ)
}

/// A handler that does nothing. SIG_IGN would be inherited by commands.
fn survive(signal: i32) -> io::Result<()> {
    signal_hook::flag::register(signal, std::sync::Arc::new(AtomicBool::new(false))).map(drop)
}

pub fn request_stop() {
    if !STOPPING.swap(true, SeqCst)
        && let Some((_, writer)) = STOP_PIPE.get()
    {
        let _ = (&*writer).write(b"x");
    }
}

pub fn is_stopping() -> bool {
    STOPPING.load(SeqCst)
}

/// Whether the stop came from SIGTERM or SIGINT.
pub fn was_terminated() -> bool {
    TERMINATED.load(SeqCst)
}

/// Lets one event loop wait for the stop.
pub struct StopSignal(Option<AsyncFd<UnixStream>>);

impl StopSignal {
    pub fn listen() -> io::Result<Self> {
        let register = |(reader, _): &(UnixStream, _)| super::readable(reader.try_clone()?);
        Ok(Self(STOP_PIPE.get().map(register).transpose()?))
    }

    pub async fn requested(&self) {
        let _ = super::maybe(self.0.as_ref().map(AsyncFd::readable)).await;
    }
}

/// Gets a byte for each SIGCHLD.
pub(super) fn child_exits() -> io::Result<UnixStream> {
    let (reader, writer) = UnixStream::pair()?;
    reader.set_nonblocking(true)?;
    low_level::pipe::register(SIGCHLD, writer)?;
    Ok(reader)
}

/// SIGCHLD as something to await. It costs one descriptor however many children there are.
pub struct ChildExits(AsyncFd<UnixStream>);

impl ChildExits {
    pub fn listen() -> io::Result<Self> {
        Ok(Self(super::readable(child_exits()?)?))
    }

    pub async fn next(&self) {
        let _ = self.0.async_io(Interest::READABLE, |mut reader| reader.read(&mut [0; 1024])).await;
    }
}
