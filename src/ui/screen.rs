//! A few live rows at the bottom of an ordinary scrolling terminal. Output goes above them, so it
//! never touches the line being typed, and scrollback works as ever.

use std::io;
use std::io::Write;

use ratatui::text::Line;

use crate::ui::style;
use crate::ui::style::Look;

pub struct Screen {
    pub look: Look,
    is_live: bool,
    /// Finished lines that are not written yet.
    pending: String,
    /// The width of each live row above the cursor's, as last drawn.
    drawn_widths: Vec<usize>,
    /// The column where the cursor was left.
    drawn_cursor: usize,
}

/// What is redrawn in place.
#[derive(Default)]
pub struct Live {
    pub above: Vec<Line<'static>>,
    pub input: Line<'static>,
    pub cursor: usize,
    /// Below the input, so that a resize which folds it cannot move the cursor's row.
    pub status: Line<'static>,
}

impl Screen {
    pub fn new(is_live: bool) -> Self {
        Self {
            look: Look::of(io::stdout()),
            is_live,
            pending: String::new(),
            drawn_widths: Vec::new(),
            drawn_cursor: 0,
        }
    }

    pub fn resize(&mut self) {
        self.look = Look::of(io::stdout());
    }

    pub fn clear(&mut self) {
        self.pending += "\x1b[H\x1b[2J";
    }

    pub fn print(&mut self, lines: impl IntoIterator<Item = Line<'static>>) {
        for line in lines {
            let rows = if self.is_live { style::wrap(&line, self.look.width()) } else { vec![line] };
            self.pending += &self.look.paint_all(&rows);
        }
    }

    /// For the output of our own commands, which is disarmed and coloured already.
    pub fn print_painted(&mut self, text: &str) {
        self.pending += text;
    }

    /// Writes the finished lines and redraws the live rows, in one write so that nothing flickers.
    pub fn draw(&mut self, live: &Live) -> io::Result<()> {
        let mut out = std::mem::take(&mut self.pending);
        if self.is_live {
            let columns = self.look.width();
            // A terminal that has become narrower has folded what we drew.
            let rows_above: usize =
                self.drawn_widths.iter().map(|width| width.div_ceil(columns).max(1)).sum();
            let up = rows_above + self.drawn_cursor / columns;
            let one_row = |line: &Line| {
                style::wrap(line, columns - 1).first().map(|row| self.look.paint(row)).unwrap_or_default()
            };
            let up = if up > 0 { format!("\x1b[{up}A") } else { String::new() };
            let rows = format!(
                "{out}{}{}\n{}",
                self.look.paint_all(&live.above),
                one_row(&live.input),
                one_row(&live.status)
            );
            out = format!("\r{up}\x1b[J{}\x1b[A\x1b[{}G", rows.replace('\n', "\r\n"), live.cursor + 1);
            self.drawn_widths = live.above.iter().map(Line::width).collect();
            self.drawn_cursor = live.cursor;
        }
        let mut stdout = io::stdout().lock();
        stdout.write_all(out.as_bytes()).and_then(|()| stdout.flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.draw(&Live::default());
    }
}
