//! `trust`.

use std::io::IsTerminal;

use anyhow::Result;

use super::{input, output};
use crate::config::{self, Flags, trust};
use crate::store::Team;

pub fn run(team: &Team) -> Result<()> {
    let sensitive = config::load_untrusted(team.root(), &Flags::default())?.sensitive;
    trust::grant(team.root(), &sensitive)?;
    if sensitive.is_empty() {
        output::say("Nothing in this project's settings needs trust.")
    } else {
        output::say(format_args!("Trusted, until they change:\n  {}", sensitive.join("\n  ")))
    }
}

/// Asks a person at a terminal. If they decline, loading the settings then fails as it would have.
pub fn offer(team: &Team, flags: &Flags) -> Result<()> {
    let sensitive = config::load_untrusted(team.root(), flags)?.sensitive;
    let missing = trust::missing(team.root(), &sensitive)?;
    if missing.is_empty() || !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
        return Ok(());
    }
    if input::confirm(&format!("team-lead: {}\nTrust them?", trust::describe(&missing)))? {
        trust::grant(team.root(), &sensitive)
    } else {
        Ok(())
    }
}
