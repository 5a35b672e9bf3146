//! The formats that tasks are imported from: Markdown checklists, a JSON array, and other tools' files.
//!
//! An error is worded to follow "FILE:", so it starts with a line number or with a space.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use anyhow::anyhow;
use anyhow::bail;
use anyhow::ensure;
use serde_json::Value;

use crate::config::Name;
use crate::store::task::Task;
use crate::store::task::TaskId;
use crate::store::task::TaskStatus;

mod beads;
mod checklist;
mod kiro;
mod lines;
mod marks;
mod plan;
mod spec_kit;
mod taskmaster;

pub use plan::Plan;

const MAX_TASKS: usize = 100_000;

/// `file` is for the tasks' descriptions, and `tag` chooses among Taskmaster's lists.
pub fn parse(text: &str, file: &str, tag: Option<&str>) -> Result<Plan> {
    let plan = if is_json(text) { from_any_json(text, tag)? } else { from_markdown(text, file)? };
    ensure!(
        (1..=MAX_TASKS).contains(&plan.tasks.len()),
        " it has {} tasks, and may have 1 to {MAX_TASKS}, each a line such as `- [ ] write the parser`",
        plan.tasks.len()
    );
    Ok(plan)
}

fn from_markdown(text: &str, file: &str) -> Result<Plan> {
    let list = checklist::read(text)?;
    if spec_kit::recognises(&list) {
        spec_kit::order(list, file)
    } else if kiro::recognises(&list, text) {
        kiro::order(list, file)
    } else {
        Ok(list.plan)
    }
}

fn from_any_json(text: &str, tag: Option<&str>) -> Result<Plan> {
    let values: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    let values = values.map_err(|error| anyhow!("{}: not JSON: {error}", error.line()))?;
    let is_issue = |value: &Value| {
        let is_another_format =
            ["subject", "done", "completed", "blockedBy"].iter().any(|key| !value[key].is_null());
        ["id", "title", "status"].iter().all(|key| value[key].is_string()) && !is_another_format
    };
    match &values[..] {
        [Value::Array(items)] if !items.is_empty() && items.iter().all(is_issue) => beads::read(items),
        [Value::Array(items)] => {
            let mut plan = Plan::new("a JSON array");
            plan.tasks = from_array(items)?;
            Ok(plan)
        }
        _ if values.iter().any(is_issue) => beads::read(&values),
        [file] => taskmaster::read(file, tag),
        _ => bail!(
            " these lines of JSON are not beads' issues, which have an \"id\", a \"title\" and a \"status\""
        ),
    }
}

/// A checklist may start with `[` too.
fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    match text.strip_prefix('[') {
        Some(rest) => rest.trim_start().starts_with(['{', '"']) || rest.trim() == "]",
        None => text.starts_with('{'),
    }
}

fn from_array(items: &[Value]) -> Result<Vec<Task>> {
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
    items.iter().cloned().zip(1..).map(parse).collect()
}

/// Gives the tasks ids from `first` on. A dependency names an id in the file, else one on the board.
pub fn renumber(
    mut tasks: Vec<Task>,
    first: TaskId,
    is_on_board: impl Fn(TaskId) -> bool,
) -> Result<Vec<Task>> {
    let has_ids = tasks.iter().any(|task| task.id != TaskId(0));
    let mut new_ids = HashMap::new();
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
                (Some(_), true) if !has_ids => {
                    bail!(
                        " item {number}: {dependency} may mean an item of the file or a task on the board; give the items ids"
                    )
                }
                (Some(new), _) => *new,
                (None, true) => *dependency,
                (None, false) => {
                    bail!(
                        " item {number}: it waits for {dependency}, which is neither in the file nor on the board"
                    )
                }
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
        task.commits.clear();
        task.undone_from = None;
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
            .collect::<HashSet<_>>()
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
    use serde_json::json;

    use super::*;

    #[test]
    fn inherited_dependencies_count_towards_the_limit() {
        let ids: Vec<u32> = (1..=1100).collect();
        let lines = |start: &str, end: &str| -> String {
            ids.iter().map(|id| format!("{start}{id:03}{end}\n")).collect()
        };
        let mut tasks: Vec<Value> = ids.iter().map(|id| json!({"id": id, "title": "a"})).collect();
        tasks.push(json!({"id": 0, "title": "b", "dependencies": ids, "subtasks": vec!["part"; 1000]}));
        let taskmaster = json!({"tasks": tasks}).to_string();
        let spec_kit = lines("- [ ] T", " [P] a") + "- [ ] T9999 b\n" + &lines("  - [ ] part ", "");
        let waves = json!({"waves": [ids.iter().map(|id| format!("{id:03}")).collect::<Vec<_>>()]});
        let kiro = format!(
            "# Implementation Plan\n{}{}\n```\n{waves}\n```\n",
            lines("- [ ] ", ". a"),
            lines("- [x] 9", ". checkpoint")
        );
        for (format, text) in [("Taskmaster", taskmaster), ("spec-kit", spec_kit), ("Kiro", kiro)] {
            let error = parse(&text, "", None).err().expect(format).to_string();
            assert!(error.contains("Split the file"), "{format}: {error}");
        }
    }

    #[test]
    fn ids_are_mapped_and_cycles_refused() {
        let import = |json| {
            renumber(parse(json, "", None).unwrap().tasks, TaskId(10), |id| id == TaskId(1))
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
