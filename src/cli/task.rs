//! `task …`: the board by hand.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::output;
use super::output::Format;
use crate::config::{Name, TEAM_LEAD, invalid};
use crate::store::archived::Archives;
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::ledger::Breakdown;
use crate::store::roster::{Roster, Want};
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::{Team, board};
use crate::team::board_view::BoardView;
use crate::team::changes::{ChangeReader, PatchSize};
use crate::team::{rework, tasks};
use crate::text::unless_blank;
use crate::ui::listing;
use crate::workspace::git::branches::Branches;
use crate::{lead, text};

#[derive(clap::Subcommand)]
pub enum TaskVerb {
    /// Add a task, and print its id
    #[command(after_help = "Example:\n  team-lead task add \"test the parser\" --after 1,2 --for tester")]
    Add {
        subject: String,
        #[command(flatten)]
        fields: Fields,
    },
    /// Show the board
    #[command(after_help = "Example:\n  team-lead task list --json")]
    List(Format),
    /// Show one task in full
    #[command(after_help = "Example:\n  team-lead task show 3")]
    Show {
        id: TaskId,
        #[command(flatten)]
        format: Format,
    },
    /// Change a task; an empty value clears a field
    #[command(after_help = "Example:\n  team-lead task edit 3 --check \"make test\" --for \"\"")]
    Edit {
        id: TaskId,
        /// What it is called
        #[arg(long)]
        subject: Option<String>,
        /// pending reopens a task
        #[arg(long)]
        status: Option<TaskStatus>,
        #[command(flatten)]
        note: Note,
        #[command(flatten)]
        fields: Fields,
    },
    /// Mark a task completed, without running its check
    #[command(after_help = "Example:\n  team-lead task done 3 --result \"did it myself\"")]
    Done {
        id: TaskId,
        /// What those who build on it need to know
        #[arg(long)]
        result: Option<String>,
    },
    /// Put a task back on the board, also one that failed or was cancelled
    #[command(visible_alias = "reopen", after_help = "Example:\n  team-lead task release 3")]
    Release {
        id: TaskId,
        #[command(flatten)]
        note: Note,
    },
    /// Cancel a task; those that wait for it stay blocked
    #[command(after_help = "Example:\n  team-lead task cancel 3 --note \"we keep the old parser\"")]
    Cancel {
        id: TaskId,
        #[command(flatten)]
        note: Note,
    },
    /// Send a completed task back to its author; what has landed stays
    #[command(after_help = "Example:\n  team-lead task reject 3 \"it must also handle an empty file\"")]
    Reject {
        id: TaskId,
        /// What has to change; `-` reads stdin
        #[arg(required = true)]
        reason: Vec<String>,
    },
    /// Add the tasks of a checklist, a JSON array, or a plan of spec-kit, Kiro, Taskmaster or beads, all or none
    #[command(
        after_help = "Examples:\n  team-lead task import TODO.md\n  team-lead task import --dry-run specs/001-login/tasks.md"
    )]
    Import(super::import::Import),
}

#[derive(clap::Args)]
pub struct Note {
    /// Why, for its owner and whoever comes next
    #[arg(long, alias = "reason")]
    note: Option<String>,
}

impl Note {
    fn add_to(&self, task: &mut Task) {
        if let Some(note) = &self.note {
            task.add_note(&format!("The user: {note}"));
        }
    }
}

#[derive(Default, PartialEq, clap::Args)]
pub struct Fields {
    /// All that its owner needs to know; `-` reads stdin
    #[arg(long, allow_hyphen_values = true)]
    description: Option<String>,
    /// The tasks that it waits for, such as 1,2
    #[arg(long, value_name = "IDS")]
    after: Vec<String>,
    /// Reserve it for a member or a role; whoever holds it keeps it until it is released
    #[arg(long = "for", value_name = "NAME_OR_ROLE")]
    assignee: Option<String>,
    /// A command that must succeed for it to be completed
    #[arg(long, value_name = "CMD")]
    check: Option<String>,
}

