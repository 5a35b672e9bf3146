//! The line that is being typed: editing keys, history, paste and completion.

use std::path::PathBuf;

use ratatui::crossterm::event::Event;
use ratatui::crossterm::event::KeyCode;
use ratatui::crossterm::event::KeyModifiers;
use tui_input::Input;
use tui_input::InputRequest;
use tui_input::backend::crossterm::to_input_request;
use unicode_width::UnicodeWidthChar;
use unicode_width::UnicodeWidthStr;

use crate::os::fs::Durability;
use crate::store::lines;
use crate::store::lines::Lines;
use crate::text;

const HISTORY_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Editor {
    input: Input,
    history: Vec<String>,
    history_file: Option<PathBuf>,
    /// While the history is shown: where in it, and what was being typed.
    recall: Option<(usize, String)>,
}

impl Editor {
    pub fn with_history(path: PathBuf) -> Self {
        let start = lines::len(&path).saturating_sub(HISTORY_BYTES as u64);
        let lines =
            lines::open(&path).and_then(|file| Lines::new(file, start, HISTORY_BYTES)).into_iter().flatten();
        let history = lines
            .map_while(Result::ok)
            .filter_map(|line| serde_json::from_slice(&line.bytes?).ok())
            .collect();
        Self { history, history_file: Some(path), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.input.value().is_empty()
    }

    pub fn clear(&mut self) {
        self.recall = None;
        self.input.reset();
    }

    /// Returns the line once Enter is pressed.
    pub fn handle(&mut self, event: &Event) -> Option<String> {
        match event {
            Event::Paste(text) => self.insert(&text.replace("\r\n", "\n").replace('\r', "\n")),
            Event::Key(key) => match (key.code, key.modifiers) {
                (KeyCode::Enter, KeyModifiers::ALT) => self.insert("\n"),
                // Ctrl-J is what Enter becomes when it is typed before the terminal is raw.
                (KeyCode::Enter, _) | (KeyCode::Char('j'), KeyModifiers::CONTROL) => {
                    return Some(self.submit());
                }
                (KeyCode::Up, _) | (KeyCode::Char('p'), KeyModifiers::CONTROL) => self.recall(true),
                (KeyCode::Down, _) | (KeyCode::Char('n'), KeyModifiers::CONTROL) => self.recall(false),
                (KeyCode::Char('d'), KeyModifiers::CONTROL) => {
                    self.input.handle(InputRequest::DeleteNextChar);
                }
                _ => {
                    if let Some(request) = to_input_request(event) {
                        self.input.handle(request);
                    }
                }
            },
            _ => {}
        }
        None
    }

    /// The text before and after the cursor.
    fn halves(&self) -> (&str, &str) {
        let value = self.input.value();
        value.split_at(value.char_indices().nth(self.input.cursor()).map_or(value.len(), |(at, _)| at))
    }

    fn insert(&mut self, text: &str) {
        let (before, after) = self.halves();
        self.input = Input::new([before, text, after].concat())
            .with_cursor(self.input.cursor() + text.chars().count());
    }

    fn submit(&mut self) -> String {
        self.recall = None;
        let line = self.input.value_and_reset();
        if !line.trim().is_empty() && self.history.last() != Some(&line) {
            if let Some(path) = self.history_file.as_ref().filter(|_| line.len() < HISTORY_BYTES / 8) {
                let _ = lines::locked(path, |file| file.write(&lines::encode(&line)?, Durability::Cached));
            }
            self.history.push(line.clone());
        }
        line
    }

    fn recall(&mut self, is_older: bool) {
        let (at, draft) =
            self.recall.take().unwrap_or_else(|| (self.history.len(), self.input.value().to_owned()));
        let at = if is_older { at.saturating_sub(1) } else { at + 1 };
        self.input = Input::new(self.history.get(at).unwrap_or(&draft).clone());
        self.recall = (at < self.history.len()).then_some((at, draft));
    }

    /// Completes the word at the cursor as far as it is certain. Returns the choices if there are several.
    pub fn complete(&mut self, commands: &[String], words: &[String]) -> Vec<String> {
        let before = self.halves().0;
        let word = before.rsplit(' ').next().unwrap_or_default();
        let (sign, candidates) = match word.chars().next() {
            Some('/') if word == before => ("/", commands),
            Some('@') => ("@", words),
            _ => ("", words),
        };
        let typed = &word[sign.len()..];
        let choices: Vec<&String> =
            candidates.iter().filter(|candidate| candidate.starts_with(typed)).collect();
        let Some(first) = choices.first() else { return Vec::new() };
        let is_shared = |end: &usize| {
            first.get(..*end).is_some_and(|start| choices.iter().all(|choice| choice.starts_with(start)))
        };
        let shared = (typed.len()..=first.len()).rfind(is_shared).unwrap_or(typed.len());
        let addition =
            format!("{}{}", &first[typed.len()..shared], if choices.len() == 1 { " " } else { "" });
        self.insert(&addition);
        if choices.len() == 1 {
            Vec::new()
        } else {
            choices.iter().map(|choice| format!("{sign}{choice}")).collect()
        }
    }

    /// The part around the cursor that fits one row, and the cursor's column in it.
    pub fn view(&self, columns: usize) -> (String, usize) {
        let shown = |c: char| match c {
            '\n' => '↵',
            '\t' => ' ',
            _ => text::printable(c.encode_utf8(&mut [0; 4])).chars().next().unwrap_or(' '),
        };
        let fit = |chars: &mut dyn Iterator<Item = char>, mut room: usize| {
            let mut fitting = Vec::new();
            for c in chars.map(shown) {
                let Some(left) = room.checked_sub(c.width().unwrap_or(0)) else { break };
                room = left;
                fitting.push(c);
            }
            fitting
        };
        let (before, after) = self.halves();
        let before: String =
            fit(&mut before.chars().rev(), columns.saturating_sub(1)).into_iter().rev().collect();
        let cursor = before.width();
        (before + &String::from_iter(fit(&mut after.chars(), columns - cursor)), cursor)
    }
}
