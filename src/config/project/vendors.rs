//! Other agents' files that we do not use. People count on them, above all on hooks and `deny` rules.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::{Inventory, MAX_FILES, Places};
use crate::os::fs;
use crate::os::fs::MIB;
use crate::text;

const KIND: &str = "not used";
const IMPORT_IT: &str = "import it in AGENTS.md with @, or move what it says there";
const MOVE_SERVERS: &str = "put its MCP servers into .mcp.json";

const MOVE_SKILLS: &str = "link its skills into .agents/skills";

const FILES: &[(&str, &str)] = &[
    (".github/skills", MOVE_SKILLS),
    (".codex/skills", MOVE_SKILLS),
    (".cursor/skills", MOVE_SKILLS),
    (".github/agents", "link its agents into .claude/agents"),
    (".github/prompts", "link its prompts into .claude/commands"),
    (".cursor/commands", "link its commands into .claude/commands"),
    (".cursorrules", IMPORT_IT),
    (".cursor/rules", IMPORT_IT),
    (".windsurfrules", IMPORT_IT),
    (".windsurf/rules", IMPORT_IT),
    (".clinerules", IMPORT_IT),
    (".roo/rules", IMPORT_IT),
    (".kiro/steering", IMPORT_IT),
    (".github/copilot-instructions.md", IMPORT_IT),
    (".github/instructions", IMPORT_IT),
    ("GEMINI.md", IMPORT_IT),
    ("AGENT.md", "rename it to AGENTS.md"),
    ("agents.md", "rename it to AGENTS.md"),
    ("claude.md", "rename it to CLAUDE.md"),
    ("Claude.md", "rename it to CLAUDE.md"),
    (".cursor/mcp.json", MOVE_SERVERS),
    (".vscode/mcp.json", MOVE_SERVERS),
    (".cursor/hooks.json", "its hooks do not run"),
    (".kiro/hooks", "its hooks do not run"),
    (".gemini/settings.json", "its hooks, rules and MCP servers do not apply"),
    (".codex/config.toml", "its sandbox rules and MCP servers do not apply"),
    (".codex/rules", "its permission rules do not apply"),
    ("opencode.json", "its permission rules and MCP servers do not apply"),
];

/// The keys of Claude Code's settings that change what an agent does.
const SETTINGS: [(&str, &str); 9] = [
    ("hooks", "its hooks do not run. A `check` in team.toml runs before each task is completed"),
    ("permissions", "its permission rules do not apply, `deny` included. `permissions` in team.toml does"),
    ("sandbox", "its sandbox rules do not apply. `permissions` in team.toml does"),
    ("env", "its `env` is not set. Export the variables before the lead starts"),
    ("model", "its `model` is not used. Set that in team.toml"),
    ("apiKeyHelper", "its `apiKeyHelper` does not run. Set the provider's key"),
    ("enabledPlugins", "its plugins are not loaded"),
    ("claudeMdExcludes", "its `claudeMdExcludes` leaves nothing out here"),
    ("mcpServers", MOVE_SERVERS),
];

fn read_json(path: &Path) -> Result<Value> {
    Ok(fs::read_text(path, 16 * MIB)?
        .map(|text| serde_json::from_str(&text))
        .transpose()?
        .unwrap_or_default())
}

fn settings_files(places: &Places) -> Vec<PathBuf> {
    [places.claude_dirs("settings.json"), places.claude_dirs("settings.local.json")].concat()
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Object(values) => values.values().any(is_set),
        Value::Array(values) => !values.is_empty(),
        other => !other.is_null() && *other != false,
    }
}

/// The servers of `.mcp.json` that the user has turned off in Claude Code.
pub(super) fn disabled_servers(places: &Places) -> Vec<String> {
    let listed = |path: PathBuf| {
        serde_json::from_value::<Vec<String>>(
            read_json(&path).ok()?.get_mut("disabledMcpjsonServers")?.take(),
        )
        .ok()
    };
    settings_files(places).into_iter().filter_map(listed).flatten().collect()
}

/// For a folder that is not on the way down to the user's.
pub(super) fn list_below(places: &Places, dir: &Path, inventory: &mut Inventory) {
    for (name, why) in [
        (".claude/skills", "it counts only for a goal that is given from that folder"),
        (".agents/skills", "it counts only for a goal that is given from that folder"),
        (".claude/commands", "it counts only in that folder"),
        (".claude/agents", "roles are the whole team's, so move these to its root"),
        (".mcp.json", "only the one in the team's root is read"),
    ] {
        if dir.join(name).exists() {
            inventory.left_out(KIND, places.show(&dir.join(name)), why);
        }
    }
}

/// After the instructions, which may have imported one of these.
pub(super) fn list(places: &Places, is_thorough: bool, inventory: &mut Inventory) {
    let used = inventory.items.iter().filter(|item| item.is_used);
    let used: HashSet<String> =
        used.filter_map(|item| item.text.split(", with ").next().map(str::to_owned)).collect();
    let is_unused = |path: &Path| {
        path.exists() && path.canonicalize().is_ok_and(|real| !used.contains(&places.show(&real)))
    };
    for dir in places.folders() {
        for (path, remedy) in
            FILES.iter().map(|(name, remedy)| (dir.join(name), remedy)).filter(|(path, _)| is_unused(path))
        {
            let inside = fs::entries(&path);
            let (unused, read): (Vec<PathBuf>, _) = inside.take(MAX_FILES).partition(|path| is_unused(path));
            for path in if read.is_empty() { vec![path] } else { unused } {
                inventory.left_out(KIND, places.show(&path), format_args!("it is not read; {remedy}"));
            }
        }
    }
    for path in settings_files(places) {
        match read_json(&path) {
            Ok(settings) => {
                for (_, remark) in SETTINGS.iter().filter(|(key, _)| is_set(&settings[key])) {
                    inventory.left_out(KIND, places.show(&path), remark);
                }
            }
            Err(error) => inventory.left_out(KIND, places.show(&path), error),
        }
    }
    // It holds Claude Code's history too, and can be large.
    let state = places.home.as_ref().map(|home| home.join(".claude.json"));
    if let Some(path) =
        state.filter(|path| is_thorough || path.metadata().is_ok_and(|meta| meta.len() < MIB as u64))
    {
        let state = read_json(&path).unwrap_or_default();
        let lists = [&state["mcpServers"], &state["projects"][&*places.top.to_string_lossy()]["mcpServers"]];
        let names = text::join(
            lists.into_iter().filter_map(Value::as_object).flat_map(|servers| servers.keys()),
            ", ",
        );
        if !names.is_empty() {
            inventory.left_out(
                KIND,
                places.show(&path),
                format_args!("{names} will not start; {MOVE_SERVERS}"),
            );
        }
    }
}
