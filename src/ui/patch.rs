//! A patch as lines for people.

use ratatui::text::Line;

use crate::ui::style::{BAD, BOLD, DIM, GOOD, PLAIN, span};

#[derive(Clone, Copy, PartialEq)]
pub enum PatchLine {
    File,
    Hunk,
    Added,
    Removed,
    Other,
}

/// Each line with what it is. `--- a/x` is a header before the first hunk, and a removed line after it.
pub fn classify(patch: &str) -> impl Iterator<Item = (PatchLine, &str)> {
    let mut is_in_hunk = false;
    patch.lines().map(move |line| {
        let kind = match line.as_bytes().first() {
            _ if line.starts_with("diff --git ") => PatchLine::File,
            Some(b'@') => PatchLine::Hunk,
            Some(b'+') if is_in_hunk => PatchLine::Added,
            Some(b'-') if is_in_hunk => PatchLine::Removed,
            _ => PatchLine::Other,
        };
        is_in_hunk = kind == PatchLine::Hunk || (is_in_hunk && kind != PatchLine::File);
        (kind, line)
    })
}

pub fn lines(patch: &str) -> Vec<Line<'static>> {
    let style = |kind| match kind {
        PatchLine::File => BOLD,
        PatchLine::Hunk => DIM,
        PatchLine::Added => GOOD,
        PatchLine::Removed => BAD,
        PatchLine::Other => PLAIN,
    };
    classify(patch).map(|(kind, line)| span(line, style(kind)).into()).collect()
}
