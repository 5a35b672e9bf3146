//! `queue/queue.json` in the state folder: who waits to land, in order, and who is on a runner.
//!
//! An entry counts only while its process lives, so nothing here is synced. It only saves work:
//! what lands is decided by the compare-and-swap of the team's branch.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Team;
use super::task::TaskId;
use crate::config::Name;
use crate::os::fs::{self, Durability, MIB};
use crate::os::lock;
use crate::os::process::Process;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LandingQueue {
    pub entries: Vec<QueueEntry>,
    pub remote_runs: Vec<RemoteActivity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueEntry {
    pub member: Name,
    pub process: Process,
    pub task: Option<TaskId>,
    pub stage: LandingStage,
    /// `None` until others can tell what to build on.
    pub stack: Option<Stack>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LandingStage {
    Waiting,
    Preparing,
    Checking,
    Passed,
    /// Not against its task, unless all that it is stacked on lands.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    pub onto: String,
    /// What the team's branch is expected to be after it: `onto` again, if it is not expected to land.
    pub leaves: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RemoteActivity {
    pub member: Name,
    pub process: Process,
    pub is_waiting: bool,
    pub text: String,
}

impl std::fmt::Display for LandingStage {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl LandingQueue {
    pub fn path(team: &Team) -> PathBuf {
        dir(team).join("queue.json")
    }

    /// Without the dead. After a power cut it may be garbled, and then they all are.
    pub fn read(team: &Team) -> Self {
        let mut queue = Self::read_whole(team);
        queue.drop_the_dead();
        queue
    }

    fn read_whole(team: &Team) -> Self {
        let bytes = fs::read_bytes(&Self::path(team), 16 * MIB).ok().flatten().unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    fn drop_the_dead(&mut self) {
        self.entries.retain(|entry| entry.process.is_alive());
        self.remote_runs.retain(|run| run.process.is_alive());
    }

    pub fn update(team: &Team, change: impl FnOnce(&mut Self)) -> Result<()> {
        fs::create_private_dir(&dir(team))?;
        lock::with(&dir(team).join("queue.lock"), || {
            let before = Self::read_whole(team);
            let mut queue = before.clone();
            queue.drop_the_dead();
            change(&mut queue);
            if queue == before {
                return Ok(());
            }
            fs::replace(&Self::path(team), &serde_json::to_vec(&queue)?, Durability::Cached)
        })
    }
}

fn dir(team: &Team) -> PathBuf {
    team.state_dir().join("queue")
}

/// The objects of a member's latest candidate, for those behind it.
pub fn pack_path(team: &Team, member: &Name) -> PathBuf {
    dir(team).join(format!("{member}.pack"))
}

/// Held by whatever talks to that runner, for as long as it does.
pub fn runner_slot(team: &Team, runner: usize, slot: usize) -> Result<PathBuf> {
    fs::create_private_dir(&dir(team))?;
    Ok(dir(team).join(format!("runner-{runner}-{slot}.lock")))
}
