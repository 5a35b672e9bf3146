//! Drawing `top`.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use super::{Mode, Top};
use crate::store::task::{Task, TaskId};
use crate::text;
use crate::ui::listing::{self, Row, or_dash};
use crate::ui::pager;
use crate::ui::style::{self, BOLD, DIM, NOTICE, PLAIN, span};

/// From this width on, the board and the member's pane are side by side.
const WIDE: usize = 110;
const NEED_ROWS: usize = 3;
/// The members' columns, each with the least width of a terminal that has it.
const COLUMNS: [(&str, usize); 11] = [
    ("", 0),
    ("NAME", 0),
    ("STATUS", 0),
    ("TASK", 0),
    ("MODEL", 70),
    ("COST", 60),
    ("MAIL", 100),
    ("CTX", 100),
    ("MEM", 120),
    ("RST", 120),
    ("ACTIVITY", 0),
];

impl Top {
    pub(super) fn pane_columns(&self, columns: usize) -> usize {
        let is_beside_board = columns >= WIDE && self.view.board.summaries().next().is_some();
        if is_beside_board { columns / 2 } else { columns }
    }

    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let footer = self.footer(frame.area().width.into());
        let [title, body, bottom] =
            Layout::vertical([rows(1), Constraint::Fill(1), rows(footer.rows.len())]).areas(frame.area());
        frame.render_widget(self.title(), title);
        frame.render_widget(Paragraph::new(footer.rows), bottom);
        if matches!(self.mode, Mode::Type { .. }) {
            frame.set_cursor_position((footer.cursor.1 as u16, bottom.y + footer.cursor.0 as u16));
        }
        match &mut self.mode {
            Mode::Decide { pager, .. }
            | Mode::Read { pager, .. }
            | Mode::Type { behind: Some(pager), .. } => {
                pager.draw(frame, body);
            }
            _ => self.draw_team(frame, body),
        }
        pager::apply_no_colour(frame, self.look);
    }

    fn draw_team(&mut self, frame: &mut Frame, area: Rect) {
        let need = |need: &String| {
            span(format!("! {}", text::one_line(need, usize::from(area.width).saturating_sub(2))), NOTICE)
        };
        let needs = Vec::from_iter(self.needs.iter().take(NEED_ROWS).map(need).map(Line::from));
        let members = (self.view.teammates.len() + 2).min(usize::from(area.height) * 2 / 5);
        let [top, members, panes] =
            Layout::vertical([rows(needs.len()), rows(members), Constraint::Fill(1)]).areas(area);
        frame.render_widget(Paragraph::new(needs), top);
        frame.render_widget(Paragraph::new(self.members(members)), members);
        let order = listing::board_order(&self.view.board);
        let [board, live] = if order.is_empty() {
            [Rect::default(), panes]
        } else if usize::from(area.width) >= WIDE {
            Layout::horizontal([Constraint::Fill(1), Constraint::Length(area.width / 2)])
                .spacing(2)
                .areas(panes)
        } else {
            let most = usize::from(panes.height) * if self.selected_task.is_some() { 3 } else { 2 } / 4;
            Layout::vertical([rows((order.len() + 1).min(most)), Constraint::Fill(1)]).areas(panes)
        };
        frame.render_widget(Paragraph::new(self.board(&order, board)), board);
        frame.render_widget(Paragraph::new(self.live(live)), live);
    }

    fn title(&self) -> Line<'static> {
        let view = &self.view;
        let working = view.members().filter(|member| member.is_active()).count();
        let facts = format!(
            " · {working} of {} working · {} spent · ",
            view.teammates.len() + 1,
            view.ledger.state().spent.price()
        );
        let needs = match self.needs.len() {
            0 => span("nothing needs you", DIM),
            count => span(format!("{} (a)", listing::need_you(count)), NOTICE.bold()),
        };
        let landing = listing::landing_queue(&self.queue).map(|order| format!(" · landing {order}"));
        Line::from(vec![
            span(format!("team {}", text::one_line(&view.roster.team_name, 20)), BOLD),
            span(facts, PLAIN),
            needs,
            span(landing.unwrap_or_default(), DIM),
        ])
    }

    fn task(&mut self, id: TaskId) -> Option<&Task> {
        if !self.tasks.contains_key(&id) {
            self.tasks.insert(id, Task::read(&self.view.team, id).ok()?);
        }
        self.tasks.get(&id)
    }

    fn members(&mut self, area: Rect) -> Vec<Line<'static>> {
        let shown = around(self.selected_member(), self.view.teammates.len() + 1, area);
        let members = self.view.members().skip(shown.start).take(shown.len());
        let members =
            Vec::from_iter(members.map(|member| Row::new(&self.view, member).in_queue(&self.queue)));
        let mut table = vec![listing::header(&COLUMNS.map(|(title, _)| title))];
        for row in members {
            let task = row.task.map(|id| format!("{id} {}", self.task(id).map_or("", |task| &task.subject)));
            let conversation = self.view.member(&row.name).map(|member| &member.state().conversation);
            let context =
                conversation.and_then(|it| (it.head.as_ref()?.size_tokens() * 100).checked_div(it.window));
            let memory = row.pid.and_then(|pid| pid.memory_bytes());
            let model = row
                .model
                .split_once(':')
                .filter(|(provider, _)| *provider != "acp")
                .map_or(&*row.model, |(_, id)| id);
            let (status, reason) = row.in_words();
            table.push(vec![
                match self.selected_task {
                    _ if row.name != self.follower.name => span("", PLAIN),
                    Some(_) => span("·", DIM),
                    None => span("›", BOLD),
                },
                style::member(row.name.as_str()),
                status,
                or_dash(task),
                or_dash(text::unless_blank(model.strip_prefix("claude-").unwrap_or(model).to_owned())),
                or_dash(self.spending.members.get(&row.name).map(|cost| cost.price())),
                or_dash(self.unread.get(&row.name).filter(|unread| **unread > 0)),
                or_dash(context.map(|percent| format!("{percent}%"))),
                or_dash(memory.map(|bytes| format!("{:.1}M", bytes as f64 / f64::from(1 << 20)))),
                or_dash(Some(row.restarts).filter(|restarts| *restarts > 0)),
                span(reason, DIM),
            ]);
        }
        for row in &mut table {
            let mut columns = COLUMNS.iter();
            row.retain(|_| columns.next().is_some_and(|(_, least)| usize::from(area.width) >= *least));
        }
        style::table(&table, Some(area.width.into()))
    }

    fn board(&mut self, order: &[TaskId], area: Rect) -> Vec<Line<'static>> {
        let selected = order.iter().position(|id| Some(*id) == self.selected_task).unwrap_or(0);
        let shown = &order[around(selected, order.len(), area)];
        let tasks = Vec::from_iter(shown.iter().filter_map(|id| self.task(*id).cloned()));
        let (board, columns) = (&self.view.board, usize::from(area.width));
        let mut lines = listing::board(&tasks, board, Some(columns.saturating_sub(2)));
        for (line, task) in lines.iter_mut().zip(&tasks) {
            line.spans.insert(0, span(if Some(task.id) == self.selected_task { "› " } else { "  " }, BOLD));
        }
        lines.insert(
            0,
            style::rule(span(format!("Tasks: {}", listing::progress(board)), BOLD).into(), columns),
        );
        lines
    }

    fn live(&self, area: Rect) -> Vec<Line<'static>> {
        let (columns, height) = (usize::from(area.width), usize::from(area.height).saturating_sub(1));
        let recent = &self.pane[self.pane.len().saturating_sub(height)..];
        let lines = [recent, &self.follower.arriving.rows(self.look, height)].concat();
        let title = style::rule(style::member(self.follower.name.as_str()).into(), columns);
        [vec![title], style::last_rows(&lines, columns, height)].concat()
    }
}

fn rows(count: usize) -> Constraint {
    Constraint::Length(count as u16)
}

/// Which of `count` rows fit below a heading, with the selected one among them.
fn around(selected: usize, count: usize, area: Rect) -> std::ops::Range<usize> {
    let visible = usize::from(area.height).saturating_sub(1).max(1).min(count);
    let first = selected.saturating_sub(visible / 2).min(count - visible);
    first..first + visible
}
