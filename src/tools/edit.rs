//! `write_file` and `edit_file`. Neither overwrites a change that the member has not seen.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;
use schemars::JsonSchema;
use serde::Deserialize;

use super::read::{MAX_FILE_BYTES, refuse_binary};
use super::text_file::{NOT_UTF8, TextFile, is_binary};
use super::{Invocation, Reach, Tool};
use crate::os::fs;
use crate::store::journal::Effect;
use crate::store::writes::{self, Write};
use crate::text::{self, Digest};

const MAX_PREVIEW_BYTES: usize = 200 << 10;

/// Create or replace a file. In a shared folder, read it first.
#[derive(Deserialize, JsonSchema)]
pub struct WriteFile {
    path: String,
    content: String,
}

impl Tool for WriteFile {
    const NAME: &str = "write_file";
    const REACH: Reach = Reach::Acts;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let new = self.content.as_bytes();
        call.rewrite(&self.path, &self.content, Extent::Whole, |old, unseen| {
            let file = TextFile::decode(old.unwrap_or_default())?;
            ensure!(
                file.is_utf8() || is_binary(&file.text),
                "{NOT_UTF8}, so this would damage it. Use edit_file, or convert or remove it first"
            );
            let written = file.encode(file.with_line_endings(&self.content).as_bytes());
            let old = old.unwrap_or_default();
            if let Some(change) =
                unseen.filter(|unseen| !unseen.is_in_own_checkout && !old.is_empty() && old != written)
            {
                bail!("{change}\nRead it, then write again or use edit_file");
            }
            let loses_key = |key: &str| {
                memmem::find(old, key.as_bytes()).is_some() && self.content.contains("[redacted]")
            };
            ensure!(
                !call.member.shell.keys.secrets().any(loses_key),
                "it holds a key that you were shown as [redacted]; use edit_file"
            );
            Ok(if is_binary(&file.text) { new.to_vec() } else { written })
        })
        .await?;
        Ok(format!("Wrote {} bytes to {}.", new.len(), self.path))
    }
}

/// Replace text in a file. old_text must match exactly, and only once unless replace_all is set.
#[derive(Deserialize, JsonSchema)]
pub struct EditFile {
    path: String,
    old_text: String,
    new_text: String,
    #[serde(default)]
    replace_all: bool,
}

impl Tool for EditFile {
    const NAME: &str = "edit_file";
    const IS_VERBATIM: bool = true;
    const REACH: Reach = Reach::Acts;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let mut note = String::new();
        let wanted = format!("Replace:\n{}\nWith:\n{}", self.old_text, self.new_text);
        call.rewrite(&self.path, &wanted, Extent::Part, |old, unseen| {
            let old = old.context("there is no such file; create it with write_file")?;
            let file = TextFile::decode(old)?;
            refuse_binary(&file.text)?;
            ensure!(
                file.is_utf8() || (self.old_text.is_ascii() && self.new_text.is_ascii()),
                "{NOT_UTF8}, so only ASCII text can be replaced or put in. Convert it with iconv first"
            );
            // One exact match touches only text that the member has shown it knows.
            let change = unseen.filter(|unseen| unseen.is_change);
            match (self.apply(&file.text).map(|edited| file.encode(&edited)), change) {
                (Ok(_), Some(change)) if self.replace_all => {
                    bail!("{change}\nRead it again before you replace all")
                }
                (Err(error), Some(change)) => bail!("{error}\n{change}"),
                (edited, change) => {
                    note.extend(change.map(|change| format!(" Note that {change}")));
                    edited
                }
            }
        })
        .await?;
        Ok(format!("Edited {}.{note}", self.path))
    }
}

