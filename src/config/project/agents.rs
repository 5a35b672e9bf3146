//! Claude Code's `.claude/agents/*.md` files, read as roles.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::front_matter::Document;
use super::{Inventory, Owner, Places, markdown_files, skills};
use crate::config::built_in::ANTHROPIC;
use crate::config::project::skills::Skill;
use crate::config::{Effort, Keys, ModelId, OPENROUTER, Permissions, Role, Settings, claude_named, invalid};
use crate::os::fs;
use crate::os::fs::MIB;
use crate::text;

const KIND: &str = "agents";
/// Every member has these, or something that does their job.
const ALWAYS_THERE: [&str; 13] = [
    "todowrite",
    "todoread",
    "askuserquestion",
    "sendmessage",
    "taskcreate",
    "taskupdate",
    "tasklist",
    "taskget",
    "taskoutput",
    "bashoutput",
    "killshell",
    "killbash",
    "exitplanmode",
];

#[derive(Default)]
pub struct AgentFiles {
    pub roles: BTreeMap<String, Role>,
    /// By each name that the file may have been meant to have: what is wrong with it.
    broken: BTreeMap<String, String>,
}

pub fn read(places: &Places, keys: &Keys, inventory: &mut Inventory) -> AgentFiles {
    let (mut agents, mut sources) = (AgentFiles::default(), BTreeMap::new());
    let (below, dirs): (Vec<PathBuf>, _) = places.claude_dirs("agents").into_iter().partition(|dir| {
        places.owner(dir) == Owner::Project
            && dir.starts_with(&places.root)
            && !dir.starts_with(places.root.join(".claude"))
    });
    for dir in below.iter().filter(|dir| dir.exists()) {
        inventory.left_out(KIND, places.show(dir), "roles are the whole team's, so move these to its root");
    }
    for path in dirs.iter().flat_map(|dir| markdown_files(dir)) {
        let (file, stem) = (places.show(&path), path.file_stem().unwrap_or_default().to_string_lossy());
        let mut reader = RoleReader {
            places,
            owner: places.owner(&path),
            provider_of_claude: keys.provider_of_claude(),
            remarks: Vec::new(),
        };
        match places.read_document(&path, inventory).and_then(|document| reader.role(document, &stem)) {
            Ok(None) if stem.eq_ignore_ascii_case("readme") => {}
            Ok(None) => inventory.left_out(KIND, file, "it has no front matter, so it is no agent"),
            // It may allow more than the nearer one was meant to.
            Ok(Some((name, _))) if agents.broken.contains_key(&name.to_lowercase()) => {
                inventory.left_out(KIND, file, "a file that cannot be read has the same name")
            }
            Ok(Some((name, _))) if sources.contains_key(&name) => inventory.left_out(
                KIND,
                file,
                format_args!("{} has the same name, and is used", sources[&name]),
            ),
            Ok(Some((name, _))) if name.eq_ignore_ascii_case("lead") && !path.starts_with(&places.root) => {
                inventory.left_out(KIND, file, "only the project's own file can stand for the team's lead")
            }
            Ok(Some((name, role))) => {
                inventory.used(KIND, format_args!("{name} ({file})"));
                if !reader.remarks.is_empty() {
                    inventory.left_out(KIND, &file, reader.remarks.join("; "));
                }
                sources.insert(name.clone(), file);
                agents.roles.insert(name, role);
            }
            Err(error) => {
                let text =
                    String::from_utf8_lossy(&fs::read_bytes(&path, MIB).ok().flatten().unwrap_or_default())
                        .into_owned();
                let named = text
                    .lines()
                    .find_map(|line| line.strip_prefix("name:"))
                    .map(|name| name.trim().trim_matches(['"', '\'']));
                for name in named.into_iter().chain([&*stem]) {
                    agents.broken.insert(name.to_lowercase(), format!("{file}: {error:#}"));
                }
                inventory.left_out(KIND, file, error);
            }
        }
    }
    agents
}

