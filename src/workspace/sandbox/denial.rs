//! Recognising the sandbox in a command's output. The kernel says only "Permission denied", which
//! sends models looking for sudo, and many tools do not even pass that on.

use std::path::{Path, PathBuf};

use crate::os::fs;
use crate::os::sandbox::Rules;

const REFUSED: [&str; 6] = [
    "permission denied",
    "eacces",
    "operation not permitted",
    "read-only file system",
    "erofs",
    "accessdeniedexception",
];
const BUSY: [&str; 2] = ["resource busy", "ebusy"];
/// What git and others say of a file that is hidden.
const NO_FILE: [&str; 3] = ["unsupported file type", "only add regular files", ": not found"];
const FAILED: [&str; 6] = ["could not", "couldn't", "cannot", "can't", "unable", "failed"];
const WRITING: [&str; 7] = ["creat", "writ", "mkdir", "lock", "sav", "initiali", "install"];
const OFFLINE: [&str; 9] = [
    "could not resolve",
    "name resolution",
    "network is unreachable",
    "enetunreach",
    "eai_again",
    "unknownhostexception",
    "connection refused",
    "econnrefused",
    "connect to",
];
const OUT_OF_MEMORY: [&str; 7] = [
    "new thread",
    "cannot allocate",
    "memoryerror",
    "out of memory",
    "memory allocation",
    "bad_alloc",
    "allocation failed",
];
/// Looking at a path costs system calls.
const MAX_SUSPECT_LINES: usize = 50;

#[derive(Debug, PartialEq)]
pub enum Denial {
    /// With the place, if the output names one.
    Write(Option<PathBuf>),
    Guarded(PathBuf),
    Hidden(PathBuf),
    Network,
}

fn has_any(lower: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| lower.contains(sign))
}

/// The line that shows it, and what it shows.
pub fn find<'a>(output: &'a str, has_failed: bool, rules: &Rules, dir: &Path) -> Option<(&'a str, Denial)> {
    let lines = || output.lines().map(|line| (line, line.to_lowercase()));
    let is_suspect = |lower: &str| {
        has_any(lower, &REFUSED)
            || has_any(lower, &BUSY)
            || (has_failed && has_any(lower, &NO_FILE))
            || (has_failed && has_any(lower, &FAILED) && has_any(lower, &WRITING))
    };
    let suspects = || lines().filter(|(_, lower)| is_suspect(lower)).take(MAX_SUSPECT_LINES);
    let by_path = suspects()
        .find_map(|(line, _)| Some((line, paths_in(line, dir).find_map(|path| judge(path, rules, dir))?)));
    // As for a script that is not executable.
    let is_about_own_file = |line: &str| {
        let words = line.split([' ', ':', '\'']).filter(|word| word.contains('/'));
        words
            .filter_map(|word| dir.join(word).canonicalize().ok())
            .next_back()
            .is_some_and(|real| real.is_file() && rules.may_write(&real))
    };
    let by_words = || {
        suspects().find_map(|(line, lower)| match rules.pinned.first() {
            Some(pinned) if has_any(&lower, &BUSY) && lower.contains("rename") => {
                Some((line, Denial::Guarded(pinned.clone())))
            }
            _ => {
                (has_any(&lower, &REFUSED) && !is_about_own_file(line)).then_some((line, Denial::Write(None)))
            }
        })
    };
    let offline = || {
        let line = lines().find(|(_, lower)| has_any(lower, &OFFLINE));
        line.filter(|_| has_failed && rules.isolation.is_some()).map(|(line, _)| (line, Denial::Network))
    };
    by_path.or_else(offline).or_else(by_words)
}

pub fn is_out_of_memory(output: &str) -> bool {
    has_any(&output.to_lowercase(), &OUT_OF_MEMORY)
}

/// Every word may be one. The last come first, since a line often starts with the program's own.
fn paths_in(line: &str, dir: &Path) -> impl Iterator<Item = PathBuf> {
    let quoted =
        line.rsplit(['\'', '"', '`', '‘', '’', ':']).map(str::trim).filter(|part| Path::new(part).exists());
    let words = line.rsplit(|c: char| c.is_whitespace() || "'\"`‘’:,;()[]=".contains(c));
    let words = quoted.chain(words.map(|word| word.trim_end_matches('.'))).filter(|word| !word.is_empty());
    words.take(100).filter_map(move |word| fs::resolve(&dir.join(word)).ok())
}

fn judge(path: PathBuf, rules: &Rules, dir: &Path) -> Option<Denial> {
    let is_under = |places: &[PathBuf]| places.iter().any(|place| path.starts_with(place));
    if let Some(isolation) = &rules.isolation {
        let is_kept = |place: &PathBuf| {
            isolation.kept.iter().any(|kept| path.starts_with(kept) && kept.starts_with(place))
        };
        if isolation.hidden.iter().any(|place| path.starts_with(place) && !is_kept(place)) {
            return Some(Denial::Hidden(path));
        }
    }
    if rules.pinned.contains(&path) || (!rules.may_write(&path) && is_under(&rules.read_only)) {
        return Some(Denial::Guarded(path));
    }
    // Elsewhere the user could not write either, or it is only the program that complains.
    let repository = fs::repository_top(dir).map(Path::to_owned);
    let home = std::env::home_dir().and_then(|home| fs::resolve(&home).ok());
    let is_users = [repository, home].iter().flatten().any(|place| path.starts_with(place));
    (is_users && !rules.may_write(&path)).then_some(Denial::Write(Some(path)))
}
