//! Whether a call may go ahead: the member's mode, its plan, and asking the user.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::{Desk, Invocation};
use crate::config::{Boss, Permissions};
use crate::os::sandbox;
use crate::store::approvals::{self, Request, Subject};
use crate::store::ids::RequestId;
use crate::store::journal::{Effect, Record, Waiting};
use crate::store::watch::Watch;
use crate::text;

pub(super) const NEEDS_PLAN: &str =
    "you may only read until your plan is approved. Submit one with plan_approval";

impl Desk {
    pub(super) fn awaits_plan(&self) -> Result<bool> {
        Ok(self.profile.require_plan
            && !self.name().is_lead()
            && !approvals::open(&self.team)?.state().has_approved_plan(self.name()))
    }

    pub fn base_permissions(&self) -> Permissions {
        self.profile.permissions.unwrap_or(self.settings.permissions)
    }

    pub(super) fn permissions(&self) -> Result<Permissions> {
        Ok(if self.awaits_plan()? { Permissions::ReadOnly } else { self.base_permissions() })
    }

    /// What a command may write under. `None` is everything: in `full` mode, or for want of Landlock.
    pub(super) fn writable(&self, permissions: Permissions) -> Option<Vec<PathBuf>> {
        self.bounds().writable(permissions).filter(|_| sandbox::is_available())
    }

    fn refuse_change(&self) -> Result<()> {
        bail!("{}", if self.awaits_plan()? { NEEDS_PLAN } else { "your permissions are read-only" })
    }
}

impl Invocation<'_> {
    /// Lets a command that a model wrote run, after asking if need be. Returns where it may write.
    pub(super) async fn permit_command(&self, command: &str) -> Result<Option<Vec<PathBuf>>> {
        let desk = self.desk;
        let permissions = desk.permissions()?;
        let writable = desk.writable(permissions);
        let unconfined = writable.is_none() && permissions != Permissions::Full;
        if unconfined {
            desk.warn("this kernel has no Landlock (Linux 6.2 or later), so commands cannot be confined and each one asks first. permissions = \"full\" runs them unasked");
        }
        let is_listed = permissions != Permissions::ReadOnly && is_allowed(command, &desk.settings.allow);
        if (unconfined || permissions == Permissions::Ask) && !is_listed {
            self.ask_user(format!("run: {command}")).await?;
        }
        Ok(writable)
    }

    /// Lets a file tool write `real`. `change` is what the user is shown if they have to be asked.
    pub(super) async fn permit_write(&self, real: &Path, change: impl FnOnce() -> String) -> Result<()> {
        let permissions = self.desk.permissions()?;
        if permissions == Permissions::ReadOnly {
            return self.desk.refuse_change();
        }
        self.desk
            .bounds()
            .check(real, permissions)
            .inspect_err(|refusal| self.desk.warn(format_args!("a write was refused: {refusal}")))?;
        if permissions == Permissions::Ask {
            self.ask_user(format!("write {}\n{}", real.display(), change())).await?;
        }
        Ok(())
    }

    /// Lets an MCP tool run. What it does is out of our sight, so only its own word says that it just reads.
    pub(super) async fn permit_remote(&self, description: String, only_reads: bool) -> Result<()> {
        match self.desk.permissions()? {
            Permissions::ReadOnly if !only_reads => self.desk.refuse_change(),
            Permissions::Ask => self.ask_user(description).await,
            _ => Ok(()),
        }
    }

    /// Waits for the user's verdict, at no cost. After a restart it finds its request still there.
    async fn ask_user(&self, detail: String) -> Result<()> {
        let desk = self.desk;
        // Cutting it short would have the user approve what they cannot see.
        anyhow::ensure!(
            detail.len() <= 256 << 10,
            "that is too long to show to the user for approval; do it in smaller steps"
        );
        let id = RequestId::from(&self.id.part(text::Digest::of(&detail)));
        let watch = Watch::new([desk.team.approvals()]);
        let (member, detail) = (desk.name().clone(), desk.shell.keys.redact(&detail));
        // Journalled first: after a crash this says that the tool had not begun.
        desk.record(&Record::note([Effect::Wait(Waiting::Approval(id.clone()))])).await?;
        approvals::ask(
            &desk.team,
            &Request {
                id: id.clone(),
                member,
                kind: Subject::Tool,
                detail,
                approver: Boss::User,
                verdict: None,
            },
        )?;
        let mut queue = approvals::open(&desk.team)?;
        while queue.state().is_open(&id) {
            watch.changed().await;
            queue.refresh()?;
        }
        desk.record(&Record::note([Effect::Resume])).await?;
        match queue.state().find(&id).and_then(|request| request.verdict.as_ref()) {
            Some(verdict) if verdict.approve => desk.sync(),
            verdict => bail!("the user denied this. {}", verdict.map_or("", |verdict| &verdict.feedback)),
        }
    }
}

/// A prefix matches whole words, and only in a command that the shell will take as plain words.
fn is_allowed(command: &str, prefixes: &[String]) -> bool {
    let is_plain = command.chars().all(|c| c.is_alphanumeric() || " _-./:=,+@%".contains(c));
    let words: Vec<&str> = command.split_whitespace().collect();
    let starts_with = |prefix: &String| {
        !prefix.trim().is_empty() && words.starts_with(&prefix.split_whitespace().collect::<Vec<_>>())
    };
    is_plain && prefixes.iter().any(starts_with)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_allowed_prefix_matches_only_plain_words() {
        let allowed = |command| super::is_allowed(command, &["git status".into(), String::new()]);
        assert!(allowed("git status") && allowed("git  status --short src/"));
        for command in [
            "git statusx",
            "git",
            "ls",
            "git status; rm x",
            "git status\nrm x",
            "git status $(x)",
            "git status > x",
            "git status `x`",
        ] {
            assert!(!allowed(command), "{command}");
        }
    }
}
