//! Goals. A team has one at a time, and all that it does and spends belongs to that one.
//!
//! Work that nobody gave as a goal, such as tasks from the command line, counts as a goal with no
//! text. Whoever next writes to the log records it, and until then readers work it out.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::config::{Name, TEAM_LEAD, invalid};
use crate::os::clock::Timestamp;
use crate::os::fs::{Durability, MIB};
use crate::store::events::{Event, EventKind};
use crate::store::goal_log::{GoalLog, GoalOutcome, GoalRecord, LastGoal, Marks};
use crate::store::ledger::{Breakdown, LedgerRecord};
use crate::store::lines::Lines;
use crate::store::task::TaskId;
use crate::store::{Team, goal_log, inbox, lines, log};
use crate::team::board_view::TaskSummary;
use crate::team::settle::{Scope, Settlement};
use crate::team::view::TeamView;
use crate::text;

const MAX_TEXT_BYTES: usize = 100_000;

pub struct Goal {
    pub id: u32,
    pub text: Option<String>,
    pub began: Timestamp,
    /// `None` while it goes on, and after a kill.
    pub ending: Option<(GoalOutcome, Timestamp)>,
    pub answer: Option<String>,
    pub tasks: BTreeSet<TaskId>,
    pub from: Marks,
    /// Where the next goal starts.
    pub until: Option<Marks>,
}

impl Goal {
    pub fn covers(&self, time: Timestamp) -> bool {
        self.from.time <= time && self.until.is_none_or(|until| time < until.time)
    }

    pub fn costs(&self, team: &Team) -> Result<Breakdown> {
        Breakdown::between(team, self.from.ledger, self.until.map_or(u64::MAX, |until| until.ledger))
    }

    pub fn title(&self) -> &str {
        self.text.as_deref().unwrap_or("(work that was not given as a goal)")
    }
}

/// What has happened since the log's last record.
struct Unrecorded {
    /// When the work began, if a model has been called.
    work_began: Option<Timestamp>,
    tasks: BTreeSet<TaskId>,
    answer: Option<String>,
}

impl Unrecorded {
    fn read(team: &Team, since: Marks) -> Result<Self> {
        let (mut tasks, mut first_claim) = (BTreeSet::new(), None);
        for line in Lines::new(lines::open(&team.events())?, since.events, MIB)? {
            let event = line?.bytes.and_then(|bytes| serde_json::from_slice::<Event>(&bytes).ok());
            let Some(event) = event.filter(|event| event.time >= since.time) else { continue };
            let is_claim = matches!(event.what, EventKind::TaskClaimed { .. });
            first_claim = first_claim.or(is_claim.then_some(event.time));
            // What the user does to an old task is no work of this goal's.
            let is_work = !event.member.is_user() || matches!(event.what, EventKind::TaskCreated { .. });
            tasks.extend(event.what.task().filter(|_| is_work));
        }
        let mail = inbox::inbox_lines(lines::open(&team.inbox(&Name::user()))?, since.users_mail)?;
        let mail = mail.map_while(Result::ok).filter_map(|line| line.message.ok());
        let answer = mail.filter(|mail| mail.is_leads_answer() && mail.sent() >= Some(since.time)).last();
        let work_began =
            first_request(team, since)?.map(|at| first_claim.filter(|claim| *claim < at).unwrap_or(at));
        Ok(Self {
            work_began,
            tasks,
            answer: answer.map(|mail| text::clip(&mail.content, MAX_TEXT_BYTES).into_owned()),
        })
    }

    /// The first record of the goal that this is, if it is not part of the last.
    fn as_new_goal(&self, last: &LastGoal) -> Option<GoalRecord> {
        let began = self.work_began.filter(|_| !last.is_open)?;
        Some(GoalRecord::Began { goal: last.id + 1, text: None, began, from: last.marks })
    }
}

fn first_request(team: &Team, since: Marks) -> Result<Option<Timestamp>> {
    let mut entries = log::entries::<LedgerRecord>(&team.ledger(), since.ledger)?.map_while(Result::ok);
    Ok(entries
        .find(|(entry, _)| matches!(entry.event, LedgerRecord::Spent { .. }))
        .map(|(entry, _)| entry.time))
}

/// Records that the last goal ends so, if `is_news` holds for it or the team has worked since its last record.
fn end_in(
    log: &mut GoalLog,
    team: &Team,
    outcome: GoalOutcome,
    is_news: impl Fn(&LastGoal) -> bool,
) -> Result<()> {
    let mut goes_on = true;
    while goes_on {
        goes_on = log.update(Durability::Cached, |last| {
            if !is_news(last) && first_request(team, last.marks)?.is_none() {
                return Ok((None, false));
            }
            let (at, unrecorded) = (Marks::now(team), Unrecorded::read(team, last.marks)?);
            if let Some(began) = unrecorded.as_new_goal(last) {
                return Ok((Some(began), true));
            }
            let Unrecorded { tasks, answer, .. } = unrecorded;
            Ok((last.is_open.then_some(GoalRecord::Ended { outcome, answer, tasks, at }), false))
        })?;
    }
    Ok(())
}

