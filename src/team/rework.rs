//! The user's word on a completed task: accepting it, or sending it back to its author.

use anyhow::{Result, ensure};

use crate::config::{Boss, Name};
use crate::store::archived::Archives;
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::roster::Roster;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::{Team, inbox};
use crate::team::changes::ChangeReader;
use crate::team::{archive, tasks};
use crate::text;

/// `seen` is the task as the user was shown it.
pub fn accept(team: &Team, seen: &Task) -> Result<Task> {
    tasks::change(team, &Name::user(), &ActionId::random(), seen.id, |task| {
        ensure!(
            task.status == TaskStatus::Completed && task.completed_at == seen.completed_at,
            "{} has changed meanwhile; look at it again",
            seen.id
        );
        task.accepted_by = Some(Name::user());
        Ok(())
    })
}

/// What has landed stays. Returns who is to do the rework, if its author is still on the team.
pub async fn reject(team: &Team, id: TaskId, reason: &str) -> Result<Option<Name>> {
    let task = Archives::of(team).task(id)?;
    let check = |task: &Task| {
        ensure!(
            task.status == TaskStatus::Completed,
            "{id} is {}, and only a completed task can be sent back. `task edit --note` tells its owner",
            task.status
        );
        Ok(())
    };
    check(&task)?;
    let commits = ChangeReader::open(team).await.commits(&task).await?;
    let files = text::first_few(task.files.iter().map(|path| path.display().to_string()), 20, ", ");
    let landed = match commits.last() {
        _ if task.files.is_empty() => "It had changed no file.".into(),
        Some(commit) => format!(
            "Its work has landed already as commit {commit:.12} ({files}), and you start from there: change that, do not repeat it."
        ),
        None => format!("Its work is already in the files ({files}): change that, do not repeat it."),
    };
    let landed =
        format!("{landed} Its result was: {}", text::clip(task.result.as_deref().unwrap_or("none"), 800));
    let roster = Roster::read(team)?;
    let author = task.owner.clone().filter(|owner| roster.check_member(owner).is_ok());
    archive::bring_back(team, &task)?;
    let send_back = |task: &mut Task| {
        check(task)?;
        task.reopen(&landed);
        task.add_note(&format!("The user rejected it: {reason}"));
        task.commits.clone_from(&commits);
        task.owner.clone_from(&author);
        task.on_behalf_of = Boss::User;
        Ok(())
    };
    // The lead claims nothing by itself, and a note has a limit that a reason has not.
    let mail = || match &author {
        Some(author) if author.is_lead() || reason.len() > 1900 => {
            let content = format!("I reject task {id}, which is yours to claim again: {reason}");
            let message = Message {
                quiet: !author.is_lead(),
                ..Message::new(MessageKind::Message, &Name::user(), content)
            };
            inbox::send(team, author, &message, Attempt::First)
        }
        _ => Ok(()),
    };
    tasks::change_with(team, &Name::user(), &ActionId::random(), id, send_back, mail)?;
    Ok(author)
}
