//! Text that a verb takes from its arguments or from stdin.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

use crate::config::invalid;
use crate::os::fs;
use crate::store::Team;
use crate::store::inbox::message::MAX_CONTENT_BYTES;
use crate::text;

/// The words of the command line as one text, or for `-` what is on stdin.
pub fn read_text(words: &[String]) -> Result<String> {
    let text = match words {
        [dash] if dash == "-" => {
            let read =
                fs::take(std::io::stdin().lock(), MAX_CONTENT_BYTES).and_then(|bytes| fs::decode(&bytes));
            read.context("cannot read the text from stdin").map_err(invalid)?.trim_end().to_owned()
        }
        _ => words.join(" "),
    };
    if text.trim().is_empty() { Err(invalid("the text that you gave is empty")) } else { Ok(text) }
}

/// Asks the person at the terminal. Anything but a yes is a no.
pub fn confirm(question: &str) -> Result<bool> {
    text::warn(format_args!("{question} [y/N]"));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// A path is from the current folder if that is in the project, and else from the project's root.
pub fn path_from_root(team: &Team, given: &Path) -> Result<String> {
    let here = std::env::current_dir().ok().filter(|here| here.starts_with(team.root()));
    let mut path = PathBuf::new();
    // By its text alone, since the file may be gone, or be a link.
    for part in here.as_deref().unwrap_or(team.root()).join(given).components() {
        match part {
            Component::ParentDir => drop(path.pop()),
            _ => path.push(part),
        }
    }
    let inside = path.strip_prefix(team.root()).map(|path| path.to_string_lossy().into_owned());
    inside
        .map_err(|_| invalid(format!("{} is outside the project {}", given.display(), team.root().display())))
}
