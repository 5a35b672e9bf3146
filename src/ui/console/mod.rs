//! The console: follows one member, and sends it what is typed. It owns nothing, so any number
//! can be open, and closing one changes nothing.

mod attachments;
mod commands;
mod completion;
mod footer;
mod help;
mod input;
mod keys;
mod paging;
mod requests;
mod sending;
mod shell_command;
mod whereabouts;

use std::time::Duration;

use anyhow::Result;
use ratatui::text::Line;
use tokio::task::JoinHandle;

use crate::config::{Name, TEAM_LEAD};
use crate::os::maybe;
use crate::os::signal::StopSignal;
use crate::os::watch::Changes;
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::{Team, inbox};
use crate::team::settle::Settlement;
use crate::team::view::{MemberView, TeamView};
use crate::text;
use crate::ui::editor::{Editor, Entered};
use crate::ui::follow::{Audience, Follower};
use crate::ui::listing::Row;
use crate::ui::screen::Screen;
use crate::ui::style::{BAD, DIM, PLAIN, span};
use crate::ui::terminal::Terminal;
use crate::ui::{Verbs, render, report, style, terminal};
use footer::BoardStrip;
use input::{Input, Typed};
use requests::Requests;
use shell_command::UsersCommand;
use whereabouts::Whereabouts;

const FRAME: Duration = Duration::from_millis(25);
const TICK: Duration = Duration::from_millis(250);

pub struct ConsoleOptions<'a> {
    pub name: Name,
    /// Set in the lead's own console, where leaving stops the team. It gives the command that starts a lead again.
    pub home: Option<&'a dyn Fn() -> Vec<String>>,
    pub read_only: bool,
    pub verbs: &'a Verbs,
}

pub enum ConsoleEnd {
    Detach,
    StopTeam,
    /// Piped input ended, and then the team settled.
    Settled {
        outcome: Settlement,
        stops_team: bool,
    },
}

struct Console<'a> {
    options: ConsoleOptions<'a>,
    audience: Audience,
    stop: StopSignal,
    view: TeamView,
    follower: Follower,
    screen: Screen,
    editor: Editor,
    /// What the last Tab could not choose among.
    choices: Vec<String>,
    /// Their answers are shown whole.
    mailed: Vec<Name>,
    requests: Requests,
    board: BoardStrip,
    whereabouts: Whereabouts,
    verb: Option<JoinHandle<String>>,
    command: Option<UsersCommand>,
    asks_to_stop: bool,
    has_lead: bool,
    ticks: usize,
}

pub async fn run(team: &Team, options: ConsoleOptions<'_>) -> Result<ConsoleEnd> {
    if terminal::is_interactive() {
        let is_home = options.home.is_some();
        let mut console = Console::new(team, options, true)?;
        let mut terminal = Terminal::open()?;
        if is_home {
            console.screen.print(report::if_news(&console.view, console.screen.look.width()).await);
        }
        let end = console.serve(Input::Keys(&mut terminal)).await;
        if is_home {
            report::mark_seen(team);
        }
        return end;
    }
    Console::new(team, options, false)?.serve(Input::piped()).await
}

pub(super) async fn run_on(
    terminal: &mut Terminal,
    team: &Team,
    options: ConsoleOptions<'_>,
) -> Result<ConsoleEnd> {
    Console::new(team, options, true)?.serve(Input::Keys(terminal)).await
}

impl<'a> Console<'a> {
    fn new(team: &Team, options: ConsoleOptions<'a>, is_live: bool) -> Result<Self> {
        let (view, screen) = (TeamView::watch(team)?, Screen::new(is_live));
        view.also_watch(team.ledger());
        let audience = match (is_live, options.read_only) {
            (false, _) => Audience::Script,
            (true, true) => Audience::Onlooker,
            (true, false) => Audience::Console,
        };
        let (follower, history) = Follower::new(&view, options.name.clone(), audience, screen.look)?;
        let mut console = Self {
            options,
            audience,
            stop: StopSignal::listen()?,
            view,
            follower,
            screen,
            editor: Editor::with_history(team.member_dir(&Name::user()).join("history.jsonl")),
            choices: Vec::new(),
            mailed: Vec::new(),
            requests: Requests::default(),
            board: BoardStrip::default(),
            whereabouts: Whereabouts::default(),
            verb: None,
            command: None,
            asks_to_stop: false,
            has_lead: false,
            ticks: 0,
        };
        // A script wants the answer to its own lines, and nothing from before.
        if is_live || console.options.home.is_none() {
            console.introduce(history);
        }
        Ok(console)
    }

    fn introduce(&mut self, history: Vec<Line<'static>>) {
        let Some(row) = self.row() else { return };
        let status = if self.is_live() { row.in_words().0.to_string() } else { row.status.to_string() };
        let facts = [
            Some(format!("({})", text::one_line(&row.role, 40))).filter(|_| !row.name.is_lead()),
            row.pid.map(|pid| format!("pid {pid}")),
            Some(row.model).filter(|model| !model.is_empty()),
            Some(status),
            row.task.map(|task| format!("task {task}")),
        ];
        let facts = span(format!(" {}", text::join(facts.into_iter().flatten(), " · ")), PLAIN);
        let help = match (self.options.read_only, self.is_lead_console()) {
            (true, _) => "Read-only. Ctrl-D detaches.",
            (_, true) => "Type a goal, or @name and a message. /help lists commands; q stops the team.",
            (_, false) => "What you type goes to it. Esc interrupts it; Ctrl-D detaches.",
        };
        self.screen
            .print([Line::from(vec![style::member(row.name.as_str()), facts]), span(help, DIM).into()]);
        self.screen.print(history);
    }

    fn row(&self) -> Option<Row> {
        self.view.member(&self.follower.name).map(|member| Row::new(&self.view, member))
    }

