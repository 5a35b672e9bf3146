//! Taking one piece of work out of the present files, or putting it back, and leaving all other changes in.

use anyhow::{Context, Result, ensure};

use super::objects::LINK_MODE;
use super::restore::RestorePlan;
use crate::text::Digest;
use crate::workspace::snapshots::objects::{FileVersion, same_content};
use crate::workspace::snapshots::take::is_gone;
use crate::workspace::snapshots::tasks::FileEdits;
use crate::workspace::snapshots::{Activity, Author, Restored, SnapshotWriter};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Undo,
    Redo,
}

impl SnapshotWriter {
    /// What each file is to hold, or else the files in which later changes are in the way. It
    /// changes no file of the project, and gives the same plan after a part of it was carried out.
    pub fn plan_reversal(
        &mut self,
        edits: &FileEdits,
        direction: Direction,
    ) -> Result<Result<RestorePlan, Vec<String>>> {
        ensure!(self.take("before an undo")?, "snapshots are off, so this could not be undone in its turn");
        let (mut plan, mut conflicts) = (RestorePlan::default(), Vec::new());
        for (path, edits) in edits {
            let is_out_of_sight = self.index.version(path).is_none() && !is_gone(&self.store.root.join(path));
            ensure!(
                !is_out_of_sight,
                "{path} is now ignored or too large for a snapshot. Leave it with --keep"
            );
            let mut steps: Vec<_> = edits.iter().map(|edit| (edit.old, edit.new)).collect();
            if direction == Direction::Undo {
                steps = steps.into_iter().rev().map(|(old, new)| (new, old)).collect();
            }
            let mut version = Some(self.index.version(path));
            if version == steps.last().map(|(_, end)| *end) {
                continue;
            }
            for (from, to) in steps {
                let Some(present) = version else { break };
                version = self.merge(from, present, to).with_context(|| format!("cannot work out {path}"))?;
            }
            match version {
                Some(version) => plan.set(path, version),
                None => conflicts.push(path.clone()),
            }
        }
        Ok(if conflicts.is_empty() { Ok(plan) } else { Err(conflicts) })
    }

    /// Makes in `present` the change from `from` to `to`. `None` if that conflicts.
    fn merge(
        &self,
        from: Option<FileVersion>,
        present: Option<FileVersion>,
        to: Option<FileVersion>,
    ) -> Result<Option<Option<FileVersion>>> {
        let (Some(from), Some(present), Some(to)) = (from, present, to) else {
            return Ok((same_content(present, from) || same_content(present, to)).then_some(to));
        };
        let mode = if present.mode == from.mode { to.mode } else { present.mode };
        if present.hash == to.hash || from.hash == to.hash {
            return Ok(Some(Some(FileVersion { mode, ..present })));
        }
        if present.hash == from.hash {
            return self.store.read_object(to).map(|_| Some(Some(FileVersion { mode, ..to })));
        }
        let [base, ours, theirs] = [from, present, to].map(|version| self.store.text_of(Some(version)));
        let is_link = [from.mode, present.mode, to.mode].contains(&LINK_MODE);
        let (Some(base), Some(ours), Some(theirs), false) = (base?, ours?, theirs?, is_link) else {
            return Ok(None);
        };
        let merged = similar::TextMerge::from_lines(&base, &ours, &theirs);
        if merged.is_conflicted() {
            return Ok(None);
        }
        let content = super::patch::bytes_of(&merged.to_string());
        let version = FileVersion { hash: Digest::of(&content), bytes: content.len() as u64, mode };
        self.store.write_object(version, &content).map(|_| Some(Some(version)))
    }

    /// As the user, between two snapshots.
    pub fn carry_out(&mut self, plan: &RestorePlan, occasion: &str) -> Result<Restored> {
        let id = self.open(Author::user(), Activity::Write(plan.paths()), occasion, None)?;
        let restored = self.store.restore(plan)?;
        self.take(occasion)?;
        self.close(id).map(|()| restored)
    }
}
