//! A `[[runners]]` entry: how to start a command on another machine.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Span;
use crate::text;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct RunnerSettings {
    /// `program` and `runner` are added to it.
    pub command: Vec<String>,
    pub program: String,
    pub slots: usize,
    pub dir: Option<PathBuf>,
    pub sandbox: bool,
    /// How long it may stand in its engine's queue.
    pub start_timeout: Span,
}

impl Default for RunnerSettings {
    fn default() -> Self {
        let start_timeout = Span(Duration::from_secs(1800));
        Self {
            command: Vec::new(),
            program: "team-lead".into(),
            slots: 1,
            dir: None,
            sandbox: true,
            start_timeout,
        }
    }
}

impl RunnerSettings {
    /// What tells one from another is at the end.
    pub fn name(&self) -> String {
        let short = |word: &String| text::one_line(word.rsplit('/').next().unwrap_or(word), 30);
        match &self.command[..] {
            [first, _, .., before, last] if self.command.len() > 4 => {
                format!("{} … {} {}", short(first), short(before), short(last))
            }
            words => text::join(words.iter().map(short), " "),
        }
    }
}
