//! A task as its owner is shown it, with what its dependencies left for it.

use crate::store::Team;
use crate::store::task::Task;
use crate::text::{self, unless_blank};

pub fn task(team: &Team, task: &Task, max_bytes: usize) -> String {
    let mut lines = vec![format!("Task {}: {}", task.id, task.subject)];
    lines.extend(unless_blank(task.description.clone()));
    lines.extend(task.check.as_ref().map(|check| format!("Check: {check}")));
    lines.extend(task.notes.iter().map(|note| format!("Note: {note}")));
    lines.extend(task.blocked_by.iter().take(50).filter_map(|id| Task::read(team, *id).ok()).map(builds_on));
    let whole = lines.join("\n");
    if whole.len() <= max_bytes {
        return whole;
    }
    format!("{}\nThe whole task is in {}", text::clip(&whole, max_bytes), task.id.path(team).display())
}

fn builds_on(done: Task) -> String {
    let mut line = format!("Builds on {} ({})", done.id, text::one_line(&done.subject, 100));
    if let Some(result) = &done.result {
        line += &format!(": {}", text::clip(result, 4000));
    }
    if !done.files.is_empty() {
        line += &format!(
            " [changed {}]",
            text::join(done.files.iter().take(30).map(|path| path.display()), ", ")
        );
    }
    line
}
