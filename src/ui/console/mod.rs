//! The console: follows one member, and sends it what is typed. It owns nothing, so any number
//! can be open, and closing one changes nothing.

mod commands;
mod input;

use std::time::Duration;

use anyhow::Result;
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::text::Line;
use tokio::task::JoinHandle;

use crate::config::{Boss, Name, TEAM_LEAD};
use crate::os::maybe;
use crate::os::signal::StopSignal;
use crate::os::watch::Changes;
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::{Team, inbox};
use crate::team::settle::Settlement;
use crate::team::view::{MemberView, TeamView};
use crate::text;
use crate::ui::console::input::{Input, Typed};
use crate::ui::editor::Editor;
use crate::ui::follow::Follower;
use crate::ui::listing::Row;
use crate::ui::screen::{Live, Screen};
use crate::ui::style::{BOLD, DIM, NOTICE, PLAIN, span};
use crate::ui::terminal::Terminal;
use crate::ui::{Verbs, render, report, style, terminal};

const SPINNER: [char; 4] = ['◐', '◓', '◑', '◒'];
const TICK: Duration = Duration::from_millis(250);
const MAX_PARTIAL_ROWS: usize = 6;

pub struct ConsoleOptions<'a> {
    pub name: Name,
    /// Set in the lead's own console, where leaving stops the team: the command that starts a lead again.
    pub home: Option<Vec<String>>,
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
    view: TeamView,
    follower: Follower,
    screen: Screen,
    editor: Editor,
    verb: Option<JoinHandle<String>>,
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
        let (follower, history) = Follower::new(team, options.name.clone(), screen.look)?;
        let editor = Editor::with_history(team.member_dir(&Name::user()).join("history.jsonl"));
        let mut console = Self {
            options,
            view,
            follower,
            screen,
            editor,
            verb: None,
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
        let facts = [
            Some(format!("({})", text::one_line(&row.role, 40))).filter(|_| !row.name.is_lead()),
            row.pid.map(|pid| format!("pid {pid}")),
            Some(row.model).filter(|model| !model.is_empty()),
            Some(row.status.to_string()),
            row.task.map(|task| format!("task {task}")),
        ];
        let facts = span(format!(" {}", text::join(facts.into_iter().flatten(), " · ")), PLAIN);
        let help = match (self.options.read_only, self.is_leads()) {
            (true, _) => "Read-only. Ctrl-D detaches.",
            (_, true) => "Type a goal, or @name and a message. /help lists commands; q stops the team.",
            (_, false) => "What you type goes to it. Ctrl-C interrupts it; Ctrl-D detaches.",
        };
        self.screen.print(
            [Line::from(vec![style::member(row.name.as_str()), facts]), span(help, DIM).into()]
                .into_iter()
                .chain(history),
        );
    }

    fn row(&self) -> Option<Row> {
        self.view.member(&self.follower.name).map(|member| Row::new(&self.view, member))
    }

    fn is_leads(&self) -> bool {
        self.options.home.is_some() && self.follower.name.is_lead()
    }

    fn working(&self) -> Vec<&Name> {
        self.view.members().filter(|member| member.is_active()).map(MemberView::name).collect()
    }

    async fn serve(mut self, mut input: Input<'_>) -> Result<ConsoleEnd> {
        let (stop, mut changes, mut has_ended) = (StopSignal::listen()?, Changes::Everything, false);
        loop {
            self.view.refresh(&changes)?;
            self.watch_lead();
            // A read-only attachment with no input is a `tail -f`, and never ends by itself.
            let outcome = if has_ended && self.verb.is_none() && !self.options.read_only {
                self.view.settlement(&Default::default())?
            } else {
                None
            };
            self.show(if outcome.is_some() { &Changes::Everything } else { &changes })?;
            if let Some(outcome) = outcome {
                return Ok(ConsoleEnd::Settled { outcome, stops_team: self.asks_to_stop });
            }
            changes = Changes::default();
            let is_live = matches!(input, Input::Keys(_));
            let is_moving = self.verb.is_some() || self.view.members().any(MemberView::is_active);
            let takes_input = !has_ended && (is_live || self.verb.is_none());
            let end = tokio::select! {
                () = stop.requested() => Some(ConsoleEnd::Detach),
                changed = self.view.changed() => { changes = changed; None }
                () = tokio::time::sleep(TICK), if is_live && is_moving => { self.ticks += 1; None }
                output = maybe(self.verb.as_mut()) => {
                    self.verb = None;
                    self.screen.print_painted(&output?);
                    None
                }
                typed = input.next(), if takes_input => match typed {
                    Some(Typed::Key(event)) => self.press(&event).await,
                    Some(Typed::Line(line)) => self.obey(&line).await,
                    None if is_live => Some(ConsoleEnd::Detach),
                    None => { has_ended = true; None }
                },
            };
            if let Some(end) = end {
                return Ok(end);
            }
        }
    }

    /// A lead that is killed leaves no event behind.
    fn watch_lead(&mut self) {
        let lead = &self.view.lead;
        if std::mem::replace(&mut self.has_lead, lead.process.is_some())
            && !self.has_lead
            && lead.state().process.exit.is_none()
        {
            let remedy = if self.options.home.is_some() {
                "Your next message starts a new one".into()
            } else {
                format!("`{TEAM_LEAD} up` starts a new one")
            };
            self.screen.print([span(
                format!("The lead has died; its teammates work on. {remedy}."),
                style::BAD,
            )
            .into()]);
        }
    }

    fn show(&mut self, changes: &Changes) -> Result<()> {
        let (team, look) = (self.view.team.clone(), self.screen.look);
        self.screen.print(self.follower.advance(changes, look)?);
        if self.follower.name.is_lead()
            && !self.options.read_only
            && changes.touches(&team.inbox(&Name::user()))
        {
            let _ = inbox::read_as_user(&team, |message, at| self.show_mail(message, at));
        }
        let live = self.live();
        Ok(self.screen.draw(&live)?)
    }

    /// It counts as read when this returns, so it has to be on the screen by then.
    fn show_mail(&mut self, message: &Message, at: u64) -> Result<()> {
        // What the lead says, and what needs a person, is shown as it happens.
        let has_an_event = message.is_leads_answer() || message.is_notice() || message.is_plan_request();
        if has_an_event && at >= self.follower.first_new_mail {
            let look = self.screen.look;
            self.screen.print(self.follower.advance(&Changes::Everything, look)?);
        } else {
            self.screen.print(render::whole_mail(message));
        }
        let live = self.live();
        Ok(self.screen.draw(&live)?)
    }

    fn prompt(&self) -> Line<'static> {
        if self.asks_to_stop {
            return span("Stop the team? [y/N] ", NOTICE).into();
        }
        Line::from(vec![style::member(self.follower.name.as_str()), span("> ", BOLD)])
    }

    fn live(&self) -> Live {
        let look = self.screen.look;
        let mut above =
            self.follower.partial(look).map(|line| style::wrap(&line, look.width() - 1)).unwrap_or_default();
        above.drain(..above.len().saturating_sub(MAX_PARTIAL_ROWS));
        let mut input = self.prompt();
        let (typed, cursor) = self.editor.view(look.width().saturating_sub(input.width() + 1).max(2));
        let cursor = input.width() + cursor;
        input.push_span(span(typed, PLAIN));

        let (working, account) = (self.working().len(), self.view.ledger.state());
        let needs = self.view.approvals.state().open_for(Boss::User).count();
        let mut status = Line::from(span(
            if working > 0 || self.verb.is_some() {
                format!("{} ", SPINNER[self.ticks % SPINNER.len()])
            } else {
                "  ".into()
            },
            DIM,
        ));
        let mut team = format!(" · {} spent", account.spent.price());
        if !self.view.teammates.is_empty() && needs == 0 && look.width() >= 60 {
            team += &format!(" · {working} of {} working", self.view.teammates.len() + 1);
        }
        if let Some(row) = self.row() {
            let room =
                look.width().saturating_sub(team.chars().count() + if needs > 0 { 30 } else { 13 }).max(10);
            status.extend([
                style::status(row.status),
                span(
                    if row.reason.is_empty() {
                        row.reason
                    } else {
                        format!(": {}", text::one_line(&row.reason, room))
                    },
                    DIM,
                ),
            ]);
        }
        status.push_span(span(team, DIM));
        status.extend((needs > 0).then(|| span(format!(" · {needs} for /approve"), NOTICE)));
        Live { above, input, cursor, status }
    }

    async fn press(&mut self, event: &Event) -> Option<ConsoleEnd> {
        let control =
            |letter| *event == Event::Key(KeyEvent::new(KeyCode::Char(letter), KeyModifiers::CONTROL));
        match event {
            Event::Resize(..) => self.screen.resize(),
            _ if control('c') && self.options.read_only => return Some(ConsoleEnd::Detach),
            _ if control('c')
                && !self.asks_to_stop
                && self
                    .view
                    .member(&self.follower.name)
                    .is_some_and(|member| member.is_running() && member.state().is_working()) =>
            {
                self.send(&self.follower.name.clone(), MessageKind::Interrupt, "");
            }
            _ if control('c') => {
                self.asks_to_stop = false;
                self.editor.clear();
            }
            _ if control('d') && self.editor.is_empty() => return self.leave(),
            _ if control('l') => self.screen.clear(),
            Event::Key(KeyEvent { code: KeyCode::Tab, .. }) => self.complete(),
            _ => {
                let line = self.editor.handle(event)?;
                let mut lines = line.lines().map(|line| Line::from(span(line, BOLD)));
                self.screen.print(
                    [self.prompt().into_iter().chain(lines.next().unwrap_or_default()).collect()]
                        .into_iter()
                        .chain(lines.take(200)),
                );
                self.follower.echoed.push(line.trim().to_owned());
                return self.obey(&line).await;
            }
        }
        None
    }
}
