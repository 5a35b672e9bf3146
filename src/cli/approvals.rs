//! `approvals`.

use anyhow::Result;
use ratatui::text::Line;
use serde_json::json;

use super::output::{self, Format};
use crate::config::Boss;
use crate::store::Team;
use crate::store::approvals::{self, Approval, ApprovalKind};
use crate::ui::style::{self, BOLD, DIM, span};

pub fn run(team: &Team, format: Format) -> Result<()> {
    let queue = approvals::open(team)?;
    let requests: Vec<&Approval> = queue.state().open_for(Boss::User).collect();
    if format.json {
        let as_json = |Approval { id, member, kind, detail, options, review, .. }: &&Approval| {
            let mut value = json!({"id": id, "member": member, "kind": kind, "detail": detail});
            if *kind == ApprovalKind::Question {
                value["options"] = json!(options);
            }
            if let Some(review) = review {
                value["task"] = json!(review.task);
            }
            value
        };
        return output::json(&requests.iter().map(as_json).collect::<Vec<_>>());
    }
    for Approval { id, member, kind, detail, .. } in &requests {
        let header = Line::from(vec![
            span(format!("{id}  "), BOLD),
            style::member(member.as_str()),
            span(format!("  {kind}"), DIM),
        ]);
        output::lines(
            &[header]
                .into_iter()
                .chain(detail.lines().map(|line| Line::raw(format!("  {line}"))))
                .collect::<Vec<_>>(),
        )?;
    }
    output::say(if requests.is_empty() {
        "Nothing waits for you."
    } else if requests.iter().any(|request| request.kind == ApprovalKind::Question) {
        "Answer a question with `answer ID TEXT`, and anything else with `approve ID` or `deny ID [REASON]`."
    } else {
        "Answer with `approve ID` or `deny ID [REASON]`."
    })
}
