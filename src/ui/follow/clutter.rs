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
                let digest = Digest::of(message);
                if self.warnings.contains(&digest) {
                    return true;
                }
                if self.warnings.len() == REMEMBERED {
                    self.warnings.pop_front();
                }
                self.warnings.push_back(digest);
                false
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

    /// Whether the call before failed with it too.
    pub fn is_same_error(&mut self, error: &str) -> bool {
        let digest = Digest::of(error);
        self.error.replace(digest) == Some(digest)
    }

    /// After a call that worked.
    pub fn forget_error(&mut self) {
        self.error = None;
    }
}
