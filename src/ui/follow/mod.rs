//! Following one member: its journal, the team's events, and what is still arriving.

mod arriving;
mod clutter;

use std::collections::VecDeque;

use anyhow::Result;
use ratatui::text::Line;

use crate::config::Name;
use crate::os::watch::Changes;
use crate::store::events::{Event, EventKind};
use crate::store::feed::{Feed, History};
use crate::store::live::{self, LivePart};
use crate::store::{Team, lines};
use crate::team::view::TeamView;
use crate::text;
use crate::ui::render;
use crate::ui::style::{BAD, DIM, Look, THOUGHT, span};
use crate::workspace::Capture;
use arriving::Arriving;
use clutter::Clutter;

const HISTORY_EVENTS: usize = 60;
const MAX_EXCERPTS: usize = 20;
const TAIL_LINES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// It gets every event, and nothing that would be redrawn.
    Script,
    /// A read-only console.
    Onlooker,
    /// One that shows the open requests itself.
    Console,
    Top,
}

/// The whole of something that the screen has only a part of.
#[derive(Clone, Default)]
pub struct Excerpted {
    pub title: String,
    pub whole: String,
}

pub struct Follower {
    pub name: Name,
    team: Team,
    audience: Audience,
    feed: Feed,
    clutter: Clutter,
    pub arriving: Arriving,
    /// A thought that began at a shorter journal has been shown, or is history.
    thoughts_from: u64,
    /// The last call, in a line.
    pub call: String,
    /// The latest comes last.
    pub excerpted: VecDeque<Excerpted>,
    /// What was typed here and is on the screen already.
    pub echoed: Vec<String>,
    /// The titles of the questions that were answered here. The mail that carries an answer ends with one.
    pub answered: Vec<String>,
    /// How long the user's inbox was when the following began.
    pub first_new_mail: u64,
}

impl Follower {
    /// Also returns the member's recent history.
    pub fn new(
        view: &TeamView,
        name: Name,
        audience: Audience,
        look: Look,
    ) -> Result<(Self, Vec<Line<'static>>)> {
        let (team, mut feed) = (&view.team, Feed::default());
        let first_new_mail = lines::len(&team.inbox(&Name::user()));
        if audience != Audience::Script {
            view.also_watch(live::dir(team, &name));
        }
        feed.add_team(team, History::Recent);
        feed.add_journal(team, &name, History::Recent);
        let history = feed.last(HISTORY_EVENTS, |event| concerns(&name, event))?;
        let mut follower = Self {
            thoughts_from: lines::len(&team.journal(&name)),
            name,
            team: team.clone(),
            audience,
            feed,
            clutter: Clutter::default(),
            arriving: Arriving::default(),
            call: String::new(),
            excerpted: VecDeque::new(),
            echoed: Vec::new(),
            answered: Vec::new(),
            first_new_mail,
        };
        let mut lines = Vec::from_iter(history.iter().flat_map(|event| follower.show(event, look)));
        lines.extend(follower.advance(&Changes::Everything, look)?);
        Ok((follower, lines))
    }

