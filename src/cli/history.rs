//! `history`.

use anyhow::Result;

use crate::cli::output;
use crate::cli::output::Format;
use crate::config::TEAM_LEAD;
use crate::store::Team;
use crate::store::archived::Archives;
use crate::store::task::TaskStatus;
use crate::team::goals;
use crate::team::view::TeamView;
use crate::text;
use crate::ui::style::{BOLD, PLAIN, span};
use crate::ui::{listing, report, style};

pub fn run(team: &Team, format: Format) -> Result<()> {
    let (view, archives) = (TeamView::read(team)?, Archives::of(team));
    let mut rows = vec![listing::header(&["GOAL", "BEGAN", "TIME", "STATE", "TASKS", "COST", "TEXT"])];
    let mut values = Vec::new();
    for goal in goals::all(team)? {
        let (tasks, costs, (state, duration)) =
            (goal.read_tasks(&archives), goal.costs(team)?, goal.standing(&view));
        let completed = tasks.iter().filter(|task| task.status == TaskStatus::Completed).count();
        values.push(report::goal_json(&goal, (state, duration), &tasks, &costs));
        rows.push(vec![
            span(goal.id.to_string(), BOLD),
            span(goal.began.local("%F %H:%M"), PLAIN),
            span(text::span(duration), PLAIN),
            span(state.replace('_', " "), PLAIN),
            listing::or_dash(match goal.tasks.len() {
                0 => None,
                all if all > tasks.len() => Some(format!("?/{all}")),
                all => Some(format!("{completed}/{all}")),
            }),
            span(costs.total.price(), PLAIN),
            span(text::one_line(goal.title(), 100), PLAIN),
        ]);
    }
    match (format.json, values.is_empty()) {
        (true, _) => output::json(&values),
        (false, true) => {
            output::say(format_args!("There has been no goal. `{TEAM_LEAD} run GOAL` gives one."))
        }
        (false, false) => output::lines(&style::table(&rows, output::look().columns)),
    }
}
