//! `approvals`, `approve` and `deny`.

use anyhow::Result;
use ratatui::text::Line;
use serde_json::json;

use super::output::{self, Format};
use crate::config::Boss;
use crate::store::Team;
use crate::store::approvals::{self, Approval, Verdict};
use crate::store::ids::{ActionId, RequestId};
use crate::team::asking;
use crate::ui::style::{self, BOLD, DIM, span};

pub fn list(team: &Team, format: Format) -> Result<()> {
    let queue = approvals::open(team)?;
    let requests: Vec<&Approval> = queue.state().open_for(Boss::User).collect();
    if format.json {
        let as_json = |request: &&Approval| json!({"id": request.id, "member": request.member, "kind": request.kind, "detail": request.detail});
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
    } else {
        "Answer with `approve ID` or `deny ID [REASON]`."
    })
}

#[derive(clap::Args)]
pub struct Answer {
    /// As `approvals` shows it
    id: String,
    /// Passed on to the member
    reason: Vec<String>,
}

impl Answer {
    pub fn run(self, team: &Team, approve: bool) -> Result<()> {
        let verdict = Verdict { approve, feedback: self.reason.join(" "), answer_id: ActionId::random() };
        let Approval { member, detail, .. } = asking::answer(team, Boss::User, &RequestId(self.id), verdict)?;
        output::say(format_args!(
            "{} for {member}: {}",
            if approve { "Approved" } else { "Denied" },
            crate::text::one_line(&detail, 60)
        ))
    }
}
