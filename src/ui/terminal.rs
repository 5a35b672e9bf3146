//! The terminal's modes, which are put back however we leave, and its keys.

use std::io;
use std::io::IsTerminal;
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Context;
use anyhow::Result;
use ratatui::crossterm::cursor;
use ratatui::crossterm::event;
use ratatui::crossterm::event::DisableBracketedPaste;
use ratatui::crossterm::event::EnableBracketedPaste;
use ratatui::crossterm::event::Event;
use ratatui::crossterm::event::KeyEventKind;
use ratatui::crossterm::execute;
use ratatui::crossterm::terminal;
use tokio::sync::mpsc;

use crate::config::variable;

static IS_FULL_SCREEN: AtomicBool = AtomicBool::new(false);

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal() && variable("TERM").as_deref() != Some("dumb")
}

/// Raw mode, for as long as this lives.
pub struct Terminal {
    events: mpsc::Receiver<Event>,
}

impl Terminal {
    pub fn open() -> Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                restore();
                report(panic);
            }));
        });
        terminal::enable_raw_mode().context("cannot set up the terminal")?;
        let (sender, events) = mpsc::channel(256);
        let terminal = Self { events };
        execute!(io::stdout(), EnableBracketedPaste)?;
        std::thread::spawn(move || {
            while let Ok(event) = event::read() {
                if matches!(event, Event::Key(key) if key.kind == KeyEventKind::Release) {
                    continue;
                }
                if sender.blocking_send(event).is_err() {
                    break;
                }
            }
        });
        Ok(terminal)
    }

    /// `None` once the terminal is gone.
    pub async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    pub fn set_full_screen(&self, is_on: bool) -> io::Result<()> {
        set_full_screen(is_on)
    }
}

fn set_full_screen(is_on: bool) -> io::Result<()> {
    match (IS_FULL_SCREEN.swap(is_on, SeqCst), is_on) {
        (false, true) => execute!(io::stdout(), terminal::EnterAlternateScreen),
        (true, false) => execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show),
        _ => Ok(()),
    }
}

fn restore() {
    let _ = set_full_screen(false);
    let _ = execute!(io::stdout(), DisableBracketedPaste, cursor::Show);
    let _ = terminal::disable_raw_mode();
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}