impl EditFile {
    fn apply(&self, file: &[u8]) -> Result<Vec<u8>> {
        ensure!(!self.old_text.is_empty(), "old_text is empty");
        ensure!(self.old_text != self.new_text, "old_text and new_text are the same");
        // A model sees and writes bare newlines, which stand for whatever ends each line.
        let (old, new) = (self.old_text.replace("\r\n", "\n"), self.new_text.replace("\r\n", "\n"));
        let (mut shown, mut hidden_before) = (Vec::with_capacity(file.len()), Vec::new());
        for (at, byte) in file.iter().enumerate() {
            if file[at..].starts_with(b"\r\n") { hidden_before.push(shown.len()) } else { shown.push(*byte) }
        }
        let in_file = |at: usize| at + hidden_before.partition_point(|newline| *newline < at);
        let places: Vec<_> =
            memmem::find_iter(&shown, &old).map(|at| in_file(at)..in_file(at + old.len())).collect();
        // In Shift-JIS, GBK and Big5, a character's second byte may look like ASCII.
        let may_split = |place: &Range<usize>| {
            place.start > 0 && file[place.start - 1] >= 0x80 && file[place.start] >= 0x30
        };
        ensure!(
            !places.iter().any(may_split) || str::from_utf8(file).is_ok(),
            "{NOT_UTF8}, and old_text may begin inside a character. Begin it elsewhere"
        );
        let line_of = |place: &Range<usize>| memchr::memchr_iter(b'\n', &file[..place.start]).count() + 1;
        match places.len() {
            0 => bail!(
                "old_text is not in the file.{}",
                closest(&String::from_utf8_lossy(file), &self.old_text)
            ),
            _ if self.replace_all => {}
            1 => {
                // The search above skips a match that begins inside another.
                let first = memmem::find(&shown, old.as_bytes()).unwrap_or_default();
                ensure!(
                    memmem::find(&shown[first + 1..], old.as_bytes()).is_none(),
                    "old_text matches more than once, in places that overlap from line {}. Add the text around it",
                    line_of(&places[0])
                );
            }
            count => bail!(
                "old_text matches {count} times, first on lines {}. Add the text around it, or set replace_all",
                text::join(places.iter().take(5).map(line_of), ", ")
            ),
        }
        let (mut edited, mut done, new_with_crlf) = (Vec::new(), 0, new.replace('\n', "\r\n"));
        for Range { start: at, end } in places {
            let line_end = memchr::memchr(b'\n', &file[at..])
                .map(|end| at + end)
                .or_else(|| memchr::memrchr(b'\n', file));
            let is_crlf = line_end.is_some_and(|end| file[..end].ends_with(b"\r"));
            edited.extend(&file[done..at]);
            edited.extend(if is_crlf { &new_with_crlf } else { &new }.as_bytes());
            done = end;
            ensure!(edited.len() <= MAX_FILE_BYTES, "the result would be larger than 16 MiB");
        }
        edited.extend(&file[done..]);
        Ok(edited)
    }
}

/// The lines of `file` that are most like `wanted`.
fn closest(file: &str, wanted: &str) -> String {
    let Some((skipped, anchor)) =
        wanted.lines().enumerate().take(20).max_by_key(|(_, line)| line.trim().len().min(200))
    else {
        return String::new();
    };
    let start = |line: &str| line.trim().chars().take(200).collect::<String>();
    let anchor = start(anchor);
    let scores =
        file.lines().take(50_000).map(|line| strsim::sorensen_dice(&start(line), &anchor)).enumerate();
    let Some((at, _)) = scores.filter(|(_, score)| *score > 0.3).min_by(|a, b| b.1.total_cmp(&a.1)) else {
        return String::new();
    };
    let first = at.saturating_sub(skipped);
    let lines = text::join(file.lines().skip(first).take(wanted.lines().count().min(40)), "\n");
    format!(" The closest text starts on line {}:\n{}", first + 1, text::clip(&lines, 3000))
}

fn diff(old: &[u8], new: &[u8], context_lines: usize) -> String {
    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    let hunks = crate::diff::unified(&old, &new, context_lines, Duration::from_millis(20));
    hunks.replace(&format!("\n{}", crate::diff::NO_NEWLINE), "\n")
}

/// Why the member does not know what a file holds now.
struct Unseen {
    /// It has never looked, at a file that nobody else writes.
    is_in_own_checkout: bool,
    /// Somebody changed it, as opposed to the member never having looked.
    is_change: bool,
    story: String,
}

/// How much of a file the model has written.
#[derive(PartialEq)]
enum Extent {
    Whole,
    Part,
}

impl std::fmt::Display for Unseen {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.story.fmt(f)
    }
}

