//! What a member is told about itself.

use anyhow::Result;

use crate::config::{Permissions, WorkspaceMode};
use crate::member::Member;
use crate::os::fs::{self, MIB};
use crate::store::roster::Roster;
use crate::text::{self, inert};

const MAX_INSTRUCTION_BYTES: usize = 64 << 10;

pub const SUBAGENT: &str = "You are a helper with one job from a coding agent. Do it with your tools, then answer with \
    a short, complete summary of what you found or changed. That answer is all that the agent sees.";

const WORKTREES: &str = "You work in your own git worktree. Completing a task, or ending a turn without one, commits \
    your changes and lands them on team/main, where the others get them. Do not switch branches.";

/// The same for all members of one kind, so that they share a cache.
pub fn system(member: &Member) -> String {
    let mut parts = vec![
        if member.name().is_lead() { include_str!("lead.md") } else { include_str!("teammate.md") }
            .trim_end()
            .to_owned(),
    ];
    parts.extend((member.settings.workspace == WorkspaceMode::Worktree).then(|| WORKTREES.into()));
    let roles = member.settings.roles.iter().filter(|(name, _)| member.name().is_lead() && *name != "lead");
    let describe = |role: &crate::config::Role| {
        text::one_line(role.description.as_ref().or(role.prompt.as_ref()).map_or("", String::as_str), 200)
    };
    let roles = text::join(roles.map(|(name, role)| format!("- {name}: {}", describe(role))), "\n");
    parts.extend(
        (!roles.is_empty())
            .then(|| format!("Roles that this project defines, for spawn_teammate:\n{}", inert(&roles))),
    );
    parts.extend(project_instructions(member));
    parts.join("\n\n")
}

pub fn project_instructions(member: &Member) -> Option<String> {
    let read = |name| {
        let text = fs::read_text(&member.team.root().join(name), MIB).unwrap_or_else(|error| {
            member.warn(error);
            None
        })?;
        Some(format!(
            "The project's instructions, from {name}:\n\n{}",
            text::clip(text.trim(), MAX_INSTRUCTION_BYTES)
        ))
    };
    read("AGENTS.md").or_else(|| read("CLAUDE.md"))
}

/// Opens every conversation.
pub fn identity(member: &Member) -> Result<String> {
    let (name, roster) = (member.name(), Roster::read(&member.team)?);
    let (role, team) = (inert(&member.entry.role), inert(&roster.team_name));
    let mut lines = vec![format!("<identity>You are '{name}', role: {role}, team: {team}.")];
    lines.extend(member.profile.prompt.as_deref().map(inert));
    if member.profile.require_plan && !name.is_lead() {
        lines.push("For each piece of work you may only read until a plan that you submit with plan_approval is approved.".into());
    }
    if member.base_permissions() == Permissions::ReadOnly {
        lines.push("Your permissions are read-only.".into());
    }
    let others = roster.members.iter().filter(|entry| entry.name != *name).take(30);
    let others = text::join(
        others.map(|entry| format!("{} ({})", entry.name, inert(&text::one_line(&entry.role, 40)))),
        ", ",
    );
    lines.extend((!others.is_empty()).then(|| format!("Teammates: {others}.")));
    lines.push(format!("Today is {}.</identity>", jiff::Timestamp::now().strftime("%F")));
    Ok(lines.join("\n"))
}

pub fn reminder(text: &str) -> String {
    format!("<reminder>{}</reminder>", inert(text))
}
