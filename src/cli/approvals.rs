//! `approvals`.

use anyhow::Result;
use ratatui::text::Line;
use serde_json::json;

use super::output::{self, Format};
use crate::config::Boss;
use crate::store::Team;
use crate::store::approvals::{self, Approval, ApprovalKind};
use crate::team::asking;
use crate::text;
use crate::ui::style::{self, BOLD, DIM, span};

#[derive(clap::Args)]
pub struct Approvals {
    #[command(flatten)]
    format: Format,
    /// Take back every `approve --always`, and every answer about a host
    #[arg(long)]
    forget: bool,
}

pub fn run(team: &Team, Approvals { format, forget }: Approvals) -> Result<()> {
    if forget {
        asking::forget_grants(team)?;
    }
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
    for Approval { id, member, kind, detail, grants, .. } in &requests {
        let always = (*kind == ApprovalKind::Tool && !grants.is_empty()).then(|| {
            span(format!("  `approve {id} --always` allows {}", text::join(grants, ", ")), DIM).into()
        });
        let header = Line::from(vec![
            span(format!("{id}  "), BOLD),
            style::member(member.as_str()),
            span(format!("  {kind}"), DIM),
        ]);
        output::lines(
            &[header]
                .into_iter()
                .chain(detail.lines().map(|line| Line::raw(format!("  {line}"))))
                .chain(always)
                .collect::<Vec<_>>(),
        )?;
    }
    if let Some(granted) = text::unless_blank(text::join(queue.state().grants(), ", ")) {
        output::say(format_args!("Always allowed: {granted}. `approvals --forget` ends that."))?;
    }
    output::say(if requests.is_empty() {
        "Nothing waits for you."
    } else if requests.iter().any(|request| request.kind == ApprovalKind::Question) {
        "Answer a question with `answer ID TEXT`, and anything else with `approve ID` or `deny ID [REASON]`."
    } else {
        "Answer with `approve ID` or `deny ID [REASON]`."
    })
}
