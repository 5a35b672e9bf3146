//! The commands that are running, and which of them gets the blame for a change.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::authors::{Author, Contribution};
use super::command_text::{CommandText, Mention};
use super::objects::{FileVersion, same_content};
use super::scan::changed_at;
use super::{Snapshots, read_json, write_json};
use crate::os::clock::Timestamp;
use crate::os::process::Process;
use crate::text::Digest;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// A shell command or an MCP call, which may change anything.
    Command,
    Job(u32),
    /// It changes these files on purpose, and no others.
    Write(std::collections::BTreeSet<String>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OpenCommand {
    pub id: u64,
    pub author: Author,
    pub process: Process,
    pub activity: Activity,
    pub text: String,
    /// The commit that was checked out when it began.
    pub head: Option<String>,
    /// The last snapshot before it began.
    pub since: u64,
    #[serde(default)]
    pub began: Timestamp,
    /// A job that has ended, which its member has yet to judge. It changes nothing more.
    #[serde(default)]
    pub(super) is_over: bool,
    /// What a file tool has written, for the snapshot that it takes next.
    #[serde(skip)]
    pub(super) wrote: Option<Digest>,
}

impl OpenCommand {
    /// Whether a change that was blamed on it may as well be the user's, saved while it ran.
    pub(super) fn is_guess_for(&self, path: &str, root: &Path) -> bool {
        /// Nobody saves the very file that a command names within this long of its start.
        const AT_ONCE: Duration = Duration::from_secs(1);
        let is_late = root
            .join(path)
            .symlink_metadata()
            .is_ok_and(|meta| changed_at(&meta).since(self.began) > AT_ONCE);
        match self.activity {
            Activity::Write(_) => false,
            Activity::Job(_) => true,
            Activity::Command => is_late || !CommandText::new(&self.text, root).aims_at(path),
        }
    }
}

/// Why a command may have changed a file, weakest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    JobRuns,
    CommandRuns,
    Discards,
    /// A server or a watcher names files for hours without changing them.
    JobMentions(Mention),
    Mentions(Mention),
    /// Above a mention: that command may be the one that wrote what is now gone.
    DiscardsAndFileWentBack,
    Intends,
}

/// The open commands, in the order in which they began.
pub struct Suspects<'a>(Vec<(&'a OpenCommand, CommandText)>);

impl<'a> Suspects<'a> {
    pub fn new(commands: &'a [OpenCommand], root: &Path) -> Self {
        let running = commands.iter().filter(|command| !command.is_over);
        Self(running.map(|command| (command, CommandText::new(&command.text, root))).collect())
    }

    /// Whether another command has taken away what a file tool wrote. One that only formats it has not.
    pub fn has_undone(&self, write: &OpenCommand, new: Option<FileVersion>) -> bool {
        match new {
            // A restore deletes, and a file tool does not.
            None => !write.author.name.is_user(),
            Some(new) => {
                write.wrote.is_some_and(|hash| hash != new.hash)
                    && self.0.iter().any(|(_, text)| text.reverts)
            }
        }
    }

    /// `None` if no command can have made this change, which is then the user's.
    pub fn likeliest(
        &self,
        path: &str,
        new: Option<FileVersion>,
        contributions: &[Contribution],
    ) -> Option<&'a OpenCommand> {
        let goes_back = new.is_none() || contributions.iter().any(|made| same_content(made.before, new));
        let ranked = self.0.iter().filter_map(|(command, text)| {
            let evidence = match &command.activity {
                Activity::Write(paths) if paths.contains(path) && !self.has_undone(command, new) => {
                    Evidence::Intends
                }
                Activity::Write(_) => return None,
                _ if new.is_none() && text.removes(path) => Evidence::Intends,
                _ if text.discards && goes_back => Evidence::DiscardsAndFileWentBack,
                activity if let Some(mention) = text.mention(path) => match activity {
                    Activity::Job(_) if mention < Mention::Redirection => Evidence::JobMentions(mention),
                    _ if text.reverts => Evidence::Mentions(mention.max(Mention::Name)),
                    _ => Evidence::Mentions(mention),
                },
                _ if text.discards => Evidence::Discards,
                Activity::Command => Evidence::CommandRuns,
                Activity::Job(_) => Evidence::JobRuns,
            };
            Some((evidence, *command))
        });
        // Of equals, this takes the last.
        ranked.max_by(|(one, _), (other, _)| one.cmp(other)).map(|(_, command)| command)
    }
}

impl Snapshots {
    /// Only a power cut can damage the file, and that ends every command.
    pub(super) fn read_commands(&self) -> Vec<OpenCommand> {
        read_json(&self.dir.join("commands.json")).ok().flatten().unwrap_or_default()
    }

    pub(super) fn write_commands(&self, commands: &[OpenCommand]) -> Result<()> {
        write_json(&self.dir.join("commands.json"), &commands)
    }
}
