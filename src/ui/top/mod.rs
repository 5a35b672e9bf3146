//! `team-lead top`: the whole team on one screen. It reads a file only when that file has changed.

mod footer;
mod keys;
mod panes;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use ratatui::text::Line;
use tokio::task::{JoinHandle, JoinSet};

use super::editor::Editor;
use super::follow::{Audience, Follower};
use super::pager::Pager;
use super::request::Sight;
use super::style::{BOLD, Look, span};
use super::terminal::Terminal;
use super::{Verbs, console, listing, patch, terminal};
use crate::config::{Name, TEAM_LEAD, invalid};
use crate::os::maybe;
use crate::os::signal::StopSignal;
use crate::os::watch::Changes;
use crate::store::Team;
use crate::store::alerts::{self, Alert};
use crate::store::approvals::Approval;
use crate::store::landing_queue::LandingQueue;
use crate::store::ledger::Breakdown;
use crate::store::task::{Task, TaskId};
use crate::team::view::TeamView;
use crate::team::worktrees;

/// Changes are gathered for this long, so that a busy team cannot make us busy too.
const FRAME: Duration = Duration::from_millis(50);
const MAX_PANE_LINES: usize = 200;

struct Top {
    view: TeamView,
    queue: LandingQueue,
    spending: Breakdown,
    unread: HashMap<Name, usize>,
    alerts: Vec<Alert>,
    needs: Vec<String>,
    /// Those that have been shown since they last changed.
    tasks: HashMap<TaskId, Task>,
    /// Set while the keys are for the board.
    selected_task: Option<TaskId>,
    follower: Follower,
    pane: Vec<Line<'static>>,
    mode: Mode,
    /// What the last command said.
    notice: String,
    /// Its width is that of the member's pane.
    look: Look,
    commands: JoinSet<String>,
    diff: Option<(TaskId, JoinHandle<String>)>,
}

enum Mode {
    Browse,
    /// What is typed becomes the last argument of the verb.
    Type {
        prompt: String,
        verb: Vec<String>,
        editor: Editor,
        behind: Option<Pager>,
    },
    Confirm {
        question: String,
        verb: Vec<String>,
    },
    Decide {
        request: Box<Approval>,
        sight: Sight,
        pager: Pager,
    },
    /// A task's diff, or all that needs the user.
    Read {
        pager: Pager,
        task: Option<TaskId>,
    },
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
    let mut terminal = Terminal::open()?;
    while let Next::Attach = top.serve(&mut terminal, &stop).await? {
        let options =
            console::ConsoleOptions { name: top.follower.name.clone(), home: None, read_only: false, verbs };
        console::run_on(&mut terminal, team, options).await?;
    }
    Ok(())
}

impl Top {
    fn new(team: &Team) -> Result<Self> {
        let view = TeamView::watch(team)?;
        for path in
            [team.ledger(), LandingQueue::path(team), alerts::path(team), team.member_dir(&Name::user())]
        {
            view.also_watch(path);
        }
        let look = Look::of(std::io::stdout());
        let (follower, pane) = Follower::new(&view, Name::lead(), Audience::Top, look)?;
        Ok(Self {
            view,
            queue: LandingQueue::default(),
            spending: Breakdown::default(),
            unread: HashMap::new(),
            alerts: Vec::new(),
            needs: Vec::new(),
            tasks: HashMap::new(),
            selected_task: None,
            follower,
            pane,
            mode: Mode::Browse,
            notice: String::new(),
            look,
            commands: JoinSet::new(),
            diff: None,
        })
    }

