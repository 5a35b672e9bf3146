//! What each key does.

use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, ensure};
use ratatui::crossterm::event::{Event, KeyCode};
use ratatui::text::Line;

use super::{Console, ConsoleEnd};
use crate::config::{Name, variable};
use crate::os::fs;
use crate::store::inbox::message::{MAX_CONTENT_BYTES, Message, MessageKind};
use crate::ui::screen::Live;
use crate::ui::style::{BOLD, span};
use crate::ui::terminal::{NO_KEY, Terminal, is_control, plain_key};

const MAX_ECHOED_LINES: usize = 200;

impl Console<'_> {
    pub(super) async fn press(
        &mut self,
        event: &Event,
        terminal: &mut Terminal,
    ) -> Result<Option<ConsoleEnd>> {
        if *event == NO_KEY {
            return Ok(None);
        }
        let key = event.as_key_event().map(|key| key.code);
        let control = |letter| is_control(event, letter);
        self.choices.clear();
        self.requests.note_typed("");
        if !event.is_resize() && !control('o') {
            self.requests.give_way();
        }
        match key {
            _ if event.is_resize() => self.screen.touch(),
            _ if self.editor.is_searching() => return Ok(self.edit(event, terminal).await),
            _ if control('c') && self.options.read_only => return Ok(Some(ConsoleEnd::Detach)),
            _ if control('c') => {
                if std::mem::take(&mut self.asks_to_stop) || !self.interrupt() {
                    self.editor.clear();
                }
            }
            Some(KeyCode::Esc) => {
                if !std::mem::take(&mut self.asks_to_stop) && self.requests.put_off().is_none() {
                    self.interrupt();
                }
            }
            _ if control('d') && self.editor.is_empty() => return Ok(self.leave()),
            _ if control('l') => self.screen.clear(),
            _ if control('o') => self.page(terminal).await?,
            _ if control('g') => match self.edit_elsewhere(terminal).await {
                Ok(edited) => self.editor.set(edited.trim_end()),
                Err(error) => self.complain(error),
            },
            Some(KeyCode::Tab) if self.editor.is_empty() => self.requests.bring_back(),
            Some(KeyCode::Tab) => self.complete(),
            _ => return Ok(self.edit(event, terminal).await),
        }
        Ok(None)
    }

    async fn edit(&mut self, event: &Event, terminal: &mut Terminal) -> Option<ConsoleEnd> {
        let was_empty = self.editor.is_empty();
        let Some(entered) = self.editor.handle(event) else {
            // Not what is pasted, recalled or left over from a longer line.
            if was_empty && plain_key(event).is_some_and(|key| key.as_char().is_some()) {
                self.requests.note_typed(&self.editor.typed());
            }
            return None;
        };
        let mut lines = entered.typed.lines().map(|line| Line::from(span(line, BOLD)));
        let first = self.prompt().into_iter().chain(lines.next().unwrap_or_default()).collect();
        self.screen.print([first].into_iter().chain(lines.take(MAX_ECHOED_LINES)));
        self.obey(&entered, Some(terminal)).await
    }

    /// The user's own command, or else the followed member's turn. Says whether either was under way.
    fn interrupt(&mut self) -> bool {
        let member = self.view.member(&self.follower.name).filter(|_| !self.options.read_only);
        if let Some(command) = &self.command {
            command.interrupt();
        } else if member.is_some_and(|member| member.is_running() && member.state().is_working()) {
            self.deliver(
                &self.follower.name.clone(),
                Message::new(MessageKind::Interrupt, &Name::user(), ""),
            );
        } else {
            return false;
        }
        true
    }

    /// What is typed stays as it was unless the editor ends well.
    async fn edit_elsewhere(&mut self, terminal: &mut Terminal) -> Result<String> {
        let editor = variable("VISUAL").or_else(|| variable("EDITOR")).unwrap_or("vi".into());
        let file = tempfile::Builder::new().prefix("message-").suffix(".md").tempfile();
        let file = file.context("cannot make a file to edit; check TMPDIR")?;
        std::fs::write(&file, self.editor.whole()).map_err(|error| fs::write_error(file.path(), error))?;
        let mut command = Command::new("sh");
        // As git does it: the variable may hold flags.
        command.args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file.path());
        let status = self.lend(terminal, command).await?;
        ensure!(
            status.success(),
            "`{editor}` ended with {status}, so your text is as it was. EDITOR names another"
        );
        Ok(fs::read_text(file.path(), MAX_CONTENT_BYTES)?.unwrap_or_default())
    }

    pub(super) async fn lend(&mut self, terminal: &mut Terminal, command: Command) -> Result<ExitStatus> {
        self.screen.draw(Live::default())?;
        let status = terminal.lend(command).await;
        self.screen.touch();
        status
    }
}
