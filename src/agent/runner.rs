//! Who runs a turn. The member's loop decides when there is one, what goes into it and what comes of it.

use std::fmt;

use anyhow::Result;

use super::model_loop::ModelLoop;
use super::outside::OutsideAgent;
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

    /// Whether mail that is not urgent can join the conversation now.
    fn takes_mail(&self) -> bool {
        true
    }

    /// Before a turn is closed and its work lands. Nothing of the runner's may change a file after this.
    async fn fall_silent(&self) {}

    /// Between turns, because somebody asked for it.
    async fn compact(&self) -> Result<()>;

    /// Before a wait or an exit: books what is owed, and lets go of what can be had again.
    fn rest(&self) -> Result<()>;
}

/// One type for both, so that the member's loop is compiled once.
pub enum Runner<'a> {
    Own(Box<ModelLoop<'a>>),
    Outside(Box<OutsideAgent<'a>>),
}

/// An outside agent's futures are boxed, so that they cost other members no memory.
macro_rules! either {
    ($self:ident.$method:ident($($argument:ident),*)) => {
        match $self {
            Self::Own(runner) => runner.$method($($argument),*).await,
            Self::Outside(runner) => Box::pin(runner.$method($($argument),*)).await,
        }
    };
}

impl TurnRunner for Runner<'_> {
    fn model_name(&self) -> String {
        match self {
            Self::Own(runner) => runner.model_name(),
            Self::Outside(runner) => runner.model_name(),
        }
    }

    async fn prepare(&self) -> Result<()> {
        either!(self.prepare())
    }

    async fn tell(&self, input: Prompt, effects: Vec<Effect>) -> Result<()> {
        either!(self.tell(input, effects))
    }

    async fn answer(&self) -> Result<()> {
        either!(self.answer())
    }

    async fn run_next_call(&self) -> Result<()> {
        either!(self.run_next_call())
    }

    fn takes_mail(&self) -> bool {
        match self {
            Self::Own(runner) => runner.takes_mail(),
            Self::Outside(runner) => runner.takes_mail(),
        }
    }

    async fn fall_silent(&self) {
        either!(self.fall_silent())
    }

    async fn compact(&self) -> Result<()> {
        either!(self.compact())
    }

    fn rest(&self) -> Result<()> {
        match self {
            Self::Own(runner) => runner.rest(),
            Self::Outside(runner) => runner.rest(),
        }
    }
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