impl Invocation<'_> {
    /// Replaces a file with what `change` makes of it, with no other file tool in between.
    /// A user who is asked sees the change as a patch or, where there is none to show, what is `wanted`.
    async fn rewrite(
        &self,
        given: &str,
        wanted: &str,
        extent: Extent,
        mut change: impl FnMut(Option<&[u8]>, Option<Unseen>) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let member = self.member;
        let path = self.locate(given).await?;
        let read = || {
            let held = fs::if_present(member.bounds().hidden().hold(&path))?;
            held.map_or(Ok(None), |held| fs::read_bytes(&held.path, MAX_FILE_BYTES))
        };
        let preview = || {
            let patch = read().and_then(|old| {
                let new = TextFile::decode(&change(old.as_deref(), None)?)?.text;
                Ok(diff(&TextFile::decode(&old.unwrap_or_default())?.text, &new, 3))
            });
            let fits = |patch: &String| (1..MAX_PREVIEW_BYTES).contains(&patch.len());
            patch.ok().filter(fits).unwrap_or_else(|| format!("(not compared with the file)\n{wanted}"))
        };
        member.permit_write(&self.id, &path, preview).await?;
        let open = member.snapshot_before_write(&path).await;
        let (hidden, workspace) = (member.bounds().hidden(), member.bounds().workspace);
        let is_in_own_checkout = workspace != member.team.root() && path.starts_with(&workspace);
        let written = writes::locked(&member.team, |log| {
            ensure!(fs::resolve(&path)? == path, "it became a link while you waited; try again");
            let old = read()?;
            let (hash, seen) = (old.as_ref().map(Digest::of), self.seen.borrow().get(&path).copied());
            let is_known = hash.is_none() || hash == seen;
            let unseen = (!is_known).then(|| {
                unseen(
                    given,
                    seen.is_some(),
                    is_in_own_checkout,
                    log.last(&path).filter(|last| Some(last.hash) == hash && last.member != *member.name()),
                )
            });
            let is_blind_edit = unseen.is_some();
            let new = change(old.as_deref(), unseen)?;
            create_parent(&path)?;
            let (parent, name) = path.parent().zip(path.file_name()).context("it is no file")?;
            let folder = hidden.hold(parent)?;
            ensure!(folder.real == parent, "its folder became a link; try again");
            fs::rewrite(&folder.path.join(name), &new)?;
            let diff = member.shell.keys.redact(&diff(old.as_deref().unwrap_or_default(), &new, 0));
            let hash = Digest::of(&new);
            log.add(&Write {
                path: path.clone(),
                member: member.name().clone(),
                hash,
                diff: text::clip(&diff, 1200).into_owned(),
            });
            // An edit of a file that holds others' changes does not make those known.
            Ok((hash, !is_blind_edit || extent == Extent::Whole))
        });
        // First, since urgent mail can cut the wait for the snapshot short.
        if let Ok((hash, is_all_known)) = written {
            if is_all_known {
                self.see(&path, hash);
            }
            let shown = path.strip_prefix(workspace).unwrap_or(&path).to_string_lossy();
            self.effect(Effect::Change { path: shown.as_ref().into() });
        }
        let is_kept = member.snapshot_after_write(open, written.as_ref().ok().map(|(hash, _)| *hash)).await;
        written.with_context(|| format!("{given} was not changed"))?;
        ensure!(is_kept, "another command wiped {given} as you changed it; look, and make the change again");
        Ok(())
    }
}

fn unseen(path: &str, was_read: bool, is_in_own_checkout: bool, last: Option<Write>) -> Unseen {
    let since = if was_read { "since you read it" } else { "and you have not read it" };
    let story = match last {
        Some(Write { member, diff, .. }) => format!("{member} changed {path} {since}:\n{diff}"),
        None if was_read => format!("a command, the user or a teammate changed {path} {since}."),
        None => format!("{path} exists {since}."),
    };
    Unseen { is_in_own_checkout: is_in_own_checkout && !was_read, is_change: was_read, story }
}

fn create_parent(path: &Path) -> Result<()> {
    let parent = path.parent().unwrap_or(path);
    std::fs::create_dir_all(parent).map_err(|error| fs::write_error(parent, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(file: &[u8], old: &str, new: &str) -> Result<Vec<u8>, String> {
        let edit =
            EditFile { path: String::new(), old_text: old.into(), new_text: new.into(), replace_all: false };
        edit.apply(file).map_err(|error| error.to_string())
    }

    #[test]
    fn line_endings_and_foreign_bytes_stay() {
        assert_eq!(edit(b"\xe9\r\na\r\nb\r\nc\n", "a\nb", "x\ny\nz").unwrap(), b"\xe9\r\nx\r\ny\r\nz\r\nc\n");
        assert_eq!(edit(b"a\r\nb", "b", "b\nc").unwrap(), b"a\r\nb\r\nc");
        assert_eq!(edit(b"a\r\nb\nc\n", "b\nc", "d\ne").unwrap(), b"a\r\nd\ne\n");
        assert_eq!(edit(b"a\r\nb\nc\r\n", "a\nb\nc", "x").unwrap(), b"x\r\n");
        assert_eq!(edit(b"a\r\nb\r\n", "\nb", "").unwrap(), b"a\r\n");
        assert!(edit(b"\x95\\\x8e\xa6", "\\", "/").unwrap_err().contains("inside a character"));
    }

    #[test]
    fn a_miss_says_why() {
        assert!(edit(b"x\ny\nx\n", "x", "z").unwrap_err().contains("matches 2 times, first on lines 1, 3"));
        let miss = edit(b"one\n\tlet total = 1;\nthree\n", "  let total = 2;", "").unwrap_err();
        assert!(miss.ends_with("line 2:\n\tlet total = 1;"), "{miss}");
    }

    #[test]
    fn matches_that_overlap_are_not_unique() {
        assert!(edit(b"x\na\na\na\n", "a\na\n", "b\n").unwrap_err().contains("overlap from line 2"));
        assert_eq!(edit(b"x\na\na\n", "a\na\n", "b\n").unwrap(), b"x\nb\n");
    }
}
