//! Whose work a file holds.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::objects::{FileVersion, same_content};
use crate::config::Name;

const MAX_CONTRIBUTIONS: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub name: Name,
    pub task: Option<u32>,
    /// The piece of work. It is the same for all owners of a task, and may undo its own changes.
    pub work: String,
}

impl Author {
    pub fn user() -> Self {
        Self { name: Name::user(), task: None, work: String::new() }
    }
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.task {
            Some(task) => write!(f, "{} (task #{task})", self.name),
            None if self.name.is_user() => f.write_str("the user"),
            None => self.name.fmt(f),
        }
    }
}

/// One author's run of changes to one file. What lies below the first is the user's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contribution {
    pub author: Author,
    pub before: Option<FileVersion>,
    /// It made others' work vanish, so anybody may undo it.
    pub is_loss: bool,
}

/// Notes a change in a file's contributions, which are oldest first.
pub fn contribute(
    contributions: &mut Vec<Contribution>,
    author: &Author,
    old: Option<FileVersion>,
    new: Option<FileVersion>,
) {
    if let Some(last) = contributions.last() {
        let is_own = last.author.work == author.work;
        if (is_own || last.is_loss) && same_content(last.before, new) {
            // So after `git stash` and `git stash pop`, the file is still the work of who wrote it.
            contributions.pop();
            return;
        }
        if is_own {
            return;
        }
    }
    contributions.push(Contribution { author: author.clone(), before: old, is_loss: false });
    contributions.drain(..contributions.len().saturating_sub(MAX_CONTRIBUTIONS));
}
