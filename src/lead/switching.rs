//! Giving a running team another model or other permissions.

use anyhow::Result;

use crate::config::{Name, Role, TEAM_LEAD, invalid};
use crate::store::Team;
use crate::store::roster::{Roster, RosterEntry};
use crate::store::steering::{Steering, Switch};
use crate::store::terms::SettingsInForce;
use crate::team::profile;

/// Refuses what some member could not go on with. Returns what is in force then, and each member's own terms.
pub fn switch(team: &Team, wanted: &Switch) -> Result<(SettingsInForce, Vec<(Name, Role)>)> {
    let Some(mut in_force) = SettingsInForce::read(team)?.filter(|_| super::is_running(team)) else {
        return Err(invalid(format!(
            "the team is not running. `{TEAM_LEAD}` and `{TEAM_LEAD} run` take --model and --permissions"
        )));
    };
    wanted.apply(&mut in_force.settings);
    let SettingsInForce { settings, keys, .. } = &in_force;
    let mut profiles = Vec::new();
    for entry in [RosterEntry::new(Name::lead(), "lead")].into_iter().chain(Roster::read(team)?.members) {
        let profile = profile::of(team, settings, &entry)?;
        profiles.push((entry.name, profile));
    }
    if *wanted != Switch::default() {
        let is_changed = |role: &&Role| {
            (wanted.model.is_some() && role.model.is_none())
                || (wanted.permissions.is_some() && role.permissions.is_none())
        };
        for role in profiles.iter().map(|(_, role)| role).chain([&Role::default()]).filter(is_changed) {
            let model = super::check_profile(team, settings, keys, role)?;
            if model.is_outside_agent() {
                settings.agent(&model.id)?.find(team.root())?;
            }
        }
        if settings.has_strict_member() {
            profile::check_strict()?;
        }
        Steering::update(team, &|Steering { switch, .. }| {
            switch.model = wanted.model.clone().or(switch.model.take());
            switch.permissions = wanted.permissions.or(switch.permissions);
        })?;
    }
    Ok((in_force, profiles))
}
