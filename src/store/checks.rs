//! Every run of a check, kept in the state folder for `why` and the report. Nothing is decided from it.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::config::Name;
use crate::os::clock::Timestamp;
use crate::store::log::Timed;
use crate::store::task::TaskId;
use crate::store::{Team, lines, log};
use crate::text;

const MAX_OUTPUT_BYTES: usize = 6000;

#[derive(Clone, Serialize, Deserialize)]
pub struct CheckRun {
    pub member: Name,
    pub task: Option<TaskId>,
    pub command: String,
    pub began: Timestamp,
    pub passed: bool,
    pub output: String,
}

pub fn path(team: &Team) -> PathBuf {
    team.state_dir().join("checks.jsonl")
}

pub fn append(team: &Team, run: CheckRun) -> Result<()> {
    let event = CheckRun { output: text::clip(&run.output, MAX_OUTPUT_BYTES).into_owned(), ..run };
    lines::append_without_waiting(&path(team), &lines::encode(&Timed { time: Timestamp::now(), event })?)
}

/// Each with the time at which it ended.
pub fn read(team: &Team, offset: u64) -> Result<impl Iterator<Item = Timed<CheckRun>> + use<>> {
    Ok(log::entries(&path(team), offset)?.map_while(Result::ok).map(|(run, _)| run))
}
