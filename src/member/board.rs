//! The member's side of the task board.

use anyhow::Result;

use super::Member;
use crate::config::Boss;
use crate::store::brief::Brief;
use crate::store::journal::Effect;
use crate::store::ready_list::Listed;
use crate::store::task::{Task, TaskId};
use crate::team::handout::ListedBoard;
use crate::team::next_step::Board;
use crate::team::{asking, tasks};

impl Member {
    /// The task that the member was told it holds, if the board agrees. A file that is being
    /// edited, and cannot be read just now, takes nothing away.
    pub fn held_task(&self) -> Option<TaskId> {
        let id = self.state().task_id()?;
        ListedBoard(&self.team).is_still_held_by(self.name(), id).then_some(id)
    }

    /// The task that it was told it holds, if the board says otherwise.
    pub fn lost_task(&self) -> Option<TaskId> {
        self.state().task_id().filter(|_| self.held_task().is_none())
    }

    pub fn has_task_news(&self) -> bool {
        ListedBoard(&self.team).has_news_for(self.name(), &self.state())
    }

    /// Claims the first task that the ready lists have for it, unless others are quicker.
    pub fn claim_next(&self, listed: &Listed) -> Result<Option<Task>> {
        let task = tasks::claim_first(&self.team, &self.entry, listed)?;
        // The claim rides on the next sync.
        self.unsynced_claim.set(task.as_ref().map(|task| task.id));
        Ok(task)
    }

    /// What follows from a claim. An approved plan was for other work, so it lapses.
    pub fn take_up(&self, task: &Task) -> Result<Effect> {
        // The lead's is for the whole goal.
        if !self.name().is_lead() {
            asking::lapse(&self.team, self.name())?;
        }
        self.snapshot_in_background(format!("task {} starts", task.id));
        Ok(Effect::Claim { task: task.id, boss: task.on_behalf_of, brief: Some(Brief::of(task)) })
    }

    /// Whose work the tasks and mail that it writes are for.
    pub fn on_behalf_of(&self) -> Boss {
        if self.name().is_lead() { Boss::Lead } else { self.state().protocol.boss }
    }
}
