//! Reading the settings files and laying them over each other.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::endpoints::Redirect;
use super::environment::{DotEnv, variable, xdg_dir};
use super::keys::Keys;
use super::project::{agents, mcp};
use super::{ModelId, Permissions, Settings, WorkspaceMode, endpoints, invalid, outside, trust};
use crate::config::TeamName;
use crate::config::project::{Inventory, Places};
use crate::os::fs;
use crate::os::fs::MIB;
use crate::text;

// The settings that can be given on the command line. A doc comment would become the help of `run`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct Flags {
    /// The team's model, as PROVIDER:ID
    #[arg(long, value_name = "MODEL")]
    pub model: Option<String>,
    /// What members may do without asking
    #[arg(long, value_name = "MODE")]
    pub permissions: Option<Permissions>,
    /// Give each member a git worktree, and land finished tasks on team/main
    #[arg(long)]
    pub worktrees: bool,
}

impl Flags {
    /// A named team works in checkouts, so that it does not collide with another.
    pub fn for_team(&self, team: &TeamName) -> Self {
        Self { worktrees: self.worktrees || team.own().is_some(), ..self.clone() }
    }
}

pub struct Loaded {
    pub settings: Settings,
    pub keys: Keys,
    /// The project's settings that need trust, one a line.
    pub sensitive: Vec<String>,
    /// Those that need it only if somebody asks for a provider that the team does not use.
    pub sensitive_if_used: Vec<String>,
}

pub fn load(root: &Path, flags: &Flags) -> Result<Loaded> {
    let loaded = load_untrusted(root, flags)?;
    trust::require(root, &loaded.sensitive)?;
    Ok(loaded)
}

/// For looking at settings. Nothing may be run or sent with the result.
pub fn load_untrusted(root: &Path, flags: &Flags) -> Result<Loaded> {
    let (users, mut settings) = read_files(root)?;

    // A repository can hide more than the user does, but not less.
    let also_hidden: Vec<_> =
        users.hidden.iter().filter(|path| !settings.hidden.contains(path)).cloned().collect();
    settings.hidden.extend(also_hidden);

    // What is left out is said as a lead starts.
    let (places, unsaid) = (Places::new(root, None), &mut Inventory::default());
    for (name, server) in mcp::read(&places, unsaid).map_err(invalid)? {
        settings.mcp_servers.entry(name).or_insert(server);
    }
    let dotenv = DotEnv::read(root)?;
    settings.model = dotenv.get("MODEL_ID").or(settings.model);
    let mut with_built_ins = settings.clone();
    let (mut keys, redirects) = endpoints::connect(&mut with_built_ins, &dotenv);
    settings.add_roles(agents::read(&places, &keys, unsaid).roles);
    if let Some(model) = flags.model.clone().or_else(|| variable("MODEL_ID")) {
        settings.model = Some(model);
    }
    let model_is_users = flags.model.is_some() || variable("MODEL_ID").is_some();
    let (mut sensitive, mut sensitive_if_used) =
        (trust::sensitive(&users, &settings, model_is_users), Vec::new());

    settings.providers = with_built_ins.providers;
    let in_use = settings.providers_in_use(&keys);

    let outside =
        Redirect { provider: ModelId::ACP, lines: outside::project_settings(root), takes_secret: false };
    for Redirect { provider, lines, takes_secret } in redirects.into_iter().chain([outside]) {
        let missing = trust::missing(root, &lines)?;
        if !missing.is_empty() {
            keys.obstacles.insert(provider.into(), trust::refusal(&missing));
        }
        let is_urgent = takes_secret || in_use.iter().any(|used| used == provider);
        if is_urgent {
            sensitive.extend(lines);
        } else {
            sensitive_if_used.extend(lines);
        }
    }
    // The two OpenAI providers share their variables.
    let mut seen = std::collections::HashSet::new();
    sensitive.retain(|line| seen.insert(line.clone()));
    sensitive_if_used.retain(|line| seen.insert(line.clone()));
    settings.permissions = flags.permissions.unwrap_or(settings.permissions);
    if flags.worktrees {
        settings.workspace = WorkspaceMode::Worktree;
    }
    check(&settings).map_err(|problem| {
        let users = Settings { mcp_servers: settings.mcp_servers.clone(), ..users };
        let file = users_file().filter(|_| check(&users).is_err_and(|own| own == problem));
        invalid(format!("{}: {problem}", file.unwrap_or_else(|| root.join("team.toml")).display()))
    })?;
    Ok(Loaded { settings, keys, sensitive, sensitive_if_used })
}

/// For blanking them in what is shown or kept. Settings that do not load must not be in the way of that.
pub fn known_keys(root: &Path) -> Keys {
    load_untrusted(root, &Flags::default()).map(|loaded| loaded.keys).unwrap_or_default()
}

