//! Who runs a turn. The member's loop decides when there is one, what goes into it and what comes of it.

use std::fmt;

use anyhow::Result;

use crate::prompt::Prompt;
use crate::store::journal::Effect;

/// Each method takes one step and journals it, so a new process can go on with the next.
pub trait TurnRunner {
    /// As `status` shows it.
    fn model_name(&self) -> String;

    /// Called before input is measured out, which depends on the member's window.
    async fn prepare(&self) -> Result<()>;

    /// Adds input to the conversation, on one journal line with its effects.
    async fn tell(&self, input: Prompt, effects: Vec<Effect>) -> Result<()>;

    /// Gets the next reply. It may also return with none, to be asked again.
    async fn answer(&self) -> Result<()>;

    /// Runs the next tool call of the last reply.
    async fn run_next_call(&self) -> Result<()>;

    /// Between turns, because somebody asked for it.
    async fn compact(&self) -> Result<()>;

    /// Before a wait or an exit: books what is owed, and lets go of what can be had again.
    fn rest(&self) -> Result<()>;
}

/// A runner's error that no retry will mend. The member fails with it.
#[derive(Debug)]
pub struct CannotGoOn(pub String);

impl std::error::Error for CannotGoOn {}

impl fmt::Display for CannotGoOn {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
