//! `status`.

use anyhow::Result;
use serde_json::json;

use super::output;
use super::output::Format;
use crate::config::{Boss, TEAM_LEAD};
use crate::store::Team;
use crate::store::approvals::{Approval, ApprovalKind};
use crate::store::landing_queue::LandingQueue;
use crate::team::view::TeamView;
use crate::team::worktrees;
use crate::text;
use crate::ui::listing;
use crate::ui::listing::Row;

pub async fn run(team: &Team, format: Format) -> Result<()> {
    let (view, queue) = (TeamView::read_members(team)?, LandingQueue::read(team));
    let rows: Vec<Row> = view
        .members()
        .map(|member| Row {
            unread: listing::count_unread(&view, member),
            ..Row::new(&view, member).in_queue(&queue)
        })
        .collect();
    let alerts: Vec<String> =
        worktrees::standing_alerts(team).await?.into_iter().map(|alert| alert.text).collect();
    if format.json {
        let queue = queue
            .entries
            .iter()
            .map(|entry| json!({"member": entry.member, "task": entry.task, "stage": entry.stage}));
        return output::json(
            &json!({"team": view.roster.team_name, "lead": rows.first(), "members": rows.get(1..), "paused": view.is_paused, "alerts": alerts, "queue": Vec::from_iter(queue)}),
        );
    }
    if !team.exists() {
        return output::say(format_args!(
            "There is no team in {} yet. `{TEAM_LEAD}` starts one.",
            team.root().display()
        ));
    }
    output::lines(&listing::roster(&rows, output::look().columns))?;
    if let Some(order) = listing::landing_queue(&queue) {
        output::say(format_args!("Landing: {order}"))?;
    }
    if view.is_paused {
        output::say(format_args!("Paused: `{TEAM_LEAD} resume` lets the team go on."))?;
    }
    for alert in alerts {
        output::say(format_args!("Note: {alert}"))?;
    }
    for request in
        view.approvals.state().open_for(Boss::User).filter(|request| request.kind == ApprovalKind::Question)
    {
        let Approval { id, member, detail, .. } = request;
        output::say(format_args!(
            "{member} asks (`{TEAM_LEAD} answer {id} TEXT`): {}",
            text::one_line(detail, 200)
        ))?;
    }
    match view.approvals.state().open_for(Boss::User).count() {
        0 => Ok(()),
        open => {
            output::say(format_args!("{} for you: `{TEAM_LEAD} approvals`", text::count(open, "request")))
        }
    }
}
