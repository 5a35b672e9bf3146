//! Markdown for a terminal, a line at a time so that a reply can be shown as it streams.

mod code;
mod inline;
mod table;

use ratatui::text::Line;

use crate::ui::style::Look;
use code::CodeBlock;

/// A table is drawn again with each row that arrives, so a longer one goes on as text.
const MAX_TABLE_BYTES: usize = 32 << 10;

#[derive(Default)]
pub struct Markdown {
    code: Option<CodeBlock>,
    /// A table so far, or one line that may begin one. Its widths are known only at its end.
    held: String,
}

pub fn lines(text: &str, look: Look) -> Vec<Line<'static>> {
    Markdown::default().finish(text, look)
}

/// As a block of code, in a fence that nothing in the text can close.
pub fn fenced(language: &str, text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end_matches('\n'))
}

impl Markdown {
    /// Takes whole lines, and gives those that nothing later can change.
    pub fn push(&mut self, text: &str, look: Look) -> Vec<Line<'static>> {
        text.lines().flat_map(|line| self.line(line, look)).collect()
    }

    pub fn finish(&mut self, rest: &str, look: Look) -> Vec<Line<'static>> {
        let lines = self.push(rest, look);
        [lines, draw(&std::mem::take(self).held, look)].concat()
    }

    /// What is held back, and a line that is still arriving.
    pub fn preview(&self, partial: &str, look: Look) -> Vec<Line<'static>> {
        let partial = Some(partial).filter(|partial| !partial.is_empty()).map(|partial| match &self.code {
            Some(code) => code.unfinished(partial),
            None => prose(partial, look),
        });
        draw(&self.held, look).into_iter().chain(partial).collect()
    }

    fn line(&mut self, text: &str, look: Look) -> Vec<Line<'static>> {
        match &mut self.code {
            _ if look.columns.is_none() && !look.has_colour => return vec![Line::raw(text.to_owned())],
            Some(code) if !code.is_closed_by(text) => return vec![code.line(text)],
            Some(_) => self.code = None,
            None => return self.outside_code(text, look),
        }
        Vec::from_iter(fence(text, look))
    }

    fn outside_code(&mut self, text: &str, look: Look) -> Vec<Line<'static>> {
        self.code = CodeBlock::opened_by(text);
        let may_be_row = self.code.is_none() && text.contains('|');
        let longer = format!("{}{text}\n", self.held);
        let start = || String::from_iter(longer.split_inclusive('\n').take(2));
        if may_be_row && longer.len() <= MAX_TABLE_BYTES && table::begins(&start()) {
            self.held = longer;
            return Vec::new();
        }
        let mut lines = draw(&std::mem::take(&mut self.held), look);
        match self.code {
            Some(_) => lines.extend(fence(text, look)),
            None if may_be_row => self.held = format!("{text}\n"),
            None => lines.push(prose(text, look)),
        }
        lines
    }
}

/// Without colour the marks are all the styling there is, so they stay.
fn prose(text: &str, look: Look) -> Line<'static> {
    if look.has_colour { inline::line(text) } else { Line::raw(text.to_owned()) }
}

fn fence(text: &str, look: Look) -> Option<Line<'static>> {
    (!look.has_colour).then(|| prose(text, look))
}

fn draw(held: &str, look: Look) -> Vec<Line<'static>> {
    table::draw(held, look.width() - 1)
        .unwrap_or_else(|| held.lines().map(|line| prose(line, look)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ui::style::{GOOD, span};

    const TERMINAL: Look = Look { has_colour: true, columns: Some(40) };

    fn shown(text: &str) -> String {
        Look { has_colour: false, ..TERMINAL }.paint_all(&lines(text, TERMINAL))
    }

    #[test]
    fn a_table_is_drawn_unless_that_would_lose_a_cell() {
        let drawn = "a | b\n┌─────┬────┐\n│ 名  │  n │\n╞═════╪════╡\n│ x|y │ 12 │\n└─────┴────┘\nend\n";
        assert_eq!(shown("a | b\n名 | n\n--|--:\n`x\\|y` | **12**\nend"), drawn);
        let too_many = "| a | b |\n|---|---|\n| 1 | 2 | 3 |\n";
        assert_eq!(shown(too_many), too_many);
    }

    #[test]
    fn code_loses_its_fences_and_nothing_else() {
        assert_eq!(shown("````md\n```\n| **a** |\n````\n```x``` y"), "  ```\n  | **a** |\nx y\n");
        assert!(lines("```python\nx = \"hi\"\n```", TERMINAL)[0].spans.contains(&span("\"hi\"", GOOD)));
    }

    #[test]
    fn no_text_closes_its_fence() {
        assert_eq!(fenced("text", "```\n````\n"), "`````text\n```\n````\n`````");
    }

    #[test]
    fn no_text_makes_it_panic_or_lose_a_word() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = [
            "\"", "'", "\"\"\"", "f\"", "r#\"", "/*", "*/", "//", "#", "${", "{", "}", "$(", ")", "\\", "\t",
            " ", "\n", "\n", "日本", "é", "`", "<!--", "<a", ">", "|", "|-|-|\n", "fn", "0", "*", "\u{301}",
            "Q", "Q",
        ];
        let languages =
            ["rust", "python", "js", "ts", "go", "sh", "rb", "html", "yaml", "toml", "json", "c", "md"];
        for round in 0..1300 {
            let text: String = (0..40).map(|_| *random.choice(&pieces).unwrap()).collect();
            for text in
                [format!("```{}\n{text}", languages[round % languages.len()]), format!("a|b\n-|-\n{text}")]
            {
                assert_eq!(shown(&text).matches('Q').count(), text.matches('Q').count(), "{text:?}");
            }
        }
    }
}