    async fn serve(&mut self, terminal: &mut Terminal, stop: &StopSignal) -> Result<Next> {
        let (mut screen, mut changes) = (terminal.enter_full_screen()?, Changes::Everything);
        let next = loop {
            self.refresh(&std::mem::take(&mut changes)).await?;
            if !terminal.is_behind() {
                screen.draw(|frame| self.draw(frame))?;
            }
            let is_moving = self.view.members().any(|member| member.is_active());
            let sight = if let Mode::Decide { sight, .. } = &self.mode { Some(sight) } else { None };
            tokio::select! {
                () = stop.requested() => break Next::Quit,
                () = maybe(sight.map(Sight::needs_drawing)) => {}
                Some(output) = self.commands.join_next() => (self.notice, changes) = (output?, Changes::Everything),
                output = maybe(self.diff.as_mut().map(|(_, diff)| diff)) => self.show_diff(&output?),
                () = tokio::time::sleep(Duration::from_secs(1)), if is_moving => {}
                changed = self.view.changed() => {
                    changes = changed;
                    tokio::time::sleep(FRAME).await;
                }
                event = terminal.next() => {
                    let Some(event) = event else { break Next::Quit };
                    match self.press(&event)? {
                        Next::Stay => {}
                        next => break next,
                    }
                }
            }
        };
        terminal.leave_full_screen()?;
        Ok(next)
    }

    async fn refresh(&mut self, changes: &Changes) -> Result<()> {
        let (team, was_quiet) = (self.view.team.clone(), self.view.is_quiet());
        let has_changed = self.view.refresh(changes)?;
        for name in std::mem::take(&mut self.view.touched) {
            let count = self.view.member(&name).map_or(0, |member| listing::count_unread(&self.view, member));
            self.unread.insert(name, count);
        }
        self.tasks.retain(|id, _| !changes.touches(&id.path(&team)));
        self.selected_task.take_if(|id| self.view.board.status(*id).is_none());
        // A death takes a member out of it, and changes no file.
        if changes.touches(&LandingQueue::path(&team)) || self.queue != LandingQueue::default() {
            self.queue = LandingQueue::read(&team);
        }
        if changes.touches(&team.ledger()) {
            self.spending.refresh(&team, self.view.ledger.state())?;
        }
        if changes.touches(&alerts::path(&team)) || was_quiet != self.view.is_quiet() {
            self.alerts = worktrees::standing_alerts(&team).await?;
        }
        let has_mail_moved = changes.touches(&team.inbox(&Name::user()))
            || changes.touches_entry_of(&team.member_dir(&Name::user()));
        if has_changed || has_mail_moved || changes.touches(&alerts::path(&team)) {
            self.needs = self.view.needs(&self.alerts);
        }
        if let Mode::Decide { request, .. } = &self.mode
            && !self.view.approvals.state().is_open(&request.id)
        {
            (self.notice, self.mode) =
                (format!("{} no longer waits for that.", request.member), Mode::Browse);
        }
        let columns = Some(self.pane_columns(Look::of(std::io::stdout()).width()));
        if self.view.member(&self.follower.name).is_none() {
            self.follow(Name::lead())?;
        } else if std::mem::replace(&mut self.look.columns, columns) != columns {
            self.follow(self.follower.name.clone())?;
        }
        self.pane.extend(self.follower.advance(changes, self.look)?);
        self.pane.drain(..self.pane.len().saturating_sub(MAX_PANE_LINES));
        Ok(())
    }

    fn follow(&mut self, name: Name) -> Result<()> {
        (self.follower, self.pane) = Follower::new(&self.view, name, Audience::Top, self.look)?;
        Ok(())
    }

    fn selected_member(&self) -> usize {
        self.view.members().position(|member| *member.name() == self.follower.name).unwrap_or(0)
    }

    /// Unless the user has gone on to something else.
    fn show_diff(&mut self, diff: &str) {
        let Some((id, _)) = self.diff.take() else { return };
        self.notice.clear();
        if matches!(self.mode, Mode::Browse) && self.selected_task == Some(id) {
            let Some(task) = self.tasks.get(&id) else { return };
            let title = span(format!("{id} {} ({})", task.subject, task.status), BOLD);
            let facts = task.result.iter().chain(task.notes.last()).flat_map(|text| text.lines());
            let lines = facts.chain([""]).map(|line| Line::raw(line.to_owned())).chain(patch::lines(diff));
            self.mode = Mode::Read { pager: Pager::new(title.into(), lines.collect()), task: Some(id) };
        }
    }
}
