//! What a task's owner has been told of it, small enough for a journal's state.

use serde::{Deserialize, Serialize};

use super::task::Task;
use crate::text::{self, Digest};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Brief {
    fields: [Digest; 5],
    last_note: Digest,
}

fn fields(task: &Task) -> [(&'static str, String); 5] {
    [
        ("subject", task.subject.clone()),
        ("description", task.description.clone()),
        ("check", text::join(&task.check, "")),
        ("blockedBy", text::join(&task.blocked_by, ", ")),
        ("assignee", text::join(&task.assignee, "")),
    ]
}

impl Brief {
    pub fn of(task: &Task) -> Self {
        let last_note = task.notes.last().map(Digest::of).unwrap_or_default();
        Self { fields: fields(task).map(|(_, value)| Digest::of(value)), last_note }
    }

    /// The name and the present value of each field that has changed since.
    pub fn changed_fields(&self, task: &Task) -> impl Iterator<Item = (&'static str, String)> {
        let differs = |((_, value), told): &((_, String), Digest)| Digest::of(value) != *told;
        fields(task).into_iter().zip(self.fields).filter(differs).map(|(field, _)| field)
    }

    pub fn new_notes<'a>(&self, task: &'a Task) -> &'a [String] {
        let known = task.notes.iter().rposition(|note| Digest::of(note) == self.last_note);
        &task.notes[known.map_or(0, |at| at + 1)..]
    }
}
