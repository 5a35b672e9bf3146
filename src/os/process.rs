//! Other processes, watched and signalled through pidfds so that a reused pid is never hit.

use std::fmt;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use anyhow::Result;
use rustix::event::PollFd;
use rustix::event::PollFlags;
use rustix::event::Timespec;
use rustix::event::poll;
use rustix::process::PidfdFlags;
pub use rustix::process::Signal;
use rustix::process::pidfd_open;
use rustix::process::pidfd_send_signal;
use serde::Deserialize;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pid(pub i32);

impl Pid {
    pub fn of(child: &std::process::Child) -> Self {
        Self(child.id() as i32)
    }

    /// Only safe from reuse for a child that is not yet reaped; otherwise use [`Process::handle`].
    pub fn handle(self) -> Option<Handle> {
        pidfd_open(rustix::process::Pid::from_raw(self.0)?, PidfdFlags::empty()).ok().map(Handle)
    }

    pub fn parent(self) -> Option<Self> {
        let status = std::fs::read(format!("/proc/{self}/status")).ok()?;
        let parent = String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok());
        parent.filter(|pid| *pid > 0).map(Self)
    }

    pub fn is_frozen(self) -> bool {
        std::fs::read_to_string(format!("/proc/{self}/stat"))
            .is_ok_and(|stat| stat.rsplit(") ").next().is_some_and(|rest| rest.starts_with('T')))
    }

    /// The proportional set size, which counts shared pages once across all who share them.
    pub fn memory_bytes(self) -> Option<u64> {
        let rollup = std::fs::read_to_string(format!("/proc/{self}/smaps_rollup")).ok()?;
        let kib = rollup.lines().find_map(|line| line.strip_prefix("Pss:"))?;
        Some(kib.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One particular process: a pid can be reused, but not with the same start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: Pid,
    pub start_ticks: u64,
}

impl Process {
    pub fn current() -> Result<Self> {
        Self::find(Pid(std::process::id() as i32)).context("cannot read /proc/self/stat; mount /proc")
    }

    fn find(pid: Pid) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        let zombie = fields.next()? == "Z";
        let threads = fields.nth(16)?;
        let start_ticks = fields.nth(1)?.parse().ok()?;
        // A zombie's files, and so its locks, stay open until its last thread has gone.
        let is_gone = zombie && threads == "1";
        if is_gone { None } else { Some(Self { pid, start_ticks }) }
    }

    pub fn is_alive(self) -> bool {
        Self::find(self.pid) == Some(self)
    }

    pub fn is_frozen(self) -> bool {
        self.pid.is_frozen()
    }

    /// `None` if it is gone. Checked after opening, so the handle is of this very process.
    pub fn handle(self) -> Option<Handle> {
        self.pid.handle().filter(|_| self.is_alive())
    }

    pub fn signal(self, signal: Signal) {
        if let Some(handle) = self.handle() {
            handle.signal(signal);
        }
    }

    /// Whether it is gone within `patience`.
    pub fn exits_within(self, patience: Duration) -> bool {
        self.handle().is_none_or(|handle| handle.exits_within(patience))
    }
}

pub struct Handle(pub(super) OwnedFd);

impl Handle {
    /// A process that has gone needs no signal, so failure is not an error.
    pub fn signal(&self, signal: Signal) {
        let _ = pidfd_send_signal(&self.0, signal);
    }

    pub async fn exited(self) {
        if let Ok(pidfd) = super::readable(self.0) {
            let _ = pidfd.readable().await;
        }
    }

    pub fn exits_within(&self, patience: Duration) -> bool {
        let timeout = Timespec::try_from(patience).ok();
        let wait = || poll(&mut [PollFd::new(&self.0, PollFlags::IN)], timeout.as_ref());
        rustix::io::retry_on_intr(wait).is_ok_and(|ready| ready > 0)
    }
}

/// For what runs unconfined: the first on the `PATH` that no command in `project` could have put there.
/// Just the name, if there is no such program.
pub fn program_outside(name: &str, project: &Path) -> PathBuf {
    let top = super::fs::repository_top(project).unwrap_or(project);
    let path = std::env::var_os("PATH").filter(|_| !name.contains('/')).unwrap_or_default();
    let folders = std::env::split_paths(&path).filter(|dir| dir.is_absolute());
    let outside = folders.filter(|dir| dir.canonicalize().is_ok_and(|real| !real.starts_with(top)));
    outside.map(|dir| dir.join(name)).find(|file| file.is_file()).unwrap_or_else(|| name.into())
}

/// Names this process in `ps` and `top`. The kernel keeps fifteen bytes.
pub fn set_name(name: &str) {
    if let Ok(name) = std::ffi::CString::new(name) {
        let _ = nix::sys::prctl::set_name(&name);
    }
}
