//! Which role, model and permissions apply to a member.

use anyhow::Result;

use crate::config::{Role, Settings};
use crate::store::Team;
use crate::store::roster::RosterEntry;
use crate::store::terms::Terms;

/// Everything that applies to one member.
pub fn of(team: &Team, settings: &Settings, entry: &RosterEntry) -> Result<Role> {
    Ok(match Terms::read(team, &entry.name)? {
        Some(terms) => terms.over(settings.profile(&entry.name, &terms.role)),
        None if entry.name.is_lead() => settings.profile(&entry.name, "lead"),
        // Written into the roster by hand, perhaps by a shell, so its role cannot widen anything.
        None => {
            let profile = settings.profile(&entry.name, &entry.role);
            Role { permissions: profile.permissions.map(|own| own.min(settings.permissions)), ..profile }
        }
    })
}
