//! What each member was doing when, during one goal.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use crate::config::Name;
use crate::os::clock::Timestamp;
use crate::store::archived::Archives;
use crate::store::checks::CheckRun;
use crate::store::journal::{ExitCause, MemberState, Record};
use crate::store::log::{Fold, Timed};
use crate::store::task::TaskId;
use crate::store::{Team, checks, log};
use crate::team::goals::Goal;

#[derive(Clone, Copy, PartialEq)]
pub enum Doing {
    Working,
    Waiting,
    Checking,
    Crashed,
}

pub struct Stretch {
    pub doing: Doing,
    pub task: Option<TaskId>,
    pub began: Timestamp,
    pub ended: Timestamp,
}

pub struct Timeline {
    /// A check or a crash lies over the stretches before it.
    pub lanes: BTreeMap<Name, Vec<Stretch>>,
    pub checks: Vec<Timed<CheckRun>>,
}

impl Timeline {
    /// What is still going on ends at `end`.
    pub fn read(team: &Team, goal: &Goal, end: Timestamp) -> Result<Self> {
        let mut lanes: BTreeMap<Name, Vec<Stretch>> = BTreeMap::new();
        for (name, path) in Archives::of(team).journals(goal.from.time) {
            let mut stretches = stretches(&path, end)?;
            stretches.retain(|stretch| stretch.ended >= goal.began && stretch.began <= end);
            lanes.entry(name).or_default().extend(stretches);
        }
        let checks: Vec<_> =
            checks::read(team, goal.from.checks)?.take_while(|run| goal.covers(run.time)).collect();
        for Timed { time, event: run } in &checks {
            let stretch = Stretch { doing: Doing::Checking, task: run.task, began: run.began, ended: *time };
            lanes.entry(run.member.clone()).or_default().push(stretch);
        }
        lanes.retain(|_, stretches| !stretches.is_empty());
        lanes
            .values_mut()
            .for_each(|stretches| stretches.sort_by_key(|stretch| stretch.doing == Doing::Crashed));
        Ok(Self { lanes, checks })
    }
}

fn stretches(journal: &Path, end: Timestamp) -> Result<Vec<Stretch>> {
    let (mut state, mut offset) = (MemberState::default(), 0);
    let (mut all, mut open): (Vec<Stretch>, Option<Stretch>) = (Vec::new(), None);
    for entry in log::entries::<Record>(journal, 0)? {
        let (entry, next) = entry?;
        // Nobody was there to write down the end of the process before.
        if matches!(entry.event, Record::Started { .. })
            && state.process.runs > 0
            && state.process.exit.is_none()
        {
            all.extend(open.take().map(|stretch| Stretch { ended: state.since, ..stretch }));
            all.push(Stretch {
                doing: Doing::Crashed,
                task: state.task_id(),
                began: state.since,
                ended: entry.time,
            });
        }
        state.apply(&entry, std::mem::replace(&mut offset, next));
        let now = doing(&state).map(|doing| (doing, state.task_id()));
        if open.as_ref().map(|stretch| (stretch.doing, stretch.task)) != now {
            all.extend(open.take().map(|stretch| Stretch { ended: entry.time, ..stretch }));
            open = now.map(|(doing, task)| Stretch { doing, task, began: entry.time, ended: end });
        }
    }
    all.extend(open);
    Ok(all)
}

fn doing(state: &MemberState) -> Option<Doing> {
    let protocol = &state.protocol;
    match &state.process.exit {
        Some(exit) => matches!(exit.cause, ExitCause::Crashed | ExitCause::Failed).then_some(Doing::Crashed),
        None if protocol.waiting.is_some() || protocol.halt.is_some() => Some(Doing::Waiting),
        None if state.is_working() => Some(Doing::Working),
        None => (protocol.plan.is_some() || protocol.task.is_some() || !protocol.jobs.is_empty())
            .then_some(Doing::Waiting),
    }
}
