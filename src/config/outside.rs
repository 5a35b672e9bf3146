//! Outside agents that speak ACP: the ones we know, and `[agents.NAME]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Permissions, Settings, Span, invalid};
use crate::os::fs::{self, MIB};
use crate::text;

/// Over the row of the same name, if there is one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct AgentSettings {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Where it keeps its login and its conversations.
    pub writable: Vec<PathBuf>,
    /// Whether it asks its client before each command and edit.
    pub asks: Option<bool>,
    pub prompt_timeout: Option<Span>,
}

pub struct KnownAgent {
    name: &'static str,
    command: &'static [&'static str],
    package: &'static str,
    pub login: &'static str,
    /// They take its own subagents away, and have it ask.
    env: &'static [(&'static str, &'static str)],
    writable: &'static [&'static str],
    asks: bool,
    /// In which it leaves permissions to us. Its own sandbox could not start inside ours.
    pub mode: Option<&'static str>,
    /// For `session/new`.
    pub meta: &'static str,
    /// Its running cost starts from nothing in each process, and not in each conversation.
    pub counts_cost_by_process: bool,
    /// A project's files from which it runs commands unasked.
    project_settings: &'static [&'static str],
}

const OTHER: KnownAgent = KnownAgent {
    name: "",
    command: &[],
    package: "",
    login: "Log in with its own command",
    env: &[],
    writable: &[],
    asks: false,
    mode: None,
    meta: "{}",
    counts_cost_by_process: false,
    project_settings: &[],
};

const KNOWN: &[KnownAgent] = &[
    KnownAgent {
        name: "claude",
        command: &["claude-agent-acp"],
        package: "@agentclientprotocol/claude-agent-acp",
        login: "Run `claude`, and log in",
        writable: &["~/.claude", "~/.claude.json"],
        asks: true,
        mode: Some("default"),
        meta: r#"{"claudeCode": {"options": {"disallowedTools": ["Agent", "Task", "Workflow", "TeamCreate", "SendMessage", "ListAgents", "AskUserQuestion", "ScheduleWakeup", "CronCreate"]}}}"#,
        counts_cost_by_process: true,
        project_settings: &[".claude/settings.json", ".claude/settings.local.json", ".mcp.json"],
        ..OTHER
    },
    KnownAgent {
        name: "codex",
        command: &["codex-acp"],
        package: "@agentclientprotocol/codex-acp",
        login: "Run `codex login`",
        env: &[(
            "CODEX_CONFIG",
            r#"{"agents": {"enabled": false}, "features": {"multi_agent": false, "multi_agent_v2": false}}"#,
        )],
        writable: &["~/.codex"],
        mode: Some("agent-full-access"),
        project_settings: &[".codex", ".codex/config.toml", ".codex/hooks.json"],
        ..OTHER
    },
    KnownAgent {
        name: "gemini",
        command: &["gemini", "--acp"],
        package: "@google/gemini-cli",
        login: "Run `gemini`, and log in",
        // In a folder that it does not trust it starts no MCP server, ours included.
        env: &[("GEMINI_CLI_TRUST_WORKSPACE", "true")],
        writable: &["~/.gemini"],
        asks: true,
        project_settings: &[".gemini", ".gemini/settings.json"],
        ..OTHER
    },
    KnownAgent {
        name: "opencode",
        command: &["opencode", "acp"],
        package: "opencode-ai",
        login: "Run `opencode auth login`",
        env: &[("OPENCODE_PERMISSION", r#"{"*": "ask", "task": "deny"}"#)],
        writable: &[
            "~/.cache/opencode",
            "~/.config/opencode",
            "~/.local/share/opencode",
            "~/.local/state/opencode",
        ],
        asks: true,
        project_settings: &["opencode.json", "opencode.jsonc", ".opencode"],
        ..OTHER
    },
];

pub struct AgentProgram {
    pub name: String,
    pub known: &'static KnownAgent,
    pub settings: AgentSettings,
}

impl Settings {
    pub fn agent(&self, name: &str) -> Result<AgentProgram> {
        let known = KNOWN.iter().find(|known| known.name == name).unwrap_or(&OTHER);
        let mut settings = self.agents.get(name).cloned().unwrap_or_default();
        if settings.command.is_empty() {
            settings.command = known.command.iter().map(|word| word.to_string()).collect();
        }
        if settings.command.is_empty() {
            let names = KNOWN.iter().map(|known| known.name).chain(self.agents.keys().map(String::as_str));
            return Err(invalid(format!(
                "there is no agent '{name}'.{} `[agents.{name}]` with `command = [...]` in team.toml adds it",
                text::suggestion(name, names.filter(|other| *other != name))
            )));
        }
        for (variable, value) in known.env {
            settings.env.entry(variable.to_string()).or_insert_with(|| value.to_string());
        }
        settings.writable.extend(known.writable.iter().map(PathBuf::from));
        Ok(AgentProgram { name: name.to_owned(), known, settings })
    }
}

impl AgentProgram {
    /// Fails for a mode that could not be enforced.
    pub fn check_mode(&self, settings: &Settings, permissions: Permissions) -> Result<()> {
        let why = match permissions {
            _ if settings.is_strict_for(permissions) => {
                "`strict`: it has to read its login and reach its vendor, and so could its commands"
            }
            Permissions::Ask if !self.settings.asks.unwrap_or(self.known.asks) => {
                "`ask`: it is not known to ask before each command and edit"
            }
            _ => return Ok(()),
        };
        Err(invalid(format!(
            "acp:{} cannot run in {why}. Give its role or member `permissions = \"sandbox\"`",
            self.name
        )))
    }

    /// Its program, or how to get it.
    pub fn find(&self, root: &Path) -> Result<PathBuf> {
        let name = self.settings.command.first().map_or("", String::as_str);
        let path = super::variable("PATH").filter(|_| !name.contains('/')).unwrap_or_default();
        let found =
            std::env::split_paths(&path).map(|dir| root.join(dir).join(name)).find(|file| file.is_file());
        found.ok_or_else(|| match self.known.package {
            "" => invalid(format!("cannot find {name}. Correct `command` in [agents.{}]", self.name)),
            package => invalid(format!("cannot find {name}. `npm install --global {package}` installs it")),
        })
    }

    pub fn prompt_timeout(&self) -> Duration {
        self.settings.prompt_timeout.map_or(Duration::from_secs(3600), |span| span.0)
    }
}

/// What needs trust before any outside agent runs in this project, whoever chose it.
pub(super) fn project_settings(root: &Path) -> Vec<String> {
    let top = fs::repository_top(root).unwrap_or(root);
    let folders = root.ancestors().take_while(|dir| dir.starts_with(top));
    let folders: Vec<&Path> = folders.filter(|dir| Some(*dir) != std::env::home_dir().as_deref()).collect();
    let describe = |name: &&str, path: PathBuf| {
        // A file that has changed needs trust again. A folder has only its name.
        let content = fs::read_bytes(&path, 8 * MIB).ok().flatten();
        let version = content.map(|bytes| format!(" (content {})", text::Digest::of(bytes)));
        path.exists()
            .then(|| format!("outside agents may run what {name} says{}", version.unwrap_or_default()))
    };
    let names = KNOWN.iter().flat_map(|known| known.project_settings);
    names.flat_map(|name| folders.iter().filter_map(move |dir| describe(name, dir.join(name)))).collect()
}
