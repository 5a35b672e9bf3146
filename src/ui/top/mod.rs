//! `team-lead top`: the whole team on one screen. It reads a file only when that file has changed.

mod panes;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{Event, KeyCode, KeyModifiers};
use ratatui::text::Line;
use tokio::task::JoinSet;

use super::editor::Editor;
use super::follow::Follower;
use super::style::Look;
use super::terminal::Terminal;
use super::{Verbs, console, listing, terminal, verbs};
use crate::config::{Boss, Name, TEAM_LEAD, invalid};
use crate::os::signal::StopSignal;
use crate::os::watch::Changes;
use crate::store::Team;
use crate::store::approvals::{Approval, ApprovalKind};
use crate::store::landing_queue::LandingQueue;
use crate::store::ledger::Breakdown;
use crate::store::task::{Task, TaskId};
use crate::team::view::TeamView;

/// Changes are gathered for this long, so that a busy team cannot make us busy too.
const FRAME: Duration = Duration::from_millis(50);
const MAX_PANE_LINES: usize = 200;

pub(super) struct Top {
    pub view: TeamView,
    pub queue: LandingQueue,
    pub spending: Breakdown,
    pub unread: BTreeMap<Name, usize>,
    /// Those that have been shown since they last changed.
    pub tasks: BTreeMap<TaskId, Task>,
    pub follower: Follower,
    pub pane: Vec<Line<'static>>,
    pub mode: Mode,
    /// What the last command said.
    pub notice: String,
    pub look: Look,
    commands: JoinSet<String>,
}

pub(super) enum Mode {
    Browse,
    Message(Editor),
    Answer {
        request: Approval,
        scroll: u16,
        editor: Editor,
    },
    /// Asks before this verb is run on the selected member.
    Confirm(MemberVerb),
    Approve {
        request: Approval,
        scroll: u16,
    },
}

#[derive(Clone, Copy)]
pub(super) enum MemberVerb {
    Stop,
    Kill,
    Restart,
}

impl MemberVerb {
    /// As on the command line.
    fn name(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Kill => "kill",
            Self::Restart => "restart",
        }
    }
}

enum Next {
    Stay,
    Attach,
    Quit,
}

pub async fn run(team: &Team, verbs: &Verbs) -> Result<()> {
    if !terminal::is_interactive() {
        return Err(invalid(format!("top needs a terminal; in a script, use `{TEAM_LEAD} status --json`")));
    }
    let mut top = Top::new(team)?;
    let stop = StopSignal::listen()?;
    let mut keys = Terminal::open()?;
    loop {
        keys.set_full_screen(true)?;
        let mut screen = ratatui::Terminal::new(CrosstermBackend::new(std::io::stdout()))?;
        let mut changes = Changes::Everything;
        let next = loop {
            top.refresh(&std::mem::take(&mut changes))?;
            screen.draw(|frame| top.draw(frame))?;
            let is_moving = top.view.members().any(|member| member.is_active());
            tokio::select! {
                () = stop.requested() => break Next::Quit,
                Some(output) = top.commands.join_next() => top.notice = output?,
                () = tokio::time::sleep(Duration::from_secs(1)), if is_moving => {}
                changed = top.view.changed() => {
                    changes = changed;
                    tokio::time::sleep(FRAME).await;
                }
                event = keys.next() => {
                    let Some(event) = event else { break Next::Quit };
                    match top.press(&event)? {
                        Next::Stay => {}
                        next => break next,
                    }
                }
            }
        };
        keys.set_full_screen(false)?;
        let Next::Attach = next else { return Ok(()) };
        let options =
            console::ConsoleOptions { name: top.follower.name.clone(), home: None, read_only: false, verbs };
        console::run_on(&mut keys, team, options).await?;
    }
}

impl Top {
    fn new(team: &Team) -> Result<Self> {
        let view = TeamView::watch(team)?;
        view.also_watch(team.ledger());
        view.also_watch(LandingQueue::path(team));
        // The pane wraps lines itself, so only what is cut depends on this width.
        let look = Look { columns: None, ..Look::of(std::io::stdout()) };
        let (follower, pane) = Follower::new(team, Name::lead(), look)?;
        Ok(Self {
            view,
            queue: LandingQueue::default(),
            spending: Breakdown::default(),
            unread: BTreeMap::new(),
            tasks: BTreeMap::new(),
            follower,
            pane,
            mode: Mode::Browse,
            notice: String::new(),
            look,
            commands: JoinSet::new(),
        })
    }

    fn refresh(&mut self, changes: &Changes) -> Result<()> {
        let team = self.view.team.clone();
        self.view.refresh(changes)?;
        for name in std::mem::take(&mut self.view.touched) {
            let count = self.view.member(&name).map_or(0, |member| listing::count_unread(&self.view, member));
            self.unread.insert(name, count);
        }
        self.tasks.retain(|id, _| !changes.touches(&id.path(&team)));
        // A death takes a member out of it, and changes no file.
        if changes.touches(&LandingQueue::path(&team)) || self.queue != LandingQueue::default() {
            self.queue = LandingQueue::read(&team);
        }
        if changes.touches(&team.ledger()) {
            self.spending.refresh(&team, self.view.ledger.state())?;
        }
        if self.view.member(&self.follower.name).is_none() {
            self.select(Name::lead())?;
        }
        self.pane.extend(self.follower.advance(changes, self.look)?);
        self.pane.drain(..self.pane.len().saturating_sub(MAX_PANE_LINES));
        Ok(())
    }

