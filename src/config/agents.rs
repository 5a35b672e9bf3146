//! Claude Code's `.claude/agents/*.md` files, read as roles.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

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

/// `has_anthropic` says whether "sonnet" and its like can be called; if not, the team's model serves.
pub(super) fn read(root: &Path, has_anthropic: bool) -> Result<Vec<(String, Role)>> {
    let entries = std::fs::read_dir(root.join(".claude/agents")).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|end| end == "md"))
        .collect();
    paths.sort();
    let mut roles = Vec::new();
    for path in paths {
        let text = fs::read_text(&path, MIB)?.unwrap_or_default().replace("\r\n", "\n");
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        roles.extend(parse(&text, &stem, has_anthropic).with_context(|| path.display().to_string())?);
    }
    Ok(roles)
}

/// `None` for a file with no front matter, such as a README.
fn parse(text: &str, stem: &str, has_anthropic: bool) -> Result<Option<(String, Role)>> {
    let is_fence = |line: &&str| line.trim() == "---";
    let mut lines = text.trim_start().lines();
    if !lines.next().as_ref().is_some_and(is_fence) {
        return Ok(None);
    }
    let lines: Vec<&str> = lines.collect();
    let end = lines.iter().position(is_fence).context("the front matter has no closing `---` line")?;
    // The leading blank line stands for the fence, so that errors count lines as the file does.
    let yaml =
        lines[..end].iter().fold(String::from("\n"), |yaml, line| yaml + &quote_description(line) + "\n");
    let front: FrontMatter =
        serde_norway::from_str(&yaml).map_err(|error| anyhow!("bad front matter: {error}"))?;
    let role = Role {
        description: front.description,
        prompt: Some(lines[end + 1..].join("\n").trim().to_owned()),
        model: front.model.and_then(|model| model_named(&model, has_anthropic)),
        effort: front.effort,
        tools: front.tools.map(Tools::ours),
        disallowed_tools: front.disallowed_tools.map(Tools::ours).unwrap_or_default(),
        // The other modes would widen permissions, which is for team.toml to do.
        permissions: (front.permission_mode.as_deref() == Some("plan")).then_some(Permissions::ReadOnly),
        ..Role::default()
    };
    Ok(Some((front.name.unwrap_or_else(|| stem.to_owned()), role)))
}

/// Claude Code writes descriptions with a bare ": " in them, which YAML forbids.
fn quote_description(line: &str) -> String {
    match line.strip_prefix("description:").map(str::trim) {
        Some(text) if text.contains(": ") && !text.starts_with(['"', '\'']) => {
            format!("description: {}", serde_json::json!(text))
        }
        _ => line.to_owned(),
    }
}

fn model_named(name: &str, has_anthropic: bool) -> Option<String> {
    let id = match name {
        "inherit" => return None,
        "haiku" => "claude-haiku-5-5",
        "sonnet" => "claude-sonnet-5-6",
        "opus" => "claude-opus-5-6",
        "fable" => "claude-fable-5-2",
        id if id.starts_with("claude-") => id,
        other => return Some(other.to_owned()),
    };
    has_anthropic.then(|| format!("anthropic:{id}"))
}

impl Tools {
    /// Our names for them. Tools that we do not have are left out.
    fn ours(self) -> Vec<String> {
        let names = match self {
            Self::Commas(text) => text.split(',').map(str::to_owned).collect(),
            Self::List(names) => names,
        };
        let translate = |name: &str| match name {
            "Bash" => vec!["bash", "background_run", "check_background", "stop_background"],
            "Read" => vec!["read_file"],
            "Write" => vec!["write_file"],
            "Edit" | "MultiEdit" => vec!["edit_file"],
            "Glob" => vec!["glob"],
            "Grep" => vec!["grep"],
            "Task" | "Agent" => vec!["subagent"],
            _ => vec![],
        };
        let ours = |name: &String| match name.trim() {
            name if name.starts_with(char::is_lowercase) => vec![name.to_owned()],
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
        let text = "\n---\nname: reviewer\ndescription: Use it. Example: user: hi\ntools: Read, Grep, WebFetch\nmodel: opus\ncolor: red\n---\n\nBe strict.\n---\nAlways.\n";
        let (name, role) = parse(text, "file", true).unwrap().unwrap();
        assert_eq!(name, "reviewer");
        assert_eq!(role.description.unwrap(), "Use it. Example: user: hi");
        assert_eq!(role.tools.unwrap(), ["read_file", "grep"]);
        assert_eq!(role.model.unwrap(), "anthropic:claude-opus-5-6");
        assert_eq!(role.prompt.unwrap(), "Be strict.\n---\nAlways.");
        assert_eq!(parse(text, "file", false).unwrap().unwrap().1.model, None);
        assert!(parse("# Our agents", "README", true).unwrap().is_none());
    }
}
