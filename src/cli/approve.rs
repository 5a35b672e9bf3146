//! `approve` and `deny`.

use anyhow::Result;

use crate::cli::output;
use crate::config::Boss;
use crate::store::Team;
use crate::store::approvals::{Approval, Verdict};
use crate::store::ids::{ActionId, RequestId};
use crate::team::asking;

#[derive(clap::Args)]
pub struct Answer {
    /// As `approvals` shows it
    id: String,
    /// Passed on to the member
    reason: Vec<String>,
}

impl Answer {
    pub fn approve(self, team: &Team) -> Result<()> {
        self.give(team, true)
    }

    pub fn deny(self, team: &Team) -> Result<()> {
        self.give(team, false)
    }

    fn give(self, team: &Team, approve: bool) -> Result<()> {
        let verdict = Verdict { approve, feedback: self.reason.join(" "), answer_id: ActionId::random() };
        let Approval { member, detail, .. } = asking::answer(team, Boss::User, &RequestId(self.id), verdict)?;
        output::say(format_args!(
            "{} for {member}: {}",
            if approve { "Approved" } else { "Denied" },
            crate::text::one_line(&detail, 60)
        ))
    }
}
