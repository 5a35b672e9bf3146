//! Results, which go to stdout.

use std::io;
use std::io::Write;
use std::os::fd::AsFd;

use anyhow::Result;
use ratatui::text::Line;

use crate::config::TEAM_LEAD;
use crate::ui::style::Look;
use crate::{os, text};

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub fn look() -> Look {
    Look::of(io::stdout())
}

pub fn raw(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    Ok(stdout.write_all(bytes).and_then(|()| stdout.flush())?)
}

pub fn say(text: impl std::fmt::Display) -> Result<()> {
    raw((text::printable(&text.to_string()) + "\n").as_bytes())
}

/// Whether the error is that the reader has had enough. Any other broken pipe is a failure.
pub fn is_closed(error: &anyhow::Error, stdout: impl AsFd) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        && os::has_no_reader(stdout)
}

/// For a command whose exit code is about the team's work, so that a failed write cannot be its error.
pub fn warn_of_failed_write(error: &anyhow::Error) {
    if !is_closed(error, io::stdout()) {
        text::warn(format_args!(
            "warning: cannot write to stdout: {error:#}. Your mail stays unread, and `{TEAM_LEAD} wait` shows it"
        ));
    }
}

pub fn lines(lines: &[Line]) -> Result<()> {
    raw(look().paint_all(lines).as_bytes())
}

/// Each label with its value, but for the empty ones.
pub fn fields(fields: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let field = |(label, value): (&str, String)| {
        format!("{:<12}{}", format!("{label}: "), value.trim_end().replace('\n', "\n            "))
    };
    text::join(fields.into_iter().filter(|(_, value)| !value.is_empty()).map(field), "\n")
}

/// A pipe gets a patch that applies. A terminal is kept safe from what members wrote.
pub fn patch(patch: &[u8]) -> Result<()> {
    let look = look();
    if look.has_colour || io::IsTerminal::is_terminal(&io::stdout()) {
        lines(&crate::ui::patch::lines(&String::from_utf8_lossy(patch)))
    } else {
        raw(patch)
    }
}

/// One line. JSON leaves the C1 controls bare, and some terminals obey those.
pub fn json(value: &impl serde::Serialize) -> Result<()> {
    let mut line = String::new();
    for c in serde_json::to_string(value)?.chars() {
        if c.is_control() { line += &format!("\\u{:04x}", c as u32) } else { line.push(c) }
    }
    raw((line + "\n").as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_pipe_is_harmless_only_if_it_is_stdout() {
        let broken = io::Error::from(io::ErrorKind::BrokenPipe).into();
        let (_reader, open) = io::pipe().unwrap();
        assert!(!is_closed(&broken, open));
        let (closed, reader) = std::os::unix::net::UnixStream::pair().unwrap();
        reader.shutdown(std::net::Shutdown::Both).unwrap();
        assert!(is_closed(&broken, closed));
    }
}
