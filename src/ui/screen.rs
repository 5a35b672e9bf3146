//! A few live rows at the bottom of an ordinary scrolling terminal. Output goes above them, so it
//! never touches what is being typed, and scrollback works as ever.

use std::io::{self, Write};

use ratatui::text::Line;

use crate::text;
use crate::ui::style::{self, Look};

/// A terminal that knows these shows what is between them at once. Others ignore them.
const BEGIN_FRAME: &str = "\x1b[?2026h";
const END_FRAME: &str = "\x1b[?2026l";
const STOP_WRAPPING: &str = "\x1b[?7l";
const START_WRAPPING: &str = "\x1b[?7h";

pub struct Screen {
    pub look: Look,
    pub height: usize,
    is_live: bool,
    /// Finished lines that are not written yet.
    pending: String,
    drawn: Live,
}

/// What is redrawn in place. Each line is one row, and is cut to fit.
#[derive(Default, PartialEq)]
pub struct Live {
    pub rows: Vec<Line<'static>>,
    /// Its row and its column.
    pub cursor: (usize, usize),
}

impl Screen {
    pub fn new(is_live: bool) -> Self {
        let (look, height) = measure();
        Self { look, height, is_live, pending: String::new(), drawn: Live::default() }
    }

    /// Call it before each frame is laid out: the signal of a resize can come late, or be lost beside a key.
    pub fn measure(&mut self) {
        (self.look, self.height) = measure();
    }

    /// Has the next frame drawn even if it is the same as the last.
    pub fn touch(&mut self) {
        self.pending += "\x1b[m";
    }

    pub fn clear(&mut self) {
        if self.is_live {
            self.pending += "\x1b[H\x1b[2J";
        }
    }

    pub fn ring(&mut self) {
        self.pending += "\x07";
    }

    pub fn print(&mut self, lines: impl IntoIterator<Item = Line<'static>>) {
        for line in lines {
            let rows = if self.is_live { style::wrap(&line, self.look.width()) } else { vec![line] };
            self.pending += &self.look.paint_all(&rows);
        }
    }

    /// For the output of our own commands. They write to a pipe, where a patch is left raw, so only colours pass.
    pub fn print_painted(&mut self, painted: &str) {
        if !self.is_live {
            self.pending += painted;
            return;
        }
        for (index, part) in painted.split("\x1b[").enumerate() {
            let is_colour =
                part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m');
            self.pending += match index {
                0 => "",
                _ if is_colour && self.look.has_colour => "\x1b[",
                _ => "␛[",
            };
            self.pending += &text::printable(part);
        }
    }

    /// Writes the finished lines and redraws the live rows, as one frame so that nothing flickers.
    pub fn draw(&mut self, live: Live) -> io::Result<()> {
        let mut out = std::mem::take(&mut self.pending);
        if self.is_live {
            let live = self.fit(live);
            if out.is_empty() && live == self.drawn {
                return Ok(());
            }
            let (columns, (row, column)) = (self.look.width(), self.drawn.cursor);
            // A terminal that has become narrower has folded what we drew.
            let folded = |line: &Line| line.width().div_ceil(columns).max(1);
            let to_top = up(self.drawn.rows.iter().take(row).map(folded).sum::<usize>() + column / columns);
            let mut rows = Vec::from_iter(live.rows.iter().map(|row| self.look.paint(row)));
            let (row, column) = live.cursor;
            // The terminal may narrow while this is on its way. A fold below the cursor would spoil the way back up.
            for below in rows.iter_mut().skip(row + 1) {
                *below = format!("{STOP_WRAPPING}{below}{START_WRAPPING}");
            }
            let text = (out + &rows.join("\n")).replace('\n', "\r\n");
            let to_cursor = format!("{}\x1b[{}G", up(rows.len().saturating_sub(row + 1)), column + 1);
            // Not one erasure from the first row down: in the corner, tmux takes that for a clear, and keeps a copy.
            let erase = "\x1b[K\x1b[2G\x1b[J\r";
            out = format!("{BEGIN_FRAME}\r{to_top}{erase}{text}{to_cursor}{END_FRAME}");
            self.drawn = live;
        }
        let mut stdout = io::stdout().lock();
        stdout.write_all(out.as_bytes()).and_then(|()| stdout.flush())
    }

    /// A row that has scrolled off the top could not be erased.
    fn fit(&self, Live { rows, cursor: (row, column) }: Live) -> Live {
        let first = rows.len().saturating_sub(self.height).min(row);
        let rows =
            rows.iter().skip(first).take(self.height).map(|row| style::cut(row, self.look.width() - 1));
        Live { rows: rows.collect(), cursor: (row - first, column) }
    }
}

fn measure() -> (Look, usize) {
    let rows = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_row.into());
    (Look::of(io::stdout()), if rows == 0 { 24 } else { rows })
}

fn up(rows: usize) -> String {
    if rows == 0 { String::new() } else { format!("\x1b[{rows}A") }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.draw(Live::default());
    }
}
