//! The member's side of the task board.

use anyhow::Result;

use super::Member;
use crate::config::Boss;
use crate::store::journal::Effect;
use crate::store::task::{Task, TaskId};
use crate::team::asking;

impl Member {
    /// The task that the member was told it holds, if the board agrees. A file that is being
    /// edited, and cannot be read just now, takes nothing away.
    pub fn held_task(&self) -> Option<TaskId> {
        let id = self.state().task_id()?;
        match Task::find(&self.team, id) {
            Ok(Some(task)) if task.is_held_by(self.name()) => Some(id),
            Ok(_) => None,
            Err(_) => Some(id),
        }
    }

    /// What follows from a claim. An approved plan was for other work, so it lapses.
    pub fn take_up(&self, task: &Task) -> Result<Effect> {
        asking::lapse(&self.team, self.name())?;
        Ok(Effect::Claim { task: task.id, boss: task.on_behalf_of })
    }

    /// Whose work the tasks and mail that it writes are for.
    pub fn on_behalf_of(&self) -> Boss {
        if self.name().is_lead() { Boss::Lead } else { self.state().protocol.boss }
    }
}
