//! The order of Kiro's `tasks.md`: one after another, or in the waves that the file lists. `2.1` is a
//! part of `2`, and nothing waits for an optional task.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde_json::Value;

use super::checklist::Checklist;
use super::plan::{Plan, id_at};
use crate::text;

fn number(subject: &str) -> Option<&str> {
    let word = subject.trim_start_matches('*').split_whitespace().next()?.trim_end_matches(['.', '*']);
    word.split('.').all(|part| part.parse::<u32>().is_ok()).then_some(word)
}

pub fn recognises(list: &Checklist, text: &str) -> bool {
    let tops = list.plan.tasks.iter().zip(&list.items).filter(|(_, item)| item.parent.is_none());
    let (numbered, others): (Vec<_>, Vec<_>) = tops.partition(|(task, _)| number(&task.subject).is_some());
    let has_its_words = ["_Requirements:", "*Requirements:", "# Implementation Plan"]
        .iter()
        .any(|words| text.contains(words));
    numbered.len() > others.len() && (has_its_words || list.items.iter().any(|item| item.is_optional))
}

fn waves(code_blocks: &[String], indexes: &HashMap<String, usize>) -> Option<Vec<Vec<usize>>> {
    let parse =
        |block: &String| serde_json::from_str::<Value>(block.get(block.find('{')?..=block.rfind('}')?)?).ok();
    let graph = code_blocks.iter().filter_map(parse).find(|graph| graph["waves"].is_array())?;
    let index =
        |task: &Value| indexes.get(&task.as_str().map_or_else(|| task.to_string(), str::to_owned)).copied();
    let wave =
        |wave: &Value| Some(wave["tasks"].as_array().or(wave.as_array())?.iter().filter_map(index).collect());
    graph["waves"].as_array()?.iter().map(wave).collect()
}

pub fn order(Checklist { mut plan, items, code_blocks, .. }: Checklist, file: &str) -> Result<Plan> {
    plan.format = "Kiro's tasks";
    let (mut indexes, mut parts) = (HashMap::<String, usize>::new(), vec![Vec::new(); items.len()]);
    let mut is_optional: Vec<bool> = items.iter().map(|item| item.is_optional).collect();
    for (index, item) in items.iter().enumerate() {
        let own = number(&plan.tasks[index].subject).map(str::to_owned);
        let by_number = own.as_ref().and_then(|own| indexes.get(own.rsplit_once('.')?.0).copied());
        if let Some(parent) = item.parent.or(by_number) {
            if !plan.is_open(parent) && plan.is_open(index) && !item.is_optional {
                let subject = plan.short_subject(index);
                plan.remarks
                    .push(format!("'{subject}' is not ticked, so it is open, though its parent is over"));
            }
            parts[parent].push(index);
            is_optional[index] |= is_optional[parent];
        }
        indexes.extend(own.map(|own| (own, index)));
        let task = &mut plan.tasks[index];
        task.blocked_by.clear();
        task.description = item.describe(&task.description, file);
    }
    // One with steps of its own is a task like any other, and its numbered parts follow it.
    let has_own_work = |index: usize| {
        plan.tasks[index].description.contains("Requirements:")
            && items.get(index + 1).is_some_and(|next| next.parent != Some(index))
    };
    let is_group: Vec<bool> = (0..items.len())
        .map(|index| parts[index].iter().any(|part| !is_optional[*part]) && !has_own_work(index))
        .collect();
    for index in (0..items.len()).rev().filter(|index| is_group[*index]) {
        plan.group(
            index,
            &parts[index].iter().copied().filter(|part| !is_optional[*part]).collect::<Vec<_>>(),
        );
    }

    let leaves: Vec<usize> = (0..items.len()).filter(|index| !is_group[*index]).collect();
    let with_parts = |index: usize| if is_group[index] { parts[index].clone() } else { vec![index] };
    let steps: Vec<Vec<usize>> =
        match waves(&code_blocks, &indexes).filter(|waves| waves.iter().any(|wave| !wave.is_empty())) {
            Some(waves) => {
                waves.into_iter().map(|wave| wave.into_iter().flat_map(with_parts).collect()).collect()
            }
            None => leaves.iter().map(|index| vec![*index]).collect(),
        };
    plan.chain(&steps, |index| !is_optional[index])?;
    // A checkpoint is in no wave, and waits for what stands above it.
    let (in_steps, mut above): (HashSet<usize>, Vec<usize>) =
        (steps.concat().into_iter().collect(), Vec::new());
    for index in leaves {
        if !in_steps.contains(&index) {
            plan.allow_dependencies(above.len())?;
            plan.tasks[index].blocked_by.extend(above.iter().map(|above| id_at(*above)));
            if !is_optional[index] && plan.is_open(index) {
                above.clear();
            }
        }
        above.extend((!is_optional[index] && plan.is_open(index)).then_some(index));
    }
    let optional = (0..items.len()).filter(|index| is_optional[*index] && plan.is_open(*index)).count();
    if optional > 0 {
        plan.remarks.push(format!(
            "{} come in as open, and nothing waits for them",
            text::count(optional, "optional task")
        ));
    }
    Ok(plan.finish())
}
