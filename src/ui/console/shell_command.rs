//! `!command`: the user's own command, with the user's own rights. The followed member gets its output.

use std::time::Duration;

use anyhow::{Result, ensure};
use ratatui::text::Line;
use tokio::sync::oneshot;

use super::Console;
use crate::config::{self, Keys, Name};
use crate::os::clock::Timestamp;
use crate::os::sandbox::Confinement;
use crate::store::Team;
use crate::store::inbox::message::{Message, MessageKind};
use crate::text;
use crate::ui::follow::Excerpted;
use crate::ui::style::{BAD, DIM, span};
use crate::ui::{markdown, render};
use crate::workspace::{Capture, CommandEnd, Job, Shell};

const TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_SENT_BYTES: usize = 30_000;
const LIVE_LINES: usize = 5;
const TAIL_LINES: usize = 40;

pub struct UsersCommand {
    script: String,
    /// Whoever was followed when it began.
    reader: Name,
    job: Job,
    ending: oneshot::Receiver<CommandResult>,
}

pub struct CommandResult {
    end: Result<CommandEnd, &'static str>,
    output: String,
}

impl UsersCommand {
    fn start(team: &Team, reader: Name, script: &str) -> Result<Self> {
        let shell = Shell::plain(Keys::default());
        let mut bash = shell.bash(script, team.root())?;
        bash.env_remove("TEAM_MEMBER");
        let running = shell.start_piped(bash, &Confinement::FullAccess)?;
        let file = team.output_dir(&Name::user()).join(format!("{}.txt", Timestamp::now().0));
        let capture = Capture::new(MAX_SENT_BYTES, Some(file), &config::known_keys(team.root()));
        let (ended, ending) = oneshot::channel();
        let report = async |end, output| drop(ended.send(CommandResult { end, output }));
        Ok(Self {
            script: script.into(),
            reader,
            job: Job::watch(String::new(), running, TIMEOUT, capture, report),
            ending,
        })
    }

    pub async fn ended(&mut self) -> CommandResult {
        (&mut self.ending)
            .await
            .unwrap_or(CommandResult { end: Ok(CommandEnd::KeeperKilled), output: String::new() })
    }

    pub fn interrupt(&self) {
        self.job.cut_short("interrupted");
    }

    pub fn so_far(&self) -> Excerpted {
        Excerpted { title: format!("!{}", self.script), whole: self.job.output() }
    }

    pub fn rows(&self, columns: usize) -> Vec<Line<'static>> {
        let mut rows = render::tail(&self.job.output(), LIVE_LINES, columns).0;
        rows.push(span(format!("  Running {}. Esc stops it.", text::one_line(&self.script, 40)), DIM).into());
        rows
    }
}

impl Drop for UsersCommand {
    fn drop(&mut self) {
        self.job.stop();
    }
}

impl Console<'_> {
    pub(super) fn start_command(&mut self, script: &str) -> Result<()> {
        ensure!(!script.is_empty(), "type a command after the !");
        ensure!(self.command.is_none(), "your last command still runs; Esc stops it");
        self.command = Some(UsersCommand::start(&self.view.team, self.follower.name.clone(), script)?);
        Ok(())
    }

    /// The mail is quiet: the output costs nothing until the user says what to do with it.
    pub(super) fn end_command(&mut self, CommandResult { end, output }: CommandResult) {
        let Some(command) = self.command.take() else { return };
        let (tail, skipped) = render::tail(&output, TAIL_LINES, self.screen.look.width());
        self.screen.print(self.follower.skipped_lines_note(skipped, &output).into_iter().chain(tail));
        let style = if end == Ok(CommandEnd::Code(0)) { DIM } else { BAD };
        let (end, reader) = (end.map_or_else(str::to_owned, |end| end.to_string()), &command.reader);
        let transcript = markdown::fenced("", &format!("$ {}\n{output}", command.script));
        let content = format!("I ran this in the project ({end}):\n{transcript}");
        let message = Message { quiet: true, ..Message::new(MessageKind::Message, &Name::user(), content) };
        match self.post(reader, &message) {
            Ok(()) => self.screen.print([span(
                format!("  [{end}] {reader} gets this with your next message."),
                style,
            )
            .into()]),
            Err(error) => self.complain(error),
        }
        self.follower.keep(command.so_far().title, output);
        self.whereabouts.forget_look();
    }
}
