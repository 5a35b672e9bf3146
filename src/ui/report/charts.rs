//! The report's pictures: the timeline, the task graph and the bars of cost.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::markup::{Markup, ToMarkup, markup};
use crate::config::Name;
use crate::os::clock::Timestamp;
use crate::store::ledger::Cost;
use crate::store::task::{Task, TaskId};
use crate::team::timeline::{Doing, Stretch, Timeline};
use crate::text;
use crate::ui::listing::short_count;

const TICKS: u32 = 4;
const NODE_WIDTH: usize = 196;
const NODE_HEIGHT: usize = 30;
const COLUMN_GAP: usize = 44;
const ROW_GAP: usize = 8;
/// Tasks that are tied to no other stand in a grid below the rest.
const GRID_COLUMNS: usize = 5;

fn class(doing: Doing) -> &'static str {
    match doing {
        Doing::Working => "working",
        Doing::Waiting => "waiting",
        Doing::Checking => "checking",
        Doing::Crashed => "crashed",
    }
}

pub fn timeline(timeline: &Timeline, began: Timestamp, duration: Duration) -> Markup {
    let percent = |time: Timestamp| {
        (time.since(began).as_secs_f64() / duration.as_secs_f64().max(0.001)).min(1.0) * 100.0
    };
    let bar = |stretch: &Stretch| {
        let (left, right) = (percent(stretch.began), percent(stretch.ended));
        let on = stretch.task.map(|task| format!(" on {task}")).unwrap_or_default();
        let length = text::span(stretch.ended.since(stretch.began));
        let title = format!("{}{on} for {length}, from {}", class(stretch.doing), stretch.began.local("%T"));
        let link = stretch.task.map(|task| markup!(" href=\"#task-{}\"", task.0)).unwrap_or_default();
        let label = stretch.task.filter(|_| stretch.doing == Doing::Working && right - left > 3.5);
        let place = format!("left:{left:.3}%;width:{:.3}%", right - left);
        markup!(
            "<a class=\"{}\" style=\"{}\" title=\"{}\"{}>{}</a>",
            class(stretch.doing),
            place,
            title,
            link,
            text::join(label, "")
        )
    };
    let lane = |(name, stretches): (&Name, &Vec<Stretch>)| {
        markup!("<b>{}</b><div class=\"lane\">{}</div>", name, stretches.iter().map(bar).collect::<Markup>())
    };
    let mut lanes: Vec<_> = timeline.lanes.iter().collect();
    lanes.sort_by_key(|(name, _)| !name.is_lead());
    let format = match duration.as_secs() {
        ..600 => "%T",
        600..86_400 => "%H:%M",
        _ => "%b %-d %H:%M",
    };
    let tick = |step| markup!("<span>{}</span>", began.plus(duration * step / TICKS).local(format));
    let key = |doing| markup!("<span><i class=\"{}\"></i>{}</span>", class(doing), class(doing));
    markup!(
        "<div class=\"key\">{}</div><div class=\"timeline\">{}<b></b><div class=\"ticks\">{}</div></div>",
        [Doing::Working, Doing::Waiting, Doing::Checking, Doing::Crashed]
            .map(key)
            .into_iter()
            .collect::<Markup>(),
        lanes.into_iter().map(lane).collect::<Markup>(),
        (0..=TICKS).map(tick).collect::<Markup>(),
    )
}

/// The column of each task that is tied to another: one past the last that it waits for.
fn columns(tasks: &[Task]) -> HashMap<TaskId, usize> {
    let known: HashSet<TaskId> = tasks.iter().map(|task| task.id).collect();
    let edges = tasks.iter().flat_map(|task| task.blocked_by.iter().map(|before| (*before, task.id)));
    let edges: Vec<_> = edges.filter(|(before, _)| known.contains(before)).collect();
    let mut columns: HashMap<TaskId, usize> =
        edges.iter().flat_map(|(one, other)| [(*one, 0), (*other, 0)]).collect();
    // Bounded, since a person can write a cycle into the files.
    for _ in 0..columns.len().min(1000) {
        let mut has_moved = false;
        for (before, after) in &edges {
            let least = columns.get(before).map_or(0, |column| column + 1).min(columns.len());
            if let Some(column) = columns.get_mut(after)
                && *column < least
            {
                *column = least;
                has_moved = true;
            }
        }
        if !has_moved {
            break;
        }
    }
    columns
}

