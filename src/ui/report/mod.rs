//! A goal's report, for a terminal and as JSON. `page` makes the HTML.

mod charts;
mod markup;
pub mod page;

use std::path::PathBuf;
use std::time::Duration;

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use serde_json::{Value, json};

use crate::config::{Name, TEAM_LEAD};
use crate::os::clock::Timestamp;
use crate::store::Team;
use crate::store::ledger::{Breakdown, Cost};
use crate::store::task::{Task, TaskStatus};
use crate::team::changes::{OwnWork, Unmerged};
use crate::team::goals::Goal;
use crate::team::report::Report;
use crate::team::view::TeamView;
use crate::text;
use crate::text::one_line;
use crate::ui::listing::short_count;
use crate::ui::style;
use crate::ui::style::{BAD, BOLD, DIM, GOOD, NOTICE, PLAIN, span};

#[derive(Clone, Copy, PartialEq)]
pub enum Length {
    Screen,
    /// For others to read, and so with nothing about this machine.
    PullRequest,
}

/// The rows that the lists share on a screen.
const SCREEN_ROWS: usize = 12;
const PULL_REQUEST_ROWS: usize = 300;

struct Section {
    title: &'static str,
    style: Style,
    rows: Vec<Vec<Span<'static>>>,
}

fn sections(report: &Report, length: Length) -> Vec<Section> {
    let row = |task: &Task, detail: String| {
        let who = task.owner.as_ref().map_or(span("", PLAIN), |owner| style::member(owner.as_str()));
        vec![span(task.id.to_string(), DIM), span(one_line(&task.subject, 60), PLAIN), who, span(detail, DIM)]
    };
    let landed = |task: &Task| {
        let cost = report.costs.tasks.get(&task.id).map(Cost::price);
        let accepted = task.accepted_by.as_ref().map(|by| format!("accepted by {by}"));
        row(
            task,
            text::join([text::count(task.files.len(), "file")].into_iter().chain(cost).chain(accepted), ", "),
        )
    };
    let own = |work: &OwnWork| {
        vec![
            span("", PLAIN),
            span("outside any task", PLAIN),
            style::member(work.member.as_str()),
            span(text::count(work.files.len(), "file"), DIM),
        ]
    };
    let with_note = |task: &Task| row(task, task.notes.last().cloned().unwrap_or_default());
    let open = |task: &Task| row(task, task.status.to_string().replace('_', " "));
    let of = |status, row: &dyn Fn(&Task) -> _| {
        report.with_status(|found| found == status).into_iter().map(row).collect::<Vec<_>>()
    };
    let needs =
        report.needs_user.iter().filter(|_| length == Length::Screen).map(|need| vec![span(need, PLAIN)]);
    let sections = [
        ("Needs you", NOTICE, needs.collect()),
        (
            "Landed",
            GOOD,
            [of(TaskStatus::Completed, &landed), report.own_work.iter().map(own).collect()].concat(),
        ),
        ("Failed", BAD, of(TaskStatus::Failed, &with_note)),
        ("Open", PLAIN, report.with_status(TaskStatus::is_open).into_iter().map(open).collect()),
        ("Cancelled", DIM, of(TaskStatus::Cancelled, &with_note)),
    ];
    sections
        .into_iter()
        .map(|(title, style, rows)| Section { title, style, rows })
        .filter(|section| !section.rows.is_empty())
        .collect()
}

