//! Comparing and joining texts, line by line. The shared workspace needs no git, so git cannot do it.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::algorithms::{Capture, Compact, Replace, myers};
use similar::udiff::UnifiedHunkHeader;
use similar::{Change, DiffOp, DiffTag};

/// What a patch says after a last line that has no ending.
pub const NO_NEWLINE: &str = "\\ No newline at end of file\n";
const TIME_TO_MERGE: Duration = Duration::from_secs(5);

/// As git splits them: a lone carriage return ends no line.
pub fn lines(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

/// Every line of both, as kept, deleted or inserted.
pub fn changes<'a>(old: &[&'a str], new: &[&'a str], patience: Duration) -> Vec<Change<&'a str>> {
    steps(old, new, patience).iter().flat_map(|step| step.iter_changes(old, new)).collect()
}

/// The hunks of a patch.
pub fn unified(old: &str, new: &str, context_lines: usize, patience: Duration) -> String {
    let (old, new, mut patch) = (lines(old), lines(new), String::new());
    for hunk in similar::group_diff_ops(steps(&old, &new, patience), context_lines) {
        patch += &format!("{}\n", UnifiedHunkHeader::new(&hunk));
        for change in hunk.iter().flat_map(|step| step.iter_changes(&old[..], &new[..])) {
            patch += &format!("{}{}", change.tag(), change.value());
            if !patch.ends_with('\n') {
                patch += &format!("\n{NO_NEWLINE}");
            }
        }
    }
    patch
}

/// Kept and replaced stretches in turn. Once `patience` is used up, the rest counts as replaced.
fn steps(old: &[&str], new: &[&str], patience: Duration) -> Vec<DiffOp> {
    let mut found = Compact::new(Replace::new(Capture::new()), old, new);
    let deadline = Some(Instant::now() + patience);
    let Ok(()) = myers::diff_deadline(&mut found, old, 0..old.len(), new, 0..new.len(), deadline);
    let found = found.into_inner().into_inner().into_ops();

    // Places are counted again: similar moves an insertion and leaves its place in the old text as it was.
    let is_kept = |step: &DiffOp| step.tag() == DiffTag::Equal;
    let (mut steps, mut old_index, mut new_index) = (Vec::new(), 0, 0);
    for stretch in found.chunk_by(|one, other| is_kept(one) == is_kept(other)) {
        let old_len = stretch.iter().map(|step| step.old_range().len()).sum();
        let new_len = stretch.iter().map(|step| step.new_range().len()).sum();
        steps.push(match (old_len, new_len) {
            (len, _) if stretch.iter().all(is_kept) => DiffOp::Equal { old_index, new_index, len },
            (0, _) => DiffOp::Insert { old_index, new_index, new_len },
            (_, 0) => DiffOp::Delete { old_index, old_len, new_index },
            _ => DiffOp::Replace { old_index, old_len, new_index, new_len },
        });
        (old_index, new_index) = (old_index + old_len, new_index + new_len);
    }
    steps
}

/// A text with two people's changes. `None` if they differ in the same or in neighbouring lines.
pub fn both_changes(base: &str, ours: &str, theirs: &str) -> Option<String> {
    let base = lines(base);
    let mut replacements: Vec<(Range<usize>, String)> = Vec::new();
    for side in [lines(ours), lines(theirs)] {
        let changed =
            steps(&base, &side, TIME_TO_MERGE).into_iter().filter(|step| step.tag() != DiffTag::Equal);
        replacements.extend(changed.map(|step| (step.old_range(), side[step.new_range()].concat())));
    }
    replacements.sort_unstable_by_key(|(lines, _)| lines.start);
    replacements.dedup();
    if replacements.array_windows().any(|[(first, _), (second, _)]| first.end >= second.start) {
        return None;
    }
    let (mut merged, mut next) = (String::new(), 0);
    for (lines, text) in replacements {
        merged += &base[next..lines.start].concat();
        merged += &text;
        next = lines.end;
    }
    Some(merged + &base[next..].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joins_changes_that_are_apart_and_no_others() {
        for (base, ours, theirs, merged) in [
            ("a\nb\nc\n", "A\nb\nc\n", "a\nb\nC\n", Some("A\nb\nC\n")),
            ("a\nb\nc\n", "0\na\nb\nc\n", "a\nb\n", Some("0\na\nb\n")),
            ("a\nb\nc\n", "A\nb\nc\n", "A\nb\nC\n", Some("A\nb\nC\n")),
            ("a\r\nb\r\nc", "A\r\nb\r\nc", "a\r\nb\r\nc\r\nd", Some("A\r\nb\r\nc\r\nd")),
            ("a\nb\nc\n", "A\nb\nc\n", "a\nB\nc\n", None),
            ("a\nb\nc\n", "a\nB\nc\n", "a\nc\n", None),
            ("a\nb\n", "a\n1\nb\n", "a\n2\nb\n", None),
            ("a\rb\rc\r", "A\rb\rc\r", "a\rb\rC\r", None),
            ("", "1\n", "2\n", None),
        ] {
            assert_eq!(both_changes(base, ours, theirs).as_deref(), merged, "{ours:?} and {theirs:?}");
            assert_eq!(both_changes(base, theirs, ours).as_deref(), merged, "{theirs:?} and {ours:?}");
        }
    }

    /// Few different lines, so that a change can be placed in many ways.
    fn pairs_of_texts(count: usize) -> Vec<[String; 2]> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = || {
            let text: String =
                (0..random.usize(..24)).map(|_| ["a\n", "b\n", "}\n"][random.usize(..3)]).collect();
            text + ["", "", "a"][random.usize(..3)]
        };
        (0..count).map(|_| [text(), text()]).filter(|[old, new]| old != new).collect()
    }

    #[test]
    fn a_change_on_one_side_comes_out_whole() {
        for [base, changed] in pairs_of_texts(3000) {
            assert_eq!(both_changes(&base, &changed, &base).as_ref(), Some(&changed), "from {base:?}");
            assert_eq!(both_changes(&base, &changed, &changed).as_ref(), Some(&changed), "from {base:?}");
        }
    }

    #[test]
    fn git_applies_every_patch_also_one_made_in_haste() {
        let (dir, pairs, mut patch) = (tempfile::tempdir().unwrap(), pairs_of_texts(1000), String::new());
        for (name, [old, new]) in pairs.iter().enumerate() {
            std::fs::write(dir.path().join(name.to_string()), old).unwrap();
            let patience = if name % 10 == 0 { Duration::ZERO } else { TIME_TO_MERGE };
            patch += &format!("--- a/{name}\n+++ b/{name}\n{}", unified(old, new, 3, patience));
        }
        std::fs::write(dir.path().join("patch"), patch).unwrap();
        let mut git = std::process::Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        let applied = git.env("GIT_DIR", "none").args(["apply", "patch"]).current_dir(&dir).output().unwrap();
        assert!(applied.status.success(), "{}", String::from_utf8_lossy(&applied.stderr));
        for (name, [_, new]) in pairs.iter().enumerate() {
            assert_eq!(&std::fs::read_to_string(dir.path().join(name.to_string())).unwrap(), new);
        }
    }
}
