//! Tools for the board.

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{ClientCall, ClientTool};
use super::completion::CompleteTask;
use super::{Invocation, Reach, Tool, mail};
use crate::config::{Boss, Name};
use crate::prompt;
use crate::store::Team;
use crate::store::brief::Brief;
use crate::store::inbox::Attempt;
use crate::store::journal::{Effect, PendingCalls};
use crate::store::roster::Roster;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::team::board_view::BoardView;
use crate::team::changes::ChangeReader;
use crate::team::{exit, handout, tasks};
use crate::text::unless_blank;

/// Put a task on the board. An idle teammate claims it as soon as its dependencies are completed.
#[derive(Deserialize, JsonSchema)]
pub struct TaskCreate {
    subject: String,
    /// All that its owner needs: which files, what to build, what counts as done
    #[serde(default)]
    description: String,
    /// Ids of tasks to wait for. -1 is the task created just before in this reply, -2 the one before that
    #[serde(default, rename = "blockedBy")]
    #[schemars(with = "Vec<i64>")]
    blocked_by: Vec<Dependency>,
    /// Reserve it for this name or role
    assignee: Option<String>,
    /// Shell command that must succeed for it to be completed
    check: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a task's id")]
enum Dependency {
    Id(TaskId),
    /// Counts back among the tasks that this reply has created.
    Relative(i64),
    /// Of one of those.
    Subject(String),
}

impl Dependency {
    fn resolve(&self, team: &Team, calls: &PendingCalls) -> Result<TaskId> {
        let mut created = calls.created.iter().rev().copied();
        let found = match self {
            Self::Id(id) => return Ok(*id),
            Self::Relative(_) if calls.has_error => {
                bail!("an earlier call of this reply failed, so counting back is in doubt. Use ids")
            }
            Self::Relative(back) => back
                .checked_add(1)
                .filter(|back| *back <= 0)
                .and_then(|back| created.nth(back.unsigned_abs() as usize)),
            Self::Subject(subject) => {
                created.find(|id| Task::read(team, *id).is_ok_and(|task| task.subject == *subject))
            }
        };
        found.context("blockedBy names no task that this reply has created before")
    }
}

impl Tool for TaskCreate {
    const NAME: &str = "task_create";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let member = call.member;
        // Under review the giver's edits cannot land, and this may be the task that is to carry them.
        let note =
            if member.settings.review.is_some() { String::new() } else { call.share_own_work().await? };
        let calls = member.state().conversation.calls.clone().unwrap_or_default();
        let (on_behalf_of, create_id) = (member.on_behalf_of(), Some(call.id.clone()));
        let task = Task { on_behalf_of, create_id, ..self.task(&member.team, &calls)? };
        let task = tasks::create(&member.team, member.name(), task, call.attempt)?;
        call.effect(Effect::CreateTask(task.id));
        Ok(format!("Created task {}.{note}", task.id))
    }
}

impl ClientTool for TaskCreate {
    async fn run_for_client(self, call: &ClientCall<'_>) -> Result<String> {
        check_not_for_client(self.assignee.as_deref())?;
        let task = Task { on_behalf_of: Boss::User, ..self.task(call.team, &PendingCalls::default())? };
        Ok(format!("Created task {}.", tasks::create(call.team, &Name::user(), task, Attempt::First)?.id))
    }
}

fn check_not_for_client(assignee: Option<&str>) -> Result<()> {
    let is_lead = assignee.is_some_and(|assignee| assignee.trim().eq_ignore_ascii_case("lead"));
    ensure!(!is_lead, "you are the lead, and take no tasks. Name a teammate");
    Ok(())
}

impl TaskCreate {
    fn task(self, team: &Team, calls: &PendingCalls) -> Result<Task> {
        let Self { subject, description, blocked_by, assignee, check } = self;
        let (assignee, check) = (assignee.and_then(unless_blank), check.and_then(unless_blank));
        let blocked_by =
            blocked_by.iter().map(|dependency| dependency.resolve(team, calls)).collect::<Result<_>>()?;
        Ok(Task { subject, description, blocked_by, assignee, check, ..Task::default() })
    }
}

