//! A task as its owner is shown it, with what surrounds it, and the news when it changes.

use std::path::PathBuf;

use crate::config::{Boss, Name, WorkspaceMode};
use crate::member::Member;
use crate::member::changes::list_files;
use crate::store::brief::Brief;
use crate::store::journal::{Effect, Journal};
use crate::store::ready_list::Listed;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::text::{self, Digest, unless_blank};

const MAX_NEIGHBOURS: usize = 8;

/// With what its dependencies left for it.
pub async fn task(member: &Member, task: &Task, max_bytes: usize) -> String {
    let mut lines = vec![format!("Task {}: {}", task.id, task.subject)];
    lines.extend(unless_blank(task.description.clone()));
    lines.extend(task.check.as_ref().map(|check| format!("Check: {check}")));
    lines.extend(task.notes.iter().map(|note| format!("Note: {note}")));
    for done in task.blocked_by.iter().take(50).filter_map(|id| Task::read(&member.team, *id).ok()) {
        lines.push(builds_on(&done, member.commit_of(&done).await));
    }
    let whole = lines.join("\n");
    if whole.len() <= max_bytes {
        return whole;
    }
    format!(
        "{}\nThe whole task is in {}",
        text::clip(&whole, max_bytes),
        task.id.path(&member.team).display()
    )
}

/// Also says who holds what, and the user's goal unless this conversation has it. Returns the effects of the claim.
pub async fn claimed(
    member: &Member,
    claimed: &Task,
    listed: &Listed,
    max_bytes: usize,
) -> anyhow::Result<(String, Vec<Effect>)> {
    let mut effects = vec![member.take_up(claimed)?];
    let goal = (claimed.on_behalf_of == Boss::Lead && !member.name().is_lead())
        .then(|| goal(member, max_bytes / 3))
        .flatten();
    let goal = goal.filter(|goal| member.state().conversation.told_goal != Some(Digest::of(goal)));
    effects.extend(goal.as_ref().map(|goal| Effect::HearGoal(Digest::of(goal))));

    // The lists lag, so the tasks just before this one may have been taken too.
    let just_before =
        listed.ready.iter().flat_map(|ids| ids.iter().rev().filter(|id| **id < claimed.id).take(3));
    let mut ids: Vec<TaskId> =
        listed.held_by_others.iter().take(MAX_NEIGHBOURS).chain(just_before).copied().collect();
    ids.sort_unstable();
    ids.dedup();
    let describe = |other: Task| {
        let owner =
            other.owner.as_ref().filter(|owner| *owner != member.name() && other.is_held_by(owner))?;
        Some(format!("{owner} holds {} ({})", other.id, text::one_line(&other.subject, 80)))
    };
    let holders = text::join(ids.iter().filter_map(|id| describe(Task::read(&member.team, *id).ok()?)), "; ");
    let more = if listed.held_by_others.len() > MAX_NEIGHBOURS { "; task_list has more" } else { "" };

    let room = max_bytes - goal.as_ref().map_or(0, String::len).min(max_bytes / 2);
    let holders = unless_blank(holders).map(|holders| format!("Meanwhile: {holders}{more}."));
    let parts = [task(member, claimed, room).await].into_iter().chain(holders).chain(goal);
    Ok((text::join(parts, "\n"), effects))
}

/// What the user asked of the lead, word for word.
pub fn goal(member: &Member, max_bytes: usize) -> Option<String> {
    let leads = Journal::open(member.team.journal(&Name::lead())).ok()?;
    let conversation = &leads.state().conversation;
    let goal = instruction(member, &leads, conversation.goal_at, max_bytes)?;
    let later = conversation.users_mail_at.iter().filter(|at| Some(**at) > conversation.goal_at);
    let later = later.filter_map(|at| instruction(member, &leads, Some(*at), max_bytes / 6));
    let later: String = later.map(|words| format!("\nThen the user told the lead: {words}")).collect();
    Some(format!("The user's goal for the whole team: {goal}{later}"))
}

/// What the lead or the user wrote, in the mail at that place of a journal.
pub fn instruction(member: &Member, journal: &Journal, at: Option<u64>, max_bytes: usize) -> Option<String> {
    let record = journal.entry_at(at?).ok()?.event;
    let messages = record.deliveries().flat_map(|delivery| &delivery.messages);
    let orders = messages.filter(|message| message.boss().is_some() && message.is_text());
    let orders = text::join(orders.map(|message| &message.content), "\n");
    Some(text::clip(&member.shell.keys.redact(&orders), max_bytes).into_owned())
}

fn builds_on(done: &Task, commit: Option<String>) -> String {
    let mut line = format!("Builds on {} ({})", done.id, text::one_line(&done.subject, 100));
    line.extend(done.owner.as_ref().map(|author| format!(" by {author}")));
    line.extend(commit.map(|commit| format!(", commit {commit:.12}")));
    line.extend(done.result.as_ref().map(|result| format!(": {}", text::clip(result, 4000))));
    if !done.files.is_empty() {
        line += &format!(" [changed {}]", list_files(&done.files));
    }
    line
}

pub fn task_changed(task: &Task, told: Brief, max_bytes: usize) -> String {
    let field = |(name, value): (_, String)| match unless_blank(value) {
        Some(value) => format!("Its {name} is now: {value}"),
        None => format!("It has no {name} now."),
    };
    let notes = told.new_notes(task).iter().map(|note| format!("Note: {note}"));
    let news = text::join(notes.chain(told.changed_fields(task).map(field)), "\n");
    format!("Your task {} was changed.\n{}", task.id, text::clip(&news, max_bytes))
}

/// `task` is `None` if its file is gone.
pub fn task_lost(member: &Member, id: TaskId, task: Option<&Task>, touched: &[PathBuf]) -> String {
    let mut lines = vec![format!("Task {id} is no longer yours. Do no more on it.")];
    let told = member.state().protocol.task.as_ref().and_then(|held| held.brief).unwrap_or_default();
    if let Some(task) = task {
        lines.push(format!("It is {}. {}", task.status, told.new_notes(task).join("\n")).trim_end().into());
    }
    let is_cancelled = task.is_none_or(|task| task.status == TaskStatus::Cancelled);
    let fate = match member.settings.workspace {
        _ if touched.is_empty() => return lines.join("\n"),
        WorkspaceMode::Worktree => "They stay on the task's branch, and do not land from you.",
        WorkspaceMode::Shared if is_cancelled => {
            "Undo your changes in them if they are not wanted, or say that they stay."
        }
        WorkspaceMode::Shared => "Leave them as they are.",
    };
    lines.push(format!("You had changed: {}. {fate}", list_files(touched)));
    lines.join("\n")
}
