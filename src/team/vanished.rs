//! The shared workspace's snapshots: opening and pruning them, and alerts about work that vanished.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::config::Keys;
use crate::os::clock::Timestamp;
use crate::os::lock;
use crate::store::Team;
use crate::store::alerts::{self, Alert, Concern};
use crate::text;
use crate::workspace::snapshots::{Loss, LostFile, OpenCommand, SnapshotWriter, Snapshots};

const MAX_OWNERS_NAMED: usize = 5;
const MAX_FILES_NAMED: usize = 8;
const KEPT_BY_PRUNING: u64 = 100;

pub fn snapshots(team: &Team) -> Snapshots {
    Snapshots::new(team.root(), team.state_dir())
}

/// For a command of the user's, which may block while it waits.
pub fn writer(team: &Team, keys: Keys) -> Result<SnapshotWriter> {
    let store = snapshots(team);
    Ok(store.writer(lock::hold(&store.prepare_lock()?, lock::PATIENCE)?, keys))
}

pub fn alert(command: &OpenCommand, loss: &Loss) -> Alert {
    let text = format!(
        "work vanished while {} ran `{}`: {}. `team-lead restore {}` brings it back",
        command.author,
        text::one_line(&command.text, 80),
        describe(&loss.files),
        loss.number
    );
    let alert = Alert::new(Concern::Vanished(loss.number), text);
    if loss.is_certain { alert.with_work_left() } else { alert }
}

/// "a.txt, b.txt by alice (task #1); notes.md by the user".
pub fn describe(files: &[LostFile]) -> String {
    let mut by_owner: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for file in files {
        by_owner.entry(file.owner.to_string()).or_default().push(&file.path);
    }
    let owners = by_owner.iter().map(|(owner, paths)| {
        let paths = paths.iter().map(|path| text::one_line(path, 120));
        format!("{} by {owner}", text::first_few(paths, MAX_FILES_NAMED, ", "))
    });
    text::first_few(owners, MAX_OWNERS_NAMED, "; ")
}

/// The snapshots that alerts name, and when each was raised.
fn open_alerts(team: &Team) -> Result<Vec<(u64, Timestamp)>> {
    let number = |alert: Alert| match alert.about {
        Concern::Vanished(number) => Some((number, alert.time)),
        _ => None,
    };
    Ok(alerts::read(team)?.into_iter().filter_map(number).collect())
}

pub fn forget(team: &Team, number: u64) -> Result<bool> {
    clear_where(team, |open, _| open == number)
}

pub fn forget_before(team: &Team, time: Timestamp) -> Result<()> {
    clear_where(team, |_, raised| raised < time).map(drop)
}

/// Ends the alerts whose files are all back. It takes no snapshot, and is cheap if there is no alert.
pub fn clear_returned(team: &Team) -> Result<()> {
    let store = snapshots(team);
    let is_back =
        |number, _| store.read(number).is_ok_and(|at| at.lost.iter().all(|file| store.is_back(file)));
    clear_where(team, is_back).map(drop)
}

/// Says whether there was any.
fn clear_where(team: &Team, is_over: impl Fn(u64, Timestamp) -> bool) -> Result<bool> {
    let over = open_alerts(team)?.into_iter().filter(|(number, raised)| is_over(*number, *raised));
    let over: Vec<Concern> = over.map(|(number, _)| Concern::Vanished(number)).collect();
    if !over.is_empty() {
        alerts::clear(team, |concern| over.contains(concern))?;
    }
    Ok(!over.is_empty())
}

/// Drops all but the newest snapshots and those that an alert needs.
pub fn prune_snapshots(team: &Team) -> Result<()> {
    if !snapshots(team).exist() {
        return Ok(());
    }
    let mut writer = writer(team, Keys::default())?;
    let newest = (writer.last() + 1).saturating_sub(KEPT_BY_PRUNING);
    let oldest = open_alerts(team)?.into_iter().map(|(number, _)| number).fold(newest, u64::min);
    writer.prune(oldest)
}
