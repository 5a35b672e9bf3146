//! What a terminal is spared: the team's own workings, and errors that it has shown already. `logs` has it all.

use std::collections::VecDeque;

use crate::store::events::{Event, EventKind};
use crate::store::inbox::message::MessageKind;
use crate::store::journal::ExitCause;
use crate::text::Digest;

const REMEMBERED: usize = 64;

#[derive(Default)]
pub struct Clutter {
    warnings: VecDeque<Digest>,
    /// Why the member waits, since it last got on.
    wait: Option<String>,
    /// That of the last call, if it failed.
    error: Option<Digest>,
}

impl Clutter {
    pub fn hides(&mut self, event: &Event) -> bool {
        match &event.what {
            EventKind::Mail { from, kind, .. } => from == "system" || *kind == MessageKind::Result,
            EventKind::Stopped { cause, .. } => *cause == ExitCause::IdledOut,
            EventKind::Warning { message } => {
                let is_old = self.warnings.contains(&Digest::of(message));
                self.warnings.extend((!is_old).then(|| Digest::of(message)));
                self.warnings.drain(..self.warnings.len().saturating_sub(REMEMBERED));
                is_old
            }
            // Each try names another delay, which the status line has.
            EventKind::Waiting { reason } => {
                let words: String = reason.chars().filter(|c| c.is_alphabetic()).collect();
                self.wait.replace(words.clone()) == Some(words)
            }
            EventKind::ToolCall { tool, .. } => {
                self.wait = None;
                matches!(tool.as_str(), "idle" | "read_inbox")
            }
            EventKind::Text { .. } => {
                self.wait = None;
                false
            }
            _ => false,
        }
    }

    /// Takes each call's error, or `None` for one that worked.
    pub fn is_same_error(&mut self, error: Option<&str>) -> bool {
        let error = error.map(Digest::of);
        std::mem::replace(&mut self.error, error) == error && error.is_some()
    }
}
