//! What is being typed. `tui-textarea` edits it; this gives it a shell's keys, a history and folded pastes.

mod history;
mod pastes;

use std::path::PathBuf;

use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::Widget;
use tui_textarea::{AtomicRange, CursorMove, CursorRenderMode, Input, TextArea, WrapMode};
use unicode_width::UnicodeWidthStr;

use super::screen::Live;
use super::style::{DIM, NOTICE, PLAIN, span};
use crate::text;
use history::{HistorySearch, TypedHistory};
use pastes::Pastes;

/// Longer text, from the history or another editor, is folded like a paste.
const MAX_UNFOLDED_BYTES: usize = 8 << 10;

pub struct Editor {
    area: Box<TextArea<'static>>,
    history: TypedHistory,
    search: Option<HistorySearch>,
    pastes: Pastes,
}

/// What Enter gives.
#[derive(Default)]
pub struct Entered {
    /// With its pastes folded.
    pub typed: String,
    pub whole: String,
    pub starts_with_paste: bool,
}

impl Default for Editor {
    fn default() -> Self {
        let mut area = Box::<TextArea>::default();
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        area.set_cursor_render_mode(CursorRenderMode::Hidden);
        Self { area, history: TypedHistory::default(), search: None, pastes: Pastes::default() }
    }
}

