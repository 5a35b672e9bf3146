//! `trust`.

use std::io::IsTerminal;

use anyhow::Result;

use super::{input, output};
use crate::config;
use crate::config::project::{self, Inventory, Places, mcp};
use crate::config::{Flags, trust};
use crate::store::Team;
use crate::text;

pub fn run(team: &Team) -> Result<()> {
    let loaded = config::load_untrusted(team.root(), &Flags::default())?;
    let (places, mut inventory) = (Places::of_this_process(team.root()), Inventory::default());
    let sensitive = [loaded.sensitive, loaded.sensitive_if_used, project::outside(&places)].concat();
    trust::grant(team.root(), &sensitive)?;
    // The list below must not pass for all that the file says.
    mcp::read(&places, &mut inventory)?;
    inventory.omissions().for_each(|omission| text::warn(format_args!("note: {omission}")));
    if sensitive.is_empty() {
        output::say("Nothing in this project's settings needs trust.")
    } else {
        output::say(format_args!("Trusted, until they change:\n  {}", sensitive.join("\n  ")))
    }
}

/// Asks a person at a terminal. If they decline, loading the settings then fails as it would have.
pub fn offer(team: &Team, flags: &Flags) -> Result<()> {
    let config::Loaded { mut sensitive, mut sensitive_if_used, .. } =
        config::load_untrusted(team.root(), flags)?;
    let missing = trust::missing(team.root(), &sensitive)?;
    if missing.is_empty() || !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
        return Ok(());
    }
    if input::confirm(&format!("team-lead: {}\nTrust them?", trust::describe(&missing)))? {
        sensitive_if_used.extend(project::outside(&Places::of_this_process(team.root())));
        let unseen = trust::missing(team.root(), &sensitive_if_used)?;
        sensitive.extend(sensitive_if_used.into_iter().filter(|line| !unseen.contains(line)));
        trust::grant(team.root(), &sensitive)
    } else {
        Ok(())
    }
}
