//! The process's environment, `.env`, and the keys found in them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Context;
use anyhow::Result;
use serde::Deserialize;
use serde::Serialize;

use crate::config::invalid;
use crate::os::fs;
use crate::os::fs::MIB;
use crate::os::memory;
use crate::text::Digest;

/// The environment as it was at launch, before any key in it was blanked.
pub fn launch_environment() -> &'static BTreeMap<OsString, OsString> {
    static AT_LAUNCH: LazyLock<BTreeMap<OsString, OsString>> =
        LazyLock::new(|| std::env::vars_os().collect());
    &AT_LAUNCH
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    let value = launch_environment().get(std::ffi::OsStr::new(name))?.to_str()?.trim();
    (!value.is_empty()).then(|| value.to_owned())
}

pub(super) fn xdg_dir(name: &str, default: &str) -> Option<PathBuf> {
    let named = variable(name).map(PathBuf::from).filter(|dir| dir.is_absolute());
    Some(named.or_else(|| Some(std::env::home_dir()?.join(default)))?.join("team-lead"))
}

/// Where a project's trust, approvals and limits live: outside it, where its commands cannot write.
pub fn state_dir(root: &Path) -> Result<PathBuf> {
    let states =
        xdg_dir("XDG_STATE_HOME", ".local/state").context("cannot find your state folder; set HOME")?;
    Ok(states.join(Digest::of(root.as_os_str().as_encoded_bytes()).to_string()))
}

/// The variables of `.env`. They are never exported, so commands do not inherit them.
#[derive(Default)]
pub(super) struct DotEnv(pub BTreeMap<String, String>);

impl DotEnv {
    pub fn read(root: &Path) -> Result<Self> {
        let path = root.join(".env");
        // Some people call their Python virtual environment that.
        if path.is_dir() {
            return Ok(Self::default());
        }
        let text = fs::read_text(&path, MIB).map_err(invalid)?.unwrap_or_default();
        let mut variables = BTreeMap::new();
        for item in dotenvy::from_read_iter(text.as_bytes()) {
            match item {
                Ok((name, value)) => {
                    variables.insert(name, value.trim().to_owned());
                }
                Err(error) => Self::bad_line(&path, &text, &error)?,
            }
        }
        Ok(Self(variables))
    }

    /// The file is the project's too, so a line that only its own tools understand is no error.
    /// The line may hold a key and is never quoted.
    fn bad_line(path: &Path, text: &str, error: &dotenvy::Error) -> Result<()> {
        let dotenvy::Error::LineParse(piece, _) = error else { return Ok(()) };
        let first = piece.lines().next().unwrap_or_default();
        let number = text.lines().position(|line| line.ends_with(first)).unwrap_or(0);
        let affected = text.lines().skip(number).take(piece.lines().count().max(1));
        let mut names = affected.filter_map(|line| line.split(['=', ':']).next());
        if names.any(|name| {
            ["ANTHROPIC_", "OPENAI_", "OLLAMA_HOST", "MODEL_ID"].iter().any(|ours| name.contains(ours))
        }) {
            return Err(invalid(format!(
                "{}:{}: cannot parse this line; write NAME=value, with matching quotes around a value that has spaces",
                path.display(),
                number + 1
            )));
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).filter(|value| !value.is_empty()).cloned()
    }
}

/// Provider keys. They have no `Debug`, and are never written to a file.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Keys {
    pub(super) by_provider: BTreeMap<String, Key>,
    /// Every variable that may hold a key.
    pub(super) variables: Vec<String>,
    /// Every key that was seen, also one that lost to another.
    pub(super) secrets: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Key {
    pub secret: String,
    /// The variable that it came from.
    pub variable: String,
}

impl Keys {
    /// How a lead hands its keys to a teammate, which blanks the variable as it starts.
    pub const VARIABLE: &str = "TEAM_KEYS";

    pub fn from_lead() -> Result<Self> {
        let json = std::env::var(Self::VARIABLE).context("--supervised is only for a lead's own use")?;
        memory::blank_variable(Self::VARIABLE);
        Ok(serde_json::from_str(&json)?)
    }

    /// Says only which providers have a key, and so can be written down.
    pub fn without_secrets(&self) -> Self {
        let blank = |(provider, key): (&String, &Key)| {
            (provider.clone(), Key { secret: String::new(), ..key.clone() })
        };
        Self { by_provider: self.by_provider.iter().map(blank).collect(), ..Self::default() }
    }

    pub fn get(&self, provider: &str) -> Option<&Key> {
        self.by_provider.get(provider)
    }

    /// The variables that no command may inherit.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().map(String::as_str).chain([Self::VARIABLE])
    }

    /// A placeholder such as "ollama" is not a secret, and hiding it would garble ordinary text.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.secrets.iter().map(String::as_str).filter(|secret| secret.len() >= 8)
    }

    pub fn redact(&self, text: &str) -> String {
        self.secrets().fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
    }
}
