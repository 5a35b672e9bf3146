//! Where a console's input comes from: a terminal's keys, or the lines of a pipe.

use std::io::BufRead;
use std::io::Read;

use ratatui::crossterm::event::Event;
use tokio::sync::mpsc;

use crate::store::inbox::message::MAX_CONTENT_BYTES;
use crate::ui::terminal::Terminal;

pub enum Input<'a> {
    Keys(&'a mut Terminal),
    Lines(mpsc::Receiver<String>),
}

pub enum Typed {
    Key(Event),
    Line(String),
}

impl Input<'_> {
    pub fn piped() -> Self {
        let (sender, lines) = mpsc::channel(16);
        std::thread::spawn(move || {
            let mut stdin = std::io::stdin().lock();
            while let Some(line) = read_line(&mut stdin) {
                if sender.blocking_send(line).is_err() {
                    break;
                }
            }
        });
        Self::Lines(lines)
    }

    /// Drawing after each key would make a burst of them slow.
    pub fn is_behind(&self) -> bool {
        matches!(self, Self::Keys(terminal) if terminal.is_behind())
    }

    pub async fn next(&mut self) -> Option<Typed> {
        match self {
            Self::Keys(terminal) => terminal.next().await.map(Typed::Key),
            Self::Lines(lines) => lines.recv().await.map(Typed::Line),
        }
    }
}

/// A line that is too long to send is cut just past the limit, so that sending refuses it.
fn read_line(reader: &mut impl BufRead) -> Option<String> {
    let mut line = Vec::new();
    reader.by_ref().take(MAX_CONTENT_BYTES as u64 + 2).read_until(b'\n', &mut line).ok()?;
    if line.is_empty() {
        return None;
    }
    if line.len() > MAX_CONTENT_BYTES && !line.ends_with(b"\n") {
        reader.skip_until(b'\n').ok()?;
    }
    Some(encoding_rs::UTF_8.decode(&line).0.into_owned())
}