impl Editor {
    pub fn with_history(path: PathBuf) -> Self {
        Self { history: TypedHistory::read(path), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.area.is_empty() && !self.is_searching()
    }

    pub fn is_searching(&self) -> bool {
        self.search.is_some()
    }

    pub fn typed(&self) -> String {
        self.area.lines().join("\n")
    }

    pub fn whole(&self) -> String {
        self.pastes.unfold(&self.typed())
    }

    pub fn clear(&mut self) {
        self.history.leave();
        self.set("");
    }

    pub fn set(&mut self, new: &str) {
        let fits = new.len() <= MAX_UNFOLDED_BYTES && text::printable(new) == new;
        // The first word stays in sight, since it may say where the rest is to go.
        let word = new
            .find(' ')
            .filter(|end| new.starts_with(['@', '/']) && text::one_line(&new[..*end], 80) == new[..*end]);
        let (start, rest) = new.split_at(word.map_or(0, |end| end + 1));
        let new = if fits {
            new.to_owned()
        } else {
            start.to_owned() + &self.pastes.fold(self.pastes.unfold(rest))
        };
        self.area.set_lines(new.split('\n').map(str::to_owned).collect(), (usize::MAX, usize::MAX));
    }

    pub fn handle(&mut self, event: &Event) -> Option<Entered> {
        if self.search_takes(event) {
            return None;
        }
        self.keep_labels_whole();
        match event {
            Event::Paste(pasted) => {
                // Only a `!` that was typed starts a command. A Markdown image starts with one too.
                if pasted.starts_with('!') && self.area.cursor() == (0, 0) {
                    self.area.insert_char(' ');
                }
                self.area.insert_str(self.pastes.take(pasted));
            }
            Event::Key(key) => return self.press(*key),
            _ => {}
        }
        None
    }

    fn press(&mut self, key: KeyEvent) -> Option<Entered> {
        const CONTROL: KeyModifiers = KeyModifiers::CONTROL;
        match (key.code, key.modifiers) {
            (KeyCode::Enter, KeyModifiers::ALT | KeyModifiers::SHIFT) | (KeyCode::Char('j'), CONTROL) => {
                self.area.insert_newline()
            }
            (KeyCode::Enter, _) if self.before_cursor().ends_with(" \\") => {
                self.replace_before_cursor(2, "\n")
            }
            (KeyCode::Enter, _) => return Some(self.enter()),
            (KeyCode::Up, _) | (KeyCode::Char('p'), CONTROL) => self.go(CursorMove::Up),
            (KeyCode::Down, _) | (KeyCode::Char('n'), CONTROL) => self.go(CursorMove::Down),
            (KeyCode::Char('r'), CONTROL) => self.search = Some(HistorySearch::default()),
            (KeyCode::Char('u'), CONTROL) => drop(self.area.delete_line_by_head()),
            // That is how Ctrl-_ arrives.
            (KeyCode::Char('7' | 'z'), CONTROL) => drop(self.area.undo()),
            // Nothing scrolls, and a selection would not be seen.
            (KeyCode::PageUp | KeyCode::PageDown, _) | (KeyCode::Char('v'), CONTROL | KeyModifiers::ALT) => {}
            _ => drop(self.area.input(Input { shift: false, ..key.into() })),
        }
        None
    }

    /// A label that had lost a letter would be sent in place of its paste.
    fn keep_labels_whole(&mut self) {
        let mut labels = Vec::new();
        for (row, line) in self.area.lines().iter().enumerate() {
            let column = |at: usize| line[..at].chars().count();
            let found = self.pastes.find(line).map(|(label, _)| (column(label.start), column(label.end)));
            labels.extend(found.map(|(start_col, end_col)| AtomicRange { row, start_col, end_col }));
        }
        let _ = self.area.try_set_atomic_ranges(labels);
    }

    fn enter(&mut self) -> Entered {
        let typed = self.typed();
        let starts_with_paste = self.pastes.find(typed.trim_start()).any(|(label, _)| label.start == 0);
        let entered = Entered { typed, whole: self.whole(), starts_with_paste };
        self.history.add(&entered.typed, &entered.whole);
        self.clear();
        entered
    }

    /// Up or down, and from the first or last row on into the history.
    fn go(&mut self, direction: CursorMove) {
        let before = self.area.cursor();
        self.area.move_cursor(direction);
        if self.area.cursor() == before {
            let entry = self.history.step(direction == CursorMove::Up, self.typed());
            self.set(&entry);
        }
    }

    /// Any key that is no part of a search ends it, with the match in the editor.
    fn search_takes(&mut self, event: &Event) -> bool {
        let Some(mut search) = self.search.take() else { return false };
        let key = event.as_key_event().map(|key| (key.code, key.modifiers - KeyModifiers::SHIFT));
        let query = search.query.clone();
        match key {
            None => search.query.extend(event.as_paste_event().map(|pasted| text::one_line(pasted, 200))),
            Some((KeyCode::Char(letter), KeyModifiers::NONE)) => search.query.push(letter),
            Some((KeyCode::Backspace, _)) => drop(search.query.pop()),
            Some((KeyCode::Char('r'), KeyModifiers::CONTROL)) => search.skipped += 1,
            Some((KeyCode::Esc, _) | (KeyCode::Char('c' | 'g'), KeyModifiers::CONTROL)) => return true,
            Some((code, _)) => {
                if let Some(found) = self.history.find(&search).map(str::to_owned) {
                    self.set(&found);
                }
                return matches!(code, KeyCode::Enter | KeyCode::Tab);
            }
        }
        if search.query != query || self.history.find(&search).is_none() {
            search.skipped = 0;
        }
        self.search = Some(search);
        true
    }

    /// On the cursor's line.
    pub fn before_cursor(&self) -> String {
        let (row, column) = self.area.cursor();
        self.area.lines().get(row).map(|line| line.chars().take(column).collect()).unwrap_or_default()
    }

    pub fn replace_before_cursor(&mut self, characters: usize, new: &str) {
        for _ in 0..characters {
            self.area.delete_char();
        }
        self.area.insert_str(new);
    }

    /// The rows around the cursor, with `prompt` before the first.
    pub fn view(&mut self, prompt: Line<'static>, columns: usize, most_rows: usize) -> Live {
        if let Some(search) = &self.search {
            let mut row = Line::from(vec![span("search: ", NOTICE), span(&search.query, PLAIN)]);
            let cursor = (0, row.width());
            let found = self.history.find(search).unwrap_or("no match");
            row.push_span(span(format!("  {}", text::one_line(found, columns)), DIM));
            return Live { rows: vec![row], cursor };
        }
        let indent = prompt.width().min(columns / 2);
        let width = (columns - indent).clamp(2, 1000) as u16;
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, self.area.measure(width).content_rows));
        self.area.as_ref().render(buffer.area, &mut buffer);
        let cursor = self.area.rendered_cursor_position().unwrap_or_default();
        let (row, column) = (usize::from(cursor.y), usize::from(cursor.x));
        let first = (row + 1).saturating_sub(most_rows.max(1));
        let mut prompt = Some(super::style::cut(&prompt, indent));
        let rows = buffer.content.chunks(width.into()).skip(first).take(most_rows.max(1)).map(|cells| {
            let mut row = prompt.take().unwrap_or_default();
            let mut shown = " ".repeat(indent.saturating_sub(row.width()));
            let mut cells = cells.iter();
            while let Some(cell) = cells.next() {
                shown += cell.symbol();
                // A wide character leaves the cell after it blank.
                cells.by_ref().take(cell.symbol().width().saturating_sub(1)).for_each(drop);
            }
            row.push_span(span(shown, PLAIN));
            row
        });
        Live { rows: rows.collect(), cursor: (row - first, indent + column) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn press(editor: &mut Editor, code: KeyCode) -> Option<Entered> {
        editor.handle(&Event::Key(code.into()))
    }

    #[test]
    fn a_label_is_deleted_whole_or_sent_as_its_paste() {
        let (mut editor, long) = (Editor::default(), "[paste 2: 6 lines]\n".repeat(6));
        (0..3).for_each(|_| drop(editor.handle(&Event::Paste(long.clone()))));
        press(&mut editor, KeyCode::Backspace);
        press(&mut editor, KeyCode::Left);
        press(&mut editor, KeyCode::Char('é'));
        let entered = press(&mut editor, KeyCode::Enter).unwrap();
        assert_eq!(entered.typed, "[paste 1: 6 lines]é[paste 2: 6 lines]");
        assert_eq!(entered.whole, format!("{long}é{long}"));
    }

    #[test]
    fn the_cursor_stays_in_view_whatever_is_typed() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces =
            ["a", "word ", "日本", "\t", "\n", "e\u{301}", "👩‍👩‍👧", "\x1b[2J", "\u{200b}", &"x".repeat(1001)];
        let codes =
            [KeyCode::Up, KeyCode::Down, KeyCode::Left, KeyCode::Backspace, KeyCode::Delete, KeyCode::Enter];
        let mut editor = Editor::default();
        for _ in 0..3000 {
            let modifier = random.choice([KeyModifiers::CONTROL, KeyModifiers::ALT]).unwrap();
            editor.handle(&match random.u8(..4) {
                0 => Event::Key((*random.choice(&codes).unwrap()).into()),
                1 => Event::Key(KeyEvent::new(KeyCode::Char(random.lowercase()), modifier)),
                _ => Event::Paste((*random.choice(&pieces).unwrap()).into()),
            });
            let columns = random.usize(19..40);
            let Live { rows, cursor } = editor.view("lead> ".into(), columns, 3);
            assert!(cursor.0 < rows.len() && rows.len() <= 3, "{:?}", editor.typed());
            assert!(editor.is_searching() || cursor.1 <= columns, "{:?}", editor.typed());
        }
    }
}
