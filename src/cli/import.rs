//! `task import`: a Markdown checklist or a JSON array becomes tasks.

use std::path::Path;

use anyhow::Context;
use anyhow::Result;

use crate::cli::output;
use crate::config::invalid;
use crate::os::fs;
use crate::os::fs::MIB;
use crate::store::Team;
use crate::store::board;
use crate::store::import;
use crate::store::roster::Roster;
use crate::text;

const MAX_FILE_BYTES: usize = 16 * MIB;

pub fn run(team: &Team, file: &Path) -> Result<()> {
    let text = read(file).map_err(invalid)?;
    let in_file =
        |error: anyhow::Error| invalid(format!("{}:{error:#}. Nothing was imported", file.display()));
    let tasks = import::parse(&text).map_err(in_file)?;
    Roster::create(team)?;
    let count = tasks.len();
    let tasks = board::import(
        team,
        |first| import::renumber(tasks, first, |id| id.path(team).exists()).map_err(in_file),
        count,
    )?;
    output::say(text::join(tasks.iter().map(|task| task.id.0), "\n"))
}

fn read(file: &Path) -> Result<String> {
    if file == Path::new("-") {
        return fs::decode(&fs::take(std::io::stdin().lock(), MAX_FILE_BYTES)?);
    }
    fs::read_text(file, MAX_FILE_BYTES)?.with_context(|| format!("there is no file {}", file.display()))
}
