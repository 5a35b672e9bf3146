//! `teams`, and which team a command is for.

use std::path::Path;

use anyhow::Result;
use ratatui::text::Span;
use serde::Serialize;

use super::Verb;
use crate::cli::output;
use crate::cli::task::TaskVerb;
use crate::config::{TeamName, invalid};
use crate::os::process::Pid;
use crate::store::Team;
use crate::store::archived::Archives;
use crate::store::goal_log::GoalOutcome;
use crate::store::ledger::Cost;
use crate::store::task::TaskStatus;
use crate::team::changes::Unmerged;
use crate::team::goals;
use crate::team::settle::Scope;
use crate::team::view::TeamView;
use crate::text;
use crate::ui::style::{BOLD, DIM, PLAIN, span};
use crate::ui::{listing, style};

/// Refuses a team that the verb cannot be meant for, and makes up the name for `run --new`.
pub fn choose(dir: Option<&Path>, name: Option<TeamName>, verb: Option<&Verb>) -> Result<Team> {
    let is_named = name.is_some();
    let team = Team::find(dir, name)?;
    match verb {
        Some(Verb::Run(run)) if run.new && is_named && team.exists() => {
            Err(invalid(format!("the team '{}' exists already. Leave out --new, or -t", team.name())))
        }
        Some(Verb::Run(run)) if run.new && !is_named => team.new_in_project(&run.suggested_name()),
        None | Some(Verb::Run(_) | Verb::Up(_) | Verb::Spawn(_) | Verb::Mcp | Verb::Teams(_)) => Ok(team),
        Some(Verb::Task(TaskVerb::Add { .. } | TaskVerb::Import(_))) => Ok(team),
        Some(Verb::Init | Verb::Trust | Verb::Doctor(_) | Verb::Demo(_) | Verb::Completions { .. }) => {
            Ok(team)
        }
        // A misspelt name must not pass for a team that has nothing left to do.
        _ if team.name().own().is_some() && !team.exists() => {
            let names: Vec<String> =
                team.all_in_project()?.iter().map(|team| team.name().to_string()).collect();
            let suggestion = text::suggestion(&team.name().to_string(), names.iter().map(String::as_str));
            Err(invalid(format!(
                "there is no team '{}'.{suggestion} `team-lead teams` lists them",
                team.name()
            )))
        }
        _ if !is_named && !team.exists() => {
            let others = text::join(team.all_in_project()?.iter().map(Team::name), ", ");
            if !others.is_empty() {
                text::warn(format_args!(
                    "note: this is for the team `default`, which has not begun. `-t NAME` picks one of: {others}"
                ));
            }
            Ok(team)
        }
        _ => Ok(team),
    }
}

#[derive(Serialize)]
struct TeamRow {
    name: String,
    state: &'static str,
    pid: Option<Pid>,
    open_tasks: usize,
    completed_tasks: usize,
    branch: Option<String>,
    unmerged_files: usize,
    cost: Cost,
    goal: Option<String>,
}

impl TeamRow {
    async fn read(team: &Team) -> Result<Self> {
        let view = TeamView::read(team)?;
        let count = |is_wanted: fn(TaskStatus) -> bool| {
            view.board.summaries().filter(|(_, task)| is_wanted(task.status)).count()
        };
        let settlement = view.judge(&Scope::default());
        let state = match settlement.outcome() {
            _ if settlement.needs_approval => "needs_user",
            _ if !view.is_quiet() => "working",
            GoalOutcome::Done if view.has_turn_open() => GoalOutcome::WorkLeft.name(),
            outcome => outcome.name(),
        };
        let unmerged = Unmerged::read(team).await;
        Ok(Self {
            name: team.name().to_string(),
            state,
            pid: view.lead.process.map(|process| process.pid),
            open_tasks: count(TaskStatus::is_open),
            completed_tasks: count(|status| status == TaskStatus::Completed) + completed_in_archives(&view)?,
            unmerged_files: unmerged.as_ref().map_or(0, |unmerged| unmerged.files.len()),
            branch: unmerged.map(|unmerged| unmerged.branch),
            cost: view.ledger.state().spent,
            goal: goals::all(team)?.into_iter().rev().find_map(|goal| goal.text),
        })
    }

    fn cells(&self) -> Vec<Span<'static>> {
        vec![
            span(&self.name, BOLD),
            span(self.state.replace('_', " "), PLAIN),
            span(format!("{} done, {} open", self.completed_tasks, self.open_tasks), PLAIN),
            listing::or_dash((self.unmerged_files > 0).then(|| text::count(self.unmerged_files, "file"))),
            span(self.cost.price(), PLAIN),
            span(text::one_line(self.goal.as_deref().unwrap_or_default(), 80), DIM),
        ]
    }
}

fn completed_in_archives(view: &TeamView) -> Result<usize> {
    let archives = Archives::of(&view.team);
    let off_the_board = archives.task_ids()?.into_iter().filter(|id| view.board.status(*id).is_none());
    let tasks = off_the_board.filter_map(|id| archives.task(id).ok());
    Ok(tasks.filter(|task| task.status == TaskStatus::Completed).count())
}

pub async fn run(team: &Team, format: output::Format) -> Result<()> {
    let (mut rows, mut problems) = (Vec::new(), Vec::new());
    for team in team.all_in_project()? {
        match TeamRow::read(&team).await {
            Ok(row) => rows.push(row),
            Err(error) => problems.push(error.context(format!("the team '{}'", team.name()))),
        }
    }
    if format.json {
        output::json(&rows)?;
    } else if rows.is_empty() && problems.is_empty() {
        output::say("There is no team here. `team-lead run --new GOAL` makes one with a name.")?;
    } else {
        let header = listing::header(&["TEAM", "STATE", "TASKS", "UNMERGED", "COST", "GOAL"]);
        let rows: Vec<_> = [header].into_iter().chain(rows.iter().map(TeamRow::cells)).collect();
        output::lines(&style::table(&rows, output::look().columns))?;
    }
    let last = problems.pop();
    problems.iter().for_each(|problem| text::warn(format_args!("team-lead: {problem:#}")));
    last.map_or(Ok(()), Err)
}