impl Fields {
    /// Reads stdin, which must not happen under the board's lock.
    fn read(mut self, team: &Team) -> Result<Self> {
        if self.description.as_deref() == Some("-") {
            self.description = Some(super::input::read_text(&["-".into()])?);
        }
        let roster = Roster::read(team)?;
        let is_unknown = |assignee: &&str| {
            !assignee.is_empty()
                && !roster.members.is_empty()
                && !roster.members.iter().any(|entry| entry.answers_to(assignee))
        };
        if let Some(assignee) = self.assignee.as_deref().filter(is_unknown) {
            let known = roster.members.iter().flat_map(|entry| [entry.name.as_str(), &entry.role]);
            text::warn(format_args!(
                "note: no teammate has the name or role '{assignee}' yet, so the task waits.{}",
                text::suggestion(assignee, known)
            ));
        }
        Ok(self)
    }

    fn apply(self, task: &mut Task) -> Result<()> {
        if !self.after.is_empty() {
            let ids = self.after.iter().flat_map(|list| list.split([',', ' '])).filter(|id| !id.is_empty());
            task.blocked_by = ids.map(str::parse).collect::<Result<_, _>>().map_err(invalid)?;
        }
        if let Some(description) = self.description {
            task.description = description;
        }
        if let Some(assignee) = self.assignee {
            task.assignee = unless_blank(assignee);
        }
        if let Some(check) = self.check {
            task.check = unless_blank(check);
        }
        Ok(())
    }
}

impl TaskVerb {
    pub async fn run(self, team: &Team) -> Result<()> {
        let user = Name::user();
        let change = |id, edit: &mut dyn FnMut(&mut Task) -> Result<()>| {
            Task::read(team, id)?;
            Roster::create(team)?;
            let task = tasks::change(team, &user, &ActionId::random(), id, edit)?;
            output::say(format_args!("Updated task {id}; it is {}.", task.status))
        };
        board::recover(team)?;
        match self {
            Self::Add { subject, fields } => {
                let mut task = Task { subject, ..Task::default() };
                fields.read(team)?.apply(&mut task)?;
                task.encode()?;
                Roster::create(team)?;
                output::say(tasks::create(team, &user, task, Attempt::First)?.id.0)
            }
            Self::List(format) => list(team, format),
            Self::Show { id, format } => show(team, &Archives::of(team).task(id)?, format).await,
            Self::Reject { id, reason } => reject(team, id, &super::input::read_text(&reason)?).await,
            Self::Edit { id, subject: None, status: None, note: Note { note: None }, fields }
                if fields == Fields::default() =>
            {
                Err(invalid(format!(
                    "say what to change, such as --description, or edit {}",
                    id.path(team).display()
                )))
            }
            Self::Edit { id, mut subject, status, note, fields } => {
                let mut fields = fields.read(team)?;
                change(id, &mut |task| {
                    if let Some(subject) = subject.take() {
                        task.subject = subject;
                    }
                    std::mem::take(&mut fields).apply(task)?;
                    if let Some(status) = status {
                        set_status(task, status)?;
                    }
                    note.add_to(task);
                    Ok(())
                })
            }
            Self::Done { id, mut result } => change(id, &mut |task| {
                if task.status != TaskStatus::Completed
                    && team.worktrees_dir().exists()
                    && (task.owner.is_some() || !task.notes.is_empty())
                {
                    text::warn(format_args!(
                        "note: this lands nothing. What was done for {id} stays on the branch {}",
                        Branches::of(team.name()).task(id.0)
                    ));
                }
                task.result = result.take().or(task.result.take());
                set_status(task, TaskStatus::Completed)
            }),
            Self::Release { id, note } => change(id, &mut |task| {
                set_status(task, TaskStatus::Pending)?;
                note.add_to(task);
                Ok(())
            }),
            Self::Cancel { id, note } => change(id, &mut |task| {
                set_status(task, TaskStatus::Cancelled)?;
                note.add_to(task);
                Ok(())
            }),
            Self::Import(import) => import.run(team),
        }
    }
}

pub async fn reject(team: &Team, id: TaskId, reason: &str) -> Result<()> {
    let to = match rework::reject(team, id, reason).await? {
        Some(author)
            if Roster::read(team)?.find(&author).is_some_and(|entry| entry.want == Want::Stopped) =>
        {
            format!("{author}, who is stopped until `{TEAM_LEAD} restart {author}`")
        }
        Some(author) => author.to_string(),
        None => "the board, since its author has left the team".into(),
    };
    output::say(format_args!("Sent task {id} back to {to}.{}", how_to_go_on(team)))
}

