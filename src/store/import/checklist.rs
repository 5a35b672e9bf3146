//! The items of a Markdown list.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};

use super::lines::{self, LineKind};
use super::marks::{self, Bullet};
use super::plan::{ItemState, Plan, id_at};
use crate::store::task::TaskStatus;
use crate::text;

const NO_BOX: &str = "bullets with no box are no tasks";
const OVER: &str = "items whose words or heading say that they are over come in so";
const DOUBTFUL: &str = "items with no tick are open, though their words may say that they are over";
const BEGUN: &str = "boxes that are neither empty nor ticked are taken as begun, so they are open";

pub struct Checklist {
    /// A nested box is a task that its parent waits for. Other nested text is description.
    pub plan: Plan,
    /// One for each task.
    pub items: Vec<ListItem>,
    /// The lines that are in no item, and no code.
    pub prose: Vec<String>,
    pub code_blocks: Vec<String>,
}

pub struct ListItem {
    pub parent: Option<usize>,
    /// The last one above it.
    pub heading: String,
    /// Kiro's `[ ]*`.
    pub is_optional: bool,
}

impl ListItem {
    /// With where to find the specification that the task comes from.
    pub fn describe(&self, description: &str, file: &str) -> String {
        let under =
            if self.heading.is_empty() { String::new() } else { format!(", under \"{}\"", self.heading) };
        format!("{description}\n\nIt is from {file}{under}. Its specification is beside that.")
            .trim_start()
            .to_owned()
    }
}

fn bullet_of(line: &str, kind: LineKind) -> Result<Option<Bullet<'_>>> {
    Ok(match kind {
        LineKind::Text => marks::bullet(line.trim().trim_start_matches(['>', ' ']))?,
        LineKind::Heading(_) => {
            let bullet = marks::bullet(line.trim().trim_start_matches(['#', ' ']));
            bullet.ok().flatten().filter(|bullet| bullet.state.is_some())
        }
        LineKind::Code | LineKind::Hidden => None,
    })
}

/// With a remark, if it took a guess. `headings` are those that it stands under, the nearest last.
fn state_of(bullet: &Bullet, headings: &[(usize, String)]) -> (ItemState, Option<&'static str>) {
    let by_heading =
        || headings.iter().rev().find_map(|(_, heading)| marks::state_named(heading)).filter(marks::is_over);
    match (bullet.state, bullet.certain_end()) {
        (Some(ItemState::Done), _) => (ItemState::Done, None),
        (_, Some(state)) => (state, Some(OVER)),
        (Some(ItemState::Begun), None) => (ItemState::Begun, Some(BEGUN)),
        (Some(state), None) => (state, bullet.possible_end().map(|_| DOUBTFUL)),
        (None, None) => bullet
            .possible_end()
            .or_else(by_heading)
            .map_or((ItemState::Open, None), |state| (state, Some(OVER))),
    }
}

/// What stands below a heading with a box is nested in it.
fn depth(line: &str, kind: LineKind) -> usize {
    let indent = line[..line.len() - line.trim_start().len()].replace('\t', "    ").chars().count();
    match kind {
        LineKind::Heading(level) if indent == 0 => level,
        _ => indent + 10,
    }
}

pub fn read(text: &str) -> Result<Checklist> {
    let all: Vec<(&str, LineKind)> = text.lines().zip(lines::kinds(text)).collect();
    let is_box = |bullet: Option<Bullet>| bullet.is_some_and(|bullet| bullet.state.is_some());
    let has_boxes = all.iter().any(|(line, kind)| bullet_of(line, *kind).is_ok_and(is_box));
    let code = all.chunk_by(|one, other| one.1 == other.1).filter(|block| block[0].1 == LineKind::Code);
    let code_blocks = code.map(|block| text::join(block.iter().map(|(line, _)| line), "\n")).collect();
    let mut list =
        Checklist { plan: Plan::new("a Markdown list"), items: Vec::new(), prose: Vec::new(), code_blocks };
    // The depth and the index of each task that the present line may be nested in.
    let mut open: Vec<(usize, usize)> = Vec::new();
    let mut headings: Vec<(usize, String)> = Vec::new();
    let mut remarks: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for ((line, kind), number) in all.into_iter().zip(1..) {
        let (content, depth) = (line.trim(), depth(line, kind));
        if kind == LineKind::Hidden || content.is_empty() {
            continue;
        }
        open.retain(|(parent_depth, _)| *parent_depth < depth);
        let parent = open.last().map(|(_, index)| *index);
        match (bullet_of(line, kind).map_err(|error| anyhow!("{number}: {error}"))?, parent, kind) {
            (Some(bullet), ..) if bullet.state.is_some() || (!has_boxes && parent.is_none()) => {
                let Bullet { is_optional, text, .. } = bullet;
                ensure!(!text.is_empty(), "{number}: this item has no text");
                let (state, remark) = state_of(&bullet, &headings);
                if let Some(remark) = remark {
                    remarks.entry(remark).or_default().push(number);
                }
                let subject = if is_optional { format!("{text} (optional)") } else { text.to_owned() };
                let index = list.plan.add(subject, String::new(), state);
                let is_needed = !is_optional && list.plan.tasks[index].status != TaskStatus::Cancelled;
                if let Some(parent) = parent.filter(|_| is_needed) {
                    list.plan.tasks[parent].blocked_by.push(id_at(index));
                }
                let heading = headings.last().map(|(_, heading)| heading.clone()).unwrap_or_default();
                list.items.push(ListItem { parent, heading, is_optional });
                open.push((depth, index));
            }
            (_, Some(parent), _) => {
                let description = &mut list.plan.tasks[parent].description;
                description.extend([if description.is_empty() { "" } else { "\n" }, content]);
            }
            (None, None, LineKind::Heading(level)) => {
                headings.retain(|(above, _)| *above < level);
                headings.push((level, text::one_line(content.trim_matches(['#', ' ']), 200)));
            }
            (bullet, None, _) => {
                if bullet.is_some() {
                    remarks.entry(NO_BOX).or_default().push(number);
                }
                list.prose.extend((kind == LineKind::Text).then(|| content.to_owned()));
            }
        }
    }
    list.plan.remarks.extend(remarks.into_iter().map(|(remark, numbers)| {
        let (first, more) =
            (text::join(numbers.iter().take(10), ", "), if numbers.len() > 10 { ", …" } else { "" });
        format!("{remark} ({}: {first}{more})", text::count(numbers.len(), "line"))
    }));
    Ok(list)
}
