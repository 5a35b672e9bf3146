//! The formats that tasks are imported from: a Markdown checklist, or a JSON array.
//!
//! An error is worded to follow "FILE:", so it starts with a line number or with a space.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use anyhow::Result;
use anyhow::anyhow;
use anyhow::bail;
use anyhow::ensure;
use serde_json::Value;

use crate::config::Name;
use crate::store::task::Task;
use crate::store::task::TaskId;
use crate::store::task::TaskStatus;

const MAX_TASKS: usize = 100_000;

/// The tasks of a file, with the ids that they have there.
pub fn parse(text: &str) -> Result<Vec<Task>> {
    let tasks = if is_json(text) { from_json(text)? } else { from_checklist(text)? };
    ensure!(
        (1..=MAX_TASKS).contains(&tasks.len()),
        " it has {} tasks, and may have 1 to {MAX_TASKS}, each a line such as `- [ ] write the parser`",
        tasks.len()
    );
    Ok(tasks)
}

/// A checklist may start with `[` too.
fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    match text.strip_prefix('[') {
        Some(rest) => rest.trim_start().starts_with(['{', '"']) || rest.trim() == "]",
        None => text.starts_with('{'),
    }
}

/// A nested box is a task that its parent waits for. Other nested text is description.
fn from_checklist(text: &str) -> Result<Vec<Task>> {
    let mut tasks: Vec<Task> = Vec::new();
    // The indent and the index of each task that the current line may be nested in.
    let mut open: Vec<(usize, usize)> = Vec::new();
    let mut in_code = false;
    let mut in_comment = false;
    let mut has_boxes = false;
    let mut first_bare_line = None;
    for (line, number) in text.lines().zip(1..) {
        let content = line.trim();
        let indent = line[..line.len() - line.trim_start().len()].replace('\t', "    ").chars().count();
        if content.starts_with("```") || content.starts_with("~~~") {
            in_code = !in_code;
        }
        if !in_code && content.starts_with("<!--") {
            in_comment = true;
        }
        if in_comment {
            in_comment = !content.contains("-->");
            continue;
        }
        if !content.is_empty() {
            open.retain(|(parent_indent, _)| *parent_indent < indent);
        }
        let parent = open.last().map(|(_, index)| *index);
        let item = if in_code {
            None
        } else {
            list_item(content.trim_start_matches(['>', ' '])).map_err(|error| anyhow!("{number}: {error}"))?
        };
        match (item, parent) {
            (Some((ticked, subject)), _) if ticked.is_some() || parent.is_none() => {
                ensure!(!subject.is_empty(), "{number}: this item has no text");
                if ticked.is_some() {
                    has_boxes = true;
                } else if first_bare_line.is_none() {
                    first_bare_line = Some(number);
                }
                let id = TaskId(tasks.len() as u32 + 1);
                let status = if ticked == Some(true) { TaskStatus::Completed } else { TaskStatus::Pending };
                if let Some(parent) = parent {
                    tasks[parent].blocked_by.push(id);
                }
                open.push((indent, tasks.len()));
                tasks.push(Task { id, subject: subject.to_owned(), status, ..Task::default() });
            }
            (_, Some(parent)) if !content.is_empty() => {
                let description = &mut tasks[parent].description;
                description.push_str(if description.is_empty() { "" } else { "\n" });
                description.push_str(content);
            }
            _ => {}
        }
    }
    if has_boxes && let Some(number) = first_bare_line {
        bail!(
            "{number}: this item has no box while others do, so it may be a task or a remark. Give it `[ ]`, or take its bullet away"
        );
    }
    Ok(tasks)
}

/// Whether its box is ticked, if it has one, and its text.
fn list_item(line: &str) -> Result<Option<(Option<bool>, &str)>> {
    let after_number = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let numbered = after_number.strip_prefix(['.', ')']).filter(|_| after_number.len() < line.len());
    let is_rule = line.len() >= 3 && line.chars().all(|c| matches!(c, '-' | '*' | ' '));
    let rest = line
        .strip_prefix(['-', '*', '+', '•', '–'])
        .or(numbered)
        .filter(|rest| rest.starts_with(|c: char| c.is_whitespace() || c == '[') && !is_rule);
    let text = rest.unwrap_or(line).trim_start();
    let boxed = text
        .strip_prefix('[')
        .and_then(|text| text.split_once(']'))
        .filter(|(mark, after)| mark.trim().chars().count() <= 1 && !after.starts_with(['(', ':']));
    Ok(match boxed.map(|(mark, text)| (mark.trim(), text.trim())) {
        Some(("", text)) => Some((Some(false), text)),
        Some(("x" | "X" | "✓" | "✔", text)) => Some((Some(true), text)),
        Some((mark, _)) if rest.is_some() => {
            bail!("`[{mark}]` is neither open nor ticked; use `[ ]` or `[x]`")
        }
        _ => rest.map(|_| (None, text)),
    })
}

fn from_json(text: &str) -> Result<Vec<Task>> {
    let items: Vec<Value> = serde_json::from_str(text)
        .map_err(|error| anyhow!("{}: not a JSON array of tasks: {error}", error.line()))?;
    let parse = |(item, number): (Value, usize)| {
        let mut task: Task = match item {
            Value::String(subject) => Task { subject, ..Task::default() },
            item => serde_json::from_value(item).map_err(|error| anyhow!(" item {number}: {error}"))?,
        };
        if task.other.get("done").or(task.other.get("completed")) == Some(&true.into()) {
            task.status = TaskStatus::Completed;
        }
        if let Some(key) = ["after", "depends_on", "dependsOn", "dependencies", "deps"]
            .into_iter()
            .find(|key| task.other.contains_key(*key))
        {
            bail!(" item {number}: \"{key}\" would be ignored; dependencies go in \"blockedBy\"");
        }
        task.encode().map_err(|error| anyhow!(" item {number}: {error}"))?;
        Ok(task)
    };
    items.into_iter().zip(1..).map(parse).collect()
}

