//! Colour and width. Every line passes through here, where control characters are disarmed.

use std::io::IsTerminal;
use std::os::fd::AsFd;

use ratatui::backend::IntoCrossterm;
use ratatui::style::Color;
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::text::Span;
use unicode_width::UnicodeWidthChar;
use unicode_width::UnicodeWidthStr;

use crate::config::variable;
use crate::team::status::MemberStatus;
use crate::text;
use crate::text::Digest;

pub const PLAIN: Style = Style::new();
pub const DIM: Style = Style::new().dim();
pub const BOLD: Style = Style::new().bold();
pub const CODE: Style = Style::new().cyan();
pub const THOUGHT: Style = Style::new().dim().italic();
pub const GOOD: Style = Style::new().green();
pub const NOTICE: Style = Style::new().yellow();
pub const BAD: Style = Style::new().red();

/// What one output stream can show.
#[derive(Clone, Copy)]
pub struct Look {
    pub has_colour: bool,
    /// `None` for a pipe, where nothing is cut.
    pub columns: Option<usize>,
}

impl Look {
    pub fn of(stream: impl AsFd + IsTerminal) -> Self {
        let forced = variable("CLICOLOR_FORCE").is_some_and(|value| value != "0");
        let is_capable = stream.is_terminal() && variable("TERM").as_deref() != Some("dumb");
        let measured = rustix::termios::tcgetwinsize(&stream)
            .ok()
            .map(|size| usize::from(size.ws_col))
            .filter(|columns| *columns > 0);
        let told = || variable("COLUMNS")?.parse().ok().filter(|_| forced || stream.is_terminal());
        Self {
            has_colour: variable("NO_COLOR").is_none() && (forced || is_capable),
            columns: measured.or_else(told),
        }
    }

    /// For text that is cut even in a pipe, such as a tool call's arguments.
    pub fn width(self) -> usize {
        self.columns.unwrap_or(160).max(20)
    }

    pub fn paint(self, line: &Line) -> String {
        let paint = |span: &Span| {
            let text = text::printable(&span.content);
            let style = line.style.patch(span.style);
            if self.has_colour && style != PLAIN {
                style.into_crossterm().apply(text).to_string()
            } else {
                text
            }
        };
        line.spans.iter().map(paint).collect::<String>().trim_end_matches(' ').to_owned()
    }

    pub fn paint_all(self, lines: &[Line]) -> String {
        lines.iter().map(|line| self.paint(line) + "\n").collect()
    }
}

pub fn span(text: impl Into<String>, style: Style) -> Span<'static> {
    Span::styled(text.into(), style)
}

/// A name has the same colour everywhere. Red and yellow are kept for trouble.
pub fn member(name: &str) -> Span<'static> {
    const COLOURS: [u8; 12] = [33, 37, 41, 69, 75, 99, 106, 133, 141, 169, 173, 208];
    let hash = usize::from_str_radix(&Digest::of(name).short(), 16).unwrap_or(0);
    let style = if matches!(name, "lead" | "user" | "system") {
        BOLD
    } else {
        PLAIN.fg(Color::Indexed(COLOURS[hash % COLOURS.len()]))
    };
    span(text::one_line(name, 64), style)
}

pub fn status(status: MemberStatus) -> Span<'static> {
    let style = match status {
        MemberStatus::Working => GOOD,
        MemberStatus::Idle => PLAIN,
        MemberStatus::Waiting | MemberStatus::Restarting => NOTICE,
        MemberStatus::Shutdown => DIM,
        MemberStatus::Failed => BAD,
    };
    span(status.to_string(), style)
}

