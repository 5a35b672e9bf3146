//! Members' edits as a patch in git's format.

use std::time::Duration;

use anyhow::{Context, Result};

use super::objects::LINK_MODE;
use crate::workspace::snapshots::Snapshots;
use crate::workspace::snapshots::committed::Blobs;
use crate::workspace::snapshots::objects::FileVersion;
use crate::workspace::snapshots::take::is_gone;
use crate::workspace::snapshots::tasks::FileEdits;

impl Snapshots {
    pub fn patch(&self, edits: &FileEdits) -> Result<Vec<u8>> {
        let mut patch = Vec::new();
        for (path, edits) in edits {
            let mut rest = edits.iter().peekable();
            while let Some(first) = rest.next() {
                let mut new = first.new;
                while let Some(next) = rest.next_if(|next| next.old == new) {
                    new = next.new;
                }
                if first.old != new {
                    patch.extend(
                        self.patch_of_file(path, first.old, new)
                            .with_context(|| format!("cannot show {path}"))?,
                    );
                }
            }
        }
        Ok(patch)
    }

    /// Empty where there is no file.
    pub fn content(&self, version: Option<FileVersion>) -> Result<Vec<u8>> {
        version.map_or(Ok(Vec::new()), |version| self.read_object(version))
    }

    /// A character for each byte, so that text in any encoding comes out as it went in. `None` if it is binary.
    pub(super) fn text_of(&self, version: Option<FileVersion>) -> Result<Option<String>> {
        let content = self.content(version)?;
        Ok((!content.contains(&0)).then(|| content.into_iter().map(char::from).collect()))
    }

    fn patch_of_file(
        &self,
        path: &str,
        old: Option<FileVersion>,
        new: Option<FileVersion>,
    ) -> Result<Vec<u8>> {
        // To git a file and a link are never the same thing, and it refuses a patch that says so.
        if old.zip(new).is_some_and(|(old, new)| (old.mode == LINK_MODE) != (new.mode == LINK_MODE)) {
            return Ok([self.patch_of_file(path, old, None)?, self.patch_of_file(path, None, new)?].concat());
        }
        let (old_name, new_name) = (quoted("a", path), quoted("b", path));
        let mut patch = format!("diff --git {old_name} {new_name}\n");
        patch += &match (old.map(git_mode), new.map(git_mode)) {
            (None, Some(mode)) => format!("new file mode {mode}\n"),
            (Some(mode), None) => format!("deleted file mode {mode}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
            _ => String::new(),
        };
        let name = |name, version: Option<_>| if version.is_some() { name } else { "/dev/null" };
        let (old_name, new_name) = (name(&*old_name, old), name(&*new_name, new));
        let (Some(old), Some(new)) = (self.text_of(old)?, self.text_of(new)?) else {
            let [old, new] =
                [old, new].map(|version| version.map(|version| version.hash).unwrap_or_default());
            return Ok(
                format!("{patch}index {old}..{new}\nBinary files {old_name} and {new_name} differ\n").into()
            );
        };
        let hunks = bytes_of(&crate::diff::unified(&old, &new, 3, Duration::from_secs(1)));
        if !hunks.is_empty() {
            patch += &format!("--- {old_name}\n+++ {new_name}\n");
        }
        Ok([patch.into_bytes(), hunks].concat())
    }

    /// Leaves out the edits that the commit has already.
    pub fn drop_committed(&self, edits: &mut FileEdits, commit: &Blobs) {
        edits.retain(|path, edits| {
            let is_committed = |version: Option<FileVersion>| match version {
                Some(version) => self.read_object(version).is_ok_and(|content| commit.holds(path, &content)),
                None => !commit.has(path),
            };
            if self.read_present(path).is_ok_and(|(_, content)| commit.holds(path, &content)) {
                return false;
            }
            let after = edits.iter().rposition(|edit| is_committed(edit.new)).map(|at| at + 1);
            edits.drain(..after.max(edits.iter().rposition(|edit| is_committed(edit.old))).unwrap_or(0));
            !edits.is_empty() && (commit.has(path) || !is_gone(&self.root.join(path)))
        });
    }
}

/// Undoes [`Snapshots::text_of`].
pub(super) fn bytes_of(text: &str) -> Vec<u8> {
    text.chars().map(|c| c as u8).collect()
}

fn git_mode(version: FileVersion) -> &'static str {
    match version.mode {
        LINK_MODE => "120000",
        mode if mode & 0o100 != 0 => "100755",
        _ => "100644",
    }
}

fn quoted(side: &str, path: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_ascii_control() => format!("\\{:03o}", c as u32),
        _ => c.to_string(),
    };
    match path.chars().map(escape).collect::<String>() {
        escaped if escaped == path => format!("{side}/{path}"),
        escaped => format!("\"{side}/{escaped}\""),
    }
}
