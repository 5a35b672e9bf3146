//! Claude Code's `.claude/agents/*.md` files, read as roles.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

use super::built_in::ANTHROPIC;
use super::{Effort, Permissions, Role};
use crate::os::fs::{self, MIB};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
    model: Option<String>,
    effort: Option<Effort>,
    tools: Option<Tools>,
    disallowed_tools: Option<Tools>,
    permission_mode: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a list of tools, or their names with commas between")]
enum Tools {
    Commas(String),
    List(Vec<String>),
}

/// With no `provider_of_claude`, the team's model stands in for "sonnet" and its like.
pub(super) fn read(root: &Path, provider_of_claude: Option<&str>) -> Result<Vec<(String, Role)>> {
    let entries = ignore::WalkBuilder::new(root.join(".claude/agents"))
        .standard_filters(false)
        .follow_links(true)
        .sort_by_file_name(Ord::cmp)
        .build();
    let paths = entries
        .flatten()
        .map(ignore::DirEntry::into_path)
        .filter(|path| path.extension().is_some_and(|end| end == "md"));
    let mut roles = Vec::new();
    for path in paths {
        let text = fs::read_text(&path, MIB)?.unwrap_or_default();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        roles.extend(parse(&text, &stem, provider_of_claude).with_context(|| path.display().to_string())?);
    }
    Ok(roles)
}

/// `None` for a file with no front matter, such as a README.
fn parse(text: &str, stem: &str, provider_of_claude: Option<&str>) -> Result<Option<(String, Role)>> {
    let is_fence = |line: &&str| line.trim() == "---";
    let mut lines = text.trim_start().lines();
    if !lines.next().as_ref().is_some_and(is_fence) {
        return Ok(None);
    }
    let lines: Vec<&str> = lines.collect();
    let end = lines.iter().position(is_fence).context("the front matter has no closing `---` line")?;
    let yaml = quote_description(&lines[..end]);
    let front: FrontMatter =
        serde_norway::from_str(&yaml).map_err(|error| anyhow!("bad front matter: {error}"))?;
    let role = Role {
        description: front.description,
        prompt: Some(lines[end + 1..].join("\n").trim().to_owned()),
        model: front.model.and_then(|model| model_named(&model, provider_of_claude)),
        effort: front.effort,
        tools: front.tools.map(|tools| tools.ours(|name| name)),
        // We cannot allow or forbid part of a tool, as in `Bash(rm:*)`, so either way it is withheld.
        disallowed_tools: front
            .disallowed_tools
            .map(|tools| tools.ours(|name| name.split('(').next().unwrap_or(name)))
            .unwrap_or_default(),
        // The other modes would widen permissions, which is for team.toml to do.
        permissions: (front.permission_mode.as_deref() == Some("plan")).then_some(Permissions::ReadOnly),
        ..Role::default()
    };
    Ok(Some((front.name.unwrap_or_else(|| stem.to_owned()), role)))
}

/// Claude Code takes descriptions that YAML forbids, with a bare ": " and over several lines.
/// The result has the lines where the file has them, so that errors count as the file does.
fn quote_description(lines: &[&str]) -> String {
    const KEYS: &str = "name tools disallowedTools model permissionMode maxTurns skills mcpServers hooks memory background effort isolation color initialPrompt";
    let is_key =
        |line: &&str| line.split_once(':').is_some_and(|(key, _)| KEYS.split(' ').any(|known| known == key));
    let mut yaml: Vec<String> = lines.iter().map(|line| (*line).to_owned()).collect();
    let is_bare = |line: &&str| {
        line.strip_prefix("description:")
            .is_some_and(|text| !text.trim_start().starts_with(['"', '\'', '|', '>']))
    };
    if let Some(start) = lines.iter().position(is_bare) {
        let end = lines.iter().skip(start).position(is_key).map_or(lines.len(), |length| start + length);
        let text = lines[start..end].join("\n").replacen("description:", "", 1);
        yaml[start..end].fill(String::new());
        yaml[start] = format!("description: {}", serde_json::json!(text.trim()));
    }
    format!("\n{}\n", yaml.join("\n"))
}

fn model_named(name: &str, provider_of_claude: Option<&str>) -> Option<String> {
    let lower = name.to_lowercase();
    match super::claude_named(name) {
        _ if lower == "inherit" => None,
        Some(_) if provider_of_claude == Some(super::OPENROUTER) => {
            Some(format!("{}:{lower}", super::OPENROUTER))
        }
        None if !lower.starts_with("claude-") => Some(name.to_owned()),
        id => {
            (provider_of_claude == Some(ANTHROPIC)).then(|| format!("{ANTHROPIC}:{}", id.unwrap_or(&lower)))
        }
    }
}

impl Tools {
    /// Our names for them. Tools that we do not have are left out.
    fn ours(self, simplify: fn(&str) -> &str) -> Vec<String> {
        let names = match self {
            Self::Commas(text) => text.split(',').map(str::to_owned).collect(),
            Self::List(names) => names,
        };
        let translate = |name: &str| match name {
            "Bash" | "bash" => vec!["bash", "background_run", "check_background", "stop_background"],
            "Read" | "read" | "read_file" => vec!["read_file"],
            "Write" | "write" | "write_file" => vec!["write_file"],
            "Edit" | "MultiEdit" | "edit" | "edit_file" => vec!["edit_file"],
            "Glob" | "glob" => vec!["glob"],
            "Grep" | "grep" => vec!["grep"],
            "Task" | "Agent" | "subagent" => vec!["subagent"],
            _ => vec![],
        };
        let ours = |name: &String| match simplify(name.trim()) {
            name if name.starts_with("mcp__") => vec![name.to_owned()],
            name => translate(name).into_iter().map(str::to_owned).collect(),
        };
        names.iter().flat_map(ours).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claude_agent_file_is_a_role() {
        let text = "\n---\nname: reviewer\ndescription: Use it. Example:\nuser: hi\ntools: Read, Grep, WebFetch, other\ndisallowedTools: Write(*.md)\nmodel: Opus\ncolor: red\n---\n\nBe strict.\n---\nAlways.\n";
        let (name, role) = parse(text, "file", Some(ANTHROPIC)).unwrap().unwrap();
        assert_eq!(name, "reviewer");
        assert_eq!(role.description.unwrap(), "Use it. Example:\nuser: hi");
        assert_eq!(role.disallowed_tools, ["write_file"]);
        assert_eq!(role.tools.unwrap(), ["read_file", "grep"]);
        assert_eq!(role.model.unwrap(), "anthropic:claude-opus-5-6");
        assert_eq!(role.prompt.unwrap(), "Be strict.\n---\nAlways.");
        assert_eq!(parse(text, "file", None).unwrap().unwrap().1.model, None);
        assert!(parse("# Our agents", "README", Some(ANTHROPIC)).unwrap().is_none());
    }
}
