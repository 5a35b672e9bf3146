//! Putting a member's work on top of candidates that have not landed, and taking it off them again.
//!
//! Their objects are copied, not borrowed: they may never land, and the user's repository never gets them.

use std::path::Path;

use anyhow::Result;

use super::landing::Candidate;
use super::{Head, OpenWorktree};
use crate::os::crash;
use crate::os::fs::{self, write_error};
use crate::workspace::git::borrowing::Borrower;
use crate::workspace::git::follow::Tip;

impl OpenWorktree<'_> {
    /// Writes the candidate, with those under it, to `pack`. False if others cannot build on it before it lands.
    pub async fn offer(&self, candidate: &Candidate, tip: &Tip, pack: &Path) -> Result<bool> {
        let Some(commit) = &candidate.commit else { return Ok(true) };
        let changed = self.git.changed_paths(&candidate.onto.commit, commit).await?;
        if changed.iter().any(|change| change.new_gitlink.is_some()) {
            return Ok(false);
        }
        Borrower { git: &self.git, user: self.repo }.return_large_files().await?;
        // A new file, since somebody may be reading the last one.
        fs::if_present(std::fs::remove_file(pack))?;
        let file = std::fs::File::create_new(pack).map_err(|error| write_error(pack, error))?;
        self.git.pack(commit, &[&tip.history], &file).await.map(|()| true)
    }

    /// Merges `base`, which `pack` holds, into committed work. `None` if that cannot be done until it has landed.
    pub async fn stack_on(&mut self, base: &str, pack: Option<&Path>, tip: &Tip) -> Result<Option<Tip>> {
        // Its author may have landed it, or replaced it, since we looked.
        if let Some(pack) = pack.and_then(|pack| fs::open_regular(pack).ok()) {
            self.git.between_files(&["index-pack", "--stdin"], pack, &fs::anonymous(b"")?).await?;
        }
        let is_usable = self.git.commit_id(base).await?.is_some()
            && self.git.is_ancestor(&tip.commit, base).await?
            && self.to_merge(tip).await? == tip.commit;
        if !is_usable {
            return Ok(None);
        }
        // From here on, whoever opens the checkout next takes the others' work out again.
        self.state.stacked_from = Some(self.git.head().await?);
        self.write_state()?;
        let onto = Tip { commit: base.to_owned(), history: base.to_owned() };
        let conflicts = self.merge(&onto, false).await?;
        crash::point("land.stacked");
        Ok(conflicts.is_none().then_some(onto))
    }

    pub(super) fn is_stacked(&self) -> bool {
        self.state.stacked_from.is_some()
    }

    /// All that the candidate is stacked on has landed, and is `tip`.
    pub fn keep_stack(&mut self, candidate: &mut Candidate, tip: Tip) -> Result<()> {
        candidate.onto = tip;
        self.state.stacked_from = None;
        self.write_state()
    }

    pub(super) async fn unstack(&mut self) -> Result<()> {
        let Some(own) = self.state.stacked_from.clone() else { return Ok(()) };
        let head = self.head().await?;
        self.begin_move(&head, &own).await?;
        let branch = self.state.place.as_ref().map(|place| place.branch.clone());
        self.set_head(&Head { branch, commit: own }).await?;
        self.state.stacked_from = None;
        self.finish()
    }
}
