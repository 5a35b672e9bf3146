//! Drawing `top`.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Color;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph};

use super::{Mode, Top};
use crate::config::Boss;
use crate::store::approvals::ApprovalKind;
use crate::store::journal::Waiting;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::team::view::MemberView;
use crate::text;
use crate::ui::listing::{self, Row, or_dash};
use crate::ui::style::{self, BOLD, DIM, NOTICE, PLAIN, span};

const KEYS: &str = "↑↓ select  enter attach  m message  s stop  k kill  r restart  a approve  q quit";

impl Top {
    pub fn draw(&mut self, frame: &mut Frame) {
        let area = frame.area();
        let members = (self.view.teammates.len() + 2).min(usize::from(area.height) * 9 / 20) as u16;
        let one = Constraint::Length(1);
        let notice = Constraint::Length(u16::from(!self.notice.is_empty()));
        let [title, members, panes, notice, footer] =
            Layout::vertical([one, Constraint::Length(members), Constraint::Fill(1), notice, one])
                .areas(area);
        frame.render_widget(span(text::one_line(&self.notice, area.width.into()), NOTICE), notice);
        frame.render_widget(self.title(), title);
        frame.render_widget(Paragraph::new(self.members(members)), members);
        if let Mode::Approve { request, scroll } | Mode::Answer { request, scroll, .. } = &self.mode {
            let lines =
                request.detail.lines().flat_map(|line| style::wrap(&Line::raw(line), panes.width.into()));
            let title = vec![
                style::member(request.member.as_str()),
                span(
                    match request.kind {
                        ApprovalKind::Question => " asks you".into(),
                        kind => format!(" asks you to approve this {kind}"),
                    },
                    NOTICE,
                ),
            ];
            frame.render_widget(
                Paragraph::new(lines.collect::<Vec<_>>()).scroll((*scroll, 0)).block(pane(title)),
                panes,
            );
        } else if self.view.board.summaries().next().is_none() {
            self.draw_live(frame, panes);
        } else {
            let [board, live] =
                Layout::horizontal([Constraint::Percentage(48), Constraint::Fill(1)]).spacing(2).areas(panes);
            self.draw_board(frame, board);
            self.draw_live(frame, live);
        }
        self.draw_footer(frame, footer);
        if !self.look.has_colour {
            for cell in &mut frame.buffer_mut().content {
                cell.fg = Color::Reset;
            }
        }
    }

