//! The keeper: a small process between a member and each command, which leaves no orphans.
//!
//! It is a subreaper, so every descendant comes to it in the end, `setsid` or not. It holds the
//! read end of a pipe from the member. When the command exits, or the pipe closes because the
//! member let go or died, it kills its children until it has none.
//!
//! With bubblewrap there are two. bubblewrap cannot start under Landlock, and gives a command no
//! grace, so the inner keeper sees to both. The outer one ends whatever a kill leaves of the rest.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{SIGCONT, SIGTERM, killpg};
use rustix::event::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use super::children::{self, KEEPER_NAME};
use super::process::{self, Pid};
use super::sandbox::bubblewrap::{self, Wrapper};
use super::sandbox::{Confinement, Rules, landlock, network};
use super::{cgroup, signal};
use crate::text;

/// How the remark begins that a command has left processes behind.
pub const ENDED_STRAYS: &str = "[Ended";
/// Long enough for git to remove its lock files.
const TERM_GRACE: Duration = Duration::from_millis(200);
const ORDERS_VARIABLE: &str = "TEAM_KEEPER_ORDERS";
const MEMORY_VARIABLE: &str = "TEAM_KEEPER_MEMORY";
/// The shell's code for a command that could not be run.
pub const CANNOT_RUN: u8 = 126;

#[derive(Serialize, Deserialize)]
struct Orders {
    lifeline: RawFd,
    /// Open until the end, and kept from the command.
    held: Vec<RawFd>,
    /// Namespaces to join.
    network: Vec<RawFd>,
    rules: Option<Rules>,
}

/// A command that runs `program` under a keeper. Add arguments to it, then [`spawn`] it.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(KEEPER_NAME).arg(program);
    command
}

/// For a command that [`command`] made.
pub fn limit_memory(command: &mut Command, bytes: u64) {
    command.env(MEMORY_VARIABLE, bytes.to_string());
}

/// The program lives until the returned pipe is closed. `locks` stay held until the last of its
/// processes is gone.
pub fn spawn(
    mut command: Command,
    confinement: &Confinement,
    locks: &[BorrowedFd],
) -> io::Result<(Child, PipeWriter)> {
    let (lifeline, member_end) = io::pipe()?;
    let namespace = confinement.rules().and_then(|rules| rules.isolation.as_ref()?.network.as_ref());
    let network: Vec<BorrowedFd> = namespace.iter().flat_map(|own| &own.files).map(AsFd::as_fd).collect();
    let orders = Orders {
        lifeline: lifeline.as_raw_fd(),
        held: locks.iter().map(AsRawFd::as_raw_fd).collect(),
        network: network.iter().map(AsRawFd::as_raw_fd).collect(),
        rules: confinement.rules().cloned(),
    };
    command.env(ORDERS_VARIABLE, serde_json::to_string(&orders)?);
    let child = children::spawn(&mut command, &[locks, &network, &[lifeline.as_fd()]].concat())?;
    Ok((child, member_end))
}

/// Runs the keeper or the network's helper, if that is what this process was started as.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    let mut name = arguments.next()?;
    // An old bubblewrap cannot set the first argument.
    if name.to_str()?.starts_with(bubblewrap::OWN_PROGRAM_DIR) {
        name = arguments.next()?;
    }
    let code = match name.to_str()? {
        KEEPER_NAME => keep(arguments),
        network::HELPER_NAME => network::hand_over().map(|()| 0),
        _ => return None,
    };
    Some(ExitCode::from(code.unwrap_or_else(|error| {
        text::warn(format_args!("{error:#}"));
        CANNOT_RUN
    })))
}

fn keep(mut arguments: impl Iterator<Item = OsString>) -> Result<u8> {
    process::set_name(KEEPER_NAME);
    let orders: Orders = serde_json::from_str(&std::env::var(ORDERS_VARIABLE)?)?;
    let lifeline = inherit(orders.lifeline)?;
    let mut held = orders.held.into_iter().map(inherit).collect::<Result<Vec<_>>>()?;
    let namespaces = orders.network.into_iter().map(inherit).collect::<Result<Vec<_>>>()?;
    children::become_subreaper()?;
    // Even a frozen keeper has to notice that its member died.
    nix::sys::prctl::set_pdeathsig(SIGCONT)?;

    let mut rules = orders.rules;
    let wrapping = rules.as_mut().and_then(|rules| rules.bubblewrap.take()).zip(rules.as_ref());
    let mut command = match &wrapping {
        Some((program, rules)) => inner_keeper(program, rules, &lifeline, !namespaces.is_empty(), &mut held)?,
        None => {
            let mut command = Command::new(arguments.next().context("the keeper was given no program")?);
            command.env_remove(ORDERS_VARIABLE);
            command
        }
    };
    command.args(arguments).env_remove(MEMORY_VARIABLE).process_group(0);
    let memory = std::env::var(MEMORY_VARIABLE).ok().and_then(|bytes| bytes.parse().ok());
    let cgroup = memory.and_then(|bytes| cgroup::limit(&mut command, bytes));
    if !namespaces.is_empty() {
        network::join(&mut command, namespaces);
    }
    if let (Some(rules), None) = (&rules, &wrapping) {
        landlock::confine(&mut command, rules)?;
    }
    let exits = signal::child_exits()?;
    let mut child =
        command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;

    reap_orphans_until_end(Pid::of(&child), &lifeline, &exits)?;
    let abandoned = child.try_wait()?.is_none();
    if abandoned {
        // The inner keeper has seen the pipe close too, and is giving the command its grace.
        let grace = if wrapping.is_some() { 2 * TERM_GRACE } else { TERM_GRACE };
        if wrapping.is_none() {
            let _ = killpg(nix::unistd::Pid::from_raw(Pid::of(&child).0), SIGTERM);
        }
        if !Pid::of(&child).handle().is_some_and(|handle| handle.exits_within(grace)) {
            child.kill()?;
        }
    }
    let status = child.wait()?;
    let ended = end_descendants();
    if let Some(bytes) = memory.filter(|_| cgroup.is_some_and(|cgroup| cgroup.has_killed())) {
        text::warn(format_args!(
            "[Killed at the limit of {} MiB of memory for a command. Do less at once; only the user can raise `memory`.]",
            bytes >> 20
        ));
    } else if ended > 0 && !abandoned && wrapping.is_none() {
        text::warn(format_args!(
            "{ENDED_STRAYS} {ended} left running by the command. Use background_run for what must stay.]",
            ended = if ended == 1 { "1 process".into() } else { format!("{ended} processes") },
        ));
    }
    Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
}

/// bubblewrap, with a second keeper in it that still needs its program. What they inherit joins `held`.
fn inner_keeper(
    program: &Path,
    rules: &Rules,
    lifeline: &File,
    has_network: bool,
    held: &mut Vec<File>,
) -> Result<Command> {
    let Wrapper { mut command, files } = Wrapper::new(program, rules, has_network)?;
    let (own_program, own_path) = bubblewrap::own_program()?;
    let orders = Orders {
        lifeline: lifeline.as_raw_fd(),
        held: vec![own_program.as_raw_fd()],
        network: Vec::new(),
        rules: landlock::is_available().then(|| rules.clone()),
    };
    command.env(ORDERS_VARIABLE, serde_json::to_string(&orders)?);
    command.arg("--chdir").arg(std::env::current_dir()?).args(["--", &own_path, KEEPER_NAME]);
    for file in files.iter().chain([&own_program, lifeline]) {
        fcntl(file, FcntlArg::F_SETFD(FdFlag::empty()))?;
    }
    held.extend(files.into_iter().chain([own_program]));
    Ok(command)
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