fn users_file() -> Option<PathBuf> {
    xdg_dir("XDG_CONFIG_HOME", ".config").map(|dir| dir.join("config.toml"))
}

/// The user's settings, and the project's laid over them.
fn read_files(root: &Path) -> Result<(Settings, Settings)> {
    let read = |path: &Path| fs::read_text(path, MIB).map(Option::unwrap_or_default).map_err(invalid);
    let users_file = users_file();
    let users_text = users_file.as_deref().map(read).transpose()?.unwrap_or_default();
    let (users, mut table) = parse(&users_text, &users_file.unwrap_or_default())?;
    let projects_file = root.join("team.toml");
    let projects_text = read(&projects_file)?;
    merge(table.get_mut(), parse(&projects_text, &projects_file)?.1.into_inner());
    Ok((users, Settings::deserialize(toml::Deserializer::from(table)).map_err(invalid)?))
}

/// A file's own settings, and its keys for merging.
fn parse<'a>(text: &'a str, path: &Path) -> Result<(Settings, Spanned<DeTable<'a>>)> {
    let parsed = DeTable::parse(text)
        .and_then(|table| Ok((Settings::deserialize(toml::Deserializer::from(table.clone()))?, table)));
    parsed.map_err(|error| {
        let line = error
            .span()
            .map_or(1, |span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1);
        invalid(format!("{}:{line}: {}", path.display(), explain(error.message().trim())))
    })
}

/// Turns serde's "unknown field `x`, expected one of `a`, `b`" into a suggestion.
fn explain(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let Some(typed) = quoted.next().filter(|_| message.starts_with("unknown ")) else {
        return message.to_owned();
    };
    let known: Vec<&str> = quoted.collect();
    let what = if message.starts_with("unknown field") { "key" } else { "value" };
    match text::suggestion(typed, known.iter().copied()) {
        suggestion if suggestion.is_empty() => {
            format!("unknown {what} '{typed}'. Use one of: {}", known.join(", "))
        }
        suggestion => format!("unknown {what} '{typed}'.{suggestion}"),
    }
}

fn merge<'a>(base: &mut DeTable<'a>, over: DeTable<'a>) {
    for (key, mut value) in over {
        match (base.get_mut(&key).map(Spanned::get_mut), value.get_mut()) {
            (Some(DeValue::Table(base)), DeValue::Table(over)) => merge(base, std::mem::take(over)),
            _ => {
                base.insert(key, value);
            }
        }
    }
}

/// What the types alone cannot refuse.
fn check(settings: &Settings) -> Result<(), String> {
    if settings.max_rounds == 0 {
        return Err("max_rounds must be at least 1".into());
    }
    if settings.check_slots == 0 {
        return Err("check_slots must be at least 1".into());
    }
    if settings.runners.iter().any(|runner| runner.command.is_empty() || !(1..=1024).contains(&runner.slots))
    {
        return Err(
            "each [[runners]] entry needs a command, such as [\"ssh\", \"build1\"], and 1 to 1024 slots"
                .into(),
        );
    }
    if settings.context_tokens < 1000 {
        return Err("context_tokens must be at least 1000".into());
    }
    let stays_inside =
        |path: &Path| path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if let Some(path) = settings.worktree.copy.iter().find(|path| !stays_inside(path)) {
        return Err(format!("worktree.copy names {}, which is not inside the project", path.display()));
    }
    if let Some(path) = settings.hidden.iter().find(|path| path.to_string_lossy().contains(['*', '?'])) {
        return Err(format!("`hidden` takes files and folders, and no pattern such as {}", path.display()));
    }
    let mut names = std::collections::HashSet::new();
    for member in &settings.members {
        let name = member.name.as_ref().ok_or("every [[members]] entry needs a name")?;
        if name.is_reserved() {
            return Err(format!("the name '{name}' is reserved; the lead's own settings go in [roles.lead]"));
        }
        if !names.insert(name) {
            return Err(format!("there are two members named '{name}'"));
        }
    }
    let mut wanted =
        settings.roles.values().chain(&settings.members).flat_map(|role| role.mcp.iter().flatten());
    match wanted.find(|server| !settings.mcp_servers.contains_key(*server)) {
        Some(server) => Err(format!(
            ".mcp.json has no server '{server}'.{}",
            text::suggestion(server, settings.mcp_servers.keys().map(String::as_str))
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_in_place_of_a_table_names_no_type_of_ours() {
        for key in ["roles.x.budget", "roles.x", "prices.x", "worktree", "agents.x", "providers.x"] {
            let error = parse(&format!("{key} = 3"), Path::new("team.toml")).err().unwrap().to_string();
            assert!(error.contains("expected a table"), "{key}: {error}");
        }
    }
}
