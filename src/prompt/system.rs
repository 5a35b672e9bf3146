//! What a member is told about itself.

use super::{Prompt, Tag};
use crate::config::{Permissions, Role, Settings};
use crate::member::Member;
use crate::store::roster::Roster;
use crate::text;

const MOST_TEAMMATES_NAMED: usize = 30;

const SUBAGENT: &str = "You are a helper with one job from a coding agent. Do it with your tools, then answer with \
    a short, complete summary of what you found or changed. That answer is all that the agent sees.";

/// The same for all members of one kind, so that they share a cache.
pub fn for_member(member: &Member, guidance: Prompt) -> Prompt {
    // Ours, and it names our tags.
    let duties = if member.name().is_lead() { include_str!("lead.md") } else { include_str!("teammate.md") };
    let mut parts = vec![Prompt(duties.trim_end().to_owned())];

    if member.name().is_lead() {
        parts.extend(roles(&member.settings).map(Prompt::text));
    }
    parts.push(guidance);
    let of_server = |(name, text): (String, String)| {
        Prompt::text(format!("The MCP server '{name}' says of its tools:\n\n{text}"))
    };
    parts.extend(member.mcp_instructions().into_iter().map(of_server));
    Prompt::join(parts, "\n\n")
}

pub fn for_subagent(guidance: Prompt) -> Prompt {
    Prompt::join([Prompt::text(SUBAGENT), guidance], "\n\n")
}

fn roles(settings: &Settings) -> Option<String> {
    let describe = |(name, role): (&String, &Role)| {
        let about = role.description.as_deref().or(role.prompt.as_deref()).unwrap_or_default();
        format!("- {name}: {}", text::one_line(about, 200))
    };
    let roles = text::join(settings.roles.iter().filter(|(name, _)| *name != "lead").map(describe), "\n");
    (!roles.is_empty()).then(|| format!("Roles that this project defines, for spawn_teammate:\n{roles}"))
}

/// Splits journalled input after its [`identity`], if it has one.
pub fn split_identity(input: &str) -> Option<(&str, &str)> {
    let end = format!("</{}>", Tag::Identity.name());
    Some(input.split_at(input.find(&end)? + end.len()))
}

/// Opens every conversation.
pub fn identity(member: &Member, surroundings: &str) -> Prompt {
    // A roster that somebody is editing is no reason to stop work.
    let roster = Roster::read_start(&member.team, MOST_TEAMMATES_NAMED + 1).unwrap_or_else(|problem| {
        member.warn(problem);
        Roster::default()
    });
    let name = member.name();
    let mut lines =
        vec![format!("You are '{name}', role: {}, team: {}.", member.entry.role, roster.team_name)];
    lines.extend(member.profile.prompt.clone());
    if member.profile.require_plan {
        let work = if name.is_lead() { "goal" } else { "piece of work" };
        lines.push(format!(
            "For each {work} you may only read until a plan that you submit with {} is approved.",
            member.plan_tool()
        ));
    }
    if member.base_permissions() == Permissions::ReadOnly {
        lines.push("Your permissions are read-only.".into());
    }
    let others = roster.members.iter().filter(|entry| entry.name != *name).take(MOST_TEAMMATES_NAMED);
    let others =
        text::join(others.map(|entry| format!("{} ({})", entry.name, text::one_line(&entry.role, 40))), ", ");
    if !others.is_empty() {
        lines.push(format!("Teammates: {others}."));
    }
    lines.push(format!("Today is {}.", jiff::Timestamp::now().strftime("%F")));
    lines.push(surroundings.into());
    Prompt::text(lines.join("\n").trim_end()).tagged(Tag::Identity, &[])
}
