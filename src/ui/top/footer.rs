//! The last rows of `top`: what a command said, and the keys or the input.

use super::{Mode, Top};
use crate::store::approvals::ApprovalKind;
use crate::ui::pager::PAGER_KEYS;
use crate::ui::request;
use crate::ui::screen::Live;
use crate::ui::style::{self, DIM, NOTICE, span};

const MEMBER_KEYS: &str = "↑↓ select  tab tasks  enter attach  m message  s stop  k kill  r restart  q quit";
const TASK_KEYS: &str = "↑↓ select  tab members  enter diff  x reject  u undo  q quit";
const NOTICE_ROWS: usize = 6;
const INPUT_ROWS: usize = 4;

impl Top {
    pub(super) fn footer(&mut self, columns: usize) -> Live {
        let notice = self.notice.lines().filter(|line| !line.trim().is_empty());
        let notice = notice.flat_map(|line| style::wrap(&span(line, NOTICE).into(), columns));
        let mut rows = Vec::from_iter(notice.take(NOTICE_ROWS));
        if let Mode::Decide { sight, .. } = &mut self.mode {
            sight.draw();
        }
        let keys = match &mut self.mode {
            Mode::Type { prompt, editor, .. } => {
                let input = editor.view(span(prompt.clone(), NOTICE).into(), columns.max(20) - 1, INPUT_ROWS);
                let cursor = (rows.len() + input.cursor.0, input.cursor.1);
                return Live { rows: [rows, input.rows].concat(), cursor };
            }
            Mode::Browse if self.selected_task.is_some() => span(TASK_KEYS, DIM),
            Mode::Browse => span(MEMBER_KEYS, DIM),
            Mode::Confirm { question, .. } => span(format!("{question} [y/N]"), NOTICE),
            Mode::Read { task: Some(_), .. } => span(format!("{PAGER_KEYS}  x reject  u undo  q back"), DIM),
            Mode::Read { task: None, .. } => span(format!("{PAGER_KEYS}  q back"), DIM),
            Mode::Decide { sight, .. } if !sight.is_seen() => span("", DIM),
            Mode::Decide { request, .. } if request.kind == ApprovalKind::Question => {
                span(format!("enter answer  n decline  {PAGER_KEYS}  esc later"), NOTICE)
            }
            Mode::Decide { request, .. } => {
                let always = request::always(request).map(|grants| format!("A always allow {grants}  "));
                span(format!("y yes  n no  {}↑↓ scroll  esc later", always.unwrap_or_default()), NOTICE)
            }
        };
        rows.extend(style::wrap(&keys.into(), columns));
        Live { rows, cursor: (0, 0) }
    }
}
