//! `@path` in a message: the file goes with it.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::config::{self, Name};
use crate::os::fs;
use crate::store::Team;
use crate::store::inbox::message::Message;
use crate::team::attaching;
use crate::text;
use crate::ui::markdown;
use crate::workspace::Bounds;

/// A model can read a larger file in parts.
const MAX_TEXT_BYTES: u64 = 256 << 10;

/// Each `@path` at the start of a word, with its spaces quoted or escaped. Punctuation or a line's number
/// after it is left off, unless the name has it.
pub fn mentions(root: &Path, typed: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for (at, _) in typed.match_indices('@') {
        if !typed[..at].chars().next_back().is_none_or(|before| before.is_whitespace() || before == '(') {
            continue;
        }
        let rest = &typed[at + 1..];
        let is_end = |(at, c): &(usize, char)| c.is_whitespace() && !rest[..*at].ends_with('\\');
        let mut path = match rest.chars().next() {
            Some(quote @ ('"' | '\'')) => rest[1..].split(quote).next().unwrap_or_default().to_owned(),
            _ => {
                rest[..rest.char_indices().find(is_end).map_or(rest.len(), |(at, _)| at)].replace("\\ ", " ")
            }
        };
        while !Bounds::expand(root, path.as_ref()).exists() {
            let unnumbered =
                path.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-').strip_suffix(':');
            let Some(shorter) = unnumbered.or(path.strip_suffix(['.', ',', ';', '?', '!', ')'])) else {
                break;
            };
            path.truncate(shorter.len());
        }
        if !path.is_empty() && !paths.contains(&path) {
            paths.push(path);
        }
    }
    paths
}

/// Adds the file to the message, and says so. A word that names no file is only a word.
pub fn attach(team: &Team, reader: &Name, mention: &str, message: &mut Message) -> Result<Option<String>> {
    let path = Bounds::expand(team.root(), mention.as_ref());
    let Ok(metadata) = path.metadata() else {
        return Ok(mention
            .contains(['/', '.'])
            .then(|| format!("There is no file {mention}, so that goes as text.")));
    };
    if metadata.is_dir() {
        return Ok(Some(format!("{mention} is a folder, so only its name goes.")));
    }
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    if matches!(extension.to_str(), Some("png" | "jpg" | "jpeg" | "gif" | "webp")) {
        let (image, note) = attaching::store_image(team, reader, &path)?;
        message.images.push(image);
        return Ok(Some(format!(
            "Attached {mention}{}.",
            note.map(|note| format!(", but {note}")).unwrap_or_default()
        )));
    }
    ensure!(metadata.len() <= MAX_TEXT_BYTES, "it is larger than 256 KiB");
    let content = fs::decode(&fs::read_bytes(&path, fs::MIB)?.context("it is gone")?)?;
    ensure!(!content.contains('\0'), "it is neither text nor an image");
    let content = config::known_keys(team.root()).redact(&content);
    message.content += &format!("\n\n{mention}:\n{}", markdown::fenced("", &content));
    Ok(Some(format!("Attached {mention} ({}).", text::count(content.lines().count(), "line"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mention_ends_where_its_file_name_does() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("odd!"), "").unwrap();
        let typed = "@a.rs, (@b/c.md) me@example.org @\"d e.txt\" @odd!? @ @a.rs. @f\\ g @'h i' @j.rs:2-5:";
        assert_eq!(mentions(root.path(), typed), ["a.rs", "b/c.md", "d e.txt", "odd!", "f g", "h i", "j.rs"]);
    }
}
