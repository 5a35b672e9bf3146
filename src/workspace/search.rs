//! Visiting the files that a search is about, and keeping account of those that it passes over.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use globset::GlobMatcher;

use crate::config::HiddenPlaces;
use crate::text;

pub const MAX_LINES: usize = 500;
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_NAMED: usize = 5;

pub struct Search {
    pub workspace: PathBuf,
    pub start: PathBuf,
    /// For a path from `start`.
    pub filter: Option<GlobMatcher>,
    /// It may also have been meant for a path from the workspace.
    pub is_filter_loose: bool,
    pub hidden: HiddenPlaces,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    Ignored,
    Link,
    TooLarge,
    Binary,
    Unreadable,
    Hidden,
}

#[derive(Default)]
pub struct Findings {
    pub lines: Vec<String>,
    /// The least deep first.
    skipped: BTreeMap<Skip, BTreeSet<(usize, PathBuf)>>,
    files: usize,
    has_stopped_early: bool,
}

impl Search {
    /// `visit` gets each file's path, and that path as it is to be shown.
    pub fn run(&self, mut visit: impl FnMut(&Path, &Path, &mut Findings)) -> Findings {
        let findings = self.walk(true, &mut visit);
        // A folder that was asked for by name, and in which everything is ignored.
        let is_all_ignored = findings.files == 0 && findings.skipped.contains_key(&Skip::Ignored);
        if is_all_ignored && self.start != self.workspace { self.walk(false, &mut visit) } else { findings }
    }

    fn walk(&self, obeys_ignores: bool, visit: &mut impl FnMut(&Path, &Path, &mut Findings)) -> Findings {
        let (mut findings, began) = (Findings::default(), Instant::now());
        let mut walker = super::walker(&self.start, None);
        if !obeys_ignores {
            walker.standard_filters(false);
        }
        // The walker does not say what it leaves out: that is what a folder has and it never yields.
        let mut unseen = BTreeSet::new();
        for entry in walker.sort_by_file_name(Ord::cmp).build().flatten() {
            let (path, shown) = (entry.path(), self.shown(entry.path()));
            unseen.remove(path);
            let target = if entry.path_is_symlink() { path.canonicalize().ok() } else { None };
            let real = target.as_deref().unwrap_or(path);
            if let Some(place) = self.hidden.covering(real) {
                findings.skip(Skip::Hidden, self.shown(place));
            } else if entry.file_type().is_some_and(|kind| kind.is_dir()) {
                match std::fs::read_dir(path) {
                    Ok(inside) => unseen.extend(
                        inside
                            .flatten()
                            .filter(|inner| !super::is_ours(&inner.file_name()))
                            .map(|inner| inner.path()),
                    ),
                    Err(_) => findings.skip(Skip::Unreadable, shown),
                }
            } else if entry.path_is_symlink() && path.is_dir() {
                findings.skip(Skip::Link, shown);
            } else {
                findings.files += 1;
                if self.wants(path) && path.is_file() {
                    match self.hidden.hold(path) {
                        Ok(held) => visit(&held.path, shown, &mut findings),
                        Err(_) => findings.skip(Skip::Unreadable, shown),
                    }
                }
            }
            if findings.lines.len() > MAX_LINES || began.elapsed() > PATIENCE {
                findings.lines.truncate(MAX_LINES);
                findings.has_stopped_early = true;
                return findings;
            }
        }
        for path in unseen.iter().filter(|path| path.is_dir() || self.wants(path)) {
            findings.skip(Skip::Ignored, self.shown(path));
        }
        findings
    }

    fn shown<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.workspace).unwrap_or(path)
    }

    fn wants(&self, path: &Path) -> bool {
        let from_start = path.strip_prefix(&self.start).unwrap_or(path);
        let matches = |filter: &GlobMatcher| {
            filter.is_match(from_start) || (self.is_filter_loose && filter.is_match(self.shown(path)))
        };
        path == self.start || self.filter.as_ref().is_none_or(matches)
    }
}

impl Findings {
    pub fn skip(&mut self, why: Skip, path: &Path) {
        self.skipped.entry(why).or_default().insert((path.iter().count(), path.to_owned()));
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&if self.lines.is_empty() { "No matches.".into() } else { self.lines.join("\n") })?;
        if self.has_stopped_early {
            f.write_str("\n[Stopped early. Narrow the search to see the rest.]")?;
        }
        for (why, paths) in &self.skipped {
            let why = match why {
                Skip::Ignored => "as ignored, unless you give it as the path",
                Skip::Link => "as a link, unless you give it as the path",
                Skip::TooLarge => "as too large, with a line of over 16 MiB",
                Skip::Binary => "as binary",
                Skip::Unreadable => "as unreadable",
                Skip::Hidden => "as hidden from you",
            };
            let named = text::join(paths.iter().take(MAX_NAMED).map(|(_, path)| path.display()), ", ");
            let more = paths
                .len()
                .checked_sub(MAX_NAMED)
                .filter(|more| *more > 0)
                .map(|more| format!(" and {more} more"));
            write!(f, "\n[Skipped {why}: {named}{}]", more.unwrap_or_default())?;
        }
        Ok(())
    }
}
