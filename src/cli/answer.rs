//! `answer`.

use anyhow::Result;

use super::input::read_text;
use super::output;
use crate::config::TEAM_LEAD;
use crate::store::Team;
use crate::store::ids::RequestId;
use crate::team::asking;
use crate::text;

#[derive(clap::Args)]
pub struct AnswerArguments {
    /// As `approvals` shows it
    id: String,
    /// Your own words, or the number of an option; `-` reads stdin
    #[arg(required = true, allow_negative_numbers = true)]
    text: Vec<String>,
}

impl AnswerArguments {
    pub fn run(self, team: &Team) -> Result<()> {
        let (member, answer) = asking::answer_question(team, &RequestId(self.id), &read_text(&self.text)?)?;
        output::say(format_args!("Answered {member}: {}", text::one_line(&answer, 60)))?;
        if !crate::lead::is_running(team) {
            text::warn(format!("No lead is running. To go on with the work, run `{TEAM_LEAD} run`."));
        }
        Ok(())
    }
}