pub fn lines(report: &Report, columns: usize, length: Length) -> Vec<Line<'static>> {
    let (goal, is_screen) = (&report.goal, length == Length::Screen);
    let heading = format!("Goal {}", goal.id);
    let state = format!(" ({}): ", report.state.replace('_', " "));
    let title = one_line(goal.title(), if is_screen { (2 * columns).saturating_sub(50) } else { 4000 });
    let mut lines =
        style::wrap(&Line::from(vec![span(heading, BOLD), span(state, PLAIN), span(title, PLAIN)]), columns);

    let sections = sections(report, length);
    let sizes = || sections.iter().map(|section| section.rows.len());
    let room = if is_screen { SCREEN_ROWS } else { PULL_REQUEST_ROWS };
    let most =
        (1..=room).rfind(|most| sizes().map(|size| 1 + size.min(*most)).sum::<usize>() <= room).unwrap_or(1);
    for Section { title, style, rows } in &sections {
        let count = if rows.len() > most { format!(" ({most} of {})", rows.len()) } else { String::new() };
        lines.push(Line::from(vec![span(*title, style.bold()), span(count, DIM)]));
        for mut line in style::table(&rows[..rows.len().min(most)], Some(columns.saturating_sub(2))) {
            line.spans.insert(0, span("  ", PLAIN));
            lines.push(line);
        }
    }

    let mut fact = |label: &str, value: String, rows: usize| {
        let room = columns.saturating_sub(7);
        let value = if is_screen { one_line(&value, rows * room) } else { value };
        let mut wrapped: Vec<_> =
            value.lines().flat_map(|line| style::wrap(&Line::raw(line), room)).collect();
        if wrapped.len() > rows {
            let rest = text::join(wrapped.split_off(rows - 1), " ");
            wrapped.push(Line::raw(one_line(&rest, room)));
        }
        let mut label = Some(format!("{label:<6} "));
        for row in wrapped {
            lines.push([span(label.take().unwrap_or(" ".repeat(7)), BOLD)].into_iter().chain(row).collect());
        }
    };
    if let Some(answer) = &goal.answer {
        fact("Lead:", answer.clone(), if is_screen { 2 } else { 200 });
    }
    if !report.tasks.is_empty() {
        let completed = report.with_status(|status| status == TaskStatus::Completed).len();
        fact("Tasks:", format!("{completed} of {} completed", report.tasks.len()), 1);
    }
    let gone = report.gone_tasks();
    if gone > 0 {
        fact("Gone:", format!("the records of {}, which nothing here counts", text::count(gone, "task")), 2);
    }
    let (files, cost) = (report.files(), report.costs.total);
    let names = text::join(files.iter().take(20).map(|path| path.display()), ", ");
    if gone == 0 || !files.is_empty() {
        fact(
            "Files:",
            format!("{} changed{}{names}", files.len(), if files.is_empty() { "" } else { ": " }),
            1,
        );
    }
    let [input, cached, output] =
        [cost.input_tokens, cost.cached_tokens, cost.output_tokens].map(short_count);
    fact(
        "Cost:",
        format!("{} for {input} tokens in ({cached} cached) and {output} out", cost.price_in_full()),
        1,
    );
    fact("Time:", format!("{}, from {}", text::span(report.duration), goal.began.local("%F %H:%M")), 1);
    if let Some(Unmerged { branch, files }) = report.unmerged.as_ref().filter(|_| is_screen) {
        let unmerged = format!(
            "The work is on {branch}, with {} unmerged. `{TEAM_LEAD} diff` shows it, and `{TEAM_LEAD} merge` brings it in.",
            text::count(files.len(), "file")
        );
        lines.extend(style::wrap(&span(unmerged, NOTICE).into(), columns));
    }
    lines
}

/// What `history` gives for a goal. A report has more.
pub fn goal_json(
    goal: &Goal,
    (state, duration): (&str, Duration),
    tasks: &[Task],
    costs: &Breakdown,
) -> Value {
    let task = |task: &Task| {
        json!({
            "id": task.id,
            "subject": task.subject,
            "status": task.status,
            "owner": task.owner,
            "result": task.result,
            "note": task.notes.last(),
            "files": task.files,
            "commits": task.commits,
            "accepted_by": task.accepted_by,
            "cost": costs.tasks.get(&task.id),
            "seconds": task.duration().map(|duration| duration.as_secs_f64()),
        })
    };
    json!({
        "id": goal.id,
        "text": goal.text,
        "state": state,
        "began": goal.began,
        "ended": goal.ending.map(|(_, time)| time),
        "seconds": duration.as_secs_f64(),
        "answer": goal.answer,
        "cost": costs.total,
        "tasks": tasks.iter().map(task).collect::<Vec<_>>(),
    })
}

pub fn json(report: &Report) -> Value {
    let mut value = goal_json(&report.goal, (report.state, report.duration), &report.tasks, &report.costs);
    value["team"] = report.team.to_string().into();
    value["needs_user"] = json!(report.needs_user);
    value["files"] = report.files().iter().map(|path| path.to_string_lossy()).collect();
    value["gone_tasks"] = report.gone_tasks().into();
    value["unmerged"] = json!(report.unmerged);
    value["members"] =
        report.costs.members.iter().map(|(name, cost)| json!({"name": name, "cost": cost})).collect();
    value
}

fn seen_file(team: &Team) -> PathBuf {
    team.member_dir(&Name::user()).join("seen")
}

pub fn mark_seen(team: &Team) {
    let _ = std::fs::write(seen_file(team), Timestamp::now().0.to_string());
}

/// The latest report, if the team has worked since the user last looked.
pub(super) async fn if_news(view: &TeamView, columns: usize) -> Vec<Line<'static>> {
    let seen = std::fs::read_to_string(seen_file(&view.team)).ok().and_then(|time| time.parse().ok());
    if view.members().all(|member| member.state().worked_at <= Timestamp(seen.unwrap_or(0.0))) {
        return Vec::new();
    }
    match Report::latest(view).await {
        Ok(Some(report)) => [vec![Line::default()], lines(&report, columns, Length::Screen)].concat(),
        Ok(None) => Vec::new(),
        Err(error) => vec![span(format!("There is no report: {error:#}"), BAD).into()],
    }
}
