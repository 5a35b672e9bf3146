//! The roster and the board as tables.

use ratatui::text::Line;
use ratatui::text::Span;
use serde::Serialize;

use crate::config::Name;
use crate::os::process::Pid;
use crate::store::inbox;
use crate::store::landing_queue::LandingQueue;
use crate::store::task;
use crate::store::task::Task;
use crate::store::task::TaskId;
use crate::team::board_view::BoardView;
use crate::team::stacking;
use crate::team::status::MemberStatus;
use crate::team::view::MemberView;
use crate::team::view::TeamView;
use crate::ui::style;
use crate::ui::style::BAD;
use crate::ui::style::DIM;
use crate::ui::style::GOOD;
use crate::ui::style::PLAIN;
use crate::ui::style::span;

/// One member, as `status --json` gives it.
#[derive(Serialize)]
pub struct Row {
    pub name: Name,
    pub role: String,
    pub status: MemberStatus,
    pub reason: String,
    pub pid: Option<Pid>,
    pub task: Option<TaskId>,
    pub unread: usize,
    pub restarts: u32,
    pub model: String,
    #[serde(skip)]
    pub is_resting: bool,
}

impl Row {
    /// Reads no file, so `unread` is left at 0.
    pub fn new(view: &TeamView, member: &MemberView) -> Self {
        let (status, reason) = member.status(view.lead.process.is_some());
        Self {
            name: member.name().clone(),
            role: member.entry.role.clone(),
            status,
            reason,
            pid: member.process.map(|process| process.pid),
            task: view.board.held_by(member.name()),
            unread: 0,
            restarts: member.state().process.restarts,
            model: member.state().process.model.clone(),
            is_resting: status == MemberStatus::Shutdown && member.is_resting(),
        }
    }

    /// The status and its reason for people, to whom `shutdown` says that something is over.
    pub fn in_words(&self) -> (Span<'static>, &str) {
        if self.is_resting {
            return (span("resting", DIM), "work or mail wakes it");
        }
        (style::status(self.status), &self.reason)
    }

    /// Says more of a member that is landing, or on a runner.
    pub fn in_queue(self, queue: &LandingQueue) -> Self {
        match stacking::activity(queue, &self.name).filter(|_| self.status == MemberStatus::Working) {
            Some((true, reason)) => Self { status: MemberStatus::Waiting, reason, ..self },
            Some((false, reason)) => Self { reason, ..self },
            None => self,
        }
    }
}

/// Messages that are there to be read, as opposed to those that steer the process.
pub fn count_unread(view: &TeamView, member: &MemberView) -> usize {
    let inbox_lines =
        inbox::unread(&view.team, member.name(), member.state().conversation.cursor).into_iter().flatten();
    inbox_lines
        .map_while(Result::ok)
        .filter(|line| line.message.as_ref().is_ok_and(|message| message.is_text()))
        .count()
}

pub fn header(titles: &[&str]) -> Vec<Span<'static>> {
    titles.iter().map(|title| span(*title, DIM)).collect()
}

/// A dash for nothing, so that every row has every column.
pub fn or_dash(value: Option<impl ToString>) -> Span<'static> {
    value.map_or(span("-", DIM), |value| span(value.to_string(), PLAIN))
}

pub fn roster(rows: &[Row], columns: Option<usize>) -> Vec<Line<'static>> {
    let cells = |row: &Row| {
        let (status, reason) = row.in_words();
        vec![
            style::member(row.name.as_str()),
            or_dash(Some(&row.role).filter(|role| !role.is_empty())),
            status,
            or_dash(row.pid),
            or_dash(row.task),
            or_dash(Some(row.unread).filter(|unread| *unread > 0)),
            or_dash(Some(row.restarts).filter(|restarts| *restarts > 0)),
            span(reason, DIM),
        ]
    };
    let titles = header(&["NAME", "ROLE", "STATUS", "PID", "TASK", "MAIL", "RESTARTS", "DETAIL"]);
    style::table(&[titles].into_iter().chain(rows.iter().map(cells)).collect::<Vec<_>>(), columns)
}

/// On one line, in the order of landing. `None` if it is empty.
pub fn landing_queue(queue: &LandingQueue) -> Option<String> {
    let entries = queue.entries.iter().map(|entry| {
        format!("{} {}", entry.task.map_or(entry.member.to_string(), |task| task.to_string()), entry.stage)
    });
    crate::text::unless_blank(crate::text::join(entries, ", "))
}

/// What is under way or wrong comes first, then what is to come, then the latest that is done.
pub fn board_order(board: &BoardView) -> Vec<TaskId> {
    let with = |wanted: &[task::TaskStatus]| -> Vec<TaskId> {
        board.summaries().filter(|(_, task)| wanted.contains(&task.status)).map(|(id, _)| id).collect()
    };
    use task::TaskStatus::*;
    let done = with(&[Completed, Cancelled]).into_iter().rev();
    with(&[InProgress, Failed]).into_iter().chain(with(&[Pending])).chain(done).collect()
}

/// "1 needs you", "2 need you".
pub fn need_you(count: usize) -> String {
    format!("{count} need{} you", if count == 1 { "s" } else { "" })
}

/// "2 of 5 done".
pub fn progress(board: &BoardView) -> String {
    let count = |status| board.summaries().filter(|(_, task)| task.status == status).count();
    let all = board.summaries().count() - count(task::TaskStatus::Cancelled);
    format!("{} of {all} done", count(task::TaskStatus::Completed))
}

pub fn board(tasks: &[Task], view: &BoardView, columns: Option<usize>) -> Vec<Line<'static>> {
    let cells = |task: &Task| {
        let (mark, text) = match task.status {
            task::TaskStatus::Pending => (PLAIN, PLAIN),
            task::TaskStatus::InProgress => (GOOD.bold(), PLAIN),
            task::TaskStatus::Completed => (GOOD, DIM),
            task::TaskStatus::Failed => (BAD, PLAIN),
            task::TaskStatus::Cancelled => (DIM, DIM),
        };
        let who = task.owner.as_ref().map_or(DIM, |owner| style::member(owner.as_str()).style);
        vec![
            span(format!("{} {}", task.status.mark(), task.id), mark),
            span(&task.subject, text),
            span(view.remarks(task), who),
        ]
    };
    style::table(&tasks.iter().map(cells).collect::<Vec<_>>(), columns)
}

/// "950", "12k", "3.4M".
pub fn short_count(count: u64) -> String {
    match count {
        ..10_000 => count.to_string(),
        10_000..1_000_000 => format!("{}k", count / 1000),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
}
