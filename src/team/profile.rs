//! Which role, model and permissions apply to a member.

use anyhow::Result;

use crate::config::{Keys, ModelId, Permissions, Role, Settings, invalid};
use crate::os::sandbox::{self, bubblewrap};
use crate::store::Team;
use crate::store::roster::RosterEntry;
use crate::store::terms::Terms;

/// Everything that applies to one member.
pub fn of(team: &Team, settings: &Settings, entry: &RosterEntry) -> Result<Role> {
    if entry.name.is_lead() {
        return Ok(settings.profile(&entry.name, "lead"));
    }
    let terms = terms(team, settings, entry)?;
    Ok(terms.over(settings.profile(&entry.name, &terms.role)))
}

/// The member's model. Fails if it cannot be called, or is an outside agent that cannot be confined.
pub fn check_model(settings: &Settings, keys: &Keys, profile: &Role) -> Result<ModelId> {
    let model = settings.resolve_model(profile.model.as_deref(), keys)?;
    let permissions = profile.permissions.unwrap_or(settings.permissions);
    if model.is_outside_agent() {
        settings.agent(&model.id)?.check_mode(settings, permissions)?;
        if permissions != Permissions::Full && !sandbox::is_available() {
            return Err(invalid(format!(
                "{model} cannot be confined: there is no Landlock or bubblewrap here. Install bubblewrap, or give it permissions = \"full\""
            )));
        }
    }
    Ok(model)
}

/// Where `strict` cannot be enforced, nobody starts with it.
pub fn check_strict() -> Result<()> {
    bubblewrap::check_isolation().map_err(|why| {
        invalid(format!(
            "`strict` cannot be enforced: {why}. Or do with permissions = \"sandbox\", which keeps no secrets"
        ))
    })
}

/// The terms in the state folder, or else the narrowest that the roster allows for.
pub fn terms(team: &Team, settings: &Settings, entry: &RosterEntry) -> Result<Terms> {
    Ok(Terms::read(team, &entry.name)?.unwrap_or_else(|| from_roster(settings, entry)))
}

/// Whether the member was spawned with terms of which neither the state folder nor the roster knows.
pub fn has_lost_terms(team: &Team, entry: &RosterEntry) -> Result<bool> {
    Ok(is_spawned_without_copy(entry) && Terms::read(team, &entry.name)?.is_none())
}

fn is_spawned_without_copy(entry: &RosterEntry) -> bool {
    entry.terms.is_none() && entry.spawn_id.is_some()
}

/// A shell may have written the entry, so it can narrow what the team may do, and never widen it.
fn from_roster(settings: &Settings, entry: &RosterEntry) -> Terms {
    let copy = entry.terms.clone().unwrap_or_else(|| Terms { role: entry.role.clone(), ..Terms::default() });
    let permissions = if is_spawned_without_copy(entry) {
        Some(Permissions::ReadOnly)
    } else {
        copy.permissions.or(settings.profile(&entry.name, &copy.role).permissions)
    };

    Terms {
        permissions: permissions.map(|own| own.min(settings.permissions)),
        model: copy.model.filter(|model| !ModelId::is_users_to_choose(model)),
        ..copy
    }
}
