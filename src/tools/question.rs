//! The `ask_user` tool.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Reach, Tool};
use crate::store::journal::Effect;

pub const ASK_USER: &str = "ask_user";
const MAX_OPTIONS: usize = 20;
const MAX_BYTES: usize = 16 << 10;

/// Ask the user, and wait at no cost for the answer. They see nothing else, so say what is at stake.
#[derive(Deserialize, JsonSchema)]
pub struct AskUser {
    question: String,
    #[serde(default)]
    options: Vec<String>,
}

impl Tool for AskUser {
    const NAME: &str = ASK_USER;
    const REACH: Reach = Reach::Team;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let bytes = self.question.len() + self.options.iter().map(String::len).sum::<usize>();
        ensure!(
            !self.question.trim().is_empty() && bytes <= MAX_BYTES && self.options.len() <= MAX_OPTIONS,
            "a question must have some text, at most 16 KiB, and at most {MAX_OPTIONS} options"
        );
        call.effect(Effect::Overtake);
        call.member.ask_question(&call.id, self.question.trim(), &self.options).await
    }
}
