//! `undo` and `redo`.

use std::path::PathBuf;

use anyhow::Result;

use super::input;
use crate::cli::output;
use crate::config::TEAM_LEAD;
use crate::store::Team;
use crate::store::task::TaskId;
use crate::team::undo::{Reversal, Reversed};
use crate::text;
use crate::workspace::git::branches::Branches;
use crate::workspace::snapshots::Direction;

#[derive(clap::Args)]
pub struct Undo {
    #[arg(value_name = "N")]
    id: TaskId,
    /// Leave this file as it is
    #[arg(long, value_name = "PATH")]
    keep: Vec<PathBuf>,
    /// Also undo files that changed while a member's command ran, which may hold your own edits
    #[arg(long)]
    all: bool,
}

impl Undo {
    pub async fn run(self, team: &Team) -> Result<()> {
        let keep =
            self.keep.iter().map(|path| input::path_from_root(team, path)).collect::<Result<Vec<_>>>()?;
        carry_out(Reversal {
            keep: &keep,
            includes_guesses: self.all,
            ..Reversal::new(team, self.id, Direction::Undo)
        })
        .await
    }
}

pub async fn carry_out(reversal: Reversal<'_>) -> Result<()> {
    let (id, branch) = (reversal.id, Branches::of(reversal.team.name()).main);
    let Reversed { commit, files, waiting, is_shipped, uncommitted } = reversal.run().await?;
    let (done, back) = match reversal.direction {
        Direction::Undo => ("Undid", "redo"),
        Direction::Redo => ("Redid", "undo"),
    };
    let how = match commit {
        Some(commit) => format!(
            " with commit {commit:.12} on {branch}, which `{TEAM_LEAD} merge` brings to you. No check has run on it"
        ),
        None if files.is_empty() => ", which changed no file".into(),
        None => format!(" in {}", text::first_few(files.into_iter(), 20, ", ")),
    };
    output::say(format_args!("{done} task {id}{how}. `{TEAM_LEAD} {back} {}` undoes this.", id.0))?;
    if !uncommitted.is_empty() {
        let files = text::first_few(uncommitted.iter().map(|path| path.display().to_string()), 10, ", ");
        text::warn(format_args!(
            "warning: you have uncommitted edits in {files}, which may conflict with this when you merge"
        ));
    }
    if is_shipped {
        text::warn(
            "warning: a squashed branch has this task as it was. Ship that branch again before it is merged, or the merge overrules this",
        );
    }
    if !waiting.is_empty() {
        text::warn(format_args!("note: these wait for it, and stay blocked: {}", text::join(waiting, ", ")));
    }
    Ok(())
}
