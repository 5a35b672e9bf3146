//! beads' `issues.jsonl`, in the order in which beads hands out work: by priority, then by age.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;

use super::plan::{Plan, id_at};
use crate::store::task::{TaskId, TaskStatus};
use crate::text;

const FIELDS: [(&str, &str); 4] = [
    ("description", ""),
    ("design", "Design: "),
    ("acceptance_criteria", "Done when: "),
    ("notes", "Notes: "),
];

/// They put nothing in order.
const PLAIN_LINKS: [&str; 6] =
    ["related", "relates-to", "discovered-from", "replies-to", "duplicates", "supersedes"];

fn field<'a>(issue: &'a Value, key: &str) -> &'a str {
    issue[key].as_str().unwrap_or_default()
}

/// For ordering. Times may be in any zone, so the text counts only if it is no time.
fn time<'a>(issue: &'a Value, key: &str) -> (Option<Timestamp>, &'a str) {
    let text = field(issue, key);
    text.parse().map_or((None, text), |time| (Some(time), ""))
}

pub fn read(lines: &[Value]) -> Result<Plan> {
    let mut plan = Plan::new("beads' issues");
    // A merge in git leaves an issue there twice.
    let mut latest: HashMap<&str, (usize, &Value)> = HashMap::new();
    for (line, issue) in lines.iter().enumerate().filter(|(_, issue)| issue["id"].is_string()) {
        let known = latest.entry(field(issue, "id")).or_insert((line, issue));
        if time(issue, "updated_at") >= time(known.1, "updated_at") {
            known.1 = issue;
        }
    }
    let is_work = |issue: &Value| {
        let is_kept = field(issue, "status") != "tombstone"
            && issue["ephemeral"] != true
            && issue["is_template"] != true;
        is_kept && !["message", "agent", "role", "rig", "event", "gate"].contains(&field(issue, "issue_type"))
    };
    let mut issues: Vec<(usize, &Value)> = latest.into_values().filter(|(_, issue)| is_work(issue)).collect();
    issues.sort_by_cached_key(|(line, issue)| {
        (issue["priority"].as_u64().unwrap_or(2), time(issue, "created_at"), *line)
    });
    if issues.len() < lines.len() {
        plan.remarks.push(format!(
            "{} left out as deleted, repeated or no work",
            text::count(lines.len() - issues.len(), "line")
        ));
    }
    let mut indexes = HashMap::new();
    for (_, issue) in &issues {
        let index = plan.add_item(field(issue, "id"), issue, &FIELDS)?;
        indexes.insert(field(issue, "id"), index);
        if field(issue, "defer_until").parse().is_ok_and(|until: Timestamp| until > Timestamp::now()) {
            plan.hold(index);
        }
    }
    let mut parts: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (index, (_, issue)) in issues.iter().enumerate() {
        for dependency in issue["dependencies"].as_array().into_iter().flatten() {
            let other = dependency
                .as_str()
                .or(dependency["depends_on_id"].as_str())
                .unwrap_or(field(dependency, "id"));
            let kind =
                dependency["type"].as_str().or(dependency["dependency_type"].as_str()).unwrap_or("blocks");
            let kind = kind.trim().to_lowercase().replace('_', "-");
            match (&*kind, indexes.get(other)) {
                ("blocks" | "blocked-by" | "waits-for", Some(other)) => {
                    plan.tasks[index].blocked_by.push(id_at(*other))
                }
                // It is work only if the other one fails.
                ("conditional-blocks", Some(_)) => plan.hold(index),
                ("parent-child", Some(parent)) => parts.entry(*parent).or_default().push(index),
                ("blocks", None) if plan.is_open(index) => plan
                    .remarks
                    .push(format!("{} waits for {other}, which is not in the file", field(issue, "id"))),
                _ if plan.is_open(index) && !PLAIN_LINKS.contains(&&*kind) => plan.remarks.push(format!(
                    "{} does not wait for {other}, to which it has a link of the type '{kind}'",
                    field(issue, "id")
                )),
                _ => {}
            }
        }
    }
    let parents = from_the_top(&parts);
    for (parent, parts) in parents.iter().map(|parent| (*parent, &parts[parent])) {
        let own: HashSet<TaskId> = parts.iter().map(|part| id_at(*part)).collect();
        let inherited: Vec<TaskId> =
            plan.tasks[parent].blocked_by.iter().copied().filter(|id| !own.contains(id)).collect();
        plan.allow_dependencies(parts.len() * inherited.len())?;
        for part in parts {
            plan.tasks[*part].blocked_by.extend(&inherited);
            if plan.is_held(parent) {
                plan.hold(*part);
            }
        }
    }
    for (parent, parts) in parents.iter().rev().map(|parent| (*parent, &parts[parent])) {
        // Only an epic is nothing but its parts.
        if field(issues[parent].1, "issue_type") == "epic" {
            plan.group(parent, parts);
        } else {
            let kept = parts.iter().filter(|part| plan.tasks[**part].status != TaskStatus::Cancelled);
            let kept: Vec<TaskId> = kept.map(|part| id_at(*part)).collect();
            plan.tasks[parent].blocked_by.extend(kept);
        }
    }
    Ok(plan.finish())
}

/// The parents, each after its own.
fn from_the_top(parts: &BTreeMap<usize, Vec<usize>>) -> Vec<usize> {
    const MAX_DEPTH: usize = 50;
    let parent_of: HashMap<usize, usize> =
        parts.iter().flat_map(|(parent, parts)| parts.iter().map(|part| (*part, *parent))).collect();
    let mut parents: Vec<usize> = parts.keys().copied().collect();
    parents.sort_by_cached_key(|parent| {
        std::iter::successors(Some(parent), |index| parent_of.get(index)).take(MAX_DEPTH).count()
    });
    parents
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const EARLIER: &str = "2025-10-14T18:00:00+02:00";
    const LATER: &str = "2025-10-14T12:00:00-07:00";

    #[test]
    fn the_later_version_of_an_issue_counts_whatever_its_time_zone() {
        let version =
            |status: &str, time: &str| json!({"id": "a", "title": "A", "status": status, "updated_at": time});
        let plan = read(&[version("closed", LATER), version("open", EARLIER)]).unwrap();
        assert_eq!(plan.tasks[0].status, TaskStatus::Completed);
    }

    #[test]
    fn the_older_issue_comes_first_whatever_its_time_zone() {
        let issue =
            |id: &str, time: &str| json!({"id": id, "title": id, "status": "open", "created_at": time});
        let plan = read(&[issue("new", LATER), issue("old", EARLIER)]).unwrap();
        assert_eq!(plan.tasks[0].subject, "old");
    }
}
