//! A patch as lines for people.

use ratatui::style::Style;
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

impl PatchLine {
    fn style(self) -> Style {
        match self {
            Self::File => BOLD,
            Self::Hunk => DIM,
            Self::Added => GOOD,
            Self::Removed => BAD,
            Self::Other => PLAIN,
        }
    }
}

pub fn lines(patch: &str) -> Vec<Line<'static>> {
    classify(patch).map(|(kind, line)| span(line, kind.style()).into()).collect()
}

/// The hunks of one file, with each line's number: the old for one that is removed, and else the new.
pub fn numbered(hunks: &str) -> Vec<Line<'static>> {
    let (mut old, mut new, mut lines) = (0u64, 0u64, Vec::new());
    for (kind, line) in classify(hunks) {
        if kind == PatchLine::Hunk {
            let start =
                |sign| line.split([' ', ',']).find_map(|word| word.strip_prefix(sign)?.parse::<u32>().ok());
            (old, new) = (start('-').unwrap_or(0).into(), start('+').unwrap_or(0).into());
            lines.extend((!lines.is_empty()).then(|| span("    ⋮", DIM).into()));
            continue;
        }
        let number = if kind == PatchLine::Removed { old } else { new };
        old += u64::from(kind != PatchLine::Added);
        new += u64::from(kind != PatchLine::Removed);
        let (sign, text) = line.split_at_checked(1).unwrap_or_default();
        let text = span(format!("{sign} {text}"), kind.style());
        lines.push(Line::from(vec![span(format!("{number:>5} "), DIM), text]));
    }
    lines
}
