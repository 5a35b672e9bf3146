//! `task import`: a checklist, or another tool's plan, becomes tasks.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cli::output;
use crate::config::invalid;
use crate::config::project::Places;
use crate::os::fs;
use crate::os::fs::MIB;
use crate::store::import::Plan;
use crate::store::roster::Roster;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::{Team, board, import};
use crate::text;
use crate::ui::style;
use crate::ui::style::{DIM, PLAIN, span};

const MAX_FILE_BYTES: usize = 16 * MIB;

const MAX_REMARKS: usize = 20;

#[derive(clap::Args)]
pub struct Import {
    /// `-` reads stdin
    file: PathBuf,
    /// Show the tasks and what each waits for, and add nothing
    #[arg(long)]
    dry_run: bool,
    /// Which of Taskmaster's lists to take. By default its current one
    #[arg(long, value_name = "NAME")]
    tag: Option<String>,
    #[command(flatten)]
    format: output::Format,
}

impl Import {
    pub fn run(self, team: &Team) -> Result<()> {
        let file = &self.file;
        let text = read(file).map_err(invalid)?;
        let in_file =
            |error: anyhow::Error| invalid(format!("{}:{error:#}. Nothing was imported", file.display()));
        let name =
            file.canonicalize().map_or("a list".into(), |path| Places::new(team.root(), None).show(&path));
        let Plan { format, tasks, mut remarks, has_tags, .. } =
            import::parse(&text, &name, self.tag.clone().or_else(|| current_tag(file)).as_deref())
                .map_err(in_file)?;
        if self.tag.is_some() && !has_tags {
            remarks.insert(0, "--tag is not used, as the file has no tags".into());
        }
        let count = tasks.len();
        let number = |first| import::renumber(tasks, first, |id| id.path(team).exists()).map_err(in_file);
        let tasks = if self.dry_run {
            let last = board::last_id(team)?;
            board::id_after(last, count).and_then(|_| number(board::id_after(last, 1)?))?
        } else {
            Roster::create(team)?;
            board::import(team, number, count)?
        };
        if !remarks.is_empty() {
            text::warn(format_args!(
                "note: {}",
                text::first_few(remarks.into_iter(), MAX_REMARKS, "\nnote: ")
            ));
        }
        match (self.format.json, self.dry_run) {
            (true, _) => output::json(&tasks),
            (false, true) => show_graph(&tasks, format),
            (false, false) => output::say(text::join(tasks.iter().map(|task| task.id.0), "\n")),
        }
    }
}

/// Taskmaster keeps it beside the folder of its tasks.
fn current_tag(file: &Path) -> Option<String> {
    let state =
        fs::read_text(&file.canonicalize().ok()?.parent()?.with_file_name("state.json"), MIB).ok()??;
    Some(serde_json::from_str::<Value>(&state).ok()?["currentTag"].as_str()?.to_owned())
        .filter(|tag| tag != "master")
}

fn show_graph(tasks: &[Task], format: &str) -> Result<()> {
    let over: HashSet<TaskId> =
        tasks.iter().filter(|task| task.status == TaskStatus::Completed).map(|task| task.id).collect();
    let row = |task: &Task| {
        let after = if task.blocked_by.is_empty() {
            String::new()
        } else {
            format!("after {}", text::join(&task.blocked_by, ", "))
        };
        vec![
            span(format!("{} {}", task.status.mark(), task.id), PLAIN),
            span(text::one_line(&task.subject, 80), PLAIN),
            span(after, DIM),
        ]
    };
    output::lines(&style::table(&tasks.iter().map(row).collect::<Vec<_>>(), output::look().columns))?;
    let open: Vec<&Task> = tasks.iter().filter(|task| task.status.is_open()).collect();
    let ready = open.iter().filter(|task| task.blocked_by.iter().all(|id| over.contains(id))).count();
    output::say(format_args!(
        "Read as {format}: {}, {} open, {ready} ready at once. Nothing was added.",
        text::count(tasks.len(), "task"),
        open.len()
    ))
}

fn read(file: &Path) -> Result<String> {
    if file == Path::new("-") {
        return fs::decode(&fs::take(std::io::stdin().lock(), MAX_FILE_BYTES)?);
    }
    fs::read_text(file, MAX_FILE_BYTES)?.with_context(|| format!("there is no file {}", file.display()))
}
