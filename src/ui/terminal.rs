//! The terminal's modes, which are put back however we leave, and its keys.

use std::io::{self, IsTerminal};
use std::process::{Command, ExitStatus};
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::crossterm::{cursor, execute, terminal};
use rustix::termios::{self, OptionalActions};
use tokio::sync::mpsc;

use crate::config::variable;
use crate::os::signal;

pub type FullScreen = ratatui::Terminal<CrosstermBackend<io::Stdout>>;

/// Stands for the release of a key. If that were dropped, a reader that is behind would not draw again.
pub const NO_KEY: Event = Event::FocusGained;

static IS_FULL_SCREEN: AtomicBool = AtomicBool::new(false);

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal() && variable("TERM").as_deref() != Some("dumb")
}

pub fn is_control(event: &Event, letter: char) -> bool {
    *event == Event::Key(KeyEvent::new(KeyCode::Char(letter), KeyModifiers::CONTROL))
}

/// Without Ctrl or Alt.
pub fn plain_key(event: &Event) -> Option<KeyCode> {
    event.as_key_event().filter(|key| (key.modifiers - KeyModifiers::SHIFT).is_empty()).map(|key| key.code)
}

/// Raw mode, for as long as this lives. A key is read only when one is wanted, so that between two
/// the terminal can be lent.
pub struct Terminal {
    wants: std::sync::mpsc::Sender<()>,
    is_reading: bool,
    /// The key that is being read had been typed when it was asked for.
    was_behind: bool,
    /// The keys so far were typed before the terminal was raw, when Enter gives Ctrl-J.
    is_typed_ahead: bool,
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
        let ((wants, wanted), (sender, events)) = (std::sync::mpsc::channel(), mpsc::channel(1));
        let mut terminal =
            Self { wants, is_reading: false, was_behind: false, is_typed_ahead: false, events };
        make_raw()?;
        terminal.is_typed_ahead = terminal.is_behind();
        std::thread::spawn(move || {
            let is_release =
                |event: &Event| matches!(event, Event::Key(key) if key.kind == KeyEventKind::Release);
            let events = std::iter::from_fn(|| event::read().ok());
            let events = events.map(|event| if is_release(&event) { NO_KEY } else { event });
            let _ = wanted.iter().zip(events).try_for_each(|((), event)| sender.blocking_send(event));
        });
        Ok(terminal)
    }

    /// `None` once the terminal is gone.
    pub async fn next(&mut self) -> Option<Event> {
        if !self.is_reading {
            self.was_behind = self.is_behind();
            self.is_typed_ahead &= self.was_behind;
            self.is_reading = true;
            self.wants.send(()).ok()?;
        }
        let event = self.events.recv().await;
        self.is_reading = false;
        event.map(|event| {
            if self.is_typed_ahead && is_control(&event, 'j') {
                Event::Key(KeyCode::Enter.into())
            } else {
                event
            }
        })
    }

    /// Whether more has been typed than was read.
    pub fn is_behind(&self) -> bool {
        if self.is_reading {
            return self.was_behind || has_unread_keys() || !self.events.is_empty();
        }
        announce_unread_keys();
        event::poll(Duration::ZERO).unwrap_or(false)
    }

    /// Runs a program that needs the terminal for itself. Only straight after [`next`](Self::next) has given a key.
    pub async fn lend(&mut self, mut command: Command) -> Result<ExitStatus> {
        signal::ignore_interrupts(true);
        restore();
        let status = tokio::task::spawn_blocking(move || command.status()).await;
        make_raw()?;
        self.is_typed_ahead = self.is_behind();
        signal::ignore_interrupts(false);
        Ok(status??)
    }

    pub fn enter_full_screen(&self) -> io::Result<FullScreen> {
        set_full_screen(true)?;
        ratatui::Terminal::new(CrosstermBackend::new(io::stdout()))
    }

    pub fn leave_full_screen(&self) -> io::Result<()> {
        set_full_screen(false)
    }
}

fn make_raw() -> Result<()> {
    terminal::enable_raw_mode().context("cannot set up the terminal")?;
    Ok(execute!(io::stdout(), EnableBracketedPaste)?)
}

fn has_unread_keys() -> bool {
    rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|unread| unread > 0)
}

/// crossterm is told of new input only once, and leaves some unread after a long burst or beside a
/// resize. Setting a terminal's modes, even to what they are, has Linux tell it again.
fn announce_unread_keys() {
    if has_unread_keys()
        && let Ok(modes) = termios::tcgetattr(io::stdin())
    {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes);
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
