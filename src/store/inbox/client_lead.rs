//! Whether a client of `team-lead mcp` leads the team. It does from when it gives work, until the
//! user next writes to our own lead. Meanwhile mail for the lead goes to the client.

use std::path::PathBuf;

use anyhow::Result;

use super::inbox_lines;
use crate::config::{Boss, Name};
use crate::os::fs::{self, Durability};
use crate::os::lock;
use crate::store::{Team, lines};

/// It holds the length of the lead's inbox at that time.
fn path(team: &Team) -> PathBuf {
    team.state_dir().join("client-leads")
}

pub fn begin(team: &Team) -> Result<()> {
    if leads(team) {
        return Ok(());
    }
    fs::create_private_dir(team.state_dir())?;
    let length = lines::len(&team.inbox(&Name::lead())).to_string();
    lock::with(&path(team).with_extension("lock"), || {
        fs::replace(&path(team), length.as_bytes(), Durability::Synced)
    })
}

pub fn leads(team: &Team) -> bool {
    let Some(since) = std::fs::read_to_string(path(team)).ok().and_then(|text| text.parse::<u64>().ok())
    else {
        return false;
    };
    let mail = team.inbox(&Name::lead());

    let later = lines::open(&mail).and_then(|file| inbox_lines(file, since)).into_iter().flatten().flatten();
    !later.flat_map(|line| line.message).any(|mail| mail.boss() == Some(Boss::User))
}

pub fn end(team: &Team) {
    let _ = std::fs::remove_file(path(team));
}
