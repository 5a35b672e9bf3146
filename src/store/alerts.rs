//! `.team/alerts.json`: what the user has to know about their files, for as long as it holds.
//! `status`, `wait` and `run` show these.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Team, events};
use crate::config::Name;
use crate::os::clock::Timestamp;
use crate::os::fs::{Durability, MIB};
use crate::os::{fs, lock};
use crate::store::task::TaskId;

const MAX_ALERTS: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub about: Concern,
    pub text: String,
    /// It makes `wait` and `run` exit 3.
    pub is_work_left: bool,
    pub time: Timestamp,
}

/// There is at most one alert for each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Concern {
    /// Work is set aside on this branch of the user's. The alert ends with the branch.
    Branch(String),
    /// Work is set aside in this folder. The alert ends with the folder.
    Folder(PathBuf),
    /// The team's branch lacks the user's commits.
    Behind,
    /// What this member did outside any task has not landed.
    Unlanded(Name),
    /// This snapshot of the shared workspace found that work had vanished.
    Vanished(u64),
    /// This runner could not be used when it was last tried.
    Runner(String),
    /// An undo or a redo of this task has begun, and not ended.
    Undoing { task: TaskId, commit: Option<String> },
}

impl Concern {
    pub fn is_undo_of(&self, id: TaskId) -> bool {
        matches!(self, Self::Undoing { task, .. } if *task == id)
    }
}

impl Alert {
    pub fn new(about: Concern, text: impl Into<String>) -> Self {
        Self { about, text: text.into(), is_work_left: false, time: Timestamp::now() }
    }

    pub fn with_work_left(self) -> Self {
        Self { is_work_left: true, ..self }
    }
}

pub fn path(team: &Team) -> PathBuf {
    team.dir().join("alerts.json")
}

pub fn read(team: &Team) -> Result<Vec<Alert>> {
    let path = path(team);
    let Some(text) = fs::read_text(&path, 16 * MIB)? else { return Ok(Vec::new()) };
    serde_json::from_str(&text).with_context(|| format!("cannot read {}; delete it", path.display()))
}

/// One that is new is also a warning among the events, where it outlasts its time here.
pub fn raise(team: &Team, by: &Name, alert: Alert) -> Result<()> {
    update(team, |alerts| {
        if let Some(old) = alerts.iter_mut().find(|old| old.about == alert.about && old.text == alert.text) {
            // Runners are chosen by when they last failed.
            if matches!(old.about, Concern::Runner(_)) {
                old.time = alert.time;
            }
            return;
        }
        events::warn(team, by, &alert.text);
        alerts.retain(|old| old.about != alert.about);
        alerts.push(alert);
        alerts.drain(..alerts.len().saturating_sub(MAX_ALERTS));
    })
}

/// For what is only true if we die before we clear it.
pub fn raise_quietly(team: &Team, alert: Alert) -> Result<()> {
    update(team, |alerts| {
        alerts.retain(|old| old.about != alert.about);
        alerts.push(alert);
    })
}

pub fn clear(team: &Team, is_over: impl Fn(&Concern) -> bool) -> Result<()> {
    if !read(team)?.iter().any(|alert| is_over(&alert.about)) {
        return Ok(());
    }
    update(team, |alerts| alerts.retain(|alert| !is_over(&alert.about)))
}

fn update(team: &Team, change: impl FnOnce(&mut Vec<Alert>)) -> Result<()> {
    lock::with(&team.dir().join("alerts.lock"), || {
        let before = read(team)?;
        let mut alerts = before.clone();
        change(&mut alerts);
        if alerts == before {
            return Ok(());
        }
        fs::replace(&path(team), &serde_json::to_vec_pretty(&alerts)?, Durability::Synced)
    })
}
