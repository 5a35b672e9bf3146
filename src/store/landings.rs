//! The commits of work that landed outside any task. A task's are in its file.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::config::Name;
use crate::os::clock::Timestamp;
use crate::store::log::Timed;
use crate::store::{Team, lines, log};

#[derive(Serialize, Deserialize)]
pub struct OwnLanding {
    pub member: Name,
    pub commit: String,
}

fn path(team: &Team) -> PathBuf {
    team.state_dir().join("landings.jsonl")
}

pub fn append(team: &Team, event: OwnLanding) -> Result<()> {
    lines::append_without_waiting(&path(team), &lines::encode(&Timed { time: Timestamp::now(), event })?)
}

pub fn read(team: &Team, since: Timestamp) -> Result<Vec<Timed<OwnLanding>>> {
    let landings = log::entries(&path(team), 0)?.map_while(Result::ok);
    Ok(landings.map(|(landing, _)| landing).filter(|landing| landing.time >= since).collect())
}
