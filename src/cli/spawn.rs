//! `spawn`.

use std::time::Duration;

use anyhow::Result;

use super::output;
use crate::config::{Boss, Name, Permissions, TEAM_LEAD, invalid};
use crate::lead::background;
use crate::lead::options::LeadOptions;
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::roster::RosterEntry;
use crate::store::terms::{SettingsInForce, Terms};
use crate::store::{Team, member_lock};
use crate::team::view::MemberView;
use crate::team::{profile, spawn};
use crate::{lead, text};

pub const START_PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Spawn {
    name: Name,
    /// A word or two, or a role from team.toml
    #[arg(long, default_value = "", hide_default_value = true)]
    role: String,
    /// Its first message; `-` reads stdin
    #[arg(long, allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Its own model, as PROVIDER:ID
    #[arg(long)]
    model: Option<String>,
    /// Its own permissions
    #[arg(long, value_name = "MODE")]
    permissions: Option<Permissions>,
    /// Let it change nothing until its plan is approved
    #[arg(long)]
    require_plan: bool,
}

impl Spawn {
    pub async fn run(self, team: &Team) -> Result<()> {
        let Self { name, role, model, permissions, require_plan, .. } = self;
        if name.is_reserved() {
            return Err(invalid(format!("the name '{name}' is reserved; choose another")));
        }
        let prompt = match self.prompt {
            Some(prompt) if !prompt.trim().is_empty() => Some(super::input::read_text(&[prompt])?),
            _ => None,
        };
        if permissions == Some(Permissions::Strict) {
            profile::check_strict()?;
        }
        let expects_work = member_lock::holder(team, &name).is_none();
        let in_force = lead_for(team, model.as_deref()).await?;
        let terms = Terms { role, model, permissions, require_plan, by_user: true, ..Terms::default() };
        let own = terms.over(in_force.settings.profile(&name, &terms.role));
        profile::check_model(&in_force.settings, &in_force.keys, &own)?;
        if let Some(doubt) = in_force.settings.doubt_about_role(&terms.role) {
            text::warn(format_args!("warning: {doubt}"));
        }
        let prompt = prompt.map(|prompt| Message::new(MessageKind::Message, &Name::user(), prompt));
        let request = spawn::SpawnRequest {
            name,
            by: Boss::User,
            id: ActionId::random(),
            asked: terms,
            prompt,
            expects_work,
        };
        let (entry, is_new) = spawn::spawn(team, &in_force.settings, &request, Attempt::First)?;
        report(team, &entry, if is_new { "Spawned" } else { "Woke" }, START_PATIENCE).await
    }
}

/// If the team has no model of its own, a lead that has to be started gets the member's.
pub async fn lead_for(team: &Team, model: Option<&str>) -> Result<SettingsInForce> {
    let mut options = LeadOptions::default();
    if model.is_some() && !lead::is_running(team) {
        options = options.resuming(team)?;
        let loaded = crate::config::load(team.root(), &options.flags)?;
        loaded.settings.resolve_model(model, &loaded.keys)?;
        if loaded.settings.resolve_model(None, &loaded.keys).is_err() {
            options.flags.model = model.map(str::to_owned);
        }
    }
    if background::ensure_lead(team, &options).await? {
        text::warn(format!("Started a lead in the background. `{TEAM_LEAD} down` stops it."));
    }
    LeadOptions::default().apply_to_running(team)
}

pub async fn report(team: &Team, entry: &RosterEntry, verb: &str, patience: Duration) -> Result<()> {
    MemberView::await_start(team, entry, patience).await?;
    let pid = member_lock::holder(team, &entry.name)
        .map(|process| format!(" (pid {})", process.pid))
        .unwrap_or_default();
    output::say(format_args!("{verb} {}{pid}.", entry.name))
}