/// For whoever has waited for the goal, and knows how it ended.
pub fn end(team: &Team, outcome: GoalOutcome) -> Result<()> {
    end_in(&mut goal_log::open(team)?, team, outcome, |last| last.outcome != Some(outcome))
}

/// For a view in which the team has settled. A goal whose mail has yet to be sent does not end.
pub fn end_settled(view: &TeamView) -> Result<()> {
    let Some(goal) = latest(&view.team)? else { return Ok(()) };
    let outcome = view.judge_goal(&goal).outcome();
    end_in(&mut goal_log::open(&view.team)?, &view.team, outcome, |_| false)
}

/// For a team that is down. Its lead may have gone before it could record that the work was over.
pub fn end_if_finished(team: &Team) -> Result<()> {
    if latest(team)?.is_none_or(|goal| goal.ending.is_some()) {
        return Ok(());
    }
    let view = TeamView::read(team)?;
    if view.has_work_to_do() { Ok(()) } else { end_settled(&view) }
}

impl TeamView {
    /// A task that failed before the goal is none of its business.
    pub fn judge_goal(&self, goal: &Goal) -> Settlement {
        let is_old = |(id, task): &(TaskId, &TaskSummary)| !task.status.is_open() && !goal.tasks.contains(id);
        let old_tasks = self.board.summaries().filter(is_old).map(|(id, _)| id).collect();
        self.judge(&Scope { old_tasks, since: goal.from.time, wants_answer: goal.text.is_some() })
    }
}

fn cut_short(log: &mut GoalLog, team: &Team) -> Result<()> {
    end_in(log, team, GoalOutcome::Interrupted, |last| last.is_open && last.outcome.is_none())
}

/// Returns the goal's number.
pub fn begin(team: &Team, text: &str) -> Result<u32> {
    let mut log = goal_log::open(team)?;
    cut_short(&mut log, team)?;
    log.update(Durability::Cached, |last| {
        let (goal, from) = (last.id + 1, Marks::now(team));
        let text = Some(text::clip(text, MAX_TEXT_BYTES).into_owned());
        Ok((Some(GoalRecord::Began { goal, text, began: from.time, from }), goal))
    })
}

/// Whether the team has rested since the last goal ended, so that a word to the lead starts a new one.
pub fn is_between_goals(team: &Team) -> Result<bool> {
    let log = goal_log::open(team)?;
    let last = log.state();
    Ok(!last.is_open || (last.outcome.is_some() && first_request(team, last.marks)?.is_none()))
}

/// Before the events or the mail are archived, since the log's marks point into them.
pub fn prepare_archive(team: &Team, is_reset: bool) -> Result<()> {
    let mut log = goal_log::open(team)?;
    cut_short(&mut log, team)?;
    log.append(&GoalRecord::Archiving { is_reset }, Durability::Synced)
}

/// Oldest first.
pub fn all(team: &Team) -> Result<Vec<Goal>> {
    read_from(team, &goal_log::open(team)?, 0)
}

/// It costs the same however many there have been.
pub fn latest(team: &Team) -> Result<Option<Goal>> {
    let log = goal_log::open(team)?;
    Ok(read_from(team, &log, log.state().offset)?.pop())
}

pub fn find(team: &Team, id: u32) -> Result<Goal> {
    let goal = all(team)?.into_iter().find(|goal| goal.id == id);
    goal.ok_or_else(|| invalid(format!("there is no goal {id}; `{TEAM_LEAD} history` lists them")))
}

fn read_from(team: &Team, log: &GoalLog, offset: u64) -> Result<Vec<Goal>> {
    let (mut goals, last) = (Vec::new(), log.state());
    for entry in log.entries_from(offset)? {
        match entry? {
            (entry, end) if end <= log.offset() => add(&mut goals, entry.event),
            _ => break,
        }
    }
    let unrecorded = Unrecorded::read(team, last.marks)?;
    let new_goal = unrecorded.as_new_goal(last);
    let is_open = last.is_open || new_goal.is_some();
    if let Some(began) = new_goal {
        add(&mut goals, began);
    }
    if let Some(goal) = goals.last_mut().filter(|_| is_open) {
        if unrecorded.work_began.is_some() {
            goal.ending = None;
        }
        goal.tasks.extend(unrecorded.tasks);
        goal.answer = unrecorded.answer.or(goal.answer.take());
    }
    Ok(goals)
}

fn add(goals: &mut Vec<Goal>, record: GoalRecord) {
    match (record, goals.last_mut()) {
        (GoalRecord::Began { goal: id, text, began, from }, before) => {
            if let Some(before) = before {
                before.until = Some(from);
            }
            goals.push(Goal {
                id,
                text,
                began,
                ending: None,
                answer: None,
                tasks: BTreeSet::new(),
                from,
                until: None,
            });
        }
        (GoalRecord::Ended { outcome, answer, tasks, at }, Some(goal)) => {
            goal.ending = Some((outcome, at.time));
            goal.answer = answer.or(goal.answer.take());
            goal.tasks.extend(tasks);
        }
        (GoalRecord::Ended { .. } | GoalRecord::Archiving { .. }, _) => {}
    }
}
