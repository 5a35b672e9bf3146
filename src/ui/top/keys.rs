//! What each key does in `top`. Whatever changes the team is a verb of the command line.

use anyhow::Result;
use ratatui::crossterm::event::{Event, KeyCode};
use ratatui::text::Line;

use super::{Mode, Next, Top};
use crate::config::Boss;
use crate::store::approvals::{Approval, ApprovalKind};
use crate::store::task::TaskId;
use crate::ui::editor::Editor;
use crate::ui::pager::Pager;
use crate::ui::request::Sight;
use crate::ui::style::{Look, NOTICE, span};
use crate::ui::terminal::{self, is_control};
use crate::ui::{listing, request, verbs};

const PLAIN_OUTPUT: Look = Look { has_colour: false, columns: None };

impl Mode {
    fn typing(prompt: String, verb: &[&str], behind: Option<Pager>) -> Self {
        Self::Type { prompt, verb: verbs::words(verb), editor: Editor::default(), behind }
    }

    fn confirming(verb: &str, object: &str) -> Self {
        Self::Confirm { question: format!("{verb} {object}?"), verb: verbs::words(&[verb, object]) }
    }

    /// `None` for a key that does nothing to a task.
    fn for_task(key: KeyCode, id: TaskId) -> Option<Self> {
        let number = id.0.to_string();
        match key {
            KeyCode::Char('x') => {
                Some(Self::typing(format!("reject {id}, because> "), &["task", "reject", &number], None))
            }
            KeyCode::Char('u') => Some(Self::confirming("undo", &number)),
            _ => None,
        }
    }
}

impl Top {
    pub(super) fn press(&mut self, event: &Event) -> Result<Next> {
        let key = match is_control(event, 'c') || is_control(event, 'd') {
            true if matches!(self.mode, Mode::Browse) => return Ok(Next::Quit),
            true => Some(KeyCode::Esc),
            false => terminal::plain_key(event),
        };
        self.mode = match (std::mem::replace(&mut self.mode, Mode::Browse), key) {
            (Mode::Browse, Some(key)) => return self.browse(key),
            (_, Some(KeyCode::Esc)) | (Mode::Read { .. } | Mode::Decide { .. }, Some(KeyCode::Char('q'))) => {
                Mode::Browse
            }
            (Mode::Type { prompt, verb, mut editor, behind }, _) => match editor.handle(event) {
                Some(entered) if verb[0] == "deny" => {
                    let reason = request::reason_in(entered.whole.trim()).unwrap_or(&entered.whole);
                    self.start([verb, verbs::words(&["--", reason])].concat())
                }
                Some(entered) => self.start([verb, vec!["--".into(), entered.whole]].concat()),
                None => Mode::Type { prompt, verb, editor, behind },
            },
            (Mode::Confirm { verb, .. }, Some(KeyCode::Char('y'))) => self.start(verb),
            (Mode::Confirm { .. }, Some(_)) => Mode::Browse,
            (Mode::Decide { request, pager, sight: Sight::Seen }, Some(key)) => {
                self.decide(request, pager, key)
            }
            (Mode::Read { mut pager, task }, Some(key)) => {
                pager.scroll(key);
                task.and_then(|id| Mode::for_task(key, id)).unwrap_or(Mode::Read { pager, task })
            }
            (mode, _) => mode,
        };
        Ok(Next::Stay)
    }

    fn start(&mut self, verb: Vec<String>) -> Mode {
        self.notice = format!("{}…", crate::text::join(verb.iter().take(2), " "));
        let command = verbs::start(&self.view.team, verb, PLAIN_OUTPUT);
        self.commands.spawn(async { command.await.unwrap_or_default() });
        Mode::Browse
    }

