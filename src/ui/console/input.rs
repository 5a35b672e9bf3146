//! Where a console's input comes from: a terminal's keys, or the lines of a pipe.

use std::io::BufRead;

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
    /// A line that is too long to send is cut just past the limit, so that sending refuses it.
    pub fn piped() -> Self {
        let (sender, lines) = mpsc::channel(16);
        std::thread::spawn(move || {
            let mut stdin = std::io::stdin().lock();
            loop {
                let mut line = Vec::new();
                let read = std::io::Read::take(&mut stdin, MAX_CONTENT_BYTES as u64 + 2)
                    .read_until(b'\n', &mut line);
                let rest = if line.len() > MAX_CONTENT_BYTES && !line.ends_with(b"\n") {
                    stdin.skip_until(b'\n')
                } else {
                    Ok(0)
                };
                if !matches!((read, rest), (Ok(1..), Ok(_)))
                    || sender.blocking_send(encoding_rs::UTF_8.decode(&line).0.into_owned()).is_err()
                {
                    break;
                }
            }
        });
        Self::Lines(lines)
    }

    pub async fn next(&mut self) -> Option<Typed> {
        match self {
            Self::Keys(terminal) => terminal.next().await.map(Typed::Key),
            Self::Lines(lines) => lines.recv().await.map(Typed::Line),
        }
    }
}