/// Gives the tasks ids from `first` on. A dependency names an id in the file, else one on the board.
pub fn renumber(
    mut tasks: Vec<Task>,
    first: TaskId,
    is_on_board: impl Fn(TaskId) -> bool,
) -> Result<Vec<Task>> {
    let has_ids = tasks.iter().any(|task| task.id != TaskId(0));
    let mut new_ids = BTreeMap::new();
    for (task, index) in tasks.iter_mut().zip(0..) {
        let own = if has_ids { task.id } else { TaskId(index + 1) };
        let new = TaskId(first.0 + index);
        ensure!(
            own == TaskId(0) || new_ids.insert(own, new).is_none(),
            " item {}: the id {} is there twice",
            index + 1,
            own.0
        );
        task.id = new;
    }
    for (task, number) in tasks.iter_mut().zip(1..) {
        for dependency in &mut task.blocked_by {
            *dependency = match (new_ids.get(dependency), is_on_board(*dependency)) {
                (Some(_), true) if !has_ids => bail!(
                    " item {number}: {dependency} may mean an item of the file or a task on the board; give the items ids"
                ),
                (Some(new), _) => *new,
                (None, true) => *dependency,
                (None, false) => bail!(
                    " item {number}: it waits for {dependency}, which is neither in the file nor on the board"
                ),
            };
        }
        if task.status == TaskStatus::InProgress {
            task.status = TaskStatus::Pending;
            task.owner = None;
        }
        task.other.shift_remove("ready");
        task.creator = Some(Name::user());
        task.on_behalf_of = Default::default();
        task.create_id = None;
        task.work_id = None;
        task.change_ids.clear();
    }
    check_acyclic(&tasks, first)?;
    Ok(tasks)
}

/// Takes away the tasks that nothing waits for until none is left, or only cycles are.
fn check_acyclic(tasks: &[Task], first: TaskId) -> Result<()> {
    let dependencies = |task: &Task| {
        task.blocked_by
            .iter()
            .filter_map(|id| id.0.checked_sub(first.0))
            .map(|index| index as usize)
            .collect::<BTreeSet<_>>()
    };
    let mut waiters = vec![0; tasks.len()];
    for index in tasks.iter().flat_map(dependencies) {
        waiters[index] += 1;
    }
    let mut free: Vec<usize> = (0..tasks.len()).filter(|index| waiters[*index] == 0).collect();
    while let Some(index) = free.pop() {
        for dependency in dependencies(&tasks[index]) {
            waiters[dependency] -= 1;
            if waiters[dependency] == 0 {
                free.push(dependency);
            }
        }
    }
    if let Some(index) = waiters.iter().position(|waiters| *waiters > 0) {
        bail!(" item {}: it is in a cycle of dependencies, or a cycle waits for it", index + 1);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text;

    fn checklist(text: &str) -> Vec<String> {
        let show = |task: &Task| {
            format!(
                "{} {} {:?} {}",
                task.status.mark(),
                task.subject,
                task.description,
                text::join(&task.blocked_by, ",")
            )
        };
        from_checklist(text).unwrap().iter().map(|task| show(task).trim_end().to_owned()).collect()
    }

    #[test]
    fn bullets_boxes_and_nesting_are_read() {
        let text = "# Plan\n\nSome prose.\n---\n* [ ] 解析\n  with care\n  - a remark\n\t1. [X] lexer\n2) [] [docs](a.md)\n```\n- [ ] not this\n```\n";
        assert_eq!(
            checklist(text),
            ["[ ] 解析 \"with care\\n- a remark\" #2", "[x] lexer \"\"", "[ ] [docs](a.md) \"\""]
        );
        assert_eq!(checklist("Title\n1. one\n2. two"), ["[ ] one \"\"", "[ ] two \"\""]);
    }

    #[test]
    fn what_is_ambiguous_names_its_line() {
        assert!(
            from_checklist("- [ ] a\n- b").unwrap_err().to_string().starts_with("2: this item has no box")
        );
        assert!(from_checklist("\n\n- [~] a").unwrap_err().to_string().starts_with("3: `[~]`"));
    }

    #[test]
    fn ids_are_mapped_and_cycles_refused() {
        let import = |json| {
            renumber(from_json(json).unwrap(), TaskId(10), |id| id == TaskId(1))
                .map_err(|error| error.to_string())
        };
        let tasks = import(r#"[{"id":"3","subject":"a","blockedBy":[4,1]},{"id":4,"subject":"b"}]"#).unwrap();
        assert_eq!(tasks[0].blocked_by, [TaskId(11), TaskId(1)]);
        assert!(
            import(r#"[{"id":3,"subject":"a","blockedBy":[4]},{"id":4,"subject":"b","blockedBy":[3]}]"#)
                .unwrap_err()
                .contains("cycle")
        );
        assert!(
            import(r#"["a",{"subject":"b","blockedBy":[1]}]"#).unwrap_err().contains("give the items ids")
        );
    }
}
