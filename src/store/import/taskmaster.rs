//! Taskmaster's `tasks.json`: a list of tasks with subtasks, or one such list for each tag.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::plan::{Plan, id_at};
use crate::text;

const FIELDS: [(&str, &str); 3] =
    [("description", ""), ("details", ""), ("testStrategy", "How to test it: ")];

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn id(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |id| id.trim().to_owned())
}

fn choose<'a>(file: &'a Value, wanted: Option<&str>, remarks: &mut Vec<String>) -> Result<&'a [Value]> {
    let tags: Vec<(&str, &Value)> = match file.as_object() {
        _ if file["tasks"].is_array() => return Ok(list(&file["tasks"])),
        tags => tags
            .into_iter()
            .flatten()
            .filter(|(_, tag)| tag["tasks"].is_array())
            .map(|(name, tag)| (&**name, &tag["tasks"]))
            .collect(),
    };
    ensure!(
        !tags.is_empty(),
        " it is neither a JSON array of tasks, nor Taskmaster's, which has \"tasks\", nor beads' issues"
    );
    let filled: Vec<_> = tags.iter().filter(|(_, tasks)| !list(tasks).is_empty()).collect();
    let names =
        |but: &str| text::join(filled.iter().map(|(name, _)| name).filter(|name| **name != but), ", ");
    let name = wanted.unwrap_or(if let [(only, _)] = filled[..] { only } else { "master" });
    let (_, tasks) = filled.iter().find(|(tag, _)| *tag == name).with_context(|| {
        format!(" Taskmaster's tag '{name}' has no tasks. Choose with --tag among: {}", names(name))
    })?;
    if filled.len() > 1 {
        remarks
            .push(format!("these are the tasks of the tag '{name}'. --tag takes another: {}", names(name)));
    }
    Ok(list(tasks))
}

pub fn read(file: &Value, tag: Option<&str>) -> Result<Plan> {
    let mut plan = Plan::new("Taskmaster's tasks");
    plan.has_tags = !file["tasks"].is_array();
    // Each one's item, and its parent's id and index.
    let mut items: Vec<(&Value, Option<(String, usize)>)> = Vec::new();
    let mut indexes = HashMap::new();
    let mut chosen: Vec<&Value> = choose(file, tag, &mut plan.remarks)?.iter().collect();
    // The lowest id that is ready is taken first.
    chosen.sort_by_key(|item| match item["priority"].as_str() {
        Some("critical") => 0,
        Some("high") => 1,
        Some("low") => 3,
        _ => 2,
    });
    for item in chosen {
        let own = id(&item["id"]);
        let parent = plan.add_item(&format!("task {own}"), item, &FIELDS)?;
        indexes.entry(own.clone()).or_insert(parent);
        items.push((item, None));
        for part in list(&item["subtasks"]) {
            let full = format!("{own}.{}", id(&part["id"]).trim_start_matches(&format!("{own}.")));
            let item = if part.is_string() { &serde_json::json!({"title": part}) } else { part };
            let index = plan.add_item(&format!("subtask {full}"), item, &FIELDS)?;
            let whole = format!(" It is a part of: {}", plan.tasks[parent].subject);
            plan.tasks[index].description += &whole;
            plan.inherit_status(parent, index);
            indexes.entry(full).or_insert(index);
            items.push((part, Some((own.clone(), parent))));
        }
    }
    let mut parts: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (index, (item, parent)) in items.iter().enumerate() {
        for dependency in list(&item["dependencies"]).iter().map(id) {
            let sibling =
                parent.as_ref().and_then(|(parent, _)| indexes.get(&format!("{parent}.{dependency}")));
            match sibling.or(indexes.get(&dependency)) {
                Some(other) if parent.as_ref().is_some_and(|(_, parent)| parent == other) => {}
                Some(other) => plan.tasks[index].blocked_by.push(id_at(*other)),
                None if plan.is_open(index) => plan.remarks.push(format!(
                    "'{}' waits for {dependency}, which is not in the file",
                    plan.short_subject(index)
                )),
                None => {}
            }
        }
        if let Some((_, parent)) = parent {
            let inherited = plan.tasks[*parent].blocked_by.clone();
            plan.allow_dependencies(inherited.len())?;
            plan.tasks[index].blocked_by.extend(inherited);
            parts.entry(*parent).or_default().push(index);
        }
    }
    parts.iter().for_each(|(parent, parts)| plan.group(*parent, parts));
    Ok(plan.finish())
}
