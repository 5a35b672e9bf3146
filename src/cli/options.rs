//! The flags of the verbs that start a lead, and what they mean to one that runs already.

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::config::{Flags, Usd, WorkspaceMode, invalid};
use crate::store::Team;
use crate::store::ledger::{self, Record};
use crate::store::policy::InForce;

#[derive(Clone, Default, PartialEq, clap::Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    pub flags: Flags,
    /// The most that the team may spend, in dollars
    #[arg(long, value_name = "USD")]
    pub budget: Option<Usd>,
}

impl Options {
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

    pub fn arguments(&self) -> Vec<String> {
        let permissions = self.flags.permissions.and_then(|mode| mode.to_possible_value());
        let arguments = [
            self.flags.model.as_ref().map(|model| format!("--model={model}")),
            permissions.map(|mode| format!("--permissions={}", mode.get_name())),
            self.flags.worktrees.then(|| "--worktrees".into()),
            self.budget.map(|budget| format!("--budget={}", budget.0)),
        ];
        arguments.into_iter().flatten().collect()
    }

    /// Applies them to a lead that runs already, which can take on only a budget.
    pub fn apply_to_running(&self, team: &Team) -> Result<InForce> {
        let in_force = InForce::read(team)?
            .context("the running lead was started by another user or with another HOME")?;
        let InForce { settings, keys, .. } = &in_force;
        let model = |wanted| settings.resolve_model(wanted, keys).ok();
        let conflicts = [
            ("--model", self.flags.model.is_some() && model(self.flags.model.as_deref()) != model(None)),
            ("--permissions", self.flags.permissions.is_some_and(|mode| mode != settings.permissions)),
            ("--worktrees", self.flags.worktrees && settings.workspace != WorkspaceMode::Worktree),
        ];
        if let Some((flag, _)) = conflicts.iter().find(|(_, conflicts)| *conflicts) {
            return Err(invalid(format!(
                "the running lead cannot take on {flag}. Run `team-lead down` first, or leave the flag out"
            )));
        }
        if self.budget.is_some() {
            ledger::decree(team, &[Record::Limited { usd: self.budget }])?;
        }
        Ok(in_force)
    }
}
