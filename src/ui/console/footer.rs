//! The rows at the bottom: what is arriving or asked, the input, the status and the board.

use ratatui::text::Line;

use super::Console;
use crate::config::Boss;
use crate::store::approvals::ApprovalKind;
use crate::store::task::Task;
use crate::team::status::MemberStatus;
use crate::team::view::TeamView;
use crate::text;
use crate::ui::listing::{self, Row};
use crate::ui::screen::Live;
use crate::ui::style::{self, BOLD, DIM, NOTICE, span};

const SPINNER: [char; 4] = ['◐', '◓', '◑', '◒'];
const CHOICE_ROWS: usize = 3;

/// The first tasks of the board, as they were last laid out.
#[derive(Default)]
pub struct BoardStrip {
    /// The board's revision, the columns and the number of tasks.
    made_for: Option<(u64, usize, usize)>,
    rows: Vec<Line<'static>>,
}

impl BoardStrip {
    fn rows(&mut self, view: &TeamView, columns: usize, most: usize) -> Vec<Line<'static>> {
        let board = &view.board;
        let wanted = Some((board.revision(), columns, most));
        if self.made_for != wanted {
            self.made_for = wanted;
            self.rows.clear();
            if board.summaries().any(|(_, task)| task.status.is_open()) {
                let first = listing::board_order(board).into_iter().take(most);
                let tasks = Vec::from_iter(first.filter_map(|id| Task::read(&view.team, id).ok()));
                let title = span(format!("Tasks: {}", listing::progress(board)), DIM);
                self.rows.push(style::rule(title.into(), columns));
                self.rows.extend(listing::board(&tasks, board, Some(columns)));
            }
        }
        self.rows.clone()
    }
}

impl Console<'_> {
    pub(super) fn prompt(&self) -> Line<'static> {
        match self.requests.shown() {
            _ if self.asks_to_stop => span("Stop the team? [y/N] ", NOTICE).into(),
            Some(request) if request.kind == ApprovalKind::Question => {
                span(format!("answer {}> ", request.member), NOTICE).into()
            }
            _ => Line::from(vec![style::member(self.follower.name.as_str()), span("> ", BOLD)]),
        }
    }

    pub(super) fn footer(&mut self) -> Live {
        let (look, height) = (self.screen.look, self.screen.height);
        let columns = look.width() - 1;
        let input = self.editor.view(self.prompt(), columns, (height / 3).max(1));
        let mut below = vec![self.status(columns)];
        let card = self.requests.card(&self.view, look, height.saturating_sub(input.rows.len() + 5));
        if !self.choices.is_empty() {
            below.extend(self.choice_rows(columns));
        } else if card.is_none() && self.follower.name.is_lead() && !self.view.is_quiet() {
            below.extend(self.board.rows(&self.view, columns, (height / 6).min(8)));
        }
        let above = match (card, &self.command) {
            (Some(card), _) => card,
            (_, Some(command)) => command.rows(columns),
            _ => self.follower.arriving.rows(look, height / 3),
        };
        let cursor = (above.len() + input.cursor.0, input.cursor.1);
        Live { rows: [above, input.rows, below].concat(), cursor }
    }

    fn choice_rows(&self, columns: usize) -> Vec<Line<'static>> {
        let first = text::join(self.choices.iter().take(columns), "  ");
        let mut rows = style::wrap(&span(first, DIM).into(), columns);
        if rows.len() > CHOICE_ROWS {
            rows.truncate(CHOICE_ROWS);
            rows.push(span(format!("… {} in all", self.choices.len()), DIM).into());
        }
        rows
    }

    fn status(&self, columns: usize) -> Line<'static> {
        let waiting = self.view.approvals.state().open_for(Boss::User).count();
        let mut team = format!(" · {} spent", self.view.ledger.state().spent.price());
        if !self.view.teammates.is_empty() && columns >= 60 {
            team += &format!(" · {} of {} working", self.working().len(), self.view.teammates.len() + 1);
        }
        let mut end = vec![span(team, DIM)];
        end.extend(self.view.is_paused.then(|| span(" · paused until /resume", NOTICE)));
        if waiting > usize::from(self.requests.shown().is_some()) {
            let key = if self.options.read_only || self.requests.shown().is_some() { "" } else { " (Tab)" };
            end.push(span(format!(" · {}{key}", listing::need_you(waiting)), NOTICE));
        }
        let spinner = if self.is_moving() { SPINNER[self.ticks % SPINNER.len()] } else { ' ' };
        let mut status = Line::from(span(format!("{spinner} "), DIM));
        if let Some(row) = self.row() {
            status.push_span(row.in_words().0);
            let room = columns.saturating_sub(status.width() + Line::from(end.clone()).width() + 2);
            let reason = text::unless_blank(self.reason(&row)).filter(|_| room >= 8);
            status.extend(reason.map(|reason| span(format!(": {}", text::one_line(&reason, room)), DIM)));
        }
        status.extend(end);
        status
    }

    /// The journal knows only that a model or a tool was called. What is arriving knows more.
    fn reason(&self, row: &Row) -> String {
        let member = self.view.member(&row.name).filter(|_| row.status == MemberStatus::Working);
        let Some(state) = member.map(|member| member.state()) else { return row.in_words().1.to_owned() };
        let tool = state.conversation.calls.as_ref().and_then(|calls| calls.running.as_deref());
        let activity = self.follower.arriving.activity().or(tool).unwrap_or("awaiting the model");
        format!("{activity} for {}", text::span(state.since.elapsed()))
    }
}