impl Invocation<'_> {
    /// A member is not told of its own changes to its task, unless it has yet to hear of others'.
    pub(super) fn change_task(&self, id: TaskId, edit: impl FnOnce(&mut Task) -> Result<()>) -> Result<Task> {
        let member = self.member;
        let told =
            member.state().protocol.task.as_ref().filter(|held| held.id == id).and_then(|held| held.brief);
        let mut was_known = false;
        let task = tasks::change(&member.team, member.name(), &self.id, id, |task| {
            was_known = told == Some(Brief::of(task));
            edit(task)
        })?;
        if was_known {
            self.effect(Effect::Rebrief(Brief::of(&task)));
        }
        Ok(task)
    }

    /// Work that is handed out usually builds on the giver's own edits, so those land first.
    pub(super) async fn share_own_work(&self) -> Result<String> {
        let why = match self.member.land_own_work(&self.id, "").await? {
            Ok(()) => return Ok(String::new()),
            Err(not_landed) => not_landed
                .reason()
                .unwrap_or_else(|| "mail came first. They land when you end your turn.".into()),
        };
        Ok(format!(" Your own edits have not landed, so others cannot see them yet: {why}"))
    }
}

/// List the tasks: [ ] pending, [>] in progress, [x] completed, [!] failed, [-] cancelled.
#[derive(Deserialize, JsonSchema)]
pub struct TaskList {}

impl Tool for TaskList {
    const NAME: &str = "task_list";
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        Self::list(&call.member.team)
    }
}

impl ClientTool for TaskList {
    async fn run_for_client(self, call: &ClientCall<'_>) -> Result<String> {
        Self::list(call.team)
    }
}

impl TaskList {
    fn list(team: &Team) -> Result<String> {
        let view = BoardView::read(team)?;
        let tasks =
            view.summaries().filter_map(|(id, _)| Task::read(team, id).ok()).map(|task| view.line(&task));
        let lines: Vec<String> = tasks.chain(view.problems.values().cloned()).collect();
        Ok(if lines.is_empty() { "The board is empty.".into() } else { lines.join("\n") })
    }
}

/// Show one task in full.
#[derive(Deserialize, JsonSchema)]
pub struct TaskGet {
    task_id: TaskId,
    /// Also show what it changed
    #[serde(default)]
    diff: bool,
}

impl Tool for TaskGet {
    const NAME: &str = "task_get";
    const REACH: Reach = Reach::Own;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let task = Task::read(&call.member.team, self.task_id)?;
        let diff = if self.diff { format!("\n{}", call.member.diff_of(&task).await?) } else { String::new() };
        Ok(Self::show(task)? + &diff)
    }
}

impl ClientTool for TaskGet {
    async fn run_for_client(self, call: &ClientCall<'_>) -> Result<String> {
        let task = Task::read(call.team, self.task_id)?;
        let patch =
            if self.diff { ChangeReader::open(call.team).await.patch(&task).await? } else { Vec::new() };
        Ok(format!("{}\n{}", Self::show(task)?, String::from_utf8_lossy(&patch)))
    }
}

impl TaskGet {
    fn show(task: Task) -> Result<String> {
        let shown = Task {
            create_id: None,
            work_id: None,
            change_ids: Default::default(),
            claimed_at: None,
            completed_at: None,
            ..task
        };
        Ok(serde_json::to_string_pretty(&shown)?)
    }
}