    fn select(&mut self, name: Name) -> Result<()> {
        (self.follower, self.pane) = Follower::new(&self.view.team, name, self.look)?;
        Ok(())
    }

    pub fn selected(&self) -> usize {
        self.view.members().position(|member| *member.name() == self.follower.name).unwrap_or(0)
    }

    fn step(&mut self, rows: isize) -> Result<()> {
        let index = self.selected().saturating_add_signed(rows);
        let name = self.view.members().take(index + 1).last().map(|member| member.name().clone());
        match name {
            Some(name) if name != self.follower.name => self.select(name),
            _ => Ok(()),
        }
    }

    fn start(&mut self, arguments: &[&str]) {
        self.notice = format!("{}…", arguments.iter().take(2).copied().collect::<Vec<_>>().join(" "));
        let arguments = arguments.iter().map(|argument| (*argument).to_owned()).collect();
        let command = verbs::start(&self.view.team, arguments, Look { has_colour: false, columns: None });
        self.commands.spawn(async { command.await.unwrap_or_default() });
    }

    fn press(&mut self, event: &Event) -> Result<Next> {
        let name = self.follower.name.to_string();
        let key = match event {
            Event::Key(key)
                if key.modifiers == KeyModifiers::CONTROL && matches!(key.code, KeyCode::Char('c' | 'd')) =>
            {
                Some(if matches!(self.mode, Mode::Browse) { KeyCode::Char('q') } else { KeyCode::Esc })
            }
            Event::Key(key) => Some(key.code),
            _ => None,
        };
        match (std::mem::replace(&mut self.mode, Mode::Browse), key) {
            (Mode::Browse, Some(key)) => return self.browse(key),
            (_, Some(KeyCode::Esc)) => {}
            (Mode::Message(mut editor), _) => match editor.handle(event) {
                Some(text) => self.start(&["send", &name, "--", &text]),
                None => self.mode = Mode::Message(editor),
            },
            (Mode::Answer { request, scroll, mut editor }, _) => match editor.handle(event) {
                Some(text) => self.start(&["answer", &request.id.0, "--", &text]),
                None => self.mode = Mode::Answer { request, scroll, editor },
            },
            (Mode::Approve { request, scroll }, Some(KeyCode::Enter | KeyCode::Char('y')))
                if request.kind == ApprovalKind::Question =>
            {
                self.mode = Mode::Answer { request, scroll, editor: Editor::default() }
            }
            (Mode::Confirm(verb), Some(KeyCode::Char('y'))) => self.start(&[verb.name(), &name]),
            (Mode::Confirm(_), Some(_)) => {}
            (Mode::Approve { request, .. }, Some(KeyCode::Char('y'))) => {
                self.start(&["approve", &request.id.0])
            }
            (Mode::Approve { request, .. }, Some(KeyCode::Char('A'))) if !request.grants.is_empty() => {
                self.start(&["approve", &request.id.0, "--always"])
            }
            (Mode::Approve { request, .. }, Some(KeyCode::Char('n'))) => self.start(&["deny", &request.id.0]),
            (Mode::Approve { request, scroll }, Some(key @ (KeyCode::Up | KeyCode::Down))) => {
                self.mode = Mode::Approve {
                    request,
                    scroll: scroll.saturating_add_signed(if key == KeyCode::Up { -1 } else { 1 }),
                };
            }
            (mode, _) => self.mode = mode,
        }
        Ok(Next::Stay)
    }

    fn browse(&mut self, key: KeyCode) -> Result<Next> {
        self.notice.clear();
        match key {
            KeyCode::Char('q') => return Ok(Next::Quit),
            KeyCode::Enter => return Ok(Next::Attach),
            KeyCode::Up => self.step(-1)?,
            KeyCode::Down => self.step(1)?,
            KeyCode::PageUp => self.step(-10)?,
            KeyCode::PageDown => self.step(10)?,
            KeyCode::Home => self.step(isize::MIN)?,
            KeyCode::End => self.step(isize::MAX)?,
            KeyCode::Char('m') => self.mode = Mode::Message(Editor::default()),
            KeyCode::Char('s') => self.mode = Mode::Confirm(MemberVerb::Stop),
            KeyCode::Char('k') => self.mode = Mode::Confirm(MemberVerb::Kill),
            KeyCode::Char('r') => self.mode = Mode::Confirm(MemberVerb::Restart),
            KeyCode::Char('a') => match self
                .view
                .approvals
                .state()
                .open_for(Boss::User)
                .min_by_key(|request| request.member != self.follower.name)
            {
                Some(request) => self.mode = Mode::Approve { request: request.clone(), scroll: 0 },
                None => self.notice = "Nothing waits for your approval.".into(),
            },
            _ => {}
        }
        Ok(Next::Stay)
    }
}
