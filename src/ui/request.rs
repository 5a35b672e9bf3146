//! A request to the user, as the console and `top` show it.

use std::path::Path;

use ratatui::text::Line;

use super::style::{self, BOLD, Look, NOTICE, span};
use super::{markdown, patch};
use crate::store::approvals::{Approval, ApprovalKind};
use crate::text;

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
