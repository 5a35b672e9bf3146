//! Which commit the user left checked out. What the user committed is safe, but edits that a member's
//! `git add -A` swept into a commit are not: the user does not know that commit.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::command_text::CommandText;
use super::{OpenCommand, SnapshotWriter, read_json, write_json};

#[derive(Default, Serialize, Deserialize)]
struct Heads {
    users: Option<String>,
    /// The last one seen, whoever moved to it.
    latest: Option<String>,
}

impl SnapshotWriter {
    fn heads(&self) -> Heads {
        read_json(&self.store.dir.join("heads.json")).ok().flatten().unwrap_or_default()
    }

    pub fn users_head(&self) -> Option<String> {
        self.heads().users
    }

    pub fn runs_git(&self, command: &OpenCommand) -> bool {
        CommandText::new(&command.text, &self.store.root).runs_git
    }

    /// A move is the user's unless an open command runs git. So call it before such a one is closed.
    pub fn note_head(&self, head: &str) -> Result<()> {
        let mut heads = self.heads();
        if heads.latest.as_deref() == Some(head) {
            return Ok(());
        }
        heads.latest = Some(head.to_owned());
        if !self.commands().iter().any(|command| self.runs_git(command)) {
            heads.users = Some(head.to_owned());
        }
        write_json(&self.store.dir.join("heads.json"), &heads)
    }
}
