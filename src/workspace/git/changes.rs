//! What git says has changed: in a checkout, between two commits, and by a merge.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{path_of, split_at_nul};
use crate::os::fs;
use crate::workspace::Git;

const GITLINK_MODE: &[u8] = b"160000";

/// A path that is not as the index has it.
pub(super) struct DirtyPath {
    pub path: PathBuf,
    pub kind: Dirt,
}

#[derive(PartialEq)]
pub(super) enum Dirt {
    Tracked,
    Untracked,
    Conflicted,
    /// With the commit that the index has for it.
    Submodule(String),
    /// An untracked folder with a `.git` of its own, whose files git does not look at.
    NestedRepository,
}

pub(super) struct ChangedPath {
    pub path: PathBuf,
    /// The submodule's commit, on each side where the path is one.
    pub old_gitlink: Option<String>,
    pub new_gitlink: Option<String>,
}

/// A merge that has touched no file yet.
pub(super) struct MergedTree {
    /// With markers where there are conflicts.
    pub tree: String,
    /// The index entries of the conflicts, each "MODE ID STAGE\tPATH".
    pub stages: Vec<Vec<u8>>,
    pub messages: String,
    pub is_clean: bool,
}

impl MergedTree {
    pub fn conflicts(&self) -> BTreeSet<PathBuf> {
        self.stages
            .iter()
            .filter_map(|entry| entry.splitn(2, |byte| *byte == b'\t').nth(1))
            .map(path_of)
            .collect()
    }
}

impl Git {
    pub(super) async fn dirty_paths(&self) -> Result<Vec<DirtyPath>> {
        let arguments = [
            "status",
            "--porcelain=v2",
            "-z",
            "--untracked-files=all",
            "--ignore-submodules=none",
            "--no-renames",
        ];
        let status = self.run_with_input(&arguments, b"").await?;
        let is_draft = |dirty: &DirtyPath| dirty.path.file_name().is_some_and(fs::is_draft);
        Ok(split_at_nul(&status).filter_map(parse_status).filter(|dirty| !is_draft(dirty)).collect())
    }

    pub(super) async fn changed_paths(&self, from: &str, to: &str) -> Result<Vec<ChangedPath>> {
        let arguments = ["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", from, to];
        let raw = self.run_with_input(&arguments, b"").await?;
        let (mut fields, mut changed) = (split_at_nul(&raw), Vec::new());
        while let (Some(header), Some(path)) = (fields.next(), fields.next()) {
            let header: Vec<&[u8]> = header.split(|byte| b": ".contains(byte)).collect();
            let [_, old_mode, new_mode, old, new, _] = header[..] else {
                bail!("cannot read what `git diff-tree` printed")
            };
            changed.push(ChangedPath {
                path: path_of(path),
                old_gitlink: gitlink(old_mode, old),
                new_gitlink: gitlink(new_mode, new),
            });
        }
        Ok(changed)
    }

    /// The submodules in the index, each with its commit.
    pub(super) async fn submodules(&self) -> Result<Vec<(PathBuf, String)>> {
        if !self.dir.join(".gitmodules").exists() {
            return Ok(Vec::new());
        }
        let index = self.run_with_input(&["ls-files", "--stage", "-z"], b"").await?;
        let parse = |entry: &[u8]| match entry.splitn(4, |byte| b" \t".contains(byte)).collect::<Vec<_>>()[..]
        {
            [mode, id, _, path] => Some((path_of(path), gitlink(mode, id)?)),
            _ => None,
        };
        Ok(split_at_nul(&index).filter_map(parse).collect())
    }

    /// The names stand in the conflict markers.
    pub(super) async fn merge_tree(&self, ours: &str, theirs: &str) -> Result<MergedTree> {
        let arguments = ["merge-tree", "--write-tree", "-z", "--allow-unrelated-histories", ours, theirs];
        let output = self.attempt(&arguments, b"").await?;
        let mut fields = output.stdout.split(|byte| *byte == 0);
        let tree = String::from_utf8_lossy(fields.next().unwrap_or_default()).trim_end().to_owned();
        if output.code > 1 || tree.is_empty() {
            return Err(self.failure(&arguments, &output));
        }
        let stages = fields.by_ref().take_while(|field| !field.is_empty()).map(<[u8]>::to_vec).collect();
        // Among counts, paths and kinds, only the sentences end in a newline.
        let sentences = fields.filter(|field| field.starts_with(b"CONFLICT") && field.ends_with(b"\n"));
        let messages = self.fit_to_show(&sentences.collect::<Vec<_>>().concat());
        Ok(MergedTree { tree, stages, messages, is_clean: output.code == 0 })
    }
}

fn gitlink(mode: &[u8], id: &[u8]) -> Option<String> {
    (mode == GITLINK_MODE).then(|| String::from_utf8_lossy(id).into_owned())
}

fn parse_status(entry: &[u8]) -> Option<DirtyPath> {
    let fields = |count| entry.splitn(count, |byte| *byte == b' ').collect::<Vec<_>>();
    let (path, kind) = match entry.first()? {
        b'?' => match entry.get(2..)?.strip_suffix(b"/") {
            Some(folder) => (folder, Dirt::NestedRepository),
            None => (entry.get(2..)?, Dirt::Untracked),
        },
        b'u' => (*fields(11).get(10)?, Dirt::Conflicted),
        b'1' => match fields(9)[..] {
            // Staged, and the same in the folder.
            [_, [_, b'.'], ..] => return None,
            [_, _, _, _, GITLINK_MODE, GITLINK_MODE, _, staged, path] => {
                (path, Dirt::Submodule(gitlink(GITLINK_MODE, staged)?))
            }
            [.., path] => (path, Dirt::Tracked),
            [] => return None,
        },
        _ => return None,
    };
    Some(DirtyPath { path: path_of(path), kind })
}