/// Empty if a lead runs.
pub fn how_to_go_on(team: &Team) -> String {
    if lead::is_running(team) {
        String::new()
    } else {
        format!(" No lead is running: to go on, run `{TEAM_LEAD} run`.")
    }
}

fn set_status(task: &mut Task, status: TaskStatus) -> Result<()> {
    match status {
        TaskStatus::Pending if task.can_be_reopened() => task.reopen("The user put it back on the board."),
        _ if task.status == status => {}
        TaskStatus::InProgress => {
            return Err(invalid(
                "a task is in progress once a member claims it. Use --for to say who should",
            ));
        }
        TaskStatus::Cancelled if task.status == TaskStatus::Completed => {
            bail!("{} is completed already", task.id)
        }
        _ => {
            task.status = status;
            task.add_note(&format!("The user marked it {status}."));
        }
    }
    Ok(())
}

fn as_json(task: &Task, is_ready: bool) -> Value {
    let mut value = json!(task);
    value["ready"] = is_ready.into();
    value
}

fn list(team: &Team, format: Format) -> Result<()> {
    let view = BoardView::read(team)?;
    let tasks: Vec<Task> = view.summaries().filter_map(|(id, _)| Task::read(team, id).ok()).collect();
    view.problems.values().for_each(text::warn);
    for task in tasks.iter().filter(|task| task.status == TaskStatus::Pending) {
        for missing in task.blocked_by.iter().filter(|id| view.status(**id).is_none()) {
            text::warn(format_args!(
                "{}: it waits for {missing}, which does not exist. `task edit {} --after` changes that",
                task.id.path(team).display(),
                task.id.0
            ));
        }
    }
    match (format.json, tasks.is_empty()) {
        (true, _) => {
            output::json(&tasks.iter().map(|task| as_json(task, view.is_ready(task.id))).collect::<Vec<_>>())
        }
        (false, true) => output::say(format!("There are no tasks. `{TEAM_LEAD} task add SUBJECT` adds one.")),
        (false, false) => output::lines(&listing::board(&tasks, &view, output::look().columns)),
    }
}

async fn show(team: &Team, task: &Task, format: Format) -> Result<()> {
    let blockers = tasks::blockers_on_disk(team, task);
    let changes = ChangeReader::open(team).await;
    let commits = changes.commits(task).await?;
    let size =
        changes.patch(task).await.ok().filter(|patch| !patch.is_empty()).map(|patch| PatchSize::of(&patch));
    let cost = Breakdown::between(team, 0, u64::MAX)?.tasks.remove(&task.id);
    if format.json {
        let mut value = as_json(task, task.status == TaskStatus::Pending && blockers.is_empty());
        value["commit"] = json!(commits.last());
        value["size"] = json!(
            size.map(|size| json!({"files": size.0.len(), "added": size.added(), "removed": size.removed()}))
        );
        value["cost"] = json!(cost);
        value["seconds"] = json!(task.duration().map(|duration| duration.as_secs_f64()));
        return output::json(&value);
    }
    let fields = [
        ("Status", task.status.to_string()),
        ("Owner", text::join(&task.owner, "")),
        ("For", text::join(&task.assignee, "")),
        ("After", text::join(&task.blocked_by, ", ")),
        ("Blocked by", if task.status == TaskStatus::Pending { blockers.join(", ") } else { String::new() }),
        ("Check", text::join(&task.check, "")),
        ("Result", text::join(&task.result, "")),
        ("Files", text::join(task.files.iter().map(|path| path.display()), ", ")),
        ("Commit", text::join(commits.iter().map(|commit| format!("{commit:.12}")), ", ")),
        ("Size", text::join(size, "")),
        ("Cost", text::join(cost.map(|cost| cost.price_in_full()), "")),
        ("Time", text::join(task.duration().map(text::span), "")),
        ("Accepted by", text::join(&task.accepted_by, "")),
    ];
    let fields =
        output::fields(fields.into_iter().chain(task.notes.iter().map(|note| ("Note", note.clone()))));
    output::say(format!("{} {}\n{fields}\n\n{}", task.id, task.subject, task.description).trim_end())
}
