//! The settings and permissions in force.
//!
//! They live in the user's state folder, because a sandboxed shell can write to all of the
//! project, `team.toml` and `.team/` included.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::roster::RosterEntry;
use super::steering::{Steering, Switch};
use super::{Team, is_default};
use crate::config::{Flags, Keys, Name, Permissions, Role, Settings};
use crate::os::fs::{self, Durability, MIB};

/// What the last lead started with, or was switched to. Its teammates obey this, and never read `team.toml`.
#[derive(Serialize, Deserialize)]
pub struct SettingsInForce {
    pub flags: Flags,
    pub settings: Settings,
    /// Without their secrets.
    pub keys: Keys,
}

impl SettingsInForce {
    pub fn read(team: &Team) -> Result<Option<Self>> {
        let Some(Self { flags, mut settings, keys }) = read(&team.state_dir().join("settings.json"))? else {
            return Ok(None);
        };
        let switch = Steering::read(team)?.switch;
        switch.apply(&mut settings);
        Ok(Some(Self { flags: switch.over(flags), settings, keys }))
    }

    pub fn write(&self, team: &Team) -> Result<()> {
        write(team, &team.state_dir().join("settings.json"), self)?;
        if Steering::read(team)?.switch != Switch::default() {
            Steering::update(team, &|steering| steering.switch = Switch::default())?;
        }
        Ok(())
    }
}

/// What a teammate was given when it was spawned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub role: String,
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub permissions: Option<Permissions>,
    #[serde(skip_serializing_if = "is_default")]
    pub require_plan: bool,
    /// Nobody but the lead has asked for that plan.
    #[serde(skip_serializing_if = "is_default")]
    pub only_lead_wants_plan: bool,
    /// The user spawned or declared it, so the lead's model may not loosen its terms.
    pub by_user: bool,
}

impl Terms {
    fn path(team: &Team, name: &Name) -> PathBuf {
        team.state_dir().join(format!("member-{name}.json"))
    }

    pub fn read(team: &Team, name: &Name) -> Result<Option<Self>> {
        read(&Self::path(team, name))
    }

    /// Only under the roster's lock. The entry gets a copy, in case the team loses its state folder.
    pub fn write(&self, team: &Team, entry: &mut RosterEntry) -> Result<()> {
        entry.terms = Some(self.clone());
        write(team, &Self::path(team, &entry.name), self)
    }

    pub fn remove(team: &Team, name: &Name) {
        let _ = std::fs::remove_file(Self::path(team, name));
    }

    pub fn over(&self, profile: Role) -> Role {
        Role {
            model: self.model.clone().or(profile.model),
            permissions: self.permissions.or(profile.permissions),
            require_plan: self.require_plan || profile.require_plan,
            ..profile
        }
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parsed = fs::read_bytes(path, 64 * MIB)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
    parsed.with_context(|| format!("cannot read {}; delete it and start the lead again", path.display()))
}

fn write(team: &Team, path: &Path, value: &impl Serialize) -> Result<()> {
    let bytes = serde_json::to_vec(value)?;
    if fs::read_bytes(path, 64 * MIB)?.is_some_and(|old| old == bytes) {
        return Ok(());
    }
    fs::create_private_dir(team.state_dir())?;
    fs::replace(path, &bytes, Durability::Synced)
}
