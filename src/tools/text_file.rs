//! A file's text as a model sees it, and the way back that changes nothing else about the file.

use std::time::Duration;

use anyhow::{Result, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use similar::ChangeTag;

use crate::diff;

pub(super) const NOT_UTF8: &str = "it is not UTF-8, and its encoding is unknown";

pub(super) struct TextFile {
    /// In UTF-8, unless the file has no byte-order mark and is in some other encoding.
    pub text: Vec<u8>,
    marked_as: Option<&'static Encoding>,
}

/// A log may well have a stray NUL in it.
pub(super) fn is_binary(start: &[u8]) -> bool {
    let start = &start[..start.len().min(8192)];
    let nuls = memchr::memchr_iter(0, start).count();
    nuls > 0
        && (nuls * 100 > start.len() || str::from_utf8(start).is_err_and(|error| error.error_len().is_some()))
}

impl TextFile {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (marked_as, mark) = Encoding::for_bom(bytes).unzip();
        let body = &bytes[mark.unwrap_or(0)..];
        let Some(encoding) = marked_as.filter(|encoding| *encoding != UTF_8) else {
            return Ok(Self { text: body.to_vec(), marked_as });
        };
        let (text, is_malformed) = encoding.decode_without_bom_handling(body);
        ensure!(!is_malformed, "it is marked as UTF-16 but is not; use bash to change it");
        Ok(Self { text: text.into_owned().into(), marked_as })
    }

    pub fn is_utf8(&self) -> bool {
        str::from_utf8(&self.text).is_ok()
    }

    /// `text` in this file's encoding.
    pub fn encode(&self, text: &[u8]) -> Vec<u8> {
        let Some(encoding) = self.marked_as else { return text.to_vec() };
        let mark = "\u{feff}".as_bytes();
        let marked = [mark, text.strip_prefix(mark).unwrap_or(text)].concat();
        if encoding == UTF_8 {
            return marked;
        }
        let bytes = |unit: u16| if encoding == UTF_16BE { unit.to_be_bytes() } else { unit.to_le_bytes() };
        String::from_utf8_lossy(&marked).encode_utf16().flat_map(bytes).collect()
    }

    /// A model sees and writes bare newlines. Lines that stay keep their endings, and new ones get the usual one.
    pub fn with_line_endings(&self, new: &str) -> String {
        let old = String::from_utf8_lossy(&self.text);
        let (crlf_lines, lines) = (old.matches("\r\n").count(), old.matches('\n').count());
        if crlf_lines == 0 {
            return new.into();
        }
        let new = new.replace("\r\n", "\n");
        if crlf_lines == lines {
            return new.replace('\n', "\r\n");
        }
        let (originals, shown) = (diff::lines(&old), old.replace("\r\n", "\n"));
        let usual = if 2 * crlf_lines >= lines { "\r\n" } else { "\n" };
        let changes = diff::changes(&diff::lines(&shown), &diff::lines(&new), Duration::from_secs(2));
        let kept = changes.iter().filter(|change| change.tag() != ChangeTag::Delete);
        kept.map(|change| {
            change.old_index().map_or_else(|| change.value().replace('\n', usual), |at| originals[at].into())
        })
        .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(old: &[u8], new: &str) -> Vec<u8> {
        let file = TextFile::decode(old).unwrap();
        file.encode(file.with_line_endings(new).as_bytes())
    }

    #[test]
    fn marks_encodings_and_line_endings_stay() {
        assert_eq!(rewritten(b"\xef\xbb\xbfa\r\n", "b\nc\n"), b"\xef\xbb\xbfb\r\nc\r\n");
        assert_eq!(rewritten(b"\xff\xfea\0\r\0\n\0", "é\n"), b"\xff\xfe\xe9\0\r\0\n\0");
        assert_eq!(rewritten(b"\xfe\xff\0a", "b"), b"\xfe\xff\0b");
        assert_eq!(rewritten(b"a\nb\r\nc\nd\n", "a\nb\nx\nd\n"), b"a\nb\r\nx\nd\n");
        assert_eq!(rewritten(b"a\n", "a\r\n"), b"a\r\n");
    }
}
