//! Files that were there, though the last snapshot did not see them, and tracked files that it would
//! not see by itself.
//!
//! A file that comes into view joins the index without a change in the log. So nothing says that it
//! was absent before, and no restore deletes it.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::Result;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::SnapshotWriter;
use super::objects::FileVersion;
use super::take::Difference;
use crate::workspace::{is_own_folder, is_plain};

/// The first overrules the second.
const IGNORE_FILES: [&str; 2] = [".ignore", ".gitignore"];
const MAX_TRACKED_IGNORED: usize = 1000;

impl SnapshotWriter {
    /// Drops the differences that only say that a file has come into view.
    pub(super) fn drop_newly_seen(&mut self, differences: &mut Vec<Difference>) {
        let changed_rules = differences.iter().filter(|(path, ..)| is_ignore_file(path));
        let old_rules: HashMap<_, _> = changed_rules.map(|(path, old, _)| (path.clone(), *old)).collect();
        if !old_rules.is_empty() {
            self.index.tracked_ignored_at = None;
        }
        let mut matchers = HashMap::new();
        let mut was_ignored = |path: &str| {
            let dirs = || Path::new(path).ancestors().skip(1);
            let files = IGNORE_FILES.iter().flat_map(|name| dirs().map(move |dir| (dir, dir.join(name))));
            let mut verdicts = files.filter_map(|(dir, file)| {
                let matcher = matchers.entry(file).or_insert_with_key(|file| {
                    let file = file.to_str()?;
                    self.matcher(old_rules.get(file).copied().unwrap_or(self.index.version(file))?)
                });
                let verdict = matcher
                    .as_ref()?
                    .matched_path_or_any_parents(Path::new(path).strip_prefix(dir).ok()?, false);
                (!verdict.is_none()).then(|| verdict.is_ignore())
            });
            verdicts.next().unwrap_or(false)
        };
        let was_left_out = |path: &str| {
            Path::new(path)
                .ancestors()
                .filter_map(Path::to_str)
                .any(|path| self.index.left_out.contains(path))
        };
        differences.retain(|(path, old, _)| {
            let is_watched = self.index.tracked_ignored.contains(path);
            let was_unseen = old.is_none()
                && (self.newly_watched.contains(path)
                    || was_left_out(path)
                    || (!old_rules.is_empty() && !is_watched && was_ignored(path)));
            !was_unseen
        });
        self.newly_watched.clear();
    }

    fn matcher(&self, rules: FileVersion) -> Option<Gitignore> {
        let mut builder = GitignoreBuilder::new(".");
        for line in String::from_utf8_lossy(&self.store.read_object(rules).ok()?).lines() {
            // The scan skips a bad pattern too.
            let _ = builder.add_line(None, line);
        }
        builder.build().ok()
    }

    /// False once the commit or an ignore file has changed since [`Self::watch_tracked_ignored`].
    pub fn knows_tracked_ignored(&self, head: &str) -> bool {
        self.index.tracked_ignored_at.as_deref() == Some(head)
    }

    /// From now on, snapshots have these files, which git tracks though its rules name them.
    pub fn watch_tracked_ignored(&mut self, head: String, paths: Vec<String>) -> Result<()> {
        // A member can have written git's index, so the paths can be anything.
        let is_in_project = |path: &Path| is_plain(path) && !path.iter().any(is_own_folder);
        let paths = paths.into_iter().filter(|path| is_in_project(Path::new(path)));
        let paths: BTreeSet<String> = paths.take(MAX_TRACKED_IGNORED).collect();
        self.newly_watched = &paths - &self.index.tracked_ignored;
        self.index.tracked_ignored = paths;
        if !self.newly_watched.is_empty() {
            self.take("tracked files come into view")?;
        }
        self.index.tracked_ignored_at = Some(head);
        self.store.write_index(&self.index)
    }
}

fn is_ignore_file(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| IGNORE_FILES.contains(&name))
}
