//! A project's named teams. Each has a folder under `.team/teams/`, laid out like a project's root.

use std::path::Path;

use anyhow::{Result, bail};

use super::Team;
use crate::config::{Name, TeamName};
use crate::os::fs::{self, Durability};
use crate::os::lock;

pub(super) const NAMED_TEAMS: &str = ".team/teams";
const SLOTS_PER_TEAM: u32 = 100;
const FIRST_SLOT_FILE: &str = "first-slot";

/// The project's root, and the team whose `.team` is in `home`.
pub(super) fn split_home(home: &Path) -> (&Path, TeamName) {
    let named = || {
        home.parent().filter(|parent| parent.ends_with(NAMED_TEAMS))?;
        Some((home.ancestors().nth(3)?, home.file_name()?.to_str()?.parse().ok()?))
    };
    named().unwrap_or((home, TeamName::default()))
}

fn first_slot(home: &Path) -> Option<u32> {
    fs::read_text(&home.join(FIRST_SLOT_FILE), 64).ok()??.trim().parse().ok()
}

impl Team {
    /// The project's teams that exist, the default one first.
    pub fn all_in_project(&self) -> Result<Vec<Self>> {
        let named = Name::all_in(&self.root().join(NAMED_TEAMS)).into_iter();
        let mut names: Vec<TeamName> = named.filter_map(|name| name.as_str().parse().ok()).collect();
        names.push(TeamName::default());
        names.sort();
        names.dedup();
        let teams = names.into_iter().map(|name| Self::in_project(self.root(), name));
        teams.filter(|team| team.as_ref().map_or(true, Self::exists)).collect()
    }

    /// A team that nobody else has, even if they ask at the same moment.
    pub fn new_in_project(&self, wanted: &TeamName) -> Result<Self> {
        let dir = self.root().join(NAMED_TEAMS);
        fs::create_private_dir(&dir)?;
        Self::create_ignored(&self.root().join(".team"))?;
        for number in 1..10_000 {
            let name = if number == 1 { wanted.to_string() } else { format!("{wanted}-{number}") };
            match std::fs::create_dir(dir.join(&name)) {
                Ok(()) => return Self::in_project(self.root(), name.parse().map_err(anyhow::Error::msg)?),
                taken => fs::if_exists_already(taken).map_err(|error| fs::write_error(&dir, error))?,
            }
        }
        bail!("{} has too many teams called {wanted}; choose a name with -t", dir.display())
    }

    /// What is added to its members' slots, so that two teams do not serve on one port.
    pub fn first_slot(&self) -> u32 {
        self.name().own().and_then(|_| first_slot(self.home())).unwrap_or(0)
    }

    pub(super) fn make_home(&self) -> Result<()> {
        if first_slot(self.home()).is_some() {
            return Ok(());
        }
        fs::create_private_dir(self.home())?;
        Self::create_ignored(&self.root().join(".team"))?;
        let dir = self.root().join(NAMED_TEAMS);
        lock::with(&dir.join(".lock"), || {
            let others = Name::all_in(&dir).into_iter().map(|name| dir.join(name.as_str()));
            let taken: Vec<u32> =
                others.filter(|home| home != self.home()).filter_map(|home| first_slot(&home)).collect();
            let free = (1..).map(|number| number * SLOTS_PER_TEAM).find(|slot| !taken.contains(slot));
            let content = format!("{}\n", free.unwrap_or_default());
            fs::replace(&self.home().join(FIRST_SLOT_FILE), content.as_bytes(), Durability::Synced)
        })
    }
}
