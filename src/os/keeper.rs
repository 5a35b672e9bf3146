//! The keeper: a small process between a member and each command, which leaves no orphans.
//!
//! It is a subreaper, so every descendant comes to it in the end, `setsid` or not. It holds the
//! read end of a pipe from the member. When the command exits, or the pipe closes because the
//! member let go or died, it kills its children until it has none.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{SIGCONT, SIGTERM, killpg};
use rustix::event::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use super::children::{self, KEEPER_NAME};
use super::process::{self, Pid};
use super::sandbox::Confinement;
use super::signal;
use crate::text;

/// Long enough for git to remove its lock files.
const TERM_GRACE: Duration = Duration::from_millis(200);
const ORDERS_VARIABLE: &str = "TEAM_KEEPER_ORDERS";
/// The shell's code for a command that could not be run.
pub const CANNOT_RUN: u8 = 126;

#[derive(Serialize, Deserialize)]
struct Orders {
    lifeline: RawFd,
    locks: Vec<RawFd>,
    confinement: Confinement,
}

/// A command that runs `program` under a keeper. Add arguments to it, then [`spawn`] it.
pub fn command(program: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(KEEPER_NAME).arg(program);
    command
}

/// The program lives until the returned pipe is closed. `locks` stay held until the last of its
/// processes is gone.
pub fn spawn(
    mut command: Command,
    confinement: &Confinement,
    locks: &[BorrowedFd],
) -> io::Result<(Child, PipeWriter)> {
    let (lifeline, member_end) = io::pipe()?;
    let orders = Orders {
        lifeline: lifeline.as_raw_fd(),
        locks: locks.iter().map(AsRawFd::as_raw_fd).collect(),
        confinement: confinement.clone(),
    };
    command.env(ORDERS_VARIABLE, serde_json::to_string(&orders)?);
    let child = children::spawn(&mut command, &[locks, &[lifeline.as_fd()]].concat())?;
    Ok((child, member_end))
}

/// Runs the keeper, if that is what this process was started as.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    (arguments.next()? == KEEPER_NAME).then(|| {
        ExitCode::from(keep(arguments).unwrap_or_else(|error| {
            text::warn(format_args!("{error:#}"));
            CANNOT_RUN
        }))
    })
}

fn keep(mut arguments: impl Iterator<Item = OsString>) -> Result<u8> {
    process::set_name(KEEPER_NAME);
    let orders: Orders = serde_json::from_str(&std::env::var(ORDERS_VARIABLE)?)?;
    let lifeline = inherit(orders.lifeline)?;
    let _locks = orders.locks.into_iter().map(inherit).collect::<Result<Vec<_>>>()?;
    children::become_subreaper()?;
    // Even a frozen keeper has to notice that its member died.
    nix::sys::prctl::set_pdeathsig(SIGCONT)?;

    let program = arguments.next().context("the keeper was given no program")?;
    let mut command = Command::new(&program);
    command.args(arguments).env_remove(ORDERS_VARIABLE).process_group(0);
    if let Confinement::WritesOnlyTo(writable) = &orders.confinement {
        super::sandbox::confine(&mut command, writable)?;
    }
    let exits = signal::child_exits()?;
    let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;

    reap_orphans_until_end(Pid::of(&child), &lifeline, &exits)?;
    let abandoned = child.try_wait()?.is_none();
    if abandoned {
        let _ = killpg(nix::unistd::Pid::from_raw(Pid::of(&child).0), SIGTERM);
        if !Pid::of(&child).handle().is_some_and(|handle| handle.exits_within(TERM_GRACE)) {
            child.kill()?;
        }
    }
    let status = child.wait()?;
    let ended = end_descendants();
    if ended > 0 && !abandoned {
        text::warn(format_args!(
            "[Ended {ended} left running by the command. Use background_run for what must stay.]",
            ended = if ended == 1 { "1 process".into() } else { format!("{ended} processes") },
        ));
    }
    Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
}

/// Returns when the command has exited or the member has let go. A daemon that the command stops
/// meanwhile has to vanish as it would under init, or `kill -0` would find it for ever.
fn reap_orphans_until_end(command: Pid, lifeline: &File, mut exits: &UnixStream) -> Result<()> {
    let handle = command.handle().context("cannot open a pidfd; Linux 5.3 or later is needed")?;
    loop {
        let mut events = [
            PollFd::new(&handle.0, PollFlags::IN),
            PollFd::new(lifeline, PollFlags::IN),
            PollFd::new(exits, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut events, None))?;
        if events[..2].iter().any(|event| !event.revents().is_empty()) {
            return Ok(());
        }
        // Drained first: an exit from here on rings again.
        let _ = exits.read(&mut [0; 1024]);
        for orphan in children::list().into_iter().filter(|pid| *pid != command) {
            children::reap_if_dead(orphan);
        }
    }
}

fn end_descendants() -> usize {
    let mut total = 0;
    loop {
        let (dead, living): (Vec<_>, Vec<_>) =
            children::list().into_iter().partition(|pid| children::reap_if_dead(*pid));
        let ended = children::end(&living);
        total += ended;
        if ended + dead.len() == 0 {
            return total;
        }
    }
}

/// Takes over a descriptor from the member, and keeps it from the command.
fn inherit(fd: RawFd) -> Result<File> {
    // SAFETY: `spawn` left this descriptor open for us, and nothing else here owns it.
    let file = unsafe { File::from_raw_fd(fd) };
    fcntl(&file, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok(file)
}
