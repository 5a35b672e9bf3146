//! `model` and `permissions`.

use anyhow::Result;

use super::output;
use crate::config::Permissions;
use crate::lead::switching;
use crate::store::Team;
use crate::store::steering::Switch;
use crate::text;

pub fn model(team: &Team, model: Option<String>) -> Result<()> {
    let (in_force, profiles) = switching::switch(team, &Switch { model, permissions: None })?;
    let model = in_force.settings.resolve_model(None, &in_force.keys)?;
    let own = profiles.into_iter().filter_map(|(name, role)| Some(format!("{name} ({})", role.model?)));
    output::say(format_args!("The team's model is {model}.{}", exceptions(own)))
}

pub fn permissions(team: &Team, permissions: Option<Permissions>) -> Result<()> {
    let (in_force, profiles) = switching::switch(team, &Switch { model: None, permissions })?;
    let own = profiles.into_iter().filter_map(|(name, role)| Some(format!("{name} ({})", role.permissions?)));
    output::say(format_args!(
        "The team's permissions are {}.{}",
        in_force.settings.permissions,
        exceptions(own)
    ))
}

fn exceptions(members: impl Iterator<Item = String>) -> String {
    let members = text::unless_blank(text::join(members, ", "));
    members.map(|members| format!(" These keep their own: {members}.")).unwrap_or_default()
}
