//! Whether a call may go ahead: the member's mode, its plan, and asking the user.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::Member;
use super::command_line::{self, SimpleCommand};
use crate::config::Permissions;
use crate::os::sandbox;
use crate::os::sandbox::Confinement;
use crate::os::watch::Watch;
use crate::store::approvals;
use crate::store::approvals::{Approval, ApprovalKind, Grant};
use crate::store::ids::{ActionId, RequestId};
use crate::store::journal::{Effect, Record, Waiting};
use crate::team::asking;
use crate::text::Digest;
use crate::workspace::Bounds;

impl Member {
    pub fn awaits_plan(&self) -> Result<bool> {
        if !self.profile.require_plan && !self.name().is_lead() {
            return Ok(false);
        }
        let queue = approvals::open(&self.team)?;
        let is_asked_of_lead = self.name().is_lead() && queue.state().lead_needs_plan();
        Ok(is_asked_of_lead || (self.profile.require_plan && !queue.state().has_approved_plan(self.name())))
    }

    pub fn check_plan_approved(&self) -> Result<()> {
        ensure!(
            !self.awaits_plan()?,
            "you may only read until your plan is approved. Submit one with {}",
            self.plan_tool()
        );
        Ok(())
    }

    pub fn plan_tool(&self) -> &'static str {
        if self.name().is_lead() { "submit_plan" } else { "plan_approval" }
    }

    pub fn base_permissions(&self) -> Permissions {
        self.profile.permissions.unwrap_or(self.settings.permissions)
    }

    pub fn permissions(&self) -> Result<Permissions> {
        Ok(if self.awaits_plan()? { Permissions::ReadOnly } else { self.base_permissions() })
    }

    /// Whether the running call waits for a verdict, and so has done nothing yet.
    pub fn awaits_approval(&self) -> bool {
        self.state().protocol.waiting.as_ref().and_then(Waiting::request).is_some()
    }

    /// Whether it has asked the user for permission. Their verdict binds, even if the mode has changed since.
    fn awaits_permission(&self) -> bool {
        matches!(self.state().protocol.waiting, Some(Waiting::Approval(_)))
    }

    pub fn may_ask_user(&self) -> bool {
        match self.base_permissions() {
            _ if self.awaits_approval() => true,
            Permissions::Ask => true,
            Permissions::Full => false,
            Permissions::ReadOnly | Permissions::Strict | Permissions::Sandbox => !sandbox::is_available(),
        }
    }

    fn refuse_change(&self) -> Result<()> {
        self.check_plan_approved()?;
        bail!("your permissions are read-only")
    }

    pub(super) fn confinement(&self, permissions: Permissions) -> Result<Confinement> {
        self.confinement_with(permissions, &[])
    }

    /// `own` is writable whatever the permissions.
    pub fn confinement_with(&self, permissions: Permissions, own: &[PathBuf]) -> Result<Confinement> {
        self.open_network()?;
        let dotenv = Some(self.team.root().join(".env")).filter(|path| self.is_users_alone(path));
        let mut confinement = Bounds { dotenv, ..self.bounds() }.confinement(permissions);
        if let Confinement::Sandboxed(rules) = &mut confinement {
            rules.writable.extend(own.iter().filter_map(|path| path.canonicalize().ok()));
        }
        Ok(confinement)
    }

    /// Lets a command that a model wrote run, after asking if need be.
    pub async fn permit_command(&self, action: &ActionId, command: &str) -> Result<Confinement> {
        let permissions = self.permissions()?;
        let confinement = self.confinement(permissions)?;
        let cannot_confine = confinement.is_unavailable();
        if cannot_confine {
            self.warn("there is no Landlock (Linux 6.2 or later) or bubblewrap here, so commands cannot be confined and each one asks first. Install bubblewrap; permissions = \"full\" runs them unasked");
        }
        if !cannot_confine && permissions != Permissions::Ask && !self.awaits_permission() {
            return Ok(confinement);
        }
        let (parts, queue) = (command_line::split(command), approvals::open(&self.team)?);
        let is_listed = |part: &SimpleCommand| {
            let is_granted = |grant: &Grant| match grant {
                Grant::Prefix(prefix) => part.starts_with(prefix),
                Grant::Command(whole) => part.words(usize::MAX) == *whole,
                Grant::Edits | Grant::Host(_) => false,
            };
            let is_allowed = self.settings.allow.iter().any(|prefix| part.starts_with(prefix));
            permissions != Permissions::ReadOnly
                && (is_allowed || queue.state().grants().iter().any(is_granted))
        };
        let grant = |part: &SimpleCommand| match part.prefix() {
            Some(prefix) => Grant::Prefix(self.shell.keys.redact(&prefix)),
            None => Grant::Command(self.shell.keys.redact(&part.words(usize::MAX))),
        };
        let is_unknown = |part: &&SimpleCommand| !is_listed(part) && (cannot_confine || !part.only_looks());
        let unknown = parts.iter().flatten().filter(is_unknown);
        let grants: Vec<Grant> = unknown.map(grant).collect();
        match &parts {
            Some(parts) if grants.is_empty() && !self.awaits_permission() => {
                if parts.iter().any(is_listed) {
                    Ok(confinement)
                } else {
                    self.confinement(Permissions::ReadOnly)
                }
            }
            _ => self.ask_user(action, format!("run: {command}"), grants).await.map(|()| confinement),
        }
    }

    /// Lets a file tool write `real`. `change` is what the user is shown if they have to be asked.
    pub async fn permit_write(
        &self,
        action: &ActionId,
        real: &Path,
        mut change: impl FnMut() -> String,
    ) -> Result<()> {
        let permissions = self.permissions()?;
        if permissions == Permissions::ReadOnly {
            return self.refuse_change();
        }
        if let Err(refusal) = self.bounds().check_write(real, permissions) {
            self.warn(format_args!("a write was refused: {refusal}"));
            return Err(refusal);
        }
        if self.awaits_permission() || (permissions == Permissions::Ask && !self.has_grant(&Grant::Edits)?) {
            let mut detail = || format!("write {}\n{}", real.display(), change());
            // The patch depends on the file, which may change before a restart or before the verdict.
            let id = RequestId::from(&action.part(Digest::of(real.as_os_str().as_encoded_bytes())));
            let approved = self.await_approval(id, detail(), vec![Grant::Edits]).await?;
            anyhow::ensure!(
                changed_lines(&approved).eq(changed_lines(&self.shell.keys.redact(&detail()))),
                "the file changed while you waited, so this is not the edit that the user approved. Read it, and try again"
            );
        }
        Ok(())
    }

    /// Lets an outside agent do what is no plain command, after asking if need be.
    pub async fn permit_outside(&self, action: &ActionId, detail: String, is_edit: bool) -> Result<()> {
        if is_edit && !self.awaits_permission() && self.has_grant(&Grant::Edits)? {
            return Ok(());
        }
        self.ask_user(action, detail, Vec::from_iter(is_edit.then_some(Grant::Edits))).await
    }

    fn has_grant(&self, grant: &Grant) -> Result<bool> {
        Ok(approvals::open(&self.team)?.state().grants().contains(grant))
    }

    /// Lets an MCP tool run. What it does is out of our sight, so only its own word says that it just reads.
    pub async fn permit_mcp_call(
        &self,
        action: &ActionId,
        description: String,
        only_reads: bool,
    ) -> Result<()> {
        match self.permissions()? {
            Permissions::ReadOnly if !only_reads => self.refuse_change(),
            Permissions::Ask => self.ask_user(action, description, Vec::new()).await,
            _ if self.awaits_permission() => self.ask_user(action, description, Vec::new()).await,
            _ => Ok(()),
        }
    }

    async fn ask_user(&self, action: &ActionId, detail: String, grants: Vec<Grant>) -> Result<()> {
        self.await_approval(RequestId::from(&action.part(Digest::of(&detail))), detail, grants)
            .await
            .map(drop)
    }

    /// Waits for the user's verdict, at no cost, and gives what they approved. After a restart it finds its request still there.
    async fn await_approval(&self, id: RequestId, detail: String, grants: Vec<Grant>) -> Result<String> {
        // Cutting it short would have the user approve what they cannot see.
        anyhow::ensure!(
            detail.len() <= 256 << 10,
            "that is too long to show to the user for approval; do it in smaller steps"
        );
        let watch = Watch::new([self.team.approvals()]);
        let detail = self.shell.keys.redact(&detail);
        let approval = Approval {
            grants,
            ..asking::request_to_user(id.clone(), self.name(), ApprovalKind::Tool, detail)
        };
        // Journalled first: after a crash this says that the tool had not begun.
        self.record(&Record::note([Effect::Wait(Waiting::Approval(id.clone()))])).await?;
        asking::ask(&self.team, &approval)?;
        let mut queue = approvals::open(&self.team)?;
        while queue.state().is_open(&id) {
            watch.changed().await;
            queue.refresh()?;
        }
        self.record(&Record::note([Effect::Resume])).await?;
        let request = queue.state().find(&id).unwrap_or(&approval);
        match &request.verdict {
            Some(verdict) if verdict.approve => self.sync().map(|()| request.detail.clone()),
            verdict => {
                bail!("the user denied this. {}", verdict.as_ref().map_or("", |verdict| &verdict.feedback))
            }
        }
    }
}

fn changed_lines(patch: &str) -> impl Iterator<Item = &str> {
    patch.lines().filter(|line| line.starts_with(['+', '-']))
}
