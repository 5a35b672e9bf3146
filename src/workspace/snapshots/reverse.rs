//! Taking one piece of work out of the present files, or putting it back, and leaving all other changes in.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::objects::LINK_MODE;
use super::restore::RestorePlan;
use super::{read_json, write_json};
use crate::text::Digest;
use crate::workspace::snapshots::objects::{FileVersion, same_content};
use crate::workspace::snapshots::take::is_gone;
use crate::workspace::snapshots::{Activity, Author, FileEdits, Restored, SnapshotWriter};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Undo,
    Redo,
}

/// What each file is to hold.
#[derive(Default, Serialize, Deserialize)]
pub struct ReversalPlan(BTreeMap<String, PlannedChange>);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct PlannedChange {
    /// Of the steps that it was worked out from.
    steps: Digest,
    before: Option<FileVersion>,
    after: Option<FileVersion>,
}

enum Merged {
    Clean(Option<FileVersion>),
    Conflict,
}

impl SnapshotWriter {
    /// Has the plans that were begun. A change that is merged in twice can take out a second line.
    fn begun_file(&self) -> PathBuf {
        self.store.dir.join("reversals.json")
    }

    fn read_begun(&self) -> ReversalPlan {
        read_json(&self.begun_file()).ok().flatten().unwrap_or_default()
    }

    /// Fails with the files in which later changes are in the way. It changes no file of the project.
    pub fn plan_reversal(
        &mut self,
        edits: &FileEdits,
        direction: Direction,
    ) -> Result<Result<ReversalPlan, Vec<String>>> {
        ensure!(self.take("before an undo")?, "snapshots are off, so this could not be undone in its turn");
        let (begun, mut plan, mut conflicts) = (self.read_begun(), ReversalPlan::default(), Vec::new());
        for (path, edits) in edits {
            let before = self.index.version(path);
            let is_out_of_sight = before.is_none() && !is_gone(&self.store.root.join(path));
            ensure!(
                !is_out_of_sight,
                "{path} is now ignored or too large for a snapshot. Leave it with --keep"
            );
            let has_net_change = edits.first().map(|edit| edit.old) != edits.last().map(|edit| edit.new);
            let mut steps: Vec<_> = edits.iter().map(|edit| (edit.old, edit.new)).collect();
            if direction == Direction::Undo {
                steps = steps.into_iter().rev().map(|(old, new)| (new, old)).collect();
            }
            let digest = Digest::of(serde_json::to_vec(&steps)?);
            let merged = match begun.0.get(path).filter(|earlier| earlier.steps == digest) {
                Some(earlier) if before == earlier.after => Merged::Clean(before),
                // Nobody knows whether it was edited before that plan was carried out, or after.
                Some(earlier) if before != earlier.before => Merged::Conflict,
                _ => {
                    match self.merge_all(before, &steps).with_context(|| format!("cannot work out {path}"))? {
                        Merged::Clean(after)
                            if after == before && direction == Direction::Undo && has_net_change =>
                        {
                            bail!(
                                "nothing was changed: {path} does not hold the task's change now. If that is stashed or on another branch, bring it back first. Otherwise leave the file with --keep"
                            )
                        }
                        merged => merged,
                    }
                }
            };
            match merged {
                Merged::Clean(after) => {
                    plan.0.insert(path.clone(), PlannedChange { steps: digest, before, after });
                }
                Merged::Conflict => conflicts.push(path.clone()),
            }
        }
        Ok(if conflicts.is_empty() { Ok(plan) } else { Err(conflicts) })
    }

    fn merge_all(
        &self,
        mut version: Option<FileVersion>,
        steps: &[(Option<FileVersion>, Option<FileVersion>)],
    ) -> Result<Merged> {
        if steps.last().is_some_and(|(_, end)| *end == version) {
            return Ok(Merged::Clean(version));
        }
        for (from, to) in steps {
            match self.merge(*from, version, *to)? {
                Merged::Clean(merged) => version = merged,
                Merged::Conflict => return Ok(Merged::Conflict),
            }
        }
        Ok(Merged::Clean(version))
    }

    /// Makes in `present` the change from `from` to `to`.
    fn merge(
        &self,
        from: Option<FileVersion>,
        present: Option<FileVersion>,
        to: Option<FileVersion>,
    ) -> Result<Merged> {
        let (Some(from), Some(present), Some(to)) = (from, present, to) else {
            let is_clean = same_content(present, from) || same_content(present, to);
            return Ok(if is_clean { Merged::Clean(to) } else { Merged::Conflict });
        };
        let mode = if present.mode == from.mode { to.mode } else { present.mode };
        if present.hash == to.hash || from.hash == to.hash {
            return Ok(Merged::Clean(Some(FileVersion { mode, ..present })));
        }
        if present.hash == from.hash {
            return self.store.read_object(to).map(|_| Merged::Clean(Some(FileVersion { mode, ..to })));
        }
        let [base, ours, theirs] = [from, present, to].map(|version| self.store.text_of(Some(version)));
        let is_link = [from.mode, present.mode, to.mode].contains(&LINK_MODE);
        let (Some(base), Some(ours), Some(theirs), false) = (base?, ours?, theirs?, is_link) else {
            return Ok(Merged::Conflict);
        };
        let Some(merged) = crate::diff::both_changes(&base, &ours, &theirs) else {
            return Ok(Merged::Conflict);
        };
        let content = super::patch::bytes_of(&merged);
        let version = FileVersion { hash: Digest::of(&content), bytes: content.len() as u64, mode };
        self.store.write_object(version, &content).map(|_| Merged::Clean(Some(version)))
    }

    /// An editor, or a member's command, takes no lock.
    pub fn check_unchanged(&self, plan: &ReversalPlan) -> Result<()> {
        match plan.0.iter().find(|(path, change)| self.store.present_version(path) != change.before) {
            Some((path, _)) => bail!("{path} was changed just now, and is left alone. Try again"),
            None => Ok(()),
        }
    }

    /// As the user, between two snapshots.
    pub fn carry_out(&mut self, plan: &ReversalPlan, occasion: &str) -> Result<Restored> {
        let (mut begun, mut files) = (self.read_begun(), RestorePlan::default());
        begun.0.extend(plan.0.clone());
        write_json(&self.begun_file(), &begun)?;
        plan.0.iter().for_each(|(path, change)| files.set(path, change.after));
        let id = self.open(Author::user(), Activity::Write(files.paths()), occasion, None)?;
        if let Err(error) = self.check_unchanged(plan) {
            self.forget_reversal(plan);
            return self.close(id).and(Err(error));
        }
        let restored = self.store.restore(&files)?;
        self.take(occasion)?;
        self.close(id).map(|()| restored)
    }

    /// Once the task says that it is done.
    pub fn forget_reversal(&self, plan: &ReversalPlan) {
        let mut begun = self.read_begun();
        begun.0.retain(|path, _| !plan.0.contains_key(path));
        let _ = write_json(&self.begun_file(), &begun);
    }
}
