//! A request to the user, as the console and `top` show it.

use std::path::Path;
use std::time::Duration;

use ratatui::text::Line;
use tokio::time::Instant;

use super::style::{self, BOLD, Look, NOTICE, span};
use super::{markdown, patch, verbs};
use crate::os::maybe;
use crate::store::approvals::{Approval, ApprovalKind};
use crate::text;

/// A key that comes sooner was meant for something else.
const TIME_TO_SEE: Duration = Duration::from_millis(400);

/// A request takes no answer until it has been on the screen for a moment, and then its keys appear.
#[derive(Default)]
pub enum Sight {
    #[default]
    NotDrawn,
    DrawnAt(Instant),
    Seen,
}

impl Sight {
    pub fn is_seen(&self) -> bool {
        matches!(self, Self::Seen)
    }

    /// With each drawing. Says whether that is to have the keys.
    pub fn draw(&mut self) -> bool {
        match self {
            Self::NotDrawn => *self = Self::DrawnAt(Instant::now()),
            Self::DrawnAt(time) if time.elapsed() >= TIME_TO_SEE => *self = Self::Seen,
            _ => {}
        }
        self.is_seen()
    }

    pub async fn needs_drawing(&self) {
        let due = if let Self::DrawnAt(time) = self { Some(*time + TIME_TO_SEE) } else { None };
        maybe(due.map(tokio::time::sleep_until)).await
    }
}

pub fn heading(request: &Approval) -> Line<'static> {
    let wish = match request.kind {
        ApprovalKind::Question => " asks you",
        ApprovalKind::Plan => " asks you to approve this plan",
        ApprovalKind::Review => " asks you to accept this work",
        ApprovalKind::Tool | ApprovalKind::Network => " asks you to allow this",
    };
    Line::from(vec![style::member(request.member.as_str()), span(wish, NOTICE)])
}

pub fn body(request: &Approval, root: &Path, look: Look) -> Vec<Line<'static>> {
    let (first, rest) = request.detail.split_once('\n').unwrap_or((&request.detail, ""));
    let (title, lines) = match (request.kind, first.strip_prefix("write ").map(Path::new)) {
        (ApprovalKind::Plan | ApprovalKind::Question, _) => return markdown::lines(&request.detail, look),
        (ApprovalKind::Review, _) => (first.to_owned(), patch::lines(rest)),
        (_, Some(path)) if rest.starts_with("@@ -") => {
            (format!("write {}", path.strip_prefix(root).unwrap_or(path).display()), patch::numbered(rest))
        }
        _ => (first.to_owned(), rest.lines().map(|line| span(line, BOLD).into()).collect()),
    };
    [vec![span(title, BOLD).into()], lines].concat()
}

/// What "always" would allow, if that is an answer to it.
pub fn always(request: &Approval) -> Option<String> {
    text::unless_blank(text::join(&request.grants, ", ")).filter(|_| request.kind == ApprovalKind::Tool)
}

/// The verb that `line` stands for, if it is an answer to `request`.
pub fn answering(request: &Approval, line: &str) -> Option<Vec<String>> {
    let id = request.id.0.as_str();
    if request.kind == ApprovalKind::Question {
        return Some(verbs::words(&["answer", id, "--", line]));
    }
    match line.to_lowercase().as_str() {
        "y" | "yes" => Some(verbs::words(&["approve", id])),
        "a" | "always" if line != "a" => Some(verbs::words(&["approve", id, "--always"])),
        _ => Some(verbs::words(&["deny", id, "--", reason_in(line)?])),
    }
}

/// `None` unless the line is a no.
pub fn reason_in(line: &str) -> Option<&str> {
    let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    match word.to_lowercase().as_str() {
        // Without its first word, "no need to" would say the opposite.
        "no" if !rest.is_empty() => Some(line),
        "n" | "no" | "no," | "no:" | "no." => Some(rest.trim()),
        _ => None,
    }
}
