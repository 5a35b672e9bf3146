//! A fenced block of code, highlighted by `synoptic`.

use ratatui::style::Style;
use ratatui::text::Line;
use synoptic::{Highlighter, TokOpt};

use crate::ui::style::{BAD, CODE, DIM, GOOD, PLAIN, span};

/// Highlighting takes time by the square of a line's length.
const MAX_LINE_BYTES: usize = 500;
const INDENT: &str = "  ";

pub struct CodeBlock {
    fence: String,
    /// `None` for a language that it does not know.
    highlighter: Option<Box<Highlighter>>,
    lines: usize,
}

impl CodeBlock {
    pub fn opened_by(line: &str) -> Option<Self> {
        let line = line.trim();
        let mark = line.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
        let info = line.trim_start_matches(mark);
        let fence = &line[..line.len() - info.len()];
        if fence.len() < 3 || info.contains('`') {
            return None;
        }
        let language = info.trim().split([' ', ',', ':']).next().unwrap_or_default().to_lowercase();
        let highlighter = synoptic::from_extension(extension(&language), 4);
        let highlighter = highlighter.filter(|highlighter| !highlighter.atom_def.is_empty()).map(Box::new);
        Some(Self { fence: fence.to_owned(), highlighter, lines: 0 })
    }

    pub fn is_closed_by(&self, line: &str) -> bool {
        let line = line.trim();
        line.starts_with(&self.fence) && line.chars().all(|mark| self.fence.contains(mark))
    }

    pub fn line(&mut self, text: &str) -> Line<'static> {
        let Some(highlighter) = self.highlighter.as_mut().filter(|_| text.len() <= MAX_LINE_BYTES) else {
            return self.unfinished(text);
        };
        highlighter.append(text);
        let tokens = highlighter.line(self.lines, text).into_iter().map(|token| match token {
            TokOpt::Some(text, kind) => span(text, style(&kind)),
            TokOpt::None(text) => span(text, PLAIN),
        });
        self.lines += 1;
        let line: Line = [span(INDENT, PLAIN)].into_iter().chain(tokens).collect();
        // Colour must never cost a character of the code.
        let is_whole = line.to_string() == format!("{INDENT}{}", text.replace('\t', "    "));
        if is_whole { line } else { self.unfinished(text) }
    }

    pub fn unfinished(&self, text: &str) -> Line<'static> {
        span(format!("{INDENT}{text}"), if self.highlighter.is_some() { PLAIN } else { CODE }).into()
    }
}

/// It knows languages by their files' extensions.
fn extension(language: &str) -> &str {
    match language {
        "rust" => "rs",
        "python" | "python3" => "py",
        "javascript" | "jsx" | "mjs" | "node" => "js",
        "typescript" => "ts",
        "golang" => "go",
        "csharp" | "c#" => "cs",
        "kotlin" => "kt",
        "haskell" => "hs",
        "shell" | "zsh" => "sh",
        "jsonc" | "jsonl" => "json",
        "patch" => "diff",
        other => other,
    }
}

fn style(kind: &str) -> Style {
    match kind {
        "keyword" | "kw" | "tag" | "key" => PLAIN.magenta(),
        "string" | "character" | "insertion" => GOOD,
        "deletion" => BAD,
        "comment" => DIM,
        "digit" | "boolean" => PLAIN.yellow(),
        "function" | "macro" | "struct" | "type" | "attribute" | "table" => CODE,
        _ => PLAIN,
    }
}