    fn is_live(&self) -> bool {
        self.audience != Audience::Script
    }

    fn is_lead_console(&self) -> bool {
        self.options.home.is_some() && self.follower.name.is_lead()
    }

    fn working(&self) -> Vec<&Name> {
        self.view.members().filter(|member| member.is_active()).map(MemberView::name).collect()
    }

    fn is_moving(&self) -> bool {
        self.verb.is_some() || self.command.is_some() || self.view.members().any(MemberView::is_active)
    }

    fn note(&mut self, note: impl Into<String>) {
        self.screen.print([span(note, DIM).into()]);
    }

    fn complain(&mut self, problem: impl std::fmt::Display) {
        self.screen.print(format!("{problem:#}").lines().map(|line| span(line, BAD).into()));
    }

    async fn serve(mut self, mut input: Input<'_>) -> Result<ConsoleEnd> {
        let (mut changes, mut has_ended) = (Changes::Everything, false);
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        loop {
            self.view.refresh(&changes)?;
            self.screen.measure();
            self.watch_lead();
            // A read-only attachment with no input is a `tail -f`, and never ends by itself.
            let outcome = if has_ended && self.verb.is_none() && !self.options.read_only {
                self.view.settlement(&Default::default())?
            } else {
                None
            };
            self.take_in(if outcome.is_some() { &Changes::Everything } else { &changes })?;
            let is_behind = input.is_behind();
            if !is_behind {
                self.draw()?;
            }
            if let Some(outcome) = outcome {
                return Ok(ConsoleEnd::Settled { outcome, stops_team: self.asks_to_stop });
            }
            changes = Changes::default();
            let takes_input = !has_ended && (self.is_live() || self.verb.is_none());
            let (is_live, is_moving) = (self.is_live(), self.is_moving());
            let end = tokio::select! {
                () = self.stop.requested() => Some(ConsoleEnd::Detach),
                changed = self.view.changed() => { changes = self.gather(changed).await; None }
                () = self.requests.needs_drawing() => None,
                _ = tick.tick(), if is_live && is_moving => { self.ticks += 1; None }
                output = maybe(self.verb.as_mut()) => {
                    (self.verb, changes) = (None, Changes::Everything);
                    self.requests.end_verb();
                    self.screen.print_painted(&output?);
                    self.whereabouts.forget_look();
                    None
                }
                ending = maybe(self.command.as_mut().map(UsersCommand::ended)) => { self.end_command(ending); None }
                news = self.whereabouts.news() => { self.screen.print(news); None }
                () = self.requests.key_stands(), if !is_behind => {
                    if !input.is_behind() {
                        self.answer_with_key().await;
                    }
                    None
                }
                typed = input.next(), if takes_input => match (typed, &mut input) {
                    (Some(Typed::Key(event)), Input::Keys(terminal)) => self.press(&event, terminal).await?,
                    (Some(Typed::Line(line)), _) => self.obey(&Entered { whole: line, ..Entered::default() }, None).await,
                    _ if is_live => Some(ConsoleEnd::Detach),
                    _ => { has_ended = true; None }
                },
            };
            if let Some(end) = end {
                return Ok(end);
            }
        }
    }

    /// So that a talkative command cannot make us busy too.
    async fn gather(&self, changes: Changes) -> Changes {
        if self.is_live() {
            tokio::time::sleep(FRAME).await;
        }
        changes
    }

    /// A lead that is killed leaves no event behind.
    fn watch_lead(&mut self) {
        let (lead, had_lead) = (&self.view.lead, self.has_lead);
        self.has_lead = lead.process.is_some();
        if had_lead && !self.has_lead && lead.state().process.exit.is_none() {
            let remedy = if self.options.home.is_some() {
                "Your next message starts a new one".into()
            } else {
                format!("`{TEAM_LEAD} up` starts a new one")
            };
            self.complain(format_args!("The lead has died; its teammates work on. {remedy}."));
        }
    }

    fn take_in(&mut self, changes: &Changes) -> Result<()> {
        let (team, look) = (self.view.team.clone(), self.screen.look);
        self.screen.print(self.follower.advance(changes, look)?);
        if self.follower.name.is_lead()
            && !self.options.read_only
            && changes.touches(&team.inbox(&Name::user()))
        {
            let _ = inbox::read_as_user(&team, |message, at| self.show_mail(message, at));
        }
        if self.audience == Audience::Console {
            self.take_in_requests();
            if self.follower.name.is_lead() {
                self.whereabouts.keep_up(&team, self.view.members().any(MemberView::is_active));
            }
        }
        Ok(())
    }

    /// It counts as read when this returns, so it has to be on the screen by then.
    fn show_mail(&mut self, message: &Message, at: u64) -> Result<()> {
        // What the lead says, and what needs a person, is shown as it happens.
        let has_an_event = message.is_leads_answer() || message.is_notice() || message.is_plan_request();
        let is_report = message.kind == MessageKind::Result && !message.is_leads_answer();
        if has_an_event && at >= self.follower.first_new_mail {
            let look = self.screen.look;
            self.screen.print(self.follower.advance(&Changes::Everything, look)?);
        } else if self.is_live() && is_report && !self.mailed.iter().any(|name| name.as_str() == message.from)
        {
            let line = format!("· {} reports: {}", message.from, message.content);
            self.note(text::one_line(&line, self.screen.look.width()));
            self.follower.keep(format!("{} reports", message.from), message.content.clone());
        } else {
            self.screen.print(render::whole_mail(message));
        }
        self.draw()
    }

    fn draw(&mut self) -> Result<()> {
        let live = if self.is_live() { self.footer() } else { Default::default() };
        Ok(self.screen.draw(live)?)
    }
}
