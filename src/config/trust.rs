//! Settings that come with a repository count only once the user has seen and accepted them.

use std::path::Path;

use anyhow::Result;

use crate::config::environment::{state_dir, variable};
use crate::config::{McpServer, ModelId, Permissions, Role, Settings, invalid};
use crate::os::fs;
use crate::os::fs::{Durability, MIB};
use crate::text;

/// What the project adds to the user's own settings that could run a command, widen permissions
/// or choose a model server, which gets a key and has its commands run.
pub(super) fn sensitive(users: &Settings, merged: &Settings, model_is_users: bool) -> Vec<String> {
    let describe = |settings: &Settings| {
        let mut lines = Vec::new();
        let mut add = |key: &str, value: serde_json::Value| lines.push(format!("{key} = {value}"));
        let commands = [("check", &settings.check), ("worktree.setup", &settings.worktree.setup)];
        for (key, command) in commands.into_iter().filter(|(_, command)| command.is_some()) {
            add(key, serde_json::json!(command));
        }
        settings.allow.iter().for_each(|prefix| add("allow", serde_json::json!(prefix)));
        settings.writable.iter().for_each(|path| add("writable", path.to_string_lossy().into()));
        settings.network.iter().flatten().for_each(|host| add("network", serde_json::json!(host)));
        settings.pass_env.iter().for_each(|name| add("pass_env", serde_json::json!(name)));
        settings.runners.iter().for_each(|runner| add("runners", serde_json::json!(runner)));
        // The narrower modes can read secrets.
        if users.permissions == Permissions::Strict && settings.permissions < Permissions::Strict {
            add("permissions", serde_json::json!(settings.permissions));
        }
        for (hook, command) in &settings.hooks {
            add(
                &format!("hooks.{}", serde_json::json!(hook).as_str().unwrap_or_default()),
                serde_json::json!(command),
            );
        }
        for (name, provider) in &settings.providers {
            add(&format!("providers.{name}"), serde_json::json!(provider));
        }
        for (name, agent) in &settings.agents {
            add(&format!("agents.{name}"), serde_json::json!(agent));
        }
        for (name, server) in &settings.mcp_servers {
            add(
                &format!("MCP server {name}"),
                serde_json::json!(McpServer { is_sse: false, ..server.clone() }),
            );
        }
        let team = Role {
            model: settings.model.clone().filter(|_| !model_is_users),
            permissions: Some(settings.permissions),
            ..Role::default()
        };
        let roles = settings.roles.iter().map(|(name, role)| (format!("roles.{name}."), role));
        let members = settings
            .members
            .iter()
            .map(|member| (format!("members.{}.", text::join(&member.name, "")), member));
        for (prefix, role) in roles.chain(members).chain([(String::new(), &team)]) {
            if let Some(permissions) = role.permissions.filter(|permissions| *permissions > users.permissions)
            {
                add(&format!("{prefix}permissions"), serde_json::json!(permissions));
            }
            if let Some(model) = role.model.as_ref().filter(|model| ModelId::is_users_to_choose(model)) {
                add(&format!("{prefix}model"), serde_json::json!(model));
            }
        }
        lines
    };
    let own = describe(users);
    describe(merged).into_iter().filter(|line| !own.contains(line)).collect()
}

/// The lines of `sensitive` that the user has not accepted for this project.
pub fn missing(root: &Path, sensitive: &[String]) -> Result<Vec<String>> {
    // Read from the real environment only: a repository's `.env` cannot vouch for itself.
    if sensitive.is_empty() || variable("TEAM_TRUST").as_deref() == Some("1") {
        return Ok(Vec::new());
    }
    let accepted = fs::read_text(&state_dir(root)?.join(FILE), 8 * MIB)?.unwrap_or_default();
    let accepted: Vec<String> = serde_json::from_str(&accepted).unwrap_or_default();
    Ok(sensitive.iter().filter(|line| !accepted.contains(line)).cloned().collect())
}

pub const FILE: &str = "trust.json";

pub fn grant(root: &Path, sensitive: &[String]) -> Result<()> {
    let dir = state_dir(root)?;
    fs::create_private_dir(&dir)?;
    fs::replace(&dir.join(FILE), &serde_json::to_vec_pretty(sensitive)?, Durability::Synced)
}

pub fn describe(lines: &[String]) -> String {
    format!(
        "this project's settings can run commands, widen permissions or choose the model's server:\n  {}",
        lines.join("\n  ")
    )
}

pub fn require(root: &Path, sensitive: &[String]) -> Result<()> {
    match missing(root, sensitive)? {
        lines if lines.is_empty() => Ok(()),
        lines => Err(invalid(refusal(&lines))),
    }
}

pub(super) fn refusal(lines: &[String]) -> String {
    format!("{}\nIf you accept them, run `team-lead trust` (in CI, set TEAM_TRUST=1)", describe(lines))
}
