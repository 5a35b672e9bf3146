//! `spawn` and `restart`.

use std::time::Duration;

use anyhow::Result;

use super::background;
use super::options::Options;
use super::{lead, output, stop};
use crate::config::{Boss, Name, Permissions, invalid};
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::message::{Kind, Message};
use crate::store::policy::{Grant, InForce};
use crate::store::roster::{Roster, Seat};
use crate::store::view::MemberView;
use crate::store::{Team, enlist, presence};
use crate::text;

const START_PATIENCE: Duration = Duration::from_secs(30);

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
        let prompt = self
            .prompt
            .filter(|prompt| !prompt.trim().is_empty())
            .map(|prompt| super::send::read_text(&[prompt]))
            .transpose()?;
        let in_force = lead_for(team, model.as_deref()).await?;
        in_force.settings.resolve_model(
            model.as_deref().or(in_force.settings.profile(&name, &role).model.as_deref()),
            &in_force.keys,
        )?;
        in_force
            .settings
            .doubt_about_role(&role)
            .inspect(|doubt| text::warn(format_args!("warning: {doubt}")));
        let prompt = prompt.map(|prompt| Message::new(Kind::Message, &Name::user(), prompt));
        let terms = Grant { role, model, permissions, require_plan, by_user: true };
        let request = enlist::Spawn { name, by: Boss::User, id: ActionId::random(), terms, prompt };
        let (seat, is_new) = enlist::spawn(team, &in_force.settings, &request, Attempt::First)?;
        report(team, &seat, if is_new { "Spawned" } else { "Woke" }, START_PATIENCE).await
    }
}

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
        Roster::read(team)?.seat(name)?;
        let in_force = lead_for(team, self.model.as_deref()).await?;
        self.model
            .as_deref()
            .map(|model| in_force.settings.resolve_model(Some(model), &in_force.keys))
            .transpose()?;
        // Looked up first: once the roster is written, the holder may be its successor already.
        let old = presence::holder(team, name);
        let seat = Roster::update(team, |roster| {
            let seat = roster.seat_mut(name)?;
            if self.model.is_some() {
                let grant =
                    Grant::read(team, name)?.unwrap_or(Grant { role: seat.role.clone(), ..Grant::default() });
                Grant { model: self.model, ..grant }.write(team, name)?;
            }
            seat.ask_for_restart();
            if self.fresh {
                seat.fresh_generation = seat.generation;
            }
            Ok(seat.clone())
        })?;
        let grace = stop::grace(team);
        // The supervisor signals it too. Ours is the kind that cannot be taken for a person's stop.
        stop::end(old.as_slice(), crate::os::signal::OBEY_ROSTER, grace)?;
        report(team, &seat, "Restarted", START_PATIENCE + grace).await
    }
}

/// If the team has no model of its own, a lead that has to be started gets the member's.
async fn lead_for(team: &Team, model: Option<&str>) -> Result<InForce> {
    let mut options = Options::default();
    if model.is_some() && !lead::is_running(team) {
        options = options.resuming(team)?;
        let loaded = crate::config::load(team.root(), &options.flags)?;
        loaded.settings.resolve_model(model, &loaded.keys)?;
        if loaded.settings.resolve_model(None, &loaded.keys).is_err() {
            options.flags.model = model.map(str::to_owned);
        }
    }
    if background::ensure_lead(team, &options).await? {
        text::warn("Started a lead in the background. `team-lead down` stops it.");
    }
    Options::default().apply_to_running(team)
}

async fn report(team: &Team, seat: &Seat, verb: &str, patience: Duration) -> Result<()> {
    MemberView::await_start(team, seat, patience).await?;
    let pid = presence::holder(team, &seat.name)
        .map(|process| format!(" (pid {})", process.pid))
        .unwrap_or_default();
    output::say(format_args!("{verb} {}{pid}.", seat.name))
}
