//! `glob` and `grep`, on ripgrep's crates.

use std::path::Path;
use std::path::PathBuf;
use std::time::Duration;
use std::time::Instant;

use anyhow::Context;
use anyhow::Result;
use anyhow::ensure;
use grep_searcher::BinaryDetection;
use grep_searcher::SearcherBuilder;
use grep_searcher::sinks;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::os::fs::MIB;
use crate::text;
use crate::tools::Invocation;
use crate::tools::Reach;
use crate::tools::Tool;
use crate::workspace;

const MAX_LINES: usize = 500;
const PATIENCE: Duration = Duration::from_secs(30);

/// Find files by name, as in "src/**/*.rs". A pattern with no "/" matches at any depth. Obeys .gitignore.
#[derive(Deserialize, JsonSchema)]
pub struct Glob {
    pattern: String,
}

impl Tool for Glob {
    const NAME: &str = "glob";
    const REACH: Reach = Reach::Reads;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let dir = call.member.workspace().await?;
        let pattern =
            Path::new(&self.pattern).strip_prefix(&dir).ok().and_then(Path::to_str).unwrap_or(&self.pattern);
        let pattern = if pattern.contains('/') {
            pattern.trim_start_matches("./").to_owned()
        } else {
            format!("**/{pattern}")
        };
        let glob = globset::GlobBuilder::new(&pattern).literal_separator(true).build()?.compile_matcher();
        search(dir.clone(), dir, move |_, shown, lines| {
            lines.extend(glob.is_match(shown).then(|| shown.display().to_string()))
        })
        .await
    }
}

/// Search file contents with a regular expression. Gives path:line:text. Obeys .gitignore.
#[derive(Deserialize, JsonSchema)]
pub struct Grep {
    pattern: String,
    /// A file or folder, default all
    #[serde(default)]
    path: String,
}

impl Tool for Grep {
    const NAME: &str = "grep";
    const IS_VERBATIM: bool = true;
    const REACH: Reach = Reach::Reads;

    async fn run(self, call: &Invocation<'_>) -> Result<String> {
        let matcher = grep_regex::RegexMatcher::new_line_matcher(&self.pattern)
            .context("the pattern is not a regular expression")?;
        let start = call.locate(&self.path).await?;
        ensure!(start.is_dir() || start.is_file(), "{} is not a file or a folder", self.path);
        let mut searcher = SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(16 * MIB))
            .build();
        let keys = call.member.shell.keys.clone();
        let visit = move |path: &Path, shown: &Path, lines: &mut Vec<String>| {
            let found = sinks::Lossy(|number, line| {
                // Redacted before it is cut, or half a key would get through.
                lines.push(format!(
                    "{}:{number}:{}",
                    shown.display(),
                    text::clip(&keys.redact(line.trim_end()), 400).replace('\n', " ")
                ));
                Ok(lines.len() <= MAX_LINES)
            });
            // A file that cannot be read has no matches to show.
            let _ = searcher.search_path(&matcher, path, found);
        };
        search(call.member.workspace().await?, start, visit).await
    }
}

/// Visits the files under `start`, off the member's thread so that a stop is not held up.
async fn search(
    dir: PathBuf,
    start: PathBuf,
    mut visit: impl FnMut(&Path, &Path, &mut Vec<String>) + Send + 'static,
) -> Result<String> {
    let walk = move || {
        let (mut lines, began) = (Vec::new(), Instant::now());
        for file in workspace::walk(&start) {
            visit(file.path(), file.path().strip_prefix(&dir).unwrap_or(file.path()), &mut lines);
            if lines.len() > MAX_LINES || began.elapsed() > PATIENCE {
                lines.truncate(MAX_LINES);
                lines.push("[Stopped early. Narrow the search to see the rest.]".into());
                break;
            }
        }
        if lines.is_empty() { "No matches.".into() } else { lines.join("\n") }
    };
    Ok(tokio::task::spawn_blocking(walk).await?)
}
