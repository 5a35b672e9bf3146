//! `review`: stepping through work that has had no yes from the user.

use std::io::{IsTerminal, Write};

use anyhow::{Context, Result};
use ratatui::text::Line;
use serde_json::json;

use super::undo;
use crate::cli::output;
use crate::config::{Name, invalid};
use crate::store::approvals::{Approval, Verdict};
use crate::store::task::{Task, TaskStatus};
use crate::store::{Team, approvals, board};
use crate::team::changes::{ChangeReader, PatchSize};
use crate::team::undo::Reversal;
use crate::team::{asking, rework};
use crate::text;
use crate::text::unless_blank;
use crate::ui::style::{BOLD, span};
use crate::workspace::snapshots::Direction;

#[derive(clap::Args)]
pub struct Review {
    /// List what is unreviewed as JSON, and ask nothing
    #[arg(long)]
    json: bool,
}

/// A completed task, or one that waits at the review gate.
struct Unreviewed {
    task: Task,
    request: Option<Approval>,
}

enum Choice {
    Accept,
    Reject(String),
    Undo,
    Skip,
    Quit,
}

fn unreviewed(team: &Team) -> Result<Vec<Unreviewed>> {
    let (queue, mut all) = (approvals::open(team)?, Vec::new());
    for request in queue.state().open() {
        let task = request.review.as_ref().and_then(|review| Task::read(team, review.task).ok());
        all.extend(task.map(|task| Unreviewed { task, request: Some(request.clone()) }));
    }
    let tasks = board::ids(team)?.into_iter().filter_map(|id| Task::read(team, id).ok());
    let is_unreviewed = |task: &Task| {
        task.status == TaskStatus::Completed
            && (task.work_id.is_some() || !task.files.is_empty())
            && task.accepted_by != Some(Name::user())
    };
    all.extend(tasks.filter(is_unreviewed).map(|task| Unreviewed { task, request: None }));
    Ok(all)
}

impl Review {
    pub async fn run(self, team: &Team) -> Result<()> {
        let all = unreviewed(team)?;
        if self.json {
            let as_json = |Unreviewed { task, request }: &Unreviewed| json!({"id": task.id, "subject": task.subject, "owner": task.owner, "status": task.status, "request": request.as_ref().map(|request| &request.id)});
            return output::json(&all.iter().map(as_json).collect::<Vec<_>>());
        }
        let changes = ChangeReader::open(team).await;
        'tasks: for (index, work) in all.iter().enumerate() {
            work.show(&changes, &format!("[{} of {}]", index + 1, all.len())).await?;
            loop {
                let decided = match ask(work)? {
                    Choice::Quit => break 'tasks,
                    choice => work.decide(team, choice).await,
                };
                match decided {
                    Ok(()) => break,
                    // In a script, the next answer was meant for the next task.
                    Err(error) if !std::io::stdin().is_terminal() => return Err(error),
                    Err(error) => text::warn(format_args!("{error:#}")),
                }
            }
        }
        match unreviewed(team)?.len() {
            0 => output::say("Nothing is left to review."),
            left => output::say(format_args!("Still unreviewed: {}.", text::count(left, "task"))),
        }
    }
}

impl Unreviewed {
    async fn show(&self, changes: &ChangeReader, position: &str) -> Result<()> {
        let task = &self.task;
        let heading =
            |text: String| output::lines(&[Line::default(), span(format!("{position} {text}"), BOLD).into()]);
        if let Some(request) = &self.request {
            heading(request.title())?;
            return output::lines(&crate::ui::patch::lines(
                request.detail.split_once('\n').map_or("", |(_, rest)| rest),
            ));
        }
        heading(format!(
            "task {} by {}: {}",
            task.id,
            text::join(&task.owner, ""),
            text::one_line(&task.subject, 200)
        ))?;
        let patch = changes.patch(task).await;
        output::say(output::fields([
            ("Task", task.description.clone()),
            ("Result", text::join(&task.result, "")),
            ("Accepted by", text::join(&task.accepted_by, "")),
            (
                "Size",
                patch
                    .as_ref()
                    .map_or_else(|error| format!("{error:#}"), |patch| PatchSize::of(patch).to_string()),
            ),
        ]))?;
        output::lines(&crate::ui::patch::lines(&String::from_utf8_lossy(&patch.unwrap_or_default())))
    }

    async fn decide(&self, team: &Team, choice: Choice) -> Result<()> {
        let id = self.task.id;
        let (request, verdict) = match (choice, &self.request) {
            (Choice::Skip | Choice::Quit, _) => return Ok(()),
            (Choice::Undo, _) => return undo::carry_out(Reversal::new(team, id, Direction::Undo)).await,
            (Choice::Reject(reason), None) => return super::task::reject(team, id, &reason).await,
            (Choice::Accept, None) => {
                return rework::accept(team, &self.task)
                    .and_then(|_| output::say(format_args!("Accepted task {id}.")));
            }
            (Choice::Accept, Some(request)) => (request, Verdict::of_user(true, "")),
            (Choice::Reject(reason), Some(request)) => (request, Verdict::of_user(false, reason)),
        };

        let done = if verdict.approve { "Accepted" } else { "Sent back" };
        asking::answer(team, &request.id, verdict)?;
        output::say(format_args!("{done} task {id}.{}", super::task::how_to_go_on(team)))
    }
}

fn ask(work: &Unreviewed) -> Result<Choice> {
    let undo = if work.request.is_none() { "[u]ndo, " } else { "" };
    loop {
        let Some(line) =
            read_line(&format!("{}: [a]ccept, [r]eject COMMENT, {undo}[s]kip, [q]uit? ", work.task.id))?
        else {
            return Ok(Choice::Quit);
        };
        let (word, comment) = line.split_once(' ').unwrap_or((&line, ""));
        return Ok(match (word.to_lowercase().as_str(), comment.trim()) {
            ("a" | "accept" | "y" | "yes", "") => Choice::Accept,
            ("r" | "reject" | "n" | "no", "") => {
                match read_line("What has to change? ")?.and_then(unless_blank) {
                    Some(comment) => Choice::Reject(comment),
                    None => continue,
                }
            }
            ("r" | "reject" | "n" | "no", comment) => Choice::Reject(comment.into()),
            ("u" | "undo", "") if work.request.is_none() => Choice::Undo,
            ("s" | "skip", "") => Choice::Skip,
            ("q" | "quit", "") => Choice::Quit,
            _ if std::io::stdin().is_terminal() => continue,
            _ => return Err(invalid(format!("'{}' is no answer to this", text::one_line(&line, 40)))),
        });
    }
}

/// `None` at the end of the input.
fn read_line(prompt: &str) -> Result<Option<String>> {
    let _ = std::io::stderr().write_all(prompt.as_bytes());
    let line = std::io::stdin().lines().next().transpose().context("cannot read the answer")?;
    if line.is_none() || !std::io::stdin().is_terminal() {
        text::warn("");
    }
    Ok(line.map(|line| line.trim().to_owned()))
}
