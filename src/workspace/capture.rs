//! Output of any length in bounded memory: the start and end for the model, the whole in a file.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::path::PathBuf;

use memchr::memmem;

use crate::config::Keys;
use crate::os::fs::MIB;

const MAX_FILE_BYTES: usize = 32 * MIB;
/// For one member's files together. The oldest make room.
const MAX_FOLDER_BYTES: u64 = 128 * MIB as u64;

pub struct Capture {
    max_bytes: usize,
    secrets: Vec<String>,
    /// Held back, because the rest of a secret may follow.
    unsure: Vec<u8>,
    head: Vec<u8>,
    tail: Vec<u8>,
    total: usize,
    path: Option<PathBuf>,
    file: Option<File>,
    mirror: Option<OutputSink>,
}

type OutputSink = Box<dyn FnMut(&[u8]) + Send>;

impl Capture {
    /// What is longer than `max_bytes` is also kept at `path`.
    pub fn new(max_bytes: usize, path: Option<PathBuf>, keys: &Keys) -> Self {
        let secrets = keys.secrets().map(str::to_owned).collect();
        Self {
            max_bytes,
            secrets,
            unsure: Vec::new(),
            head: Vec::new(),
            tail: Vec::new(),
            total: 0,
            path,
            file: None,
            mirror: None,
        }
    }

    /// It gets all that comes from now on, without the secrets.
    pub fn mirror(&mut self, mirror: impl FnMut(&[u8]) + Send + 'static) {
        self.mirror = Some(Box::new(mirror));
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let mut bytes = [&self.unsure, bytes].concat();
        for secret in &self.secrets {
            let mut from = 0;
            while let Some(at) = memmem::find(&bytes[from..], secret.as_bytes()).map(|at| from + at) {
                bytes.splice(at..at + secret.len(), *b"[redacted]");
                from = at + "[redacted]".len();
            }
        }
        let overlap = |secret: &String| {
            (1..secret.len()).rfind(|length| bytes.ends_with(&secret.as_bytes()[..*length]))
        };
        let unsure = self.secrets.iter().filter_map(overlap).max().unwrap_or(0);
        self.unsure = bytes.split_off(bytes.len() - unsure);
        self.keep(&bytes);
    }

    fn keep(&mut self, bytes: &[u8]) {
        if let Some(mirror) = &mut self.mirror {
            mirror(bytes);
        }
        if self.total <= self.max_bytes && self.total + bytes.len() > self.max_bytes {
            self.file = self.path.as_deref().and_then(create);
            self.save(&[self.head.as_slice(), &self.tail].concat());
        }
        self.save(&bytes[..bytes.len().min(MAX_FILE_BYTES.saturating_sub(self.total))]);
        self.total += bytes.len();
        let (head, tail) = bytes.split_at(bytes.len().min(self.max_bytes / 2 - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.tail.drain(..self.tail.len().saturating_sub(self.max_bytes.div_ceil(2)));
    }

    fn save(&mut self, bytes: &[u8]) {
        self.file.take_if(|file| file.write_all(bytes).is_err());
    }

    /// What has come so far.
    pub fn text(&self) -> String {
        let left_out = self.total - self.head.len() - self.tail.len();
        let gap = match (&self.path, &self.file) {
            _ if left_out == 0 => String::new(),
            (Some(path), Some(_)) => {
                let part = if self.total > MAX_FILE_BYTES { "The first 32 MiB are" } else { "All of it is" };
                format!("\n[… {left_out} bytes left out. {part} in {} …]\n", path.display())
            }
            _ => format!("\n[… {left_out} bytes left out …]\n"),
        };
        String::from_utf8_lossy(&[&self.head, gap.as_bytes(), &self.tail, &self.unsure].concat()).into_owned()
    }

    /// The file with the whole output, if `text` lacks a part.
    pub fn file_named_in(text: &str) -> Option<&Path> {
        let gaps = text.lines().filter_map(|line| line.strip_prefix("[… ")?.strip_suffix(" …]"));
        gaps.filter_map(|gap| Some(Path::new(gap.split_once(" in ")?.1))).next()
    }

    /// All of it, once nothing more will come.
    pub fn finish(&mut self) -> String {
        let unsure = std::mem::take(&mut self.unsure);
        self.keep(&unsure);
        self.text()
    }
}

fn create(path: &Path) -> Option<File> {
    let dir = path.parent()?;
    // It is usually there. If it cannot be made, reading it fails.
    let _ = std::fs::create_dir(dir);
    let entries = std::fs::read_dir(dir)
        .ok()?
        .flatten()
        .filter_map(|entry| Some((entry.metadata().ok()?, entry.path())));
    let mut old: Vec<_> = entries.collect();
    old.sort_by_key(|(meta, _)| std::cmp::Reverse(meta.modified().ok()));
    let mut bytes = MAX_FILE_BYTES as u64;
    for (meta, path) in old {
        bytes += meta.len();
        if bytes > MAX_FOLDER_BYTES {
            let _ = std::fs::remove_file(path);
        }
    }
    File::create(path).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_however_the_output_is_cut() {
        let keys: Keys =
            serde_json::from_str(r#"{"by_provider":{},"variables":[],"secrets":["sk-secret-1"]}"#).unwrap();
        let dir = tempfile::tempdir().unwrap();
        let (path, output) = (dir.path().join("out"), "start sk-secret-1 0123456789 sk-sk-secret-1 end sk-");
        for size in 1..output.len() {
            let mut capture = Capture::new(20, Some(path.clone()), &keys);
            output.as_bytes().chunks(size).for_each(|chunk| capture.push(chunk));
            let text = capture.finish();
            assert!(
                text.starts_with("start [red\n[… 29 bytes left out. All of it is in")
                    && text.ends_with("d] end sk-"),
                "{text}"
            );
            assert_eq!(std::fs::read_to_string(&path).unwrap(), output.replace("sk-secret-1", "[redacted]"));
        }
    }
}
