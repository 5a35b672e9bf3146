//! What the user has changed while the team runs: a pause, and another model or other permissions.
//!
//! Each member reads it before each step. It is in the state folder, out of a sandboxed shell's reach.

use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, Timespec, Timestamps, UTIME_NOW};
use serde::{Deserialize, Serialize};

use super::{Team, member_lock};
use crate::config::{Flags, Permissions, Settings};
use crate::os::fs::{self, Durability, MIB};
use crate::os::lock;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Steering {
    /// It outlasts the lead.
    pub is_paused: bool,
    pub switch: Switch,
}

/// As if the running lead had been started with these flags. It ends when another lead starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Switch {
    pub model: Option<String>,
    pub permissions: Option<Permissions>,
}

impl Steering {
    pub fn path(team: &Team) -> PathBuf {
        team.state_dir().join("steering.json")
    }

    /// An empty file is as good as none.
    pub fn read(team: &Team) -> Result<Self> {
        let path = Self::path(team);
        let is_empty = path.metadata().is_ok_and(|meta| meta.len() == 0);
        let Some(bytes) = (if is_empty { None } else { fs::read_bytes(&path, MIB)? }) else {
            return Ok(Self::default());
        };
        serde_json::from_slice(&bytes).with_context(|| format!("cannot read {}; delete it", path.display()))
    }

    /// Says whether anything changed.
    pub fn update(team: &Team, change: &dyn Fn(&mut Self)) -> Result<bool> {
        fs::create_private_dir(team.state_dir())?;
        let has_changed = lock::with(&team.state_dir().join("steering.lock"), || {
            let before = Self::read(team)?;
            let mut now = before.clone();
            change(&mut now);
            if now != before {
                fs::replace(&Self::path(team), &serde_json::to_vec(&now)?, Durability::Synced)?;
            }
            Ok(now != before)
        })?;
        // An idle member watches its lock, and not this file. If we die here, it finds the change as it wakes.
        for name in member_lock::names(team).iter().filter(|_| has_changed) {
            let _ =
                rustix::fs::utimensat(rustix::fs::CWD, team.life_lock(name), &NOW, AtFlags::SYMLINK_NOFOLLOW);
        }
        Ok(has_changed)
    }
}

/// The times that `touch` sets.
const NOW: Timestamps = {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    Timestamps { last_access: now, last_modification: now }
};

impl Switch {
    pub fn apply(&self, settings: &mut Settings) {
        settings.model = self.model.clone().or(settings.model.take());
        settings.permissions = self.permissions.unwrap_or(settings.permissions);
    }

    pub fn over(&self, flags: Flags) -> Flags {
        Flags {
            model: self.model.clone().or(flags.model),
            permissions: self.permissions.or(flags.permissions),
            ..flags
        }
    }

    /// The parts that are not as in `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            model: self.model.clone().filter(|_| self.model != earlier.model),
            permissions: self.permissions.filter(|_| self.permissions != earlier.permissions),
        }
    }
}
