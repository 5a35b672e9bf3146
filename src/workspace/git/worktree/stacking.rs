//! Putting a member's work on top of candidates that have not landed, and taking it off them again.
//!
//! Their objects are copied, not borrowed: they may never land, and the user's repository never gets them.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::landing::Candidate;
use super::{Head, OpenWorktree};
use crate::os::crash;
use crate::os::fs::{self, Durability, MIB, write_error};
use crate::workspace::git::borrowing::Borrower;
use crate::workspace::git::changes::ChangedPath;
use crate::workspace::git::follow::Tip;

const LIST_IGNORED: [&str; 5] = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard"];

impl OpenWorktree<'_> {
    /// Writes the candidate, with those under it, to `pack`. False if others cannot build on it before it lands.
    pub async fn offer(&self, candidate: &Candidate, tip: &Tip, pack: &Path) -> Result<bool> {
        let Some(commit) = &candidate.commit else { return Ok(true) };
        let changed = self.git.changed_paths(&candidate.onto.commit, commit).await?;
        // Were it taken out again, what its `.gitignore` hid would pass for the work of whoever stood on it.
        let cannot_be_taken_out = |change: &ChangedPath| {
            change.old_gitlink.is_some()
                || change.new_gitlink.is_some()
                || change.path.ends_with(".gitignore")
        };
        if changed.iter().any(cannot_be_taken_out) {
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
            self.git.attempt_between_files(&["index-pack", "--stdin"], pack, &fs::anonymous(b"")?).await?;
        }
        let is_usable = self.git.commit_id(base).await?.is_some()
            && self.git.is_ancestor(&tip.commit, base).await?
            && self.to_merge(tip).await? == tip.commit;
        if !is_usable {
            return Ok(None);
        }
        let ignored = self.git.run_with_input(&LIST_IGNORED, b"").await?;
        fs::replace(&self.ignored_before_stack(), &ignored, Durability::Synced)?;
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
        self.discard_output_of_stack().await?;
        self.state.stacked_from = None;
        self.finish()
    }

    /// What was built from work that has not landed would decide the next check.
    async fn discard_output_of_stack(&self) -> Result<()> {
        let Some(before) = fs::read_bytes(&self.ignored_before_stack(), 1024 * MIB)? else { return Ok(()) };
        let before: HashSet<&[u8]> = before.split(|byte| *byte == 0).collect();
        let ignored = self.git.paths(&LIST_IGNORED).await?;
        let new = ignored.iter().filter(|path| !before.contains(path.as_os_str().as_bytes()));
        self.discard(&new.map(PathBuf::as_path).collect::<Vec<_>>())
    }

    fn ignored_before_stack(&self) -> PathBuf {
        self.worktree.home.join("ignored-before-stack")
    }
}
