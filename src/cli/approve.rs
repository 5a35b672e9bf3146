//! `approve` and `deny`.

use anyhow::Result;

use crate::cli::output;
use crate::config::invalid;
use crate::store::Team;
use crate::store::approvals::{self, ApprovalKind, Grant, Verdict};
use crate::store::ids::RequestId;
use crate::team::asking;
use crate::text;

#[derive(clap::Args)]
pub struct Answer {
    /// As `approvals` shows it
    id: String,
    /// Passed on to the member
    reason: Vec<String>,
}

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    answer: Answer,
    /// Also allow its like from now on: edits, or commands that start as this one does
    #[arg(long)]
    always: bool,
    /// With --always, the words that such commands start with
    #[arg(long, value_name = "WORDS", requires = "always")]
    prefix: Option<String>,
}

impl Approve {
    pub fn run(self, team: &Team) -> Result<()> {
        let queue = approvals::open(team)?;
        let request = queue.state().find(&RequestId(self.answer.id.clone()));
        let grants = match (request, self.prefix) {
            (Some(request), _) if request.kind == ApprovalKind::Network => request.grants.clone(),
            (Some(request), Some(prefix)) if request.kind == ApprovalKind::Tool => {
                if shlex::split(&prefix).is_none_or(|words| words.is_empty()) {
                    return Err(invalid(
                        "--prefix needs the first words of a command, such as \"cargo test\"",
                    ));
                }
                vec![Grant::Prefix(prefix)]
            }
            (Some(request), _) if self.always && request.grants.is_empty() => {
                return Err(invalid(
                    "--always is for an edit or a command of plain words. Approve this one without it",
                ));
            }
            (Some(request), _) if self.always => request.grants.clone(),
            _ => Vec::new(),
        };
        let granted = text::unless_blank(text::join(&grants, ", "));
        self.answer.give(team, true, grants)?;
        granted.map_or(Ok(()), |granted| output::say(format_args!("Allowed from now on: {granted}.")))
    }
}

impl Answer {
    pub fn deny(self, team: &Team) -> Result<()> {
        self.give(team, false, Vec::new())
    }

    fn give(self, team: &Team, approve: bool, grants: Vec<Grant>) -> Result<()> {
        let verdict = Verdict { grants, ..Verdict::of_user(approve, self.reason.join(" ")) };
        let request = asking::answer(team, &RequestId(self.id), verdict)?;
        output::say(format_args!(
            "{} for {}: {}",
            if approve { "Approved" } else { "Denied" },
            request.member,
            text::one_line(&request.title(), 60)
        ))
    }
}