/// Fails if one of these roles is not defined only because its file is broken. It would have no limits.
pub fn check_usable<'a>(
    root: &Path,
    settings: &Settings,
    roles: impl IntoIterator<Item = &'a str>,
) -> Result<()> {
    let is_undefined = |role: &&str| settings.role(role).is_none();
    let undefined: Vec<&str> = roles.into_iter().filter(is_undefined).collect();
    let broken = read(&Places::new(root, None), &Keys::default(), &mut Inventory::default()).broken;
    match undefined.iter().find_map(|role| Some((role, broken.get(&role.to_lowercase())?))) {
        Some((role, problem)) => {
            Err(invalid(format!("the role '{role}' cannot be used until its file is corrected. {problem}")))
        }
        None => Ok(()),
    }
}

struct RoleReader<'a> {
    places: &'a Places,
    owner: Owner,
    /// With none, the team's model stands in for "sonnet" and its like.
    provider_of_claude: Option<&'a str>,
    remarks: Vec<String>,
}

impl RoleReader<'_> {
    /// `None` for a file with no front matter.
    fn role(&mut self, mut file: Document, stem: &str) -> Result<Option<(String, Role)>> {
        if !file.has_front_matter {
            return Ok(None);
        }
        let name = file.take_text("name")?.unwrap_or_else(|| stem.to_owned());
        let tools = file.take_list("tools").or(file.take_list("allowedTools"));
        let is_prose =
            |word: &String| ["except", "but", "not", "no", "without"].contains(&&*word.to_lowercase());
        ensure!(
            !tools.iter().flatten().any(is_prose),
            "its `tools` is a sentence. List the exceptions in `disallowedTools`"
        );
        let forbidden = file.take_list("disallowedTools").unwrap_or_default();
        let tools = if forbidden.iter().any(|tool| tool == "*") { Some(Vec::new()) } else { tools };
        let role = Role {
            description: file.take_text("description")?,
            model: file.take_text("model")?.and_then(|model| self.model(&model)),
            effort: file.take_text("effort")?.and_then(|effort| self.effort(&effort)),
            tools: tools.and_then(|tools| self.allowed(&tools)),
            disallowed_tools: self.forbidden(&forbidden),
            permissions: file.take_text("permissionMode")?.and_then(|mode| self.permissions(&mode)),
            prompt: Some(self.with_skills(&file.take_list("skills").unwrap_or_default(), &file.body)),
            ..Role::default()
        };
        self.remarks.extend(file.other_keys());
        Ok(Some((name, role)))
    }

    fn remark<T>(&mut self, remark: String) -> Option<T> {
        self.remarks.push(remark);
        None
    }

    fn model(&mut self, written: &str) -> Option<String> {
        let name = written.trim_end_matches("[1m]");
        let lower = name.to_lowercase().replace("opusplan", "opus");
        let is_claude = claude_named(&lower).is_some() || lower.starts_with("claude-");
        match self.provider_of_claude {
            _ if ["inherit", "default", "auto"].contains(&&*lower) => None,
            _ if name.contains(char::is_whitespace) => {
                self.remark(format!("'{written}' is no model's id, so it runs on the team's"))
            }
            _ if self.owner == Owner::User && name.split(':').next() == Some(ModelId::SCRIPT) => {
                self.remark("only a project can give a role a script, so it runs on the team's model".into())
            }
            _ if !is_claude => Some(name.to_owned()),
            Some(ANTHROPIC) => Some(format!("{ANTHROPIC}:{}", claude_named(&lower).unwrap_or(&lower))),
            Some(OPENROUTER) if claude_named(&lower).is_some() => Some(format!("{OPENROUTER}:{lower}")),
            _ => self.remark(format!("there is no key for {written}, so it runs on the team's model")),
        }
    }

    fn effort(&mut self, written: &str) -> Option<Effort> {
        match written.parse::<u64>() {
            Ok(..=50) => Some(Effort::Low),
            Ok(..=85) => Some(Effort::Medium),
            Ok(..=100) => Some(Effort::High),
            Ok(_) => Some(Effort::Max),
            Err(_) => serde_json::from_value(written.to_lowercase().into())
                .ok()
                .or_else(|| self.remark(format!("'{written}' is no effort, so it has the team's"))),
        }
    }

    fn permissions(&mut self, mode: &str) -> Option<Permissions> {
        match mode {
            "plan" => Some(Permissions::ReadOnly),
            "default" => None,
            _ => self.remark(format!(
                "`permissionMode: {mode}` is not used; `permissions` in team.toml sets that"
            )),
        }
    }

    /// `None` for all of them.
    fn allowed(&mut self, written: &[String]) -> Option<Vec<String>> {
        if written.iter().any(|tool| ["*", "all", "inherit"].contains(&&*tool.to_lowercase())) {
            return None;
        }
        let (mut ours, mut partial, mut foreign) = (Vec::new(), Vec::new(), Vec::new());
        for tool in written {
            match split_pattern(tool) {
                (name, _) if translate(name).is_empty() => {
                    foreign.extend((!ALWAYS_THERE.contains(&&*name.to_lowercase())).then_some(tool))
                }
                (name, true) => ours.extend(translate(name)),
                (name, false) => partial.push((tool, translate(name))),
            }
        }
        partial.retain(|(_, tools)| !ours.contains(&tools[0]));
        if !partial.is_empty() {
            let patterns = text::join(partial.iter().map(|(tool, _)| tool), ", ");
            self.remarks.push(format!("a tool cannot be allowed in part, so {patterns} is withheld"));
        }
        if !foreign.is_empty() {
            self.remarks.push(format!("there is no tool here for {}", text::join(foreign, ", ")));
        }
        Some(ours)
    }

    fn forbidden(&mut self, written: &[String]) -> Vec<String> {
        let partial: Vec<&String> = written.iter().filter(|tool| !split_pattern(tool).1).collect();
        if !partial.is_empty() {
            self.remarks.push(format!(
                "a tool cannot be forbidden in part, so {} forbids all of it",
                text::join(partial, ", ")
            ));
        }
        let unknown =
            written.iter().filter(|tool| *tool != "*" && translate(split_pattern(tool).0).is_empty());
        let unknown = text::unless_blank(text::join(unknown, ", "));
        self.remarks.extend(unknown.map(|names| format!("there is no tool here to forbid for {names}")));
        written.iter().flat_map(|tool| translate(split_pattern(tool).0)).collect()
    }

    /// The skills that an agent names are in its prompt from the start.
    fn with_skills(&mut self, names: &[String], body: &str) -> String {
        let all =
            if names.is_empty() { Vec::new() } else { skills::read(self.places, &mut Inventory::default()) };
        let mut parts = vec![body.to_owned()];
        for name in names {
            parts.extend(
                skills::find(&all, name)
                    .map(Skill::whole)
                    .or_else(|| self.remark(format!("there is no skill '{name}'"))),
            );
        }
        parts.join("\n\n")
    }
}

/// A tool's name, and whether all of the tool is meant.
fn split_pattern(tool: &str) -> (&str, bool) {
    let (name, pattern) = tool.split_once('(').unwrap_or((tool, "*"));
    (name, pattern.contains('*') && pattern.chars().all(|c| "*:/) ".contains(c)))
}

fn translate(name: &str) -> Vec<String> {
    let ours: &[&str] = match name.to_lowercase().as_str() {
        "bash" => &["bash", "background_run", "check_background", "stop_background"],
        "read" | "read_file" => &["read_file"],
        "write" | "write_file" => &["write_file"],
        "edit" | "multiedit" | "edit_file" => &["edit_file"],
        "glob" | "ls" => &["glob"],
        "grep" => &["grep"],
        "task" | "agent" | "subagent" => &["subagent"],
        "skill" | "load_skill" => &["load_skill"],
        _ if name.starts_with("mcp__") => &[name],
        _ => &[],
    };
    ours.iter().map(|tool| tool.to_string()).collect()
}