/// Change a task; its owner is told. Status pending releases or reopens it; failed gives up on it.
#[derive(Deserialize, JsonSchema)]
pub struct TaskUpdate {
    task_id: TaskId,
    #[schemars(with = "Option<String>", extend("enum" = ["pending", "failed", "cancelled"]))]
    status: Option<TaskStatus>,
    subject: Option<String>,
    description: Option<String>,
    #[serde(rename = "blockedBy", alias = "blocked_by")]
    blocked_by: Option<Vec<TaskId>>,
    #[serde(default, rename = "addBlockedBy", alias = "add_blocked_by")]
    #[schemars(skip)]
    add_blocked_by: Vec<TaskId>,
    #[serde(alias = "owner")]
    assignee: Option<String>,
    check: Option<String>,
    /// Why, for its owner and whoever comes next
    note: Option<String>,
}

impl Tool for TaskUpdate {
    const NAME: &str = "task_update";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let (member, task_id) = (call.member, self.task_id);
        if let Some(status @ (TaskStatus::Completed | TaskStatus::InProgress)) = self.status {
            let edited = self.edited_fields(&Task::read(&member.team, task_id)?, member.name());
            ensure!(
                edited.is_empty(),
                "nothing was changed. Set {} in one call, and the status {status} in the next",
                edited.join(", ")
            );
        }
        // No way around the checks, or around one task at a time.
        match self.status {
            Some(TaskStatus::Completed) => {
                return CompleteTask { task_id, result: self.note, wait_for: None }.run(call).await;
            }
            Some(TaskStatus::InProgress) => {
                let has_note = self.note.and_then(unless_blank).is_some();
                let remark = if has_note { "\nYour note was not kept. Send it with no status." } else { "" };
                return Ok(ClaimTask { task_id }.run(call).await? + remark);
            }
            _ => {}
        }
        let task = call.change_task(task_id, |task| {
            if task.change_ids.get(member.name()) == Some(&call.id) {
                return Ok(());
            }
            let progress = || exit::progress(&member.journal.borrow(), task_id, false);
            self.apply(&member.team, member.name(), progress, task)?;
            task.change_ids.insert(member.name().clone(), call.id.clone());
            Ok(())
        })?;
        if member.state().task_id() == Some(task_id) && !task.is_held_by(member.name()) {
            call.effect(Effect::Drop);
        }
        Ok(format!("Updated task {task_id}; it is {}.", task.status))
    }
}

impl ClientTool for TaskUpdate {
    async fn run_for_client(self, call: &ClientCall<'_>) -> Result<String> {
        let (id, me) = (self.task_id, Name::user());
        ensure!(
            !matches!(self.status, Some(TaskStatus::Completed | TaskStatus::InProgress)),
            "only a teammate takes or completes a task, so that its checks run"
        );
        check_not_for_client(self.assignee.as_deref())?;
        let task = tasks::change(call.team, &me, &call.id, id, |task| {
            // To take the task away is the lead's right. Any other change would pass for the answer.
            let keeps_it = self.status.is_none() && task.status == TaskStatus::InProgress;
            if let Some(owner) = task.owner.as_ref().filter(|_| keeps_it) {
                mail::check_answers_no_question(call.team, Some(owner))?;
            }
            self.apply(call.team, &me, String::new, task)
        })?;
        Ok(format!("Updated task {id}; it is {}.", task.status))
    }
}