    /// The lines that are new and finished.
    pub fn advance(&mut self, changes: &Changes, look: Look) -> Result<Vec<Line<'static>>> {
        let (team, name) = (self.team.clone(), self.name.clone());
        let (journal, live_dir) = (team.journal(&name), live::dir(&team, &name));
        let has_moved = [&LivePart::Reply.path(&team, &name), &journal, &live_dir]
            .iter()
            .any(|path| changes.touches(path))
            || changes.touches_entry_of(&live_dir);
        // Measured first: whatever led to what is arriving has to be shown before it.
        let journal_len = lines::len(&journal);
        self.feed.note(if has_moved { &Changes::Everything } else { changes });
        let mut lines = Vec::new();
        while let Some(event) = self.feed.pop()? {
            if concerns(&name, &event) {
                lines.extend(self.end_arriving(&event, look));
            }
        }
        // If it has grown meanwhile, a reply may have been shown from there.
        if has_moved && lines::len(&journal) == journal_len {
            self.arriving.read(&team, &name, journal_len);
            let thought = self.arriving.take_thought(false);
            lines.extend(self.show_thought(thought, look));
            lines.extend(self.arriving.finished_lines(look));
        }
        Ok(lines)
    }

    fn end_arriving(&mut self, event: &Event, look: Look) -> Vec<Line<'static>> {
        // The others are in no journal, and may come at any time.
        let ends_it = matches!(
            event.what,
            EventKind::Mail { .. }
                | EventKind::Text { .. }
                | EventKind::ToolCall { .. }
                | EventKind::ToolResult { .. }
                | EventKind::Waiting { .. }
                | EventKind::Compacted
                | EventKind::Idle
                | EventKind::Crashed { .. }
                | EventKind::Stopped { .. }
        );
        if event.member != self.name || !ends_it {
            return self.show(event, look);
        }
        let mut arriving = std::mem::take(&mut self.arriving);
        if matches!(event.what, EventKind::Text { .. } | EventKind::ToolCall { .. }) {
            let until = lines::len(&self.team.journal(&self.name));
            arriving.catch_up_on_thought(&self.team, &self.name, self.thoughts_from..until);
        }
        let thought = Vec::from_iter(self.show_thought(arriving.take_thought(true), look));
        match &event.what {
            EventKind::Text { text } => {
                let whole = self.show(event, look);
                [thought, arriving.rest_of(text, look).unwrap_or(whole)].concat()
            }
            _ => [thought, arriving.break_off(look), self.show(event, look)].concat(),
        }
    }

    fn show_thought(&mut self, thought: Option<(u64, String)>, look: Look) -> Option<Line<'static>> {
        let (began_at, thought) = thought.filter(|_| self.audience != Audience::Script)?;
        self.thoughts_from = began_at + 1;
        let line = span(format!("∴ {}", text::one_line(&thought, look.width() - 3)), THOUGHT);
        self.keep("a thought".into(), thought);
        Some(line.into())
    }

    pub fn keep(&mut self, title: String, whole: String) {
        self.excerpted.push_back(Excerpted { title, whole });
        self.excerpted.drain(..self.excerpted.len().saturating_sub(MAX_EXCERPTS));
    }

    /// Says whether this mail of the user's is on the screen already, and if so expects it no more.
    fn take_echo(&mut self, content: &str) -> bool {
        if let Some(at) = self.echoed.iter().position(|echoed| echoed == content) {
            self.echoed.remove(at);
            return true;
        }
        let Some((_, last_line)) = content.rsplit_once('\n') else { return false };
        let Some(at) = self.answered.iter().position(|title| last_line.contains(title)) else { return false };
        self.answered.remove(at);
        true
    }

    fn show(&mut self, event: &Event, look: Look) -> Vec<Line<'static>> {
        if let EventKind::Mail { from, content, .. } = &event.what
            && from == "user"
            && self.take_echo(content)
        {
            return Vec::new();
        }
        let lines = render::for_console(event, &self.name, look);
        match &event.what {
            _ if self.audience == Audience::Script => lines,
            _ if self.clutter.hides(event) => Vec::new(),
            EventKind::NeedsUser { id: Some(_), .. } if self.audience != Audience::Onlooker => Vec::new(),
            EventKind::ToolCall { .. } => {
                self.call = lines.first().map(Line::to_string).unwrap_or_default();
                lines
            }
            EventKind::ToolResult { content, is_error: true, .. } => self.show_error(content, lines, look),
            EventKind::ToolResult { tool, content, .. } => self.show_output(tool, content, look),
            _ => lines,
        }
    }

    /// `lines` are the last ones of `error`, as they are shown.
    fn show_error(&mut self, error: &str, lines: Vec<Line<'static>>, look: Look) -> Vec<Line<'static>> {
        self.keep(self.call.clone(), error.to_owned());
        if self.clutter.is_same_error(error) && lines.len() > 1 {
            return vec![span("  ✗ the same error again", BAD).into()];
        }
        let (_, skipped) = render::tail(error, lines.len(), look.width());
        self.skipped_lines_note(skipped, error).into_iter().chain(lines).collect()
    }

    /// Of the calls that worked, only a command has its result shown.
    fn show_output(&mut self, tool: &str, content: &str, look: Look) -> Vec<Line<'static>> {
        self.clutter.forget_error();
        if !matches!(tool, "bash" | "remote_run" | "agent_execute") {
            return Vec::new();
        }
        self.keep(self.call.clone(), content.to_owned());
        let output = content.strip_suffix("[exit code 0]").unwrap_or(content);
        let (tail, skipped) = render::tail(output, TAIL_LINES, look.width());
        self.skipped_lines_note(skipped, content).into_iter().chain(tail).collect()
    }

    /// Goes above a tail.
    pub fn skipped_lines_note(&self, skipped: usize, output: &str) -> Option<Line<'static>> {
        let key = if self.audience == Audience::Top { "" } else { "; Ctrl-O shows all" };
        let is_part = Capture::file_named_in(output).is_some();
        let what = if is_part { "more".into() } else { text::count(skipped, "line") };
        (skipped > 0).then(|| span(format!("  ⋮ {what} above{key}"), DIM).into())
    }
}

/// The lead's console has the whole team's news. A tool call already says that a task was
/// created, and a request for approval has its own event.
fn concerns(name: &Name, event: &Event) -> bool {
    let is_own = event.member == *name;
    match &event.what {
        EventKind::TaskCreated { .. } => name.is_lead() && !is_own,
        EventKind::Started { restarted: false, .. } => is_own && !name.is_lead(),
        EventKind::TeamSettled { work_left, needs_approval } => {
            is_own && !work_left.is_empty() && !needs_approval
        }
        _ => is_own || name.is_lead(),
    }
}