/// Breaks a line into rows of at most `columns`, after a space where there is one.
pub fn wrap(line: &Line, columns: usize) -> Vec<Line<'static>> {
    let cells = line.spans.iter().flat_map(|span| {
        let text = text::printable(&span.content).replace('\t', "    ");
        text.chars().map(|c| (c, line.style.patch(span.style))).collect::<Vec<_>>()
    });
    let width = |cells: &[(char, Style)]| cells.iter().map(|(c, _)| c.width().unwrap_or(0)).sum::<usize>();
    let mut rows = Vec::new();
    let mut row = Vec::new();
    let mut used = 0;
    for cell in cells {
        used += width(&[cell]);
        if used > columns && !row.is_empty() {
            let space = row.iter().rposition(|(c, _)| *c == ' ').filter(|at| *at > row.len() / 2);
            let rest = row.split_off(space.map_or(row.len(), |at| at + 1));
            rows.push(std::mem::replace(&mut row, rest));
            used = width(&row) + width(&[cell]);
        }
        row.push(cell);
    }
    let join = |run: &[(char, Style)]| span(run.iter().map(|(c, _)| c).collect::<String>(), run[0].1);
    rows.iter().chain([&row]).map(|row| row.chunk_by(|a, b| a.1 == b.1).map(join).collect()).collect()
}

/// As much of a line as fits, without the space at its end.
pub fn cut(line: &Line, columns: usize) -> Line<'static> {
    let (mut spans, mut room) = (Vec::new(), columns);
    for part in &line.spans {
        let whole = text::printable(&part.content).replace('\t', "    ").replace('\n', " ");
        let fits = |c: &char| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some();
        let kept: String = whole.chars().take_while(fits).collect();
        spans.push(span(&kept, line.style.patch(part.style)));
        if kept.len() < whole.len() {
            break;
        }
    }
    while spans.pop_if(|last| last.content.trim().is_empty()).is_some() {}
    spans.into()
}

/// A line across, with a title in it.
pub fn rule(title: Line, columns: usize) -> Line<'static> {
    let mut line = cut(&title, columns.saturating_sub(4));
    line.spans.insert(0, span("─ ", DIM));
    line.push_span(span(format!(" {}", "─".repeat(columns.saturating_sub(line.width() + 1))), DIM));
    line
}

/// The last `count` rows that the lines take.
pub fn last_rows(lines: &[Line], columns: usize, count: usize) -> Vec<Line<'static>> {
    let recent = &lines[lines.len().saturating_sub(count)..];
    let mut rows: Vec<_> = recent.iter().flat_map(|line| wrap(line, columns)).collect();
    rows.split_off(rows.len().saturating_sub(count))
}

/// Aligns rows. The widest columns give way until the table fits, and an empty column takes no room.
pub fn table(rows: &[Vec<Span>], columns: Option<usize>) -> Vec<Line<'static>> {
    const GAP: usize = 2;
    let clean = |cell: &Span| text::one_line(&cell.content, columns.unwrap_or(2000));
    let count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widest = |index: usize| {
        rows.iter().filter_map(|row| row.get(index)).map(|cell| clean(cell).width()).max().unwrap_or(0)
    };
    let mut widths: Vec<usize> = (0..count).map(widest).collect();
    let total = |widths: &[usize]| {
        widths.iter().filter(|width| **width > 0).map(|width| width + GAP).sum::<usize>().saturating_sub(GAP)
    };
    while columns.is_some_and(|columns| total(&widths) > columns)
        && let Some(widest) = widths.iter_mut().max()
    {
        *widest -= 1;
    }
    let cell = |(cell, width): (&Span, &usize)| {
        let text = text::one_line(&clean(cell), *width);
        let padding = " ".repeat((width + GAP).saturating_sub(text.width()));
        [span(text, cell.style), span(padding, PLAIN)]
    };
    let line = |row: &Vec<Span>| {
        let mut spans: Vec<Span> =
            row.iter().zip(&widths).filter(|(_, width)| **width > 0).flat_map(cell).collect();
        while spans.pop_if(|last| last.content.trim().is_empty()).is_some() {}
        Line::from(spans)
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIPE: Look = Look { has_colour: false, columns: None };

    #[test]
    fn a_table_aligns_wide_characters_and_fits() {
        let rows = [["a", "", "日本語の長い文章", "x"], ["long", "", "b\x1b[2J", "y"]]
            .map(|row| row.map(Span::raw).to_vec());
        assert_eq!(PIPE.paint_all(&table(&rows, Some(18))), "a     日本語の…  x\nlong  b␛[2J      y\n");
    }

    #[test]
    fn lines_wrap_at_spaces() {
        assert_eq!(
            PIPE.paint_all(&wrap(&Line::raw("one two three 日本語日本語"), 9)),
            "one two\nthree\n日本語日\n本語\n"
        );
    }
}
