//! `restart`.

use anyhow::Result;

use super::spawn::{START_PATIENCE, lead_for, report};
use crate::cli::output;
use crate::config::{Name, TEAM_LEAD, invalid};
use crate::lead::stopping;
use crate::store::inbox::Attempt;
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::roster::Roster;
use crate::store::{Team, inbox, member_lock};
use crate::team::{asking, spawn};

#[derive(clap::Args)]
pub struct Restart {
    name: Name,
    /// Start a new conversation. This also works for the lead, and keeps the board
    #[arg(long)]
    fresh: bool,
    /// Go on with another model, as PROVIDER:ID
    #[arg(long)]
    model: Option<String>,
}

impl Restart {
    pub async fn run(self, team: &Team) -> Result<()> {
        let name = &self.name;
        if name.is_lead() && self.fresh && self.model.is_none() {
            return start_lead_afresh(team);
        }
        if name.is_lead() {
            return Err(invalid(format!(
                "that is for teammates only. `{TEAM_LEAD} restart lead --fresh` starts a new conversation, `{TEAM_LEAD} model` changes the model, and `{TEAM_LEAD} down` and `up` restart the lead's process"
            )));
        }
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

/// Its process stays, since that is also the supervisor, and may be somebody's `run`.
fn start_lead_afresh(team: &Team) -> Result<()> {
    if !team.journal(&Name::lead()).exists() {
        return output::say("The lead has no conversation yet.");
    }
    asking::lapse(team, &Name::lead())?;
    let message = Message { fresh: true, ..Message::new(MessageKind::Interrupt, &Name::user(), "") };
    inbox::send(team, &Name::lead(), &message, Attempt::First)?;
    output::say("The lead's next message starts a new conversation. The board and the teammates stay.")
}
