//! One name, one process: taking a member's place, and seeing who has it.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::Team;
use crate::config::{Name, TEAM_LEAD};
use crate::os::lock;
use crate::os::lock::LifeLock;
use crate::os::process::Process;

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
        write!(f, "{name} is already running as pid {}. `{TEAM_LEAD} attach {name}` follows it", holder.pid)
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

    /// False once the lock file is deleted or replaced, after which a twin could start.
    pub fn is_intact(&self) -> bool {
        self.life.is_intact()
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
