//! Telling a task's owner what others have done to it. The task's file is the source, so an edit by hand counts too.

use anyhow::Result;

use super::Agent;
use super::runner::TurnRunner;
use crate::config::WorkspaceMode;
use crate::prompt::{self, Prompt};
use crate::store::brief::Brief;
use crate::store::journal::{Effect, HeldTask, Record, TurnEnd};
use crate::store::task::{Task, TaskStatus};

impl<R: TurnRunner> Agent<'_, R> {
    /// Says whether there was any news. A change opens a turn, and a loss may end one.
    pub(super) async fn tell_task_news(&self) -> Result<bool> {
        let member = self.member;
        let Some(held) = member.state().protocol.task.clone() else { return Ok(false) };
        // A file that is being edited, and cannot be read just now, is no news.
        let Ok(found) = Task::find(&member.team, held.id) else { return Ok(false) };
        let Some(task) = found.as_ref().filter(|task| task.is_held_by(member.name())) else {
            return self.let_go(&held, found.as_ref()).await.map(|()| true);
        };
        let now = Brief::of(task);
        if held.brief.is_none() {
            member.record(&Record::note([Effect::Rebrief(now)])).await?;
        }
        let Some(told) = held.brief.filter(|told| *told != now) else { return Ok(false) };
        let text = prompt::task_changed(task, told, member.max_mail_bytes());
        self.runner.tell(Prompt::reminder(text), vec![Effect::Wake, Effect::Rebrief(now)]).await?;
        Ok(true)
    }

    /// The board no longer gives the member its task: it was stopped, or somebody took it away.
    pub(super) async fn let_go(&self, held: &HeldTask, task: Option<&Task>) -> Result<()> {
        let member = self.member;
        let touched = match task {
            Some(task) => member.unless_stopped(member.touched_files(task)).await?,
            None => held.files.iter().cloned().collect(),
        };
        let has_to_tidy = member.settings.workspace == WorkspaceMode::Shared
            && !touched.is_empty()
            && task.is_some_and(|task| task.status == TaskStatus::Cancelled);
        let mut effects = if has_to_tidy { vec![Effect::Wake, Effect::Drop] } else { vec![Effect::Drop] };
        if member.state().conversation.turn.as_ref().is_some_and(|turn| !turn.for_mail && !has_to_tidy) {
            effects.push(Effect::End(TurnEnd::Abandoned));
        }
        self.runner.tell(Prompt::reminder(prompt::task_lost(member, held.id, task, &touched)), effects).await
    }
}
