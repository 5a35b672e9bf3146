//! `run`: a goal from start to finish.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::wait::WaitResult;
use super::{Code, input, logs, output};
use crate::config::project::{Places, commands};
use crate::config::{Name, Span, TEAM_LEAD, TeamName, WorkspaceMode, invalid};
use crate::lead::options::LeadOptions;
use crate::lead::running;
use crate::lead::running::{Assignment, GoalRun};
use crate::lead::scope::ComingScope;
use crate::os::clock::Timestamp;
use crate::os::watch::Changes;
use crate::store::events::EventKind;
use crate::store::feed::{Feed, History};
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::task::{TaskId, TaskStatus};
use crate::store::{Team, goal_log, inbox, lines};
use crate::team::changes::Unmerged;
use crate::team::goals;
use crate::team::report::Report;
use crate::team::view::TeamView;
use crate::ui::report;
use crate::ui::report::Length;
use crate::ui::style::Look;
use crate::workspace::git::branches::Branches;
use crate::{text, workspace};

/// In a larger team the tool calls would bury the news.
const MAX_MEMBERS_SHOWN: usize = 16;
const MIN_NAME_WIDTH: usize = 5;

#[derive(clap::Args)]
pub struct Run {
    /// What to do; `-` reads it from stdin. With none, unfinished work goes on
    goal: Vec<String>,
    /// Print one JSON event a line on stdout
    #[arg(long)]
    json: bool,
    /// Stop after this long, such as 90s or 2h
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// Have the lead's plan wait for your approval before anything is changed or spawned
    #[arg(long)]
    plan: bool,
    /// Give the goal to a new team of its own, and print that team's name
    #[arg(long, requires = "goal")]
    pub new: bool,
    #[command(flatten)]
    options: LeadOptions,
}

struct Progress {
    feed: Feed,
    json: bool,
}

impl Run {
    pub fn suggested_name(&self) -> TeamName {
        TeamName::suggested_by(&self.goal.join(" "))
    }

    pub async fn run(self, team: &Team, options: LeadOptions) -> Result<Code> {
        let goal = (!self.goal.is_empty()).then(|| input::read_text(&self.goal)).transpose()?;
        let goal = goal.map(|goal| expand_command(team, goal)).transpose()?;
        if goal.is_none() && !team.exists() {
            return Err(invalid(format!(
                "there is no team here to resume. Give a goal: {TEAM_LEAD} run \"…\""
            )));
        }
        let deadline = self.timeout.map(|timeout| tokio::time::Instant::now() + timeout.0);
        let turn = running::await_turn(team, goal.is_some(), deadline).await?;
        let is_new_team = team.name().own().is_some() && !team.exists();
        if goal.is_some() && turn.is_none() {
            text::warn("team-lead: timed out behind the other run, so the goal was not given");
            return Ok(Code::TimedOut);
        }
        let (began, since) = (Instant::now(), Timestamp::now());
        let mut progress = Progress { feed: Feed::default(), json: self.json };
        progress.feed.add_team(team, History::None);
        for name in crate::store::roster::Roster::read(team)?.names().take(progress.most_members()) {
            progress.feed.add_journal(team, &name, History::None);
        }
        let first_new_mail = lines::len(&team.inbox(&Name::user()));
        let scope = ComingScope::read(team, goal.is_some(), since)?;

        let options = self.options.or(options);
        let assignment = Assignment { goal: goal.as_deref(), needs_plan: self.plan };
        let mut run = GoalRun::begin(team, &options, assignment, Code::Interrupted as i32).await?;
        if is_new_team {
            text::warn(format_args!("Team: {}", team.name()));
        }
        let waited = async {
            let scope = scope.finish()?;
            let waited = run.wait(&scope, deadline, |view, changes| progress.show(view, changes)).await?;
            anyhow::Ok((scope, waited))
        };
        let waited = waited.await;
        let workspace = run.workspace;
        run.finish()?;
        progress.show_last_warnings();
        let (scope, (mut view, end)) = waited?;
        view.refresh(&Changes::Everything)?;

        let ending = WaitResult::from(end).naming_the_frozen(&view);
        if let Err(error) = goals::end(team, ending.outcome) {
            text::warn(format_args!("warning: cannot record how the goal ended: {error:#}"));
        }
        let answer = last_answer(team, goal.is_some().then_some(first_new_mail))?;
        let summary = Summary {
            view: &view,
            old_tasks: &scope.old_tasks,
            files: if self.json { changed_files(team, workspace, since).await } else { Vec::new() },
            in_branch: workspace == WorkspaceMode::Worktree,
            elapsed: began.elapsed(),
        };
        let (answer_at, text) = answer.unzip();
        // The work is done, so a closed pipe must not change how it is reported to have ended.
        let printed = if self.json { summary.print_json(&ending, text) } else { summary.print(text).await };
        if let Err(error) = printed {
            output::warn_of_failed_write(&error);
        } else if mark_shown_mail(team, first_new_mail, answer_at).is_err() {
            text::warn(format!("You have other mail: `{TEAM_LEAD} wait` shows it and marks it read."));
        }
        ending.show_alerts(team).await;
        Ok(ending.explain())
    }
}

/// A goal that only starts with a slash, such as a path, stays as it is.
fn expand_command(team: &Team, goal: String) -> Result<String> {
    let Some(expansion) = commands::expand(&Places::of_this_process(team.root()), &goal)? else {
        return Ok(goal);
    };
    expansion.remarks.iter().for_each(|remark| text::warn(format_args!("note: {remark}")));
    Ok(expansion.goal)
}

