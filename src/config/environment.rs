//! The process's environment, and `.env`.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Context, Result};

use super::invalid;
use crate::os::fs::{self, MIB};
use crate::text::Digest;

/// The environment as it was at launch, before any key in it was blanked.
pub fn launch_environment() -> &'static HashMap<OsString, OsString> {
    static AT_LAUNCH: LazyLock<HashMap<OsString, OsString>> = LazyLock::new(|| std::env::vars_os().collect());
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

/// Where `team-lead runner` keeps its copies, unless it is told.
pub fn runner_dir() -> Option<PathBuf> {
    Some(xdg_dir("XDG_STATE_HOME", ".local/state")?.with_file_name("team-lead-runner"))
}

/// The variables of `.env`. They are never exported, so commands do not inherit them.
#[derive(Clone, Default)]
pub(super) struct DotEnv {
    text: String,
    variables: BTreeMap<String, String>,
    /// By name, why a line that sets it could not be read.
    unreadable: BTreeMap<String, String>,
}

impl DotEnv {
    pub fn read(root: &Path) -> Result<Self> {
        let path = root.join(".env");
        // Some people call their Python virtual environment that.
        if path.is_dir() {
            return Ok(Self::default());
        }
        let text = fs::read_text(&path, MIB).map_err(invalid)?.unwrap_or_default();
        // `${NAME}` is expanded from the environment, where the first reading has blanked the keys.
        static LAST: Mutex<Option<DotEnv>> = Mutex::new(None);
        let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(same) = last.as_ref().filter(|last| last.text == text) {
            return Ok(same.clone());
        }
        let (mut variables, mut unreadable) = (BTreeMap::new(), BTreeMap::new());
        for item in dotenvy::from_read_iter(text.as_bytes()) {
            match item {
                Ok((name, value)) => {
                    variables.insert(name, value.trim().to_owned());
                }
                Err(dotenvy::Error::LineParse(piece, _)) => {
                    unreadable.extend(Self::bad_line(&path, &text, &piece)?)
                }
                Err(_) => {}
            }
        }
        Ok(last.insert(Self { text, variables, unreadable }).clone())
    }

    /// The file is the project's too, so a line that only its own tools understand is no error.
    /// Returns the names that it hides, each with the complaint. The line may hold a key and is never quoted.
    fn bad_line(path: &Path, text: &str, piece: &str) -> Result<Vec<(String, String)>> {
        let first = piece.lines().next().unwrap_or_default();
        let number = text.lines().position(|line| line.ends_with(first)).unwrap_or(0);
        let affected = text.lines().skip(number).take(piece.lines().count().max(1));
        let names: Vec<&str> =
            affected.filter_map(|line| line.split(['=', ':']).next()?.split_whitespace().last()).collect();
        let complaint = format!(
            "{}:{}: cannot parse this line; write NAME=value, with matching quotes around a value that has spaces",
            path.display(),
            number + 1
        );
        if names.iter().any(|name| {
            ["ANTHROPIC_", "OPENAI_", "OLLAMA_HOST", "MODEL_ID"].iter().any(|ours| name.contains(ours))
        }) {
            return Err(invalid(complaint));
        }
        Ok(names.into_iter().map(|name| (name.into(), complaint.clone())).collect())
    }

    pub fn complaint_about(&self, name: &str) -> Option<&String> {
        self.unreadable.get(name)
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.variables.get(name).filter(|value| !value.is_empty()).cloned()
    }

    /// Every `$NAME` and `${NAME}` in it.
    pub fn expansions(&self) -> String {
        let name = |rest: &str| match rest.strip_prefix('{') {
            Some(braced) => braced.split('}').next().unwrap_or_default().to_owned(),
            None => rest.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect(),
        };
        let names: std::collections::BTreeSet<String> = self.text.split('$').skip(1).map(name).collect();
        crate::text::printable(&crate::text::join(names.iter().map(|name| format!("${name}")), ", "))
    }

    /// Whether the file's author knew this value, which may otherwise have come by `${NAME}`.
    pub fn is_literal(&self, value: &str) -> bool {
        value.lines().all(|line| self.text.contains(line))
    }
}