impl TaskUpdate {
    /// Some models fill in every argument, with blanks, with what the task has, or with themselves as its owner.
    fn edited_fields(&self, task: &Task, me: &Name) -> Vec<&'static str> {
        let differs = |new: &Option<String>, old: &str| {
            new.as_deref().is_some_and(|new| !["", old.trim()].contains(&new.trim()))
        };
        let assignee = task.assignee.as_deref().unwrap_or_default();
        let replaces_blockers =
            self.blocked_by.as_ref().is_some_and(|ids| !ids.is_empty() && *ids != task.blocked_by);
        let adds_blockers = self.add_blocked_by.iter().any(|id| !task.blocked_by.contains(id));
        let fields = [
            ("subject", differs(&self.subject, &task.subject)),
            ("description", differs(&self.description, &task.description)),
            ("blockedBy", replaces_blockers || adds_blockers),
            ("assignee", differs(&self.assignee, assignee) && differs(&self.assignee, me.as_str())),
            ("check", differs(&self.check, task.check.as_deref().unwrap_or_default())),
        ];
        fields.into_iter().filter(|(_, is_edited)| *is_edited).map(|(name, _)| name).collect()
    }

    /// `me` is the user for a client, who may do what the lead may.
    fn apply(self, team: &Team, me: &Name, progress: impl FnOnce() -> String, task: &mut Task) -> Result<()> {
        let (before, id, leads) = (task.clone(), task.id, me.is_lead() || me.is_user());
        // A client's tasks cannot be told from the person's, whose checks it must not weaken.
        let is_creator = task.creator.as_ref() == Some(me) && !me.is_user();
        let is_open_to_all = task.status == TaskStatus::Pending && self.status.is_none();
        ensure!(
            leads || is_creator || task.is_held_by(me) || is_open_to_all,
            "{id} is not yours to change; ask the lead"
        );
        if let Some(check) = self.check.map(unless_blank).filter(|check| *check != task.check) {
            let is_users = task.creator.as_ref().is_none_or(Name::is_user);
            ensure!(
                is_creator || (leads && (!is_users || task.check.is_none())),
                "only {} can change its check",
                if me.is_user() { "a person".into() } else { format!("the creator of {id}") }
            );
            task.check = check;
        }
        if let Some(subject) = self.subject {
            task.subject = subject;
        }
        if let Some(description) = self.description {
            task.description = description;
        }
        if let Some(assignee) = self.assignee {
            task.assignee = unless_blank(assignee);
        }
        if let Some(blocked_by) = self.blocked_by {
            task.blocked_by = blocked_by;
        }
        task.blocked_by.extend(self.add_blocked_by);

        let note = self.note.unwrap_or_default();
        let is_released = self.status == Some(TaskStatus::Pending);
        ensure!(
            !is_released || task.releases < tasks::MAX_RELEASES,
            "{id} has been released {} times, so only the user can reopen it. Say what is in its way",
            task.releases
        );
        if is_released && leads {
            task.released_by.clear();
        }
        match self.status.filter(|status| *status != task.status) {
            Some(TaskStatus::Pending) if task.is_held_by(me) && !me.is_lead() => {
                let note = format!("{me} released it. {note}\n{}", progress());
                let is_blocked = !tasks::blockers_on_disk(team, task).is_empty();
                tasks::give_back(task, me, &note, &Roster::read(team)?, is_blocked);
            }
            Some(TaskStatus::Pending) => task.release(&format!("{me} put it back on the board. {note}")),
            Some(TaskStatus::Failed) => task.fail(&format!("{me} gave up. {note}")),
            Some(status) => {
                task.status = status;
                task.add_note(&format!("{me} cancelled it. {note}"));
            }
            None if note.is_empty() => {}
            None => task.add_note(&format!("{me}: {note}")),
        }
        ensure!(*task != before, "that changes nothing in {id}");
        Ok(())
    }
}

/// Take a ready task. You can hold one at a time.
#[derive(Deserialize, JsonSchema)]
pub struct ClaimTask {
    task_id: TaskId,
}

impl Tool for ClaimTask {
    const NAME: &str = "claim_task";
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let (member, id) = (call.member, self.task_id);
        match member.held_task() {
            Some(held) if held == id => return Ok(format!("You hold task {id} already.")),
            Some(held) => bail!("you hold task {held}. Complete or release it before you claim another"),
            None => {}
        }
        let task = tasks::claim(&member.team, &member.entry, id)?;
        let listed = handout::listed_for(&member.team, member.name());
        let (text, effects) = prompt::claimed(member, &task, &listed, member.max_output_bytes()).await?;
        call.effects.borrow_mut().extend(effects);
        Ok(format!("Claimed. {text}"))
    }
}
