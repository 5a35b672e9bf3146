//! `glob` and `grep`, on ripgrep's crates.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use globset::{GlobBuilder, GlobMatcher};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, Reach, Tool};
use crate::config::Keys;
use crate::os::fs::MIB;
use crate::os::on_thread;
use crate::text;
use crate::workspace::search::{Findings, MAX_LINES, Search, Skip};

const MAX_CONTEXT: usize = 50;

/// Find files by name, as in "src/**/*.rs". A pattern with no "/" matches at any depth. Obeys .gitignore.
#[derive(Deserialize, JsonSchema)]
pub struct Glob {
    pattern: String,
}

impl Tool for Glob {
    const NAME: &str = "glob";
    const REACH: Reach = Reach::Reads;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let workspace = call.member.workspace().await?;
        let whole = call.locate(&self.pattern).await.ok().filter(|path| path.exists());
        let is_bare_name = !self.pattern.contains('/') && !whole.as_ref().is_some_and(|path| path.is_dir());
        let (start, filter) = match whole {
            _ if is_bare_name => (workspace.clone(), Some(name_filter(&self.pattern)?)),
            Some(path) => (path, None),
            None => {
                // The part before the first wildcard names a folder, which is searched even if it is ignored.
                let plain =
                    &self.pattern[..self.pattern.find(['*', '?', '[', '{']).unwrap_or(self.pattern.len())];
                let (folder, rest) = self.pattern.split_at(plain.rfind('/').map_or(0, |slash| slash + 1));
                (call.locate(folder).await?, Some(matcher(rest)?))
            }
        };
        let visit = |_: &Path, shown: &Path, findings: &mut Findings| {
            findings.lines.push(shown.display().to_string())
        };
        search(
            Search {
                workspace,
                start,
                filter,
                is_filter_loose: false,
                hidden: call.member.bounds().hidden(),
            },
            visit,
        )
        .await
    }
}

/// Search file contents with a regular expression. Gives path:line:text. Obeys .gitignore, but not for `path` itself.
#[derive(Deserialize, JsonSchema)]
pub struct Grep {
    pattern: String,
    /// A file or folder, default all
    #[serde(default)]
    path: String,
    /// Only such files, as in "*.{c,h}"
    glob: Option<String>,
    /// Lines to show around each match
    #[serde(default)]
    context: usize,
    #[serde(default)]
    ignore_case: bool,
    #[serde(default)]
    files_only: bool,
}

impl Tool for Grep {
    const NAME: &str = "grep";
    const IS_VERBATIM: bool = true;
    const REACH: Reach = Reach::Reads;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let mut builder = grep_regex::RegexMatcherBuilder::new();
        // So that `$` also matches in a CRLF file.
        builder.case_insensitive(self.ignore_case).multi_line(true).crlf(true).line_terminator(Some(b'\n'));
        let matcher =
            builder.build(&self.pattern).context("the pattern is not a regular expression for one line")?;
        let start = call.locate(&self.path).await?;
        ensure!(start.is_dir() || start.is_file(), "{} is not a file or a folder", self.path);
        let filter =
            self.glob.filter(|glob| !glob.trim().is_empty()).map(|glob| name_filter(&glob)).transpose()?;

        let mut first = Vec::new();
        let read =
            crate::os::fs::open_regular(&start).and_then(|file| file.take(8192).read_to_end(&mut first));
        let is_named_text = read.is_ok() && !super::text_file::is_binary(&first);
        let context = if self.files_only { 0 } else { self.context.min(MAX_CONTEXT) };
        let mut searcher = SearcherBuilder::new()
            .binary_detection(if is_named_text { BinaryDetection::none() } else { BinaryDetection::quit(0) })
            .heap_limit(Some(16 * MIB))
            .before_context(context)
            .after_context(context)
            .build();
        let keys = call.member.shell.keys.clone();
        let visit = move |path: &Path, shown: &Path, findings: &mut Findings| {
            let printer = Printer { shown, keys: &keys, files_only: self.files_only, findings };
            if let Err(error) = searcher.search_path(&matcher, path, printer) {
                findings.skip(
                    if error.raw_os_error().is_some() { Skip::Unreadable } else { Skip::TooLarge },
                    shown,
                );
            }
        };
        search(
            Search {
                workspace: call.member.workspace().await?,
                start,
                filter,
                is_filter_loose: true,
                hidden: call.member.bounds().hidden(),
            },
            visit,
        )
        .await
    }
}

struct Printer<'a> {
    shown: &'a Path,
    keys: &'a Keys,
    files_only: bool,
    findings: &'a mut Findings,
}

impl Printer<'_> {
    fn print(&mut self, separator: char, number: Option<u64>, line: &[u8]) -> std::io::Result<bool> {
        // Redacted before it is cut, or half a key would get through.
        let line = self.keys.redact(String::from_utf8_lossy(line).trim_end());
        let (path, number, line) =
            (self.shown.display(), number.unwrap_or(0), text::clip(&line, 400).replace('\n', " "));
        self.findings.lines.push(format!("{path}{separator}{number}{separator}{line}"));
        Ok(self.findings.lines.len() <= MAX_LINES)
    }
}

impl Sink for Printer<'_> {
    type Error = std::io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch) -> std::io::Result<bool> {
        if self.files_only {
            self.findings.lines.push(self.shown.display().to_string());
            return Ok(false);
        }
        self.print(':', found.line_number(), found.bytes())
    }

    fn context(&mut self, _: &Searcher, around: &SinkContext) -> std::io::Result<bool> {
        self.print('-', around.line_number(), around.bytes())
    }

    fn binary_data(&mut self, _: &Searcher, _: u64) -> std::io::Result<bool> {
        self.findings.skip(Skip::Binary, self.shown);
        Ok(false)
    }
}

fn name_filter(pattern: &str) -> Result<GlobMatcher> {
    matcher(&if pattern.contains('/') {
        pattern.trim_start_matches("./").into()
    } else {
        format!("**/{pattern}")
    })
}

fn matcher(pattern: &str) -> Result<GlobMatcher> {
    Ok(GlobBuilder::new(pattern).literal_separator(true).build()?.compile_matcher())
}

/// Off the member's thread, so that a stop is not held up.
async fn search(
    search: Search,
    visit: impl FnMut(&Path, &Path, &mut Findings) + Send + 'static,
) -> Result<String> {
    on_thread(move || Ok(search.run(visit).to_string())).await
}
