//! Text that a verb takes from its arguments or from stdin.

use anyhow::Context;
use anyhow::Result;

use crate::config::invalid;
use crate::os::fs;
use crate::store::inbox::message::MAX_CONTENT_BYTES;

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
