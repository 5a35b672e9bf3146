//! `trust`.

use std::io::IsTerminal;

use anyhow::Result;

use crate::cli::output;
use crate::config;
use crate::config::Flags;
use crate::config::trust;
use crate::store::Team;
use crate::text;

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
    text::warn(format_args!("team-lead: {}\nTrust them? [y/N]", trust::describe(&missing)));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        trust::grant(team.root(), &sensitive)
    } else {
        Ok(())
    }
}
