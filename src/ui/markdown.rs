//! Light Markdown styling, a line at a time so that a reply can be shown as it streams.

use pulldown_cmark::Event;
use pulldown_cmark::Parser;
use pulldown_cmark::Tag;
use pulldown_cmark::TagEnd;
use ratatui::text::Line;

use crate::ui::style::BOLD;
use crate::ui::style::DIM;
use crate::ui::style::PLAIN;
use crate::ui::style::span;

#[derive(Clone, Copy, Default)]
pub struct Markdown {
    in_code: bool,
}

impl Markdown {
    pub fn line(&mut self, text: &str) -> Line<'static> {
        let code = PLAIN.cyan();
        if text.trim_start().starts_with("```") {
            self.in_code = !self.in_code;
            return span(text, DIM).into();
        }
        if self.in_code {
            return span(text, code).into();
        }
        if let Some(heading) =
            text.trim_start_matches('#').strip_prefix(' ').filter(|_| text.starts_with('#'))
        {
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
                Event::Code(text) => line.push_span(span(&*text, style.patch(code))),
                _ => {
                    styles.pop();
                }
            }
        }
        line.push_span(span(text.get(done..).unwrap_or_default(), PLAIN));
        line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_become_styles_and_the_rest_stays() {
        let line = Markdown::default().line("  1. **Fix** `a*b` in __init__.py <br> 2 * 3");
        assert_eq!(line.to_string(), "  1. Fix a*b in __init__.py <br> 2 * 3");
        assert_eq!(line.spans[1], span("Fix", BOLD));
    }
}
