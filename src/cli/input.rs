//! Text that a verb takes from its arguments or from stdin.

use anyhow::{Context, Result};

use crate::config::invalid;
use crate::os::fs;
use crate::store::inbox::message::MAX_CONTENT_BYTES;
use crate::text;

/// The words of the command line as one text, or for `-` what is on stdin.
pub fn read_text(words: &[String]) -> Result<String> {
    let text = match words {
        [dash] if dash == "-" => {
            let read =
                fs::take(std::io::stdin().lock(), MAX_CONTENT_BYTES).and_then(|bytes| fs::decode(&bytes));
            read.context("cannot read the text from stdin").map_err(invalid)?.trim_end().to_owned()
        }
        _ => words.join(" "),
    };
    if text.trim().is_empty() { Err(invalid("the text that you gave is empty")) } else { Ok(text) }
}

/// Asks the person at the terminal. Anything but a yes is a no.
pub fn confirm(question: &str) -> Result<bool> {
    text::warn(format_args!("{question} [y/N]"));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
