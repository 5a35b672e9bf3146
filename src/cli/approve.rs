//! `approve` and `deny`.

use anyhow::Result;

use crate::cli::output;
use crate::store::Team;
use crate::store::approvals::Verdict;
use crate::store::ids::RequestId;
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
        let request =
            asking::answer(team, &RequestId(self.id), Verdict::of_user(approve, self.reason.join(" ")))?;
        output::say(format_args!(
            "{} for {}: {}",
            if approve { "Approved" } else { "Denied" },
            request.member,
            crate::text::one_line(&request.detail, 60)
        ))
    }
}
