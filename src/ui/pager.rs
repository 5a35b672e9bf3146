//! A long text on the whole screen.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Color;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use super::style::{self, DIM, Look, span};

pub const PAGER_KEYS: &str = "↑↓ space b g G scroll";

pub struct Pager {
    title: Line<'static>,
    lines: Vec<Line<'static>>,
    /// The lines as they were wrapped for `area`.
    rows: Vec<Line<'static>>,
    area: Rect,
    first: usize,
}

impl Pager {
    pub fn new(title: Line<'static>, lines: Vec<Line<'static>>) -> Self {
        Self { title, lines, rows: Vec::new(), area: Rect::default(), first: 0 }
    }

    /// Other keys do nothing.
    pub fn scroll(&mut self, key: KeyCode) {
        let page = (self.area.height as isize - 1).max(1);
        self.first = self.first.saturating_add_signed(match key {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp | KeyCode::Char('b') => -page,
            KeyCode::PageDown | KeyCode::Char(' ') => page,
            KeyCode::Home | KeyCode::Char('g') => isize::MIN,
            KeyCode::End | KeyCode::Char('G') => isize::MAX,
            _ => 0,
        });
    }

    pub fn draw(&mut self, frame: &mut Frame, area: Rect) {
        let [title, body] = Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(area);
        if std::mem::replace(&mut self.area, body).width != body.width {
            self.rows = self.lines.iter().flat_map(|line| style::wrap(line, body.width.into())).collect();
        }
        self.first = self.first.min(self.rows.len().saturating_sub(body.height.into()));
        let end = self.rows.len().min(self.first + usize::from(body.height));
        let place = match end - self.first < self.rows.len() {
            true => format!(" rows {}–{end} of {}", self.first + 1, self.rows.len()),
            false => String::new(),
        };
        let mut heading = style::cut(&self.title, usize::from(area.width).saturating_sub(place.len() + 5));
        heading.push_span(span(place, DIM));
        frame.render_widget(style::rule(heading, area.width.into()), title);
        frame.render_widget(Paragraph::new(self.rows[self.first..end].to_vec()), body);
    }
}

/// Once a frame is drawn.
pub fn apply_no_colour(frame: &mut Frame, look: Look) {
    if !look.has_colour {
        frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
    }
}
