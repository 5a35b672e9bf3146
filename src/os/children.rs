//! Starting children, and ending descendants that have lost their parent.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsRawFd;
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::process::Command;
use std::sync::Mutex;
use std::sync::MutexGuard;
use std::sync::PoisonError;

use nix::libc;
use nix::sys::signal::SIGKILL;
use nix::sys::signal::kill;
use nix::sys::wait::WaitPidFlag;
use nix::sys::wait::waitpid;

use crate::os::process::Pid;

/// What a keeper is called in `ps`.
pub const KEEPER_NAME: &str = "team-keeper";

/// Children that somebody in this process will wait for. Any other child is a stray.
static OWNED: Mutex<BTreeSet<Pid>> = Mutex::new(BTreeSet::new());

fn owned() -> MutexGuard<'static, BTreeSet<Pid>> {
    OWNED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes orphaned descendants ours rather than init's, so that [`end_strays`] finds them.
pub fn become_subreaper() -> io::Result<()> {
    // A shell hands over children of its own through exec, as with `> >(tee log)`.
    owned().extend(list());
    Ok(nix::sys::prctl::set_child_subreaper(true)?)
}

/// Starts a child in a session of its own, out of reach of the terminal's signals, and lets it
/// inherit `shared`. Call [`disown`] once it is reaped.
pub fn spawn(command: &mut Command, shared: &[BorrowedFd]) -> io::Result<Child> {
    let shared: Vec<_> = shared.iter().map(AsRawFd::as_raw_fd).collect();
    // SAFETY: setsid and fcntl are async-signal-safe, and the closure does not allocate.
    unsafe {
        command.pre_exec(move || {
            nix::unistd::setsid()?;
            for fd in &shared {
                nix::errno::Errno::result(libc::fcntl(*fd, libc::F_SETFD, 0))?;
            }
            Ok(())
        });
    }
    // Held across the fork, or another thread could take the newborn for a stray.
    let mut owned = owned();
    let child = command.spawn()?;
    owned.insert(Pid::of(&child));
    Ok(child)
}

pub fn disown(pid: Pid) {
    owned().remove(&pid);
}

/// Kills and reaps strays until there are none. The keeper of a dead member is left to finish.
pub fn end_strays() {
    let owned = owned();
    let is_keeper = |pid: &Pid| {
        std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.trim() == KEEPER_NAME)
    };
    loop {
        let strays = list().into_iter().filter(|pid| !owned.contains(pid));
        let (keepers, others): (Vec<_>, Vec<_>) = strays.partition(is_keeper);
        let reaped = keepers.into_iter().filter(|pid| reap_if_dead(*pid)).count();
        if end(&others) + reaped == 0 {
            return;
        }
    }
}

/// Kills and reaps these children, and counts them. Their own children become ours.
pub(super) fn end(children: &[Pid]) -> usize {
    let pids = children.iter().map(|pid| nix::unistd::Pid::from_raw(pid.0));
    // One that runs as another user cannot be killed, so it must not be waited for.
    let mut killed = Vec::new();
    for pid in pids {
        if kill(pid, SIGKILL).is_ok() {
            killed.push(pid);
        }
    }
    for pid in &killed {
        let _ = waitpid(*pid, None);
    }
    killed.len()
}

pub(super) fn reap_if_dead(pid: Pid) -> bool {
    let status = waitpid(nix::unistd::Pid::from_raw(pid.0), Some(WaitPidFlag::WNOHANG));
    status.is_ok_and(|status| status.pid().is_some())
}

pub(super) fn list() -> Vec<Pid> {
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
    let parse = |list: String| {
        list.split_whitespace().filter_map(|pid| pid.parse().ok().map(Pid)).collect::<Vec<_>>()
    };
    lists.flat_map(parse).collect()
}
