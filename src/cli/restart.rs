//! `restart`.

use anyhow::Result;

use crate::cli::spawn::START_PATIENCE;
use crate::cli::spawn::lead_for;
use crate::cli::spawn::report;
use crate::config::Name;
use crate::lead::stopping;
use crate::store::Team;
use crate::store::member_lock;
use crate::store::roster::Roster;
use crate::store::terms::Terms;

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
        let entry = Roster::update(team, |roster| {
            let entry = roster.entry_mut(name)?;
            if self.model.is_some() {
                let terms = Terms::read(team, name)?
                    .unwrap_or(Terms { role: entry.role.clone(), ..Terms::default() });
                Terms { model: self.model, ..terms }.write(team, name)?;
            }
            entry.ask_for_restart();
            if self.fresh {
                entry.fresh_generation = entry.generation;
            }
            Ok(entry.clone())
        })?;
        let grace = stopping::grace(team);
        // The supervisor signals it too. Ours is the kind that cannot be taken for a person's stop.
        stopping::end(old.as_slice(), crate::os::signal::OBEY_ROSTER, grace)?;
        report(team, &entry, "Restarted", START_PATIENCE + grace).await
    }
}
