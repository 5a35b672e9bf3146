//! `restore`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{input, output};
use crate::store::Team;
use crate::team::vanished;
use crate::workspace::snapshots::{Author, Restored};
use crate::{config, text};

const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Restore {
    /// The snapshot, as an alert or `snapshots` names it
    #[arg(value_name = "N")]
    number: u64,
    /// Files or folders to put back as they were then. With none, what vanished at N
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Restore nothing, and drop the alert about N
    #[arg(long, conflicts_with = "paths")]
    forget: bool,
}

impl Restore {
    pub fn run(self, team: &Team) -> Result<()> {
        let number = self.number;
        if self.forget {
            ensure!(
                vanished::forget(team, number)?,
                "no alert is about snapshot {number}; see `team-lead status`"
            );
            return output::say(format_args!("Dropped the alert about snapshot {number}."));
        }
        let paths =
            self.paths.iter().map(|path| input::path_from_root(team, path)).collect::<Result<Vec<_>>>()?;
        let store = vanished::snapshots(team);
        store.read(number)?;
        // A member's command may not write to the store. The member takes the snapshots around it.
        let restored = if std::env::var_os("TEAM_MEMBER").is_some() {
            store.restore(&store.plan_restore(number, &paths)?)?
        } else {
            let mut writer = vanished::writer(team, config::known_keys(team.root()))?;
            let restored = writer.restore(number, &paths)?;
            writer.notices.iter().for_each(text::warn);
            vanished::clear_returned(team)?;
            restored
        };

        say_changes(&restored)?;
        if let Some(undo) = restored.undo {
            output::say(format_args!("`team-lead restore {undo}` undoes this."))?;
        } else if !restored.replaced.is_empty()
            && let Some(last) = store.last_without_loss()?
        {
            let command = restore_command(team, last, &restored.replaced);
            output::say(format_args!("`{command}` brings the newer work back."))?;
        }
        for failure in restored.failures.iter().take(MAX_LISTED) {
            text::warn(format_args!("{failure:#}"));
        }
        ensure!(
            restored.kept.is_empty(),
            "did not restore over newer work: {}. `{}` replaces it, and can be undone",
            describe(&restored.kept),
            restore_command(team, number, &restored.kept)
        );
        ensure!(
            restored.failures.is_empty(),
            "could not restore {}",
            text::count(restored.failures.len(), "file")
        );
        Ok(())
    }
}

fn say_changes(restored: &Restored) -> Result<()> {
    let Restored { written, deleted, replaced, kept, failures, .. } = restored;
    for (verb, paths) in [("Restored", written), ("Deleted", deleted)] {
        if !paths.is_empty() {
            let listed = text::first_few(paths.iter().cloned(), MAX_LISTED, ", ");
            output::say(format_args!("{verb} {}: {listed}.", text::count(paths.len(), "file")))?;
        }
    }
    if !replaced.is_empty() {
        output::say(format_args!("This replaced newer work: {}.", describe(replaced)))?;
    }
    if written.is_empty() && deleted.is_empty() && kept.is_empty() && failures.is_empty() {
        output::say("There is nothing to restore: the files have what they had then.")?;
    }
    Ok(())
}

fn describe(work: &[(String, Author)]) -> String {
    text::first_few(work.iter().map(|(path, author)| format!("{path} by {author}")), MAX_LISTED, ", ")
}

/// A command that names the first few of these files, and works from the current folder.
fn restore_command(team: &Team, number: u64, work: &[(String, Author)]) -> String {
    let is_at_root = std::env::current_dir().is_ok_and(|here| here == team.root());
    let word = |(path, _): &(String, Author)| {
        let is_plain = is_at_root && !path.starts_with('-');
        let path = if is_plain { path.clone() } else { team.root().join(path).display().to_string() };
        shlex::try_quote(&path).map_or_else(|_| path.clone(), Into::into)
    };
    format!("team-lead restore {number} {}", text::join(work.iter().take(MAX_LISTED).map(word), " "))
}
