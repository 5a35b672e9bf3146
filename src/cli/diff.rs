//! `diff`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::cli::output;
use crate::lead::shipment::Shipment;
use crate::store::Team;
use crate::store::archived::Archives;
use crate::store::task::{TaskId, TaskStatus};
use crate::team::changes::{ChangeReader, PatchSize, Unmerged};
use crate::text;
use crate::ui::style;
use crate::ui::style::{BAD, GOOD, PLAIN, span};

#[derive(clap::Args)]
pub struct Diff {
    /// Only this task's change
    #[arg(value_name = "N")]
    task: Option<TaskId>,
    /// Only the names of the files, and how much changed
    #[arg(long)]
    stat: bool,
    #[command(flatten)]
    format: output::Format,
}

impl Diff {
    pub async fn run(self, team: &Team) -> Result<()> {
        let changes = ChangeReader::open(team).await;
        if let Some(id) = self.task {
            let task = Archives::of(team).task(id)?;
            let patch = changes.patch(&task).await?;
            ensure!(
                !patch.is_empty() || task.files.is_empty(),
                "no snapshot or commit has what {id} did to {}",
                list_paths(&task.files)
            );
            let unseen = changes.snapshots.edits_of(task.work());
            let unseen: Vec<_> = task
                .files
                .iter()
                .filter(|path| !unseen.is_empty() && !unseen.contains_key(&*path.to_string_lossy()))
                .cloned()
                .collect();
            if !unseen.is_empty() {
                text::warn(format_args!("note: no snapshot has what it did to {}", list_paths(&unseen)));
            }
            match task.undone_from {
                Some(_) => text::warn(format_args!("note: {id} is undone")),
                None if task.status == TaskStatus::InProgress => {
                    text::warn(format_args!("note: {id} is in progress, and this may not be the latest"))
                }
                None if patch.is_empty() => text::warn(format_args!("{id} has changed no file.")),
                None => {}
            }
            return self.show(&patch);
        }
        let mut patch = Vec::new();
        if !changes.snapshots.exist() || Unmerged::read(team).await.is_some() {
            patch = self.diff_branch(team).await?;
            // git has made the summary.
            if self.stat && !self.format.json {
                output::patch(&std::mem::take(&mut patch))?;
            }
        }
        changes.snapshots.why_off().into_iter().for_each(|why| text::warn(format_args!("warning: {why}")));
        self.show(&[patch, changes.uncommitted(team).await?].concat())
    }

    fn show(&self, patch: &[u8]) -> Result<()> {
        let size = PatchSize::of(patch);
        if self.format.json {
            let file = |(file, (added, removed)): (&String, &(usize, usize))| json!({"file": file, "added": added, "removed": removed});
            return output::json(&size.0.iter().map(file).collect::<Vec<_>>());
        }
        if !self.stat || patch.is_empty() {
            return output::patch(patch);
        }
        let row = |(file, (added, removed)): (&String, &(usize, usize))| {
            vec![span(file, PLAIN), span(format!("+{added}"), GOOD), span(format!("-{removed}"), BAD)]
        };
        let rows: Vec<_> = size.0.iter().map(row).collect();
        output::lines(&style::table(&rows, output::look().columns))?;
        output::say(size)
    }

    async fn diff_branch(&self, team: &Team) -> Result<Vec<u8>> {
        let shipment = Shipment::prepare(team).await?;
        let mut git = shipment.git();
        git.args(["diff", "--no-color"])
            .args(std::io::stdout().is_terminal().then_some("--submodule=diff"))
            .args((self.stat && !self.format.json).then_some("--stat"))
            .arg(format!("HEAD...{}", shipment.branch()));
        let diffed = git.stderr(Stdio::inherit()).output().context("cannot run git")?;
        ensure!(diffed.status.success(), "git could not compare your branch with {}", shipment.branch());
        Ok(diffed.stdout)
    }
}

fn list_paths(paths: &[PathBuf]) -> String {
    text::first_few(paths.iter().map(|path| path.display().to_string()), 10, ", ")
}