    fn title(&self) -> Line<'static> {
        let view = &self.view;
        let working = view.members().filter(|member| member.is_active()).count();
        let is_stuck = |member: &&MemberView| {
            member.state().protocol.halt.is_some()
                || matches!(member.state().protocol.waiting, Some(Waiting::Budget { .. }))
        };
        let needs =
            view.approvals.state().open_for(Boss::User).count() + view.members().filter(is_stuck).count();
        let facts = format!(
            " · {working} of {} working · {} spent · ",
            view.teammates.len() + 1,
            view.ledger.state().spent.price()
        );
        let needs = if needs == 0 {
            span("nothing needs you", DIM)
        } else {
            span(format!("{needs} need{} you", if needs == 1 { "s" } else { "" }), NOTICE.bold())
        };
        Line::from(vec![
            span(format!("team {}", text::one_line(&view.roster.team_name, 20)), BOLD),
            span(facts, PLAIN),
            needs,
            span(
                listing::landing_queue(&self.queue)
                    .map(|order| format!(" · landing {order}"))
                    .unwrap_or_default(),
                DIM,
            ),
        ])
    }

    fn members(&self, area: Rect) -> Vec<Line<'static>> {
        let visible = usize::from(area.height).saturating_sub(1).max(1);
        let selected = self.selected();
        let first =
            selected.saturating_sub(visible / 2).min((self.view.teammates.len() + 1).saturating_sub(visible));
        let cells = |member: &MemberView| {
            let row = Row::new(&self.view, member).in_queue(&self.queue);
            let state = member.state();
            let context = state
                .conversation
                .head
                .as_ref()
                .and_then(|context| (context.size_tokens() * 100).checked_div(state.conversation.window));
            let memory = row.pid.and_then(|pid| pid.memory_bytes());
            vec![
                span(if row.name == self.follower.name { "›" } else { "" }, BOLD),
                style::member(row.name.as_str()),
                style::status(row.status),
                or_dash(row.task),
                or_dash(self.unread.get(&row.name).filter(|unread| **unread > 0)),
                or_dash(context.map(|percent| format!("{percent}%"))),
                or_dash(self.spending.members.get(&row.name).map(|cost| cost.price())),
                or_dash(memory.map(|bytes| format!("{:.1}M", bytes as f64 / f64::from(1 << 20)))),
                or_dash(Some(row.restarts).filter(|restarts| *restarts > 0)),
                span(row.reason, DIM),
            ]
        };
        let titles =
            listing::header(&["", "NAME", "STATUS", "TASK", "MAIL", "CTX", "COST", "MEM", "RST", "ACTIVITY"]);
        let mut rows: Vec<_> =
            [titles].into_iter().chain(self.view.members().skip(first).take(visible).map(cells)).collect();
        // In a narrow terminal the figures go, from the right, so that names and activity stay.
        let dropped = (80usize.saturating_sub(area.width.into()).div_ceil(7)).min(5);
        for row in &mut rows {
            row.drain(9 - dropped..9);
        }
        style::table(&rows, Some(area.width.into()))
    }

    /// What is under way or wrong comes first, then what is to come, then the latest that is done.
    fn draw_board(&mut self, frame: &mut Frame, area: Rect) {
        let (team, board) = (&self.view.team, &self.view.board);
        let rank = |id: TaskId, status| match status {
            TaskStatus::InProgress | TaskStatus::Failed => (0, i64::from(id.0)),
            TaskStatus::Pending => (1, i64::from(id.0)),
            TaskStatus::Completed | TaskStatus::Cancelled => (2, -i64::from(id.0)),
        };
        let mut order: Vec<_> =
            board.summaries().map(|(id, summary)| (rank(id, summary.status), id)).collect();
        order.sort_unstable();
        let mut tasks = Vec::new();
        for (_, id) in order.iter().take(area.height.into()) {
            let task = self.tasks.get(id).cloned().or_else(|| Task::read(team, *id).ok());
            if let Some(task) = task {
                self.tasks.insert(*id, task.clone());
                tasks.push(task);
            }
        }
        let done = board.summaries().filter(|(_, summary)| summary.status == TaskStatus::Completed).count();
        let title = vec![span(format!("Tasks: {done} of {} done", order.len()), BOLD)];
        frame.render_widget(
            Paragraph::new(listing::board(&tasks, board, Some(area.width.into()))).block(pane(title)),
            area,
        );
    }

    fn draw_live(&self, frame: &mut Frame, area: Rect) {
        let partial = self.follower.partial(self.look);
        let height = usize::from(area.height).saturating_sub(1);
        let recent = &self.pane[self.pane.len().saturating_sub(height)..];
        let mut rows: Vec<_> =
            recent.iter().chain(&partial).flat_map(|line| style::wrap(line, area.width.into())).collect();
        rows.drain(..rows.len().saturating_sub(height));
        frame.render_widget(
            Paragraph::new(rows).block(pane(vec![style::member(self.follower.name.as_str())])),
            area,
        );
    }

    fn draw_footer(&self, frame: &mut Frame, area: Rect) {
        let name = &self.follower.name;
        let line = match &self.mode {
            Mode::Browse => span(KEYS, DIM),
            Mode::Confirm(verb) => span(format!("{} {name}? [y/N]", verb.name()), NOTICE),
            Mode::Approve { request, .. } if request.kind == ApprovalKind::Question => {
                span("enter answer  n decline  ↑↓ scroll  esc decide later", NOTICE)
            }
            Mode::Answer { editor, .. } => {
                let (typed, cursor) = editor.view(usize::from(area.width).saturating_sub(8).max(2));
                frame.set_cursor_position((area.x + (8 + cursor) as u16, area.y));
                span(format!("answer> {typed}"), PLAIN)
            }
            Mode::Approve { request, .. }
                if request.kind == ApprovalKind::Tool && !request.grants.is_empty() =>
            {
                span(
                    format!(
                        "y approve  n deny  esc later  A always allow {}",
                        text::join(&request.grants, ", ")
                    ),
                    NOTICE,
                )
            }
            Mode::Approve { .. } => span("y approve  n deny  ↑↓ scroll  esc decide later", NOTICE),
            Mode::Message(editor) => {
                let prompt = format!("to {name}> ");
                let (typed, cursor) =
                    editor.view(usize::from(area.width).saturating_sub(prompt.len()).max(2));
                frame.set_cursor_position((area.x + (prompt.len() + cursor) as u16, area.y));
                span(prompt + &typed, PLAIN)
            }
        };
        frame.render_widget(line, area);
    }
}

fn pane(title: Vec<Span<'static>>) -> Block<'static> {
    let title: Line = [span("─ ", DIM)]
        .into_iter()
        .chain(title)
        .chain([span(" ", PLAIN)])
        .map(|part| Span { style: PLAIN.not_dim().patch(part.style), ..part })
        .collect();
    Block::new().borders(Borders::TOP).border_style(DIM).title(title)
}
