//! The order of spec-kit's `tasks.md`: one after another, but for neighbours marked `[P]` under one heading.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::checklist::Checklist;
use super::plan::{Plan, id_at};
use crate::store::task::{TaskId, TaskStatus};

/// In front of the tasks that one waits for.
const AFTER: [&str; 5] = ["depends on", "depends:", "requires", "blocked by", "after "];
const BEFORE: [&str; 2] = [" blocks ", " before "];

fn numbers(text: &str) -> impl Iterator<Item = (usize, u32)> {
    text.match_indices('T').filter(|(at, _)| !text[..*at].ends_with(char::is_alphanumeric)).filter_map(
        |(at, _)| {
            let digits = text[at + 1..].split(|c: char| !c.is_ascii_digit()).next()?;
            Some((at, digits.parse().ok().filter(|_| digits.len() >= 2)?))
        },
    )
}

fn own_number(subject: &str) -> Option<u32> {
    let (at, number) = numbers(subject).next()?;
    subject[..at].trim_matches(['*', '[', ']', '`', '~', 'P', ' ']).is_empty().then_some(number)
}

pub fn recognises(list: &Checklist) -> bool {
    let numbered = list.plan.tasks.iter().zip(&list.items).filter(|(task, item)| {
        item.parent.is_none() && own_number(&task.subject).or(own_number(&item.heading)).is_some()
    });
    3 * numbered.count() > list.items.iter().filter(|item| item.parent.is_none()).count()
}

/// The tasks that a text names, `T004-T007` being four.
fn named(text: &str, indexes: &BTreeMap<u32, usize>) -> BTreeSet<usize> {
    let (mut found, mut last) = (BTreeSet::new(), None);
    for (at, number) in numbers(text).take(1000) {
        let is_range = text[..at].trim_end().ends_with(['-', '–']) || text[..at].ends_with("..");
        let first = last.filter(|last| is_range && *last < number).unwrap_or(number);
        found.extend(indexes.range(first..=number).map(|(_, index)| *index).take(1000));
        last = Some(number);
    }
    found
}

fn split_at_any<'a>(text: &'a str, words: &[&str]) -> Option<(&'a str, &'a str)> {
    let lower = text.to_ascii_lowercase();
    let at = words.iter().filter_map(|word| lower.find(word)).min()?;
    Some(text.split_at(at))
}

/// A later task comes after an earlier one anyway, unless both are in one step.
fn add_named_dependencies(
    plan: &mut Plan,
    steps: &[Vec<usize>],
    prose: &[String],
    indexes: &BTreeMap<u32, usize>,
) -> Result<()> {
    let step_of: HashMap<usize, usize> = steps
        .iter()
        .zip(0..)
        .flat_map(|(step, number)| step.iter().map(move |index| (*index, number)))
        .collect();
    let may_wait = |index: usize, other: usize| {
        other < index
            || (other > index && step_of.get(&index).is_some_and(|step| step_of.get(&other) == Some(step)))
    };
    let wait = |plan: &mut Plan, later: BTreeSet<usize>, mut earlier: BTreeSet<usize>| {
        plan.allow_dependencies(later.len() * earlier.len())?;
        earlier.retain(|index| plan.tasks[*index].status != TaskStatus::Cancelled);
        for index in later {
            let earlier = earlier.iter().copied().filter(|other| may_wait(index, *other));
            plan.tasks[index].blocked_by.extend(earlier.map(id_at));
        }
        anyhow::Ok(())
    };
    for index in 0..plan.tasks.len() {
        let text = format!("{}\n{}", plan.tasks[index].subject, plan.tasks[index].description);
        for (_, rest) in text.lines().filter_map(|line| split_at_any(line, &AFTER)) {
            wait(plan, [index].into(), named(rest, indexes))?;
            let is_lost = |number: &u32| {
                indexes.get(number).is_none_or(|other| *other > index && !may_wait(index, *other))
            };
            if let Some(number) =
                numbers(rest).map(|(_, number)| number).find(is_lost).filter(|_| plan.is_open(index))
            {
                let subject = plan.short_subject(index);
                plan.remarks.push(format!(
                    "'{subject}' does not wait for T{number:03}, which does not stand above it"
                ));
            }
        }
    }
    for line in prose {
        let forward = split_at_any(line, &BEFORE).map(|(first, second)| (second, first));
        if let Some((later, earlier)) = split_at_any(line, &AFTER).or(forward) {
            wait(plan, named(later, indexes), named(earlier, indexes))?;
        }
    }
    Ok(())
}

pub fn order(Checklist { mut plan, items, prose, .. }: Checklist, file: &str) -> Result<Plan> {
    plan.format = "spec-kit's tasks";
    let indexes: BTreeMap<u32, usize> = plan
        .tasks
        .iter()
        .zip(0..)
        .filter_map(|(task, index)| Some((own_number(&task.subject)?, index)))
        .collect();
    let is_parallel = |index: usize| plan.tasks[index].subject.contains("[P]");
    let tops: Vec<usize> = (0..items.len()).filter(|index| items[*index].parent.is_none()).collect();
    let are_one_step = |one: &usize, other: &usize| {
        is_parallel(*one) && is_parallel(*other) && items[*one].heading == items[*other].heading
    };
    let steps: Vec<Vec<usize>> = tops.chunk_by(are_one_step).map(<[usize]>::to_vec).collect();
    let parts: Vec<Vec<TaskId>> =
        plan.tasks.iter_mut().map(|task| std::mem::take(&mut task.blocked_by)).collect();
    plan.chain(&steps, |_| true)?;

    add_named_dependencies(&mut plan, &steps, &prose, &indexes)?;
    for (index, item) in items.iter().enumerate() {
        if let Some(parent) = item.parent {
            plan.inherit_status(parent, index);
            let inherited: Vec<TaskId> = plan.tasks[parent].blocked_by.clone();
            plan.allow_dependencies(inherited.len())?;
            plan.tasks[index].blocked_by.extend(inherited);
        }
    }
    for ((task, item), parts) in plan.tasks.iter_mut().zip(&items).zip(parts) {
        task.blocked_by.extend(parts);
        task.description = item.describe(&task.description, file);
    }
    Ok(plan.finish())
}
