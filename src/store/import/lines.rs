//! Which lines of a Markdown file are code, comments and headings.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

#[derive(Clone, Copy, PartialEq)]
pub enum LineKind {
    Text,
    /// With its level.
    Heading(usize),
    Code,
    Hidden,
}

/// One for each line.
pub fn kinds(text: &str) -> Vec<LineKind> {
    let starts: Vec<usize> = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
    let paired = pair_by_line(text);
    let is_paired = paired.is_some();
    let mut kinds = paired.unwrap_or_default();
    kinds.resize(starts.len(), LineKind::Text);
    for (event, mut range) in Parser::new(text).into_offset_iter() {
        let source = text[range.clone()].trim_start();
        let kind = match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) if !is_paired => LineKind::Code,
            Event::Start(Tag::Heading { level, .. })
                if source.starts_with('#') || is_underlined_title(source) =>
            {
                LineKind::Heading(level as usize)
            }
            Event::InlineHtml(_) | Event::Start(Tag::HtmlBlock) if source.starts_with("<!--") => {
                range.end = text[range.start..].find("-->").map_or(text.len(), |end| range.start + end + 3);
                LineKind::Hidden
            }
            _ => continue,
        };
        let mut first = starts.partition_point(|start| *start <= range.start) - 1;
        if kinds[first] != LineKind::Text {
            continue;
        }
        // A comment or a fence after an item's text leaves that line as it is.
        first += usize::from(!text[starts[first]..range.start].trim_matches([' ', '\t', '>']).is_empty());
        let end = starts.partition_point(|start| *start < range.end);
        let lines = kinds.get_mut(first..end).unwrap_or_default();
        lines.fill(kind);
        if let (LineKind::Heading(_), [_, underline]) = (kind, lines) {
            *underline = LineKind::Hidden;
        }
    }
    kinds[..front_matter_lines(text)].fill(LineKind::Hidden);
    kinds
}

/// An item above a rule is none.
fn is_underlined_title(source: &str) -> bool {
    source.starts_with(char::is_alphabetic) && source.lines().count() == 2
}

/// People indent fences and comments as CommonMark does not allow, and still mean them. `None` if one is left open.
fn pair_by_line(text: &str) -> Option<Vec<LineKind>> {
    let (mut kinds, mut fence, mut is_in_comment) = (Vec::new(), None::<&str>, false);
    for line in text.lines().map(|line| line.trim().trim_start_matches(['>', ' '])) {
        let opening = line.strip_prefix("- ").unwrap_or(line);
        let rest = opening.trim_start_matches(['`', '~']);
        let marks = &opening[..opening.len() - rest.len()];
        kinds.push(if let Some(open) = fence {
            fence = fence.filter(|_| !line.starts_with(open));
            LineKind::Code
        } else if is_in_comment || line.starts_with("<!--") {
            is_in_comment = !line.contains("-->");
            LineKind::Hidden
        } else if marks.len() >= 3 && !rest.contains(['`', '~']) {
            fence = Some(marks);
            LineKind::Code
        } else {
            LineKind::Text
        });
    }
    (fence.is_none() && !is_in_comment).then_some(kinds)
}

/// A list between two rules is none.
fn front_matter_lines(text: &str) -> usize {
    let mut lines = text.lines().map(str::trim_end);
    let starts_with_key = lines.next() == Some("---")
        && lines.next().is_some_and(|line| line.starts_with(char::is_alphabetic) && line.contains(':'));
    let end = lines.enumerate().find(|(_, line)| *line == "---" || line.contains("[ ]"));
    end.filter(|(_, line)| starts_with_key && *line == "---").map_or(0, |(index, _)| index + 3)
}
