//! Long pastes, each of which stands in the editor as a short label.

use std::ops::Range;

use crate::text;

const MAX_UNFOLDED_LINES: usize = 5;
const MAX_UNFOLDED_BYTES: usize = 1000;

/// Each label, and the text that it stands for.
#[derive(Default)]
pub struct Pastes(Vec<(String, String)>);

impl Pastes {
    /// What to put in the editor for it.
    pub fn take(&mut self, pasted: &str) -> String {
        let pasted = pasted.replace("\r\n", "\n").replace('\r', "\n");
        let is_short = pasted.len() <= MAX_UNFOLDED_BYTES && pasted.lines().count() <= MAX_UNFOLDED_LINES;
        if is_short && text::printable(&pasted) == pasted { pasted } else { self.fold(pasted) }
    }

    pub fn fold(&mut self, whole: String) -> String {
        let size = match whole.lines().count() {
            1 => text::count(whole.chars().count(), "character"),
            lines => text::count(lines, "line"),
        };
        let label = format!("[paste {}: {size}]", self.0.len() + 1);
        self.0.push((label.clone(), whole));
        label
    }

    /// Where in `typed` each label is, and its text.
    pub fn find<'a>(&'a self, typed: &'a str) -> impl Iterator<Item = (Range<usize>, &'a str)> {
        typed.match_indices("[paste ").filter_map(|(at, _)| {
            let (label, whole) = self.0.iter().find(|(label, _)| typed[at..].starts_with(label))?;
            Some((at..at + label.len(), whole.as_str()))
        })
    }

    pub fn unfold(&self, typed: &str) -> String {
        let (mut whole, mut done) = (String::new(), 0);
        for (label, pasted) in self.find(typed) {
            whole.extend([&typed[done..label.start], pasted]);
            done = label.end;
        }
        whole + &typed[done..]
    }
}
