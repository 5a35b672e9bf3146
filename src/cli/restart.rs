//! `restart`.

use anyhow::Result;

use super::spawn::{START_PATIENCE, lead_for, report};
use crate::config::Name;
use crate::lead::stopping;
use crate::store::roster::Roster;
use crate::store::{Team, member_lock};
use crate::team::spawn;

#[derive(clap::Args)]
pub struct Restart {
    name: Name,
    /// Start a new conversation
    #[arg(long)]
    fresh: bool,
    /// Go on with another model, as PROVIDER:ID
    #[arg(long)]
    model: Option<String>,
}

impl Restart {
    pub async fn run(self, team: &Team) -> Result<()> {
        let name = &self.name;
        Roster::read(team)?.entry(name)?;
        let in_force = lead_for(team, self.model.as_deref()).await?;
        if let Some(model) = &self.model {
            in_force.settings.resolve_model(Some(model), &in_force.keys)?;
        }
        // Looked up first: once the roster is written, the holder may be its successor already.
        let old = member_lock::holder(team, name);
        let entry = spawn::restart(team, &in_force.settings, name, self.model, self.fresh)?;
        let grace = stopping::grace(team);
        // The supervisor signals it too. Ours is the kind that cannot be taken for a person's stop.
        stopping::end(old.as_slice(), crate::os::signal::OBEY_ROSTER, grace)?;
        report(team, &entry, "Restarted", START_PATIENCE + grace).await
    }
}
