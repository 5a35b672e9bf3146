//! Headings, emphasis and code within one line.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use ratatui::text::Line;

use crate::ui::style::{BOLD, CODE, PLAIN, span};

pub fn line(text: &str) -> Line<'static> {
    if let Some(heading) = text.trim_start_matches('#').strip_prefix(' ').filter(|_| text.starts_with('#')) {
        return span(heading, BOLD).into();
    }
    // Only emphasis and code are styled. All else stays exactly as it was written.
    let mut line = Line::default();
    let mut done = 0;
    let mut styles = vec![PLAIN];
    let indent = text.len() - text.trim_start().len();
    for (event, range) in Parser::new(&text[indent..]).into_offset_iter() {
        let (start, end) = (indent + range.start, indent + range.end);
        let style = *styles.last().unwrap_or(&PLAIN);
        let mark = match &event {
            Event::Start(Tag::Strong) => start..start + 2,
            Event::Start(Tag::Emphasis) => start..start + 1,
            Event::End(TagEnd::Strong) => end - 2..end,
            Event::End(TagEnd::Emphasis) => end - 1..end,
            Event::Code(_) => start..end,
            _ => continue,
        };
        // In a coder's text, __init__ is a name.
        if text[start..].starts_with('_') {
            continue;
        }
        line.push_span(span(text.get(done..mark.start).unwrap_or_default(), style));
        done = mark.end;
        match event {
            Event::Start(Tag::Strong) => styles.push(style.bold()),
            Event::Start(_) => styles.push(style.italic()),
            Event::Code(text) => line.push_span(span(&*text, style.patch(CODE))),
            _ => {
                styles.pop();
            }
        }
    }
    line.push_span(span(text.get(done..).unwrap_or_default(), PLAIN));
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_become_styles_and_the_rest_stays() {
        let line = line("  1. **Fix** `a*b` in __init__.py <br> 2 * 3");
        assert_eq!(line.to_string(), "  1. Fix a*b in __init__.py <br> 2 * 3");
        assert_eq!(line.spans[1], span("Fix", BOLD));
    }
}
