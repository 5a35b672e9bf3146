//! What an item's box, and its words, say about how far it is.

use anyhow::{Result, bail};

use super::plan::ItemState;

const DROPPING_WORDS: [&str; 11] = [
    "skipped",
    "deferred",
    "dropped",
    "removed",
    "deleted",
    "retired",
    "cancelled",
    "canceled",
    "obsolete",
    "not needed",
    "n/a",
];

/// A bullet or a box, and what follows it.
pub struct Bullet<'a> {
    /// `None` without a box.
    pub state: Option<ItemState>,
    /// Kiro's `[ ]*`.
    pub is_optional: bool,
    pub text: &'a str,
}

/// People also write `•`, `-[ ]` and boxes with no bullet.
pub fn bullet(line: &str) -> Result<Option<Bullet<'_>>> {
    let after_number = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let numbered = after_number.strip_prefix(['.', ')']).filter(|_| after_number.len() < line.len());
    let is_rule = line.len() >= 3 && line.chars().all(|c| matches!(c, '-' | '*' | ' '));
    let rest = line.strip_prefix(['-', '*', '+', '•', '–']).or(numbered);
    let rest = rest.filter(|rest| rest.starts_with(|c: char| c.is_whitespace() || c == '[') && !is_rule);
    let text = rest.unwrap_or(line).trim_start();
    let no_box = Ok(rest.map(|_| Bullet { state: None, is_optional: false, text }));
    let boxed = text.strip_prefix('[').and_then(|text| text.split_once(']'));
    let Some((mark, after)) = boxed.filter(|(_, after)| !after.starts_with(['(', ':'])) else {
        return no_box;
    };
    let state = match mark.trim().trim_end_matches('\u{fe0f}') {
        "" => ItemState::Open,
        "x" | "X" | "✓" | "✔" | "✅" | "√" | "☑" => ItemState::Done,
        // spec-kit's notes explain `[P]`, and a digit is a footnote.
        mark if rest.is_none() || mark == "P" || mark.chars().count() > 1 || mark.parse::<u8>().is_ok() => {
            return no_box;
        }
        "-" | "~" | "/" | ">" | "!" | "?" | "·" | "🔄" | "🚧" | "⏳" => ItemState::Begun,
        mark => bail!("`[{mark}]` is neither open nor ticked; use `[ ]` or `[x]`"),
    };
    let optional = after.strip_prefix("* ").or_else(|| after.strip_prefix("\\* "));
    Ok(Some(Bullet {
        state: Some(state),
        is_optional: optional.is_some(),
        text: optional.unwrap_or(after).trim(),
    }))
}

/// From a heading or a word such as "(done)".
pub fn state_named(words: &str) -> Option<ItemState> {
    let words = words.trim_matches(|c: char| !c.is_alphabetic());
    ItemState::named(words).filter(|_| !words.is_empty() && !words.eq_ignore_ascii_case("pinned"))
}

pub fn is_over(state: &ItemState) -> bool {
    [ItemState::Done, ItemState::Dropped, ItemState::PutOff].contains(state)
}

impl Bullet<'_> {
    /// That it is over though no tick says so, where that leaves no doubt.
    pub fn certain_end(&self) -> Option<ItemState> {
        let (text, lower) = (self.text, self.text.to_lowercase());
        let is_struck = text.split_whitespace().take(3).any(|word| word.starts_with("~~"));
        let says_dropped = DROPPING_WORDS.iter().any(|word| lower.contains(word));
        // In Kiro's files `[-]` is begun, and "deleted" may be what the task is about.
        let stresses_dropped = DROPPING_WORDS.iter().any(|word| {
            text.contains(&word.to_uppercase()) || text.contains(&(word[..1].to_uppercase() + &word[1..]))
        });
        let after_tick = text.rsplit_once('✅').and_then(|(_, after)| after.split_whitespace().next());
        if after_tick.and_then(state_named) == Some(ItemState::Done) {
            Some(ItemState::Done)
        } else if (is_struck && (says_dropped || text.ends_with("~~")))
            || (self.state == Some(ItemState::Begun) && stresses_dropped)
        {
            Some(ItemState::Dropped)
        } else {
            None
        }
    }

    /// What its words may mean, or may only be about: "add the tab (Completed)".
    pub fn possible_end(&self) -> Option<ItemState> {
        let text = self.text.trim_end_matches(['*', '.', ' ']);
        if text.starts_with(['✅', '✓', '✔']) || text.ends_with('✅') {
            return Some(ItemState::Done);
        }
        let bracketed = text.strip_suffix([')', ']']).and_then(|text| Some(text.rsplit_once(['(', '['])?.1));
        let leading = text.strip_prefix('[').and_then(|text| Some(text.split_once(']')?.0));
        let last = text.rsplit_once([':', '-', '–', '—']).map(|(_, last)| last);
        let shouted = last.filter(|last| !last.contains(char::is_lowercase));
        [bracketed, leading, shouted].into_iter().flatten().filter_map(state_named).find(is_over)
    }
}
