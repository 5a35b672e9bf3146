//! Text from people, models and tools, made safe for where it goes next.

use std::borrow::Cow;
use std::fmt::{self, Write as _};
use std::time::Duration;

use serde::Deserialize;
use serde::Serialize;
use unicode_width::UnicodeWidthChar;
use unicode_width::UnicodeWidthStr;

/// Writes a diagnostic. Unlike `eprintln!` it survives a closed terminal and a full disk.
pub fn warn(message: impl fmt::Display) {
    use std::io::Write;
    let line = format!("{}\n", printable(&message.to_string()));
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Shows control characters as symbols, so that none reaches a terminal. Lines and tabs stay.
pub fn printable(text: &str) -> String {
    let visible = |c: char| match c {
        '\n' | '\t' => c,
        '\0'..='\x1f' => char::from_u32(0x2400 + c as u32).unwrap_or('\u{fffd}'),
        '\x7f'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
        _ => c,
    };
    text.replace("\r\n", "\n").chars().map(visible).collect()
}

/// The text as one printable line of at most `columns`.
pub fn one_line(text: &str, columns: usize) -> String {
    let start = &text[..text.floor_char_boundary(columns.saturating_mul(16))];
    let line = printable(&start.split_whitespace().collect::<Vec<_>>().join(" "));
    if line.width() <= columns && start.len() == text.len() {
        return line;
    }
    let mut room = columns.saturating_sub(1);
    let fits = |c: &char| {
        let left = room.checked_sub(c.width().unwrap_or(0));
        room = left.unwrap_or(0);
        left.is_some()
    };
    line.chars().take_while(fits).chain(['…']).collect()
}

/// Keeps the start and the end of a text that is longer than `max_bytes`.
pub fn clip(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let head = text.floor_char_boundary(max_bytes / 2);
    let tail = text.ceil_char_boundary(text.len() - max_bytes / 2);
    let (start, end) = (&text[..head], &text[tail..]);
    format!("{start}\n[… {} bytes left out …]\n{end}", tail - head).into()
}

/// " Did you mean 'x'?", or nothing if no candidate is close.
pub fn suggestion<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let typed = one_line(typed, 100);
    let scored = candidates.into_iter().map(|word| (strsim::osa_distance(&typed, word), word));
    match scored.min() {
        Some((edits, word)) if edits <= 1 || strsim::jaro_winkler(&typed, word) > 0.75 => {
            format!(" Did you mean '{word}'?")
        }
        _ => String::new(),
    }
}

/// The text without space around it, if that leaves any.
pub fn unless_blank(text: String) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// Splits words as a shell would, but takes each of `plain` for a letter. `None` if a quote is not closed.
pub fn split_quoted(text: &str, plain: &[char]) -> Option<Vec<String>> {
    // A backslash in front of one would stay there inside quotes, so noncharacters stand in for them.
    let pairs = || plain.iter().copied().zip('\u{fdd0}'..);
    let hide = |c| pairs().find(|(plain, _)| *plain == c).map_or(c, |(_, stand_in)| stand_in);
    let show = |c| pairs().find(|(_, stand_in)| *stand_in == c).map_or(c, |(plain, _)| plain);
    let words = shlex::split(&text.chars().map(hide).collect::<String>())?;
    Some(words.iter().map(|word| word.chars().map(show).collect()).collect())
}

pub fn join<T: fmt::Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let (mut joined, mut before) = (String::new(), "");
    for item in items {
        let _ = write!(joined, "{before}{item}");
        before = separator;
    }
    joined
}

/// "a, b and 3 more".
pub fn first_few(items: impl ExactSizeIterator<Item = String>, most: usize, separator: &str) -> String {
    let more = items.len().saturating_sub(most);
    let named = join(items.take(most), separator);
    if more == 0 { named } else { format!("{named} and {more} more") }
}

/// "1 task", "2 tasks".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "7s", "3m05s", "2h10m".
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

/// The first 64 bits of a SHA-256: enough to recognise a line or a file again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(u64);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let hash = ring::digest::digest(&ring::digest::SHA256, bytes.as_ref());
        Self(hash.as_ref().iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    /// Eight digits, for an id that people type.
    pub fn short(self) -> String {
        format!("{:08x}", self.0 >> 32)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&hex, 16).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_become_visible() {
        assert_eq!(printable("a\x1b[2Jb\u{9b}c\rd\r\ne"), "a␛[2Jb\u{fffd}c␍d\ne");
    }

    #[test]
    fn a_line_is_cut_by_columns() {
        assert_eq!(one_line("日本語の\n文", 6), "日本…");
        assert_eq!(one_line("fits  well", 9), "fits well");
    }

    #[test]
    fn clipping_keeps_whole_characters() {
        assert_eq!(clip("ééééé", 6), "é\n[… 6 bytes left out …]\né");
    }
}