impl Progress {
    fn most_members(&self) -> usize {
        if self.json { usize::MAX } else { MAX_MEMBERS_SHOWN + 1 }
    }

    fn show(&mut self, view: &TeamView, changes: &Changes) {
        let names: Vec<Name> = view.roster.names().take(self.most_members()).collect();
        let width = names.iter().map(|name| name.as_str().len()).max().unwrap_or(0).max(MIN_NAME_WIDTH);
        self.feed.add_journals(&view.team, names, History::All);
        self.feed.note(changes);
        while let Ok(Some(event)) = self.feed.pop() {
            match &event.what {
                _ if self.json => drop(output::json(&event)),
                // A result is shown where it is said, and the summary says what is left.
                EventKind::Mail { kind: MessageKind::Result, .. } | EventKind::TeamSettled { .. } => {}
                EventKind::TaskCreated { .. } if !event.member.is_user() => {}
                _ => logs::show_progress(&event, width),
            }
        }
    }

    /// The last hooks run while the lead stops, and may fail.
    fn show_last_warnings(&mut self) {
        self.feed.note(&Changes::Everything);
        while let Ok(Some(event)) = self.feed.pop() {
            match event.what {
                EventKind::Warning { .. } if self.json => drop(output::json(&event)),
                EventKind::Warning { .. } => logs::show_progress(&event, MIN_NAME_WIDTH),
                _ => {}
            }
        }
    }
}

/// The lead's last answer, and where in the inbox it starts: from `offset` on, also if a console has
/// shown it, or else among the unread.
fn last_answer(team: &Team, offset: Option<u64>) -> Result<Option<(u64, String)>> {
    let mail: Box<dyn Iterator<Item = _>> = match offset {
        Some(offset) => Box::new(inbox::inbox_lines(lines::open(&team.inbox(&Name::user()))?, offset)?),
        None => Box::new(inbox::unread_by_user(team)?),
    };
    let answers = mail.map_while(Result::ok).filter_map(|line| {
        let answer = line.message.ok().filter(Message::is_leads_answer)?;
        Some((line.start, answer.content))
    });
    Ok(answers.last())
}

/// Fails at mail that this run has shown neither as its answer nor in its progress.
fn mark_shown_mail(team: &Team, first_new_mail: u64, answer_at: Option<u64>) -> Result<()> {
    inbox::read_as_user(team, |message, at| {
        let is_earlier_answer = message.is_leads_answer() && Some(at) < answer_at;
        let was_in_progress = at >= first_new_mail && (message.is_notice() || is_earlier_answer);
        ensure!(was_in_progress || Some(at) == answer_at, "it has not been shown");
        Ok(())
    })
}

async fn changed_files(team: &Team, mode: WorkspaceMode, since: Timestamp) -> Vec<PathBuf> {
    if mode == WorkspaceMode::Shared {
        return workspace::changed_since(team.root(), since).take(10_000).collect();
    }
    Unmerged::read(team).await.map(|unmerged| unmerged.files).unwrap_or_default()
}

struct Summary<'a> {
    view: &'a TeamView,
    old_tasks: &'a BTreeSet<TaskId>,
    files: Vec<PathBuf>,
    in_branch: bool,
    elapsed: Duration,
}

impl Summary<'_> {
    fn tasks(&self, wanted: impl Fn(TaskStatus) -> bool) -> usize {
        self.view
            .board
            .summaries()
            .filter(|(id, summary)| !self.old_tasks.contains(id) && wanted(summary.status))
            .count()
    }

    /// The answer and what needs a person are printed whole, before the report and after it.
    async fn print(&self, answer: Option<String>) -> Result<()> {
        let printed = answer.map(output::say).transpose();
        let look = Look::of(std::io::stderr());
        match Report::latest(self.view).await {
            Ok(Some(mut report)) => {
                report.goal.answer = None;
                report.needs_user.clear();
                let lines = report::lines(&report, look.width(), Length::Screen);
                let _ = std::io::stderr().write_all(format!("\n{}", look.paint_all(&lines)).as_bytes());
                report::mark_seen(&self.view.team);
            }
            Ok(None) => {}
            Err(error) => text::warn(format_args!("warning: there is no report: {error:#}")),
        }
        printed.map(drop)
    }

    fn print_json(&self, ending: &WaitResult, answer: Option<String>) -> Result<()> {
        let count = |wanted| self.tasks(|status| status == wanted);
        output::json(&json!({
            "time": Timestamp::now(),
            "member": "lead",
            "event": "finished",
            "exit_code": ending.code() as u8,
            "team": self.view.team.name().to_string(),
            "goal": goal_log::open(&self.view.team).ok().map(|log| log.state().id).filter(|id| *id > 0),
            "answer": answer,
            "work_left": ending.reasons,
            "tasks": {"completed": count(TaskStatus::Completed), "failed": count(TaskStatus::Failed), "cancelled": count(TaskStatus::Cancelled), "open": self.tasks(TaskStatus::is_open)},
            "files": self.files.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
            "branch": self.in_branch.then(|| Branches::of(self.view.team.name()).main),
            "cost": self.view.ledger.state().spent,
            "seconds": self.elapsed.as_secs_f64(),
        }))
    }
}
