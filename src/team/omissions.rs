//! Telling the user, once, what is left out of their other agents' files.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use crate::config::project::{Inventory, InventoryItem, Places};
use crate::config::{Keys, Name, TEAM_LEAD};
use crate::os::fs::{Durability, MIB};
use crate::os::{fs, lock};
use crate::store::{Team, events, users_folder};
use crate::team::goals;
use crate::text::Digest;

const MAX_SHOWN: usize = 8;
const MAX_REMEMBERED: usize = 10_000;

/// As a lead starts and as a goal is given: members look at the files again, and the user hears what is new.
pub fn take_in_setup(team: &Team, places: &Places, keys: &Keys) -> Result<()> {
    users_folder::write(team, places)?;
    tell(team, &Name::lead(), &Inventory::take(places, keys, false))
}

/// Before the user's mail is sent. If that will be a new goal, it is meant for the folder that they stand in.
pub fn note_folder(team: &Team, to: &Name) -> Result<()> {
    if to.is_lead() && goals::is_between_goals(team)? {
        users_folder::write(team, &Places::of_this_process(team.root()))?;
    }
    Ok(())
}

pub fn tell(team: &Team, by: &Name, inventory: &Inventory) -> Result<()> {
    if inventory.omissions().next().is_none() {
        return Ok(());
    }
    let path = team.omissions();
    lock::with(&team.omissions_lock(), || {
        let mut told: Vec<Digest> = fs::read_bytes(&path, MIB)?
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default();
        let mut known: HashSet<Digest> = told.iter().copied().collect();
        let mut news: Vec<&InventoryItem> = inventory
            .items
            .iter()
            .filter(|item| !item.is_used && known.insert(Digest::of(&item.text)))
            .collect();
        if news.is_empty() {
            return Ok(());
        }
        // A hundred agent files must not crowd out the one line about a `deny` rule.
        let mut counts: HashMap<&str, usize> = HashMap::new();
        news.iter().for_each(|item| *counts.entry(item.kind).or_default() += 1);
        news.sort_by_key(|item| counts[item.kind]);
        news.iter().take(MAX_SHOWN).for_each(|item| events::warn(team, by, &item.text));
        if news.len() > MAX_SHOWN {
            events::warn(
                team,
                by,
                format_args!(
                    "{} more things are left out of your agents' files. `{TEAM_LEAD} doctor` lists them",
                    news.len() - MAX_SHOWN
                ),
            );
        }
        told.extend(news.iter().map(|item| Digest::of(&item.text)));
        told.drain(..told.len().saturating_sub(MAX_REMEMBERED));
        fs::replace(&path, &serde_json::to_vec(&told)?, Durability::Cached)
    })
}
