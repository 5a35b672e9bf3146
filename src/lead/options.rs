//! The flags of the verbs that start a lead, and what they mean to the one before it or one that runs.

use anyhow::{Context, Result};

use crate::config::{Flags, TEAM_LEAD, Usd, WorkspaceMode, invalid};
use crate::store::ledger::LedgerRecord;
use crate::store::roster::Roster;
use crate::store::terms::SettingsInForce;
use crate::store::{Team, ledger};
use crate::team::view::TeamView;
use crate::{config, text};

#[derive(Clone, Default, PartialEq, clap::Args)]
#[group(skip)]
pub struct LeadOptions {
    #[command(flatten)]
    pub flags: Flags,
    /// The most that the team may spend, in dollars
    #[arg(long, value_name = "USD")]
    pub budget: Option<Usd>,
}

impl LeadOptions {
    /// Flags may stand before the verb or after it.
    pub fn or(self, other: Self) -> Self {
        let (own, theirs) = (self.flags, other.flags);
        let flags = Flags {
            model: own.model.or(theirs.model),
            permissions: own.permissions.or(theirs.permissions),
            worktrees: own.worktrees || theirs.worktrees,
        };
        Self { flags, budget: self.budget.or(other.budget) }
    }

    /// For a lead that takes over unfinished work, adds the flags that the work began under.
    /// Without them it would move from worktrees to the user's checkout, or from reading to writing.
    pub fn resuming(&self, team: &Team) -> Result<Self> {
        if !team.exists() {
            return Ok(self.clone());
        }
        let in_force = SettingsInForce::read(team).ok().flatten().map(|in_force| in_force.flags);
        // The roster's copy is in a shell's reach, so it does not choose the model.
        let copy = Roster::read(team)?.flags.map(|flags| Flags { model: None, ..flags });
        let Some(last) = in_force.or(copy) else { return self.without_last_flags(team) };
        if last == Flags::default() {
            return Ok(self.clone());
        }
        let config::Loaded { settings, keys, .. } = config::load_untrusted(team.root(), &self.flags)?;
        let is_unfinished = TeamView::read(team)?.has_unfinished_work();
        let flags = Flags {
            model: last.model.filter(|_| is_unfinished || settings.resolve_model(None, &keys).is_err()),
            // Wider permissions have to be asked for each time.
            permissions: last.permissions.filter(|mode| is_unfinished && *mode < settings.permissions),
            worktrees: last.worktrees && is_unfinished,
        };
        let (own, resumed) = (self.arguments(), self.clone().or(Self { flags, budget: None }));
        let added = text::join(resumed.arguments().into_iter().filter(|flag| !own.contains(flag)), " ");
        if !added.is_empty() {
            text::warn(format_args!("Going on with {added}, as before."));
        }
        Ok(resumed)
    }

    /// For a console that starts a lead process again: with the model that the last one had, and its
    /// permissions if they were narrower.
    pub fn as_switched(&self, team: &Team) -> Self {
        let last =
            SettingsInForce::read(team).ok().flatten().map(|in_force| in_force.flags).unwrap_or_default();
        let own = config::load_untrusted(team.root(), &self.flags).map(|loaded| loaded.settings.permissions);
        let permissions = last.permissions.filter(|mode| own.is_ok_and(|own| *mode < own));
        Self { flags: Flags { permissions, worktrees: false, ..last }, budget: None }.or(self.clone())
    }

    /// Format 1 kept the flags only under the project's path, so a move has lost them.
    fn without_last_flags(&self, team: &Team) -> Result<Self> {
        let view = TeamView::read(team)?;
        let is_in_doubt = view.lead.state().process.runs > 0 && view.has_unfinished_work();
        if is_in_doubt && self.flags.permissions.is_none() {
            return Err(invalid(format!(
                "the flags that this work began under are not in {}, as after a move. Say what it may do: `{TEAM_LEAD} run --permissions MODE`",
                team.state_dir().display()
            )));
        }
        Ok(self.clone())
    }

    pub fn arguments(&self) -> Vec<String> {
        let arguments = [
            self.flags.model.as_ref().map(|model| format!("--model={model}")),
            self.flags.permissions.map(|mode| format!("--permissions={mode}")),
            self.flags.worktrees.then(|| "--worktrees".into()),
            self.budget.map(|budget| format!("--budget={}", budget.0)),
        ];
        arguments.into_iter().flatten().collect()
    }

    /// Applies them to a lead that runs already, which can take on only a budget.
    pub fn apply_to_running(&self, team: &Team) -> Result<SettingsInForce> {
        let in_force = SettingsInForce::read(team)?
            .context("the running lead was started by another user or with another HOME")?;
        let SettingsInForce { settings, keys, .. } = &in_force;
        let model = |wanted| settings.resolve_model(wanted, keys).ok();
        let conflicts = [
            ("--model", self.flags.model.is_some() && model(self.flags.model.as_deref()) != model(None)),
            ("--permissions", self.flags.permissions.is_some_and(|mode| mode != settings.permissions)),
            ("--worktrees", self.flags.worktrees && settings.workspace != WorkspaceMode::Worktree),
        ];
        if let Some((flag, _)) = conflicts.iter().find(|(_, conflicts)| *conflicts) {
            let remedy = match *flag {
                "--model" => "model MODEL",
                "--permissions" => "permissions MODE",
                _ => "down",
            };
            return Err(invalid(format!(
                "the running lead cannot take on {flag}. Run `{TEAM_LEAD} {remedy}` first, or leave the flag out"
            )));
        }
        if self.budget.is_some() {
            ledger::append_synced(team, &[LedgerRecord::Limited { usd: self.budget }])?;
        }
        Ok(in_force)
    }
}