/// As in an outline: each task stands beside or below the last one that it waits for.
fn rows(tasks: &[Task], columns: &HashMap<TaskId, usize>) -> HashMap<TaskId, usize> {
    let mut children: HashMap<Option<TaskId>, Vec<TaskId>> = HashMap::new();
    for task in tasks.iter().filter(|task| columns.contains_key(&task.id)) {
        let is_before =
            |before: &TaskId| columns.contains_key(before) && columns.get(before) < columns.get(&task.id);
        let parent =
            task.blocked_by.iter().copied().filter(is_before).max_by_key(|before| columns.get(before));
        children.entry(parent).or_default().insert(0, task.id);
    }
    let (mut rows, mut row, mut stack) = (HashMap::new(), 0, children.remove(&None).unwrap_or_default());
    while let Some(id) = stack.pop() {
        rows.insert(id, row);
        match children.remove(&Some(id)) {
            Some(next) => stack.extend(next),
            None => row += 1,
        }
    }
    rows
}

pub fn graph(tasks: &[Task]) -> Markup {
    let columns = columns(tasks);
    let place = |(id, row): (TaskId, usize)| {
        Some((id, (columns.get(&id)? * (NODE_WIDTH + COLUMN_GAP), row * (NODE_HEIGHT + ROW_GAP))))
    };
    let mut places: HashMap<TaskId, (usize, usize)> =
        rows(tasks, &columns).into_iter().filter_map(place).collect();
    let top = places.values().map(|(_, y)| y + NODE_HEIGHT + 3 * ROW_GAP).max().unwrap_or(0);
    for (index, task) in tasks.iter().filter(|task| !columns.contains_key(&task.id)).enumerate() {
        let (column, row) = (index % GRID_COLUMNS, index / GRID_COLUMNS);
        places.insert(task.id, (column * (NODE_WIDTH + ROW_GAP), top + row * (NODE_HEIGHT + ROW_GAP)));
    }

    let (mut edges, mut nodes) = (Markup::default(), Markup::default());
    for (task, (x, y)) in tasks.iter().filter_map(|task| Some((task, *places.get(&task.id)?))) {
        for (from_x, from_y) in task.blocked_by.iter().filter_map(|before| places.get(before)) {
            let (from_x, from_y, y) = (from_x + NODE_WIDTH, from_y + NODE_HEIGHT / 2, y + NODE_HEIGHT / 2);
            let bend = x.saturating_sub(COLUMN_GAP / 2);
            edges.push(markup!(
                "<path d=\"{}\"/>",
                format!("M{from_x} {from_y}C{} {from_y} {bend} {y} {x} {y}", from_x + COLUMN_GAP / 2)
            ));
        }
        let label = format!("{} {}", task.id, task.subject);
        nodes.push(markup!(
            "<a href=\"#task-{}\" class=\"{}\"><title>{} ({})</title><rect x=\"{}\" y=\"{}\" width=\"{}\" height=\"{}\" rx=\"6\"/>\
             <text x=\"{}\" y=\"{}\">{}</text></a>",
            task.id.0,
            task.status,
            text::one_line(&label, 200),
            task.status,
            x,
            y,
            NODE_WIDTH,
            NODE_HEIGHT,
            x + 9,
            y + 19,
            text::one_line(&label, 27),
        ));
    }
    let width = places.values().map(|(x, _)| x + NODE_WIDTH + 2).max().unwrap_or(0);
    let height = places.values().map(|(_, y)| y + NODE_HEIGHT + 2).max().unwrap_or(0);
    markup!(
        "<div class=\"graph\"><svg width=\"{}\" height=\"{}\" viewBox=\"-1 -1 {} {}\">{}{}</svg></div>",
        width,
        height,
        width,
        height,
        edges,
        nodes,
    )
}

/// Dearest first. Where no price is known, by tokens.
pub fn cost_bars(mut rows: Vec<(Markup, Cost)>) -> Markup {
    let has_prices = rows.iter().any(|(_, cost)| cost.usd > 0.0);
    let size = |cost: &Cost| if has_prices { cost.usd } else { cost.amount().tokens as f64 };
    rows.sort_by(|(_, one), (_, other)| size(other).total_cmp(&size(one)));
    let most = rows.first().map_or(0.0, |(_, cost)| size(cost)).max(f64::MIN_POSITIVE);
    let row = |(label, cost): &(Markup, Cost)| {
        let tokens = format!("{} tokens", short_count(cost.amount().tokens));
        markup!(
            "<span>{}</span><div><i style=\"width:{}%\"></i></div><em title=\"{}\">{}</em>",
            label,
            format!("{:.1}", size(cost) / most * 100.0),
            tokens,
            if has_prices { cost.price() } else { tokens.clone() },
        )
    };
    markup!("<div class=\"bars\">{}</div>", rows.iter().map(row).collect::<Markup>())
}
