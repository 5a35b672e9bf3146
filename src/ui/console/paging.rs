//! Ctrl-O: the whole of what the console has shown a part of.

use std::path::Path;

use anyhow::Result;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout};
use ratatui::text::Line;

use super::Console;
use crate::config::Name;
use crate::os::fs::{self, MIB};
use crate::text;
use crate::ui::follow::Excerpted;
use crate::ui::pager::{self, PAGER_KEYS, Pager};
use crate::ui::style::{BOLD, DIM, span};
use crate::ui::terminal::{Terminal, is_control};
use crate::ui::{render, request};
use crate::workspace::Capture;

const MAX_PAGED_BYTES: usize = 2 * MIB;

impl Console<'_> {
    /// It opens on the request that is shown, or else on the latest output.
    pub(super) async fn page(&mut self, terminal: &mut Terminal) -> Result<()> {
        let mut outputs = Vec::from(self.follower.excerpted.clone());
        let so_far = self.follower.arriving.so_far();
        outputs.extend(so_far.map(|whole| Excerpted { title: "so far".into(), whole }));
        outputs.extend(self.command.as_ref().map(|command| command.so_far()));
        let count = outputs.len() + usize::from(self.requests.shown().is_some());
        let Some(mut index) = count.checked_sub(1) else {
            self.note("Nothing has been cut short yet.");
            return Ok(());
        };
        let open = |index: usize| match (outputs.get(index), self.requests.shown()) {
            (None, Some(shown)) => Pager::new(
                request::heading(shown),
                request::body(shown, self.view.team.root(), self.screen.look),
            ),
            (output, _) => {
                let Excerpted { title, whole } = output.cloned().unwrap_or_default();
                Pager::new(span(title, BOLD).into(), self.lines_of(whole))
            }
        };
        let (mut screen, mut pager) = (terminal.enter_full_screen()?, open(index));
        loop {
            screen.draw(|frame| {
                let [text, keys] =
                    Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(frame.area());
                pager.draw(frame, text);
                let help = format!("{PAGER_KEYS}  ←→ earlier, later ({} of {count})  q back", index + 1);
                frame.render_widget(span(help, DIM), keys);
                pager::apply_no_colour(frame, self.screen.look);
            })?;
            let event = tokio::select! {
                () = self.stop.requested() => break,
                event = terminal.next() => event,
            };
            let Some(event) = event.filter(|event| !"ocd".chars().any(|letter| is_control(event, letter)))
            else {
                break;
            };
            match event.as_key_event().map(|key| key.code) {
                Some(KeyCode::Char('q') | KeyCode::Esc) => break,
                Some(key @ (KeyCode::Left | KeyCode::Right)) => {
                    index =
                        index.saturating_add_signed(if key == KeyCode::Left { -1 } else { 1 }).min(count - 1);
                    pager = open(index);
                }
                key => key.into_iter().for_each(|key| pager.scroll(key)),
            }
        }
        terminal.leave_full_screen()?;
        self.screen.touch();
        Ok(())
    }

    /// A model gets the ends of a long output, and the name of a file with all of it.
    fn lines_of(&self, output: String) -> Vec<Line<'static>> {
        let folders = [&self.follower.name, &Name::user()].map(|name| self.view.team.output_dir(name));
        // The command itself could have printed such a name.
        let is_ours = |path: &&Path| folders.iter().any(|folder| path.parent() == Some(folder));
        let file = Capture::file_named_in(&output).filter(is_ours);
        let whole = file.and_then(|path| fs::read_bytes(path, 32 * MIB).ok()?);
        let whole = whole.map_or(output, |bytes| String::from_utf8_lossy(&bytes).into_owned());
        text::clip(&whole, MAX_PAGED_BYTES)
            .lines()
            .map(|line| Line::raw(render::visible_text(line)))
            .collect()
    }
}
