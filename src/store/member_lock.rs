//! One name, one process: taking a member's place, and seeing who has it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use anyhow::bail;

use crate::config::Name;
use crate::os::fs::write_error;
use crate::os::lock;
use crate::os::lock::LifeLock;
use crate::os::process::Process;
use crate::store::Team;
use crate::store::task::TaskId;

pub struct MemberLock {
    life: LifeLock,
    /// Shared with every keeper, so it is free only when all that the member started is gone.
    pub commands: File,
}

/// Another process has the member's place.
#[derive(Debug)]
pub struct AlreadyRunning(pub Name, pub Process);

impl std::error::Error for AlreadyRunning {}

impl std::fmt::Display for AlreadyRunning {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self(name, holder) = self;
        write!(f, "{name} is already running as pid {}. `team-lead attach {name}` follows it", holder.pid)
    }
}

impl MemberLock {
    pub fn take(team: &Team, name: &Name) -> Result<Self> {
        // Not the folders above it: those of a deleted team must stay deleted.
        let _ = std::fs::create_dir(team.member_dir(name));
        let path = team.life_lock(name);
        let life = LifeLock::acquire(&path)?.map_err(|holder| AlreadyRunning(name.clone(), holder))?;
        // Tells whoever watches the folder. The lock itself is what counts.
        let _ = std::fs::write(&path, format!("{}\n", std::process::id()));
        Ok(Self { life, commands: lock::hold(&commands_lock(team, name), lock::PATIENCE)? })
    }

    pub fn check(&self, team: &Team) -> Result<()> {
        if !self.life.is_intact() {
            bail!(Deleted(team.dir()));
        }
        Ok(())
    }
}

#[derive(Debug)]
pub struct Deleted(pub PathBuf);

impl std::error::Error for Deleted {}

impl std::fmt::Display for Deleted {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "{} was deleted under the running team, so it has stopped. `team-lead` starts a new one",
            self.0.display()
        )
    }
}

fn commands_lock(team: &Team, name: &Name) -> PathBuf {
    team.member_dir(name).join("commands.lock")
}

/// Everybody who has a folder, whatever the roster says: a stop must not depend on that file.
pub fn names(team: &Team) -> Vec<Name> {
    Name::all_in(&team.dir().join("members"))
}

pub fn holder(team: &Team, name: &Name) -> Option<Process> {
    LifeLock::holder(&team.life_lock(name))
}

/// Waits until what a dead member started is gone too, or a new process has done that waiting.
pub fn await_commands(team: &Team, name: &Name) {
    let path = commands_lock(team, name);
    let is_replaced = || holder(team, name).is_some();
    for _ in 0..8 {
        if !path.exists() || is_replaced() || lock::hold(&path, Duration::from_millis(250)).is_ok() {
            return;
        }
    }
}

/// Wakes a member to look at the board, with a task that it might take. It is only a hint.
pub fn offer(team: &Team, name: &Name, task: Option<TaskId>) -> Result<()> {
    let path = team.offer(name);
    let line = format!("{:>10}\n", task.map_or(0, |task| task.0));
    // Overwritten in place at one length, so that a reader never finds it empty.
    let write = || {
        File::options().write(true).create(true).truncate(false).open(&path)?.write_all_at(line.as_bytes(), 0)
    };
    write().map_err(|error| write_error(&path, error))
}

pub fn offered(team: &Team, name: &Name) -> Option<TaskId> {
    std::fs::read_to_string(team.offer(name)).ok()?.trim().parse().ok().filter(|task| *task != TaskId(0))
}
