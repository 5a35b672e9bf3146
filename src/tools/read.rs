//! The `read_file` tool.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::text_file::NOT_UTF8;
use super::{Invocation, Reach, Tool};
use crate::os::fs::{self, MIB};
use crate::os::on_thread;
use crate::store::images::{self, ImageFormat};
use crate::store::journal::Effect;
use crate::text::Digest;
use crate::workspace::Bounds;

/// The largest file that can be changed. A larger one can still be read.
pub(super) const MAX_FILE_BYTES: usize = 16 * MIB;

/// Read a text file, a page at a time, or look at an image.
#[derive(Deserialize, JsonSchema)]
pub struct ReadFile {
    path: String,
    /// First line, from 1
    offset: Option<usize>,
    /// Most lines
    limit: Option<usize>,
}

impl Tool for ReadFile {
    const NAME: &str = "read_file";
    const IS_VERBATIM: bool = true;
    const REACH: Reach = Reach::Reads;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let path = call.locate(&self.path).await?;
        let held = call
            .member
            .bounds()
            .hidden()
            .hold(&path)
            .with_context(|| format!("cannot read {}", self.path))?;
        let mut start = Vec::new();
        let opened = fs::open_regular(&held.path).and_then(|file| file.take(512).read_to_end(&mut start));
        if opened.is_ok() && ImageFormat::of(&start).is_some() && (start.contains(&0) || !start.is_ascii()) {
            let bytes = fs::read_bytes(&held.path, images::MAX_BYTES)?.unwrap_or_default();
            let (note, effect) =
                call.member.show_image(&bytes).with_context(|| format!("cannot show {}", self.path))?;
            call.effects.borrow_mut().extend(effect);
            return Ok(note);
        }
        let (first, limit) =
            (self.offset.unwrap_or(1).max(1), self.limit.filter(|limit| *limit > 0).unwrap_or(2000));
        let max_bytes = call.member.max_output_bytes() - 200;
        let read = move || {
            // The whole of it has to move here, or its file would be closed.
            let held = held;
            let real = &held.path;
            // Hashed first: a change between the two reads then counts as not seen.
            let hash = fs::read_bytes(real, MAX_FILE_BYTES).ok().flatten().map(Digest::of);
            page(real, first, limit, max_bytes).map(|text| (text, hash))
        };
        let (text, hash) = on_thread(read).await.with_context(|| format!("cannot read {}", self.path))?;
        if let Some(hash) = hash {
            call.see(&path, hash);
        }
        Ok(text)
    }
}

impl Invocation<'_> {
    /// The real place of a path that a model gave.
    pub(super) async fn locate(&self, path: &str) -> Result<PathBuf> {
        let real = fs::resolve(&Bounds::expand(&self.member.workspace().await?, Path::new(path)))
            .with_context(|| format!("cannot find {path}"))?;
        self.member.bounds().check_read(&real).map(|()| real)
    }

    pub(super) fn see(&self, path: &Path, hash: Digest) {
        self.seen.borrow_mut().insert(path.to_owned(), hash);
        // JSON has no place for other paths. After a restart such a file has to be read again.
        if path.to_str().is_some() {
            self.effect(Effect::See { path: path.to_owned(), hash });
        }
    }
}

pub(super) fn refuse_binary(start: &[u8]) -> Result<()> {
    ensure!(!super::text_file::is_binary(start), "it is a binary file; use bash to look at it");
    Ok(())
}

fn page(path: &Path, first: usize, limit: usize, max_bytes: usize) -> Result<String> {
    // As grep does: a byte-order mark says what the file is in, and is not shown.
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let (mut decoded, mut start) =
        (decoder.utf8_passthru(true).strip_bom(true).build(fs::open_regular(path)?), Vec::new());
    decoded.by_ref().take(8192).read_to_end(&mut start)?;
    refuse_binary(&start)?;
    let mut reader = BufReader::new(start.chain(decoded));
    for line in 1..first {
        ensure!(reader.skip_until(b'\n')? > 0, "it has only {} lines", line - 1);
    }
    let (mut text, mut next) = (Vec::new(), first);
    let mut note = String::new();
    while note.is_empty() && !reader.fill_buf()?.is_empty() {
        let start = text.len();
        (&mut reader).take((max_bytes + 1 - start) as u64).read_until(b'\n', &mut text)?;
        if text.len() > max_bytes && start == 0 {
            note = format!(
                "\n[Line {next} is cut here; use bash for the rest of it. The next has offset={}.]",
                next + 1
            );
        } else if text.len() > max_bytes || next - first >= limit {
            text.truncate(start);
            note = format!("[Lines {first}-{}. Go on with offset={next}.]", next - 1);
        }
        next += 1;
    }
    // A line that is cut may end inside a character.
    if str::from_utf8(&text).is_err_and(|error| error.error_len().is_some()) {
        note += &format!(
            "\n[{NOT_UTF8}: bytes shown as \u{fffd} are intact in the file, and edit_file keeps them.]"
        );
    }
    Ok(if text.is_empty() {
        "(no lines)".into()
    } else {
        String::from_utf8_lossy(&text).replace("\r\n", "\n") + &note
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_say_where_to_go_on() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "one\r\ntwo\nthree").unwrap();
        let read = |first, limit, max_bytes| {
            page(file.path(), first, limit, max_bytes).unwrap_or_else(|error| error.to_string())
        };
        assert_eq!(read(1, 9, 99), "one\ntwo\nthree");
        assert_eq!(read(2, 1, 99), "two\n[Lines 2-2. Go on with offset=3.]");
        assert_eq!(read(1, 9, 6), "one\n[Lines 1-1. Go on with offset=2.]");
        assert!(read(3, 9, 2).starts_with("thr\n[Line 3 is cut"));
        assert_eq!(read(9, 9, 99), "it has only 3 lines");
    }
}