    fn decide(&mut self, request: Box<Approval>, mut pager: Pager, key: KeyCode) -> Mode {
        let (id, is_question) = (request.id.0.as_str(), request.kind == ApprovalKind::Question);
        match key {
            KeyCode::Enter | KeyCode::Char('y') if is_question => {
                Mode::typing("answer> ".into(), &["answer", id], Some(pager))
            }
            KeyCode::Char('y') => self.start(verbs::words(&["approve", id])),
            KeyCode::Char('A') if request::always(&request).is_some() => {
                self.start(verbs::words(&["approve", id, "--always"]))
            }
            KeyCode::Char('n') => {
                // The key stays, since it may begin "no need to".
                let (mut editor, verb) = (Editor::default(), verbs::words(&["deny", id]));
                editor.set("n");
                Mode::Type {
                    prompt: "no, with a reason if you like> ".into(),
                    verb,
                    editor,
                    behind: Some(pager),
                }
            }
            _ => {
                pager.scroll(key);
                Mode::Decide { request, pager, sight: Sight::Seen }
            }
        }
    }

    fn browse(&mut self, key: KeyCode) -> Result<Next> {
        let name = self.follower.name.to_string();
        self.notice.clear();
        match (key, self.selected_task) {
            (KeyCode::Char('q'), _) => return Ok(Next::Quit),
            (KeyCode::Up, _) => self.step(-1)?,
            (KeyCode::Down, _) => self.step(1)?,
            (KeyCode::PageUp, _) => self.step(-10)?,
            (KeyCode::PageDown, _) => self.step(10)?,
            (KeyCode::Home, _) => self.step(isize::MIN)?,
            (KeyCode::End, _) => self.step(isize::MAX)?,
            (KeyCode::Char('a'), _) => self.open_needs(),
            (KeyCode::Tab | KeyCode::BackTab | KeyCode::Esc, Some(_)) => self.selected_task = None,
            (KeyCode::Tab | KeyCode::BackTab, None) => {
                self.selected_task = listing::board_order(&self.view.board).first().copied();
            }
            (KeyCode::Enter | KeyCode::Char('d'), Some(id)) => {
                self.notice = format!("diff {}…", id.0);
                let verb = verbs::words(&["diff", &id.0.to_string()]);
                self.diff = Some((id, verbs::start(&self.view.team, verb, PLAIN_OUTPUT)));
            }
            (_, Some(id)) => self.mode = Mode::for_task(key, id).unwrap_or(Mode::Browse),
            (KeyCode::Enter, _) => return Ok(Next::Attach),
            (KeyCode::Char('m'), _) => {
                self.mode = Mode::typing(format!("to {name}> "), &["send", &name], None)
            }
            (KeyCode::Char('s'), _) => self.mode = Mode::confirming("stop", &name),
            (KeyCode::Char('k'), _) => self.mode = Mode::confirming("kill", &name),
            (KeyCode::Char('r'), _) => self.mode = Mode::confirming("restart", &name),
            _ => {}
        }
        Ok(Next::Stay)
    }

    fn step(&mut self, rows: isize) -> Result<()> {
        if let Some(selected) = self.selected_task {
            let order = listing::board_order(&self.view.board);
            let index = order.iter().position(|id| *id == selected).unwrap_or(0).saturating_add_signed(rows);
            self.selected_task = order.get(index).or(order.last()).copied();
            return Ok(());
        }
        let index = self.selected_member().saturating_add_signed(rows);
        match self.view.members().take(index + 1).last().map(|member| member.name().clone()) {
            Some(name) if name != self.follower.name => self.follow(name),
            _ => Ok(()),
        }
    }

    /// A request, the selected member's first, or else the list of the rest.
    fn open_needs(&mut self) {
        let open = self.view.approvals.state().open_for(Boss::User);
        if let Some(request) = open.min_by_key(|request| request.member != self.follower.name) {
            let body = request::body(request, self.view.team.root(), Look::of(std::io::stdout()));
            let pager = Pager::new(request::heading(request), body);
            self.mode = Mode::Decide { request: Box::new(request.clone()), pager, sight: Sight::NotDrawn };
        } else if self.needs.is_empty() {
            self.notice = "Nothing needs you.".into();
        } else {
            let lines = self.needs.iter().flat_map(|need| need.lines().chain([""]));
            let lines = lines.map(|line| Line::raw(line.to_owned())).collect();
            self.mode =
                Mode::Read { pager: Pager::new(span("What needs you", NOTICE).into(), lines), task: None };
        }
    }
}
