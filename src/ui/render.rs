//! Events as lines for people.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use serde_json::Value;
use similar::ChangeTag;

use super::style::{BAD, BOLD, DIM, GOOD, Look, NOTICE, PLAIN, span};
use super::{markdown, style};
use crate::config::{Name, TEAM_LEAD};
use crate::diff;
use crate::store::approvals::ApprovalKind;
use crate::store::events::{Event, EventKind};
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::journal::ExitCause;
use crate::text;
use crate::text::one_line;

const MAX_DIFF_LINES: usize = 12;
const MAX_ERROR_LINES: usize = 5;
const MAX_MAIL_LINES: usize = 40;

/// An event as somebody attached to `focus` sees it: its own doings need no name in front.
pub fn for_console(event: &Event, focus: &Name, look: Look) -> Vec<Line<'static>> {
    let is_news = news(&event.what, 0).is_some();
    if !is_news && event.member == *focus {
        return conversation(&event.what, look, look.width());
    }
    let prefix = vec![span("· ", DIM), style::member(event.member.as_str()), span(" ", PLAIN)];
    prefixed(event, prefix, look, false)
}

/// An event in a log of the whole team.
pub fn for_log(event: &Event, time_format: &str, name_width: usize, look: Look) -> Vec<Line<'static>> {
    let padding = " ".repeat(name_width.saturating_sub(event.member.as_str().len()) + 2);
    let prefix = vec![
        span(event.time.local(time_format), DIM),
        style::member(event.member.as_str()),
        span(padding, PLAIN),
    ];
    prefixed(event, prefix, look, true)
}

fn prefixed(event: &Event, prefix: Vec<Span<'static>>, look: Look, indents: bool) -> Vec<Line<'static>> {
    let indent: usize = prefix.iter().map(Span::width).sum();
    let room = look.width().saturating_sub(indent).max(20);
    let lines = news(&event.what, room).unwrap_or_else(|| conversation(&event.what, look, room));
    let rows = lines
        .iter()
        .flat_map(|line| style::wrap(line, if look.columns.is_some() { room } else { usize::MAX }));
    let mut prefix = Some(prefix);
    let blank = || vec![span(" ".repeat(if indents { indent } else { 2 }), PLAIN)];
    rows.map(|row| Line::from([prefix.take().unwrap_or_else(blank), row.spans].concat())).collect()
}

/// What happened to the team, if the event is of that kind.
fn news(what: &EventKind, room: usize) -> Option<Vec<Line<'static>>> {
    let short = |verb: &str, style: Style, detail: String| {
        let detail = one_line(&detail, room.saturating_sub(verb.len() + 1));
        vec![Line::from(vec![span(verb, style), span(format!(" {detail}"), PLAIN)])]
    };
    let whole = |verb: &str, style: Style, detail: &str| {
        let mut lines = head(detail, MAX_MAIL_LINES, PLAIN, "");
        if let Some(first) = lines.first_mut() {
            first.spans.insert(0, span(format!("{verb} "), style));
        }
        lines
    };
    Some(match what {
        EventKind::Spawned { role, by } => short("spawned", PLAIN, format!("as {role}, by {by}")),
        EventKind::Started { pid, restarted: true, .. } => {
            short("restarted", NOTICE, format!("as pid {pid}"))
        }
        EventKind::Started { pid, model, .. } => short("started", DIM, format!("as pid {pid} on {model}")),
        EventKind::Stopped { cause: ExitCause::Stopped, reason } => short("is down:", NOTICE, reason.clone()),
        EventKind::Stopped { reason, .. } => short("is down:", DIM, reason.clone()),
        EventKind::Crashed { reason } => whole("crashed:", BAD, reason),
        EventKind::MemberFailed { reason } => whole("failed:", BAD, reason),
        EventKind::TaskCreated { task, subject } => short("created", DIM, format!("{task} {subject}")),
        EventKind::TaskClaimed { task, subject } => short("claimed", PLAIN, format!("{task} {subject}")),
        EventKind::TaskCompleted { task, subject, .. } => {
            short("completed", GOOD, format!("{task} {subject}"))
        }
        EventKind::TaskReleased { task, subject, .. } => {
            short("released", NOTICE, format!("{task} {subject}"))
        }
        EventKind::TaskCancelled { task, subject } => short("cancelled", DIM, format!("{task} {subject}")),
        EventKind::TaskFailed { task, reason, .. } => {
            whole("failed", BAD, &format!("{task}: {}", one_line(reason, 300)))
        }
        EventKind::NeedsUser { id: None, reason, .. } => whole("needs you:", NOTICE.bold(), reason),
        EventKind::NeedsUser { id: Some(id), kind: Some(ApprovalKind::Question), reason } => [
            whole("asks you:", NOTICE.bold(), reason),
            vec![span(format!("/answer TEXT; in a shell, {TEAM_LEAD} answer {id} TEXT"), NOTICE).into()],
        ]
        .concat(),
        EventKind::NeedsUser { id: Some(id), reason, .. } => [
            whole("needs you:", NOTICE.bold(), reason),
            vec![
                span(format!("/approve {id} or /deny {id}; in a shell, {TEAM_LEAD} approve {id}"), NOTICE)
                    .into(),
            ],
        ]
        .concat(),
        EventKind::TeamSettled { work_left, .. } if work_left.is_empty() => {
            short("settled:", DIM, "nothing is left to do".into())
        }
        EventKind::TeamSettled { work_left, .. } => {
            whole("settled with work left:", NOTICE, &format!("\n{}", work_left.join("\n")))
        }
        EventKind::Warning { message } => whole("warning:", NOTICE, message),
        _ => return None,
    })
}

fn conversation(what: &EventKind, look: Look, room: usize) -> Vec<Line<'static>> {
    match what {
        EventKind::Mail { from, kind: MessageKind::Interrupt, .. } => {
            vec![span(format!("interrupted by {}", one_line(from, 64)), NOTICE).into()]
        }
        EventKind::Mail { from, kind, content } => mail(from, kind, content),
        EventKind::Text { text } => {
            markdown::lines(text.trim(), Look { columns: look.columns.map(|_| room), ..look })
        }
        EventKind::ToolCall { tool, arguments } => tool_call(tool, arguments, room),
        EventKind::ToolResult { content, is_error: true, .. } => {
            let lines: Vec<String> =
                content.lines().map(visible_text).filter(|line| !line.is_empty()).collect();
            let tail = &lines[lines.len().saturating_sub(MAX_ERROR_LINES)..];
            tail.iter().map(|line| span(format!("  ✗ {}", one_line(line, room * 2)), BAD).into()).collect()
        }
        EventKind::Waiting { reason } => {
            vec![span(format!("waiting: {}", one_line(reason, 400)), NOTICE).into()]
        }
        EventKind::Compacted => vec![span("compacted its conversation", DIM).into()],
        _ => Vec::new(),
    }
}

/// Without its colours, and as a terminal would have left it where a progress bar has written it again and again.
pub fn visible_text(line: &str) -> String {
    let mut plain = line.rsplit('\r').map(|part| anstream::adapter::strip_str(part).to_string());
    plain.find(|part| !part.trim().is_empty()).unwrap_or_default()
}

/// The last lines of what a command has printed, and how many come before.
pub fn tail(output: &str, most: usize, room: usize) -> (Vec<Line<'static>>, usize) {
    let lines = output.lines().map(visible_text).filter(|line| !line.is_empty());
    let skipped = lines.clone().count().saturating_sub(most);
    let row = |line: String| {
        style::cut(&span(format!("  │ {}", &line[..line.floor_char_boundary(room * 8)]), DIM).into(), room)
    };
    (lines.skip(skipped).map(row).collect(), skipped)
}

/// For mail that is about to be marked as read.
pub fn whole_mail(message: &Message) -> Vec<Line<'static>> {
    let mut lines = mail(&message.from, &message.kind, "");
    let mut content = message.content.trim().lines();
    if let (Some(heading), Some(first)) = (lines.first_mut(), content.next()) {
        heading.push_span(span(first, PLAIN));
    }
    lines.extend(content.map(|line| Line::raw(format!("  {line}"))));
    lines
}

fn mail(from: &str, kind: &MessageKind, content: &str) -> Vec<Line<'static>> {
    let label = if *kind == MessageKind::Message {
        ": ".to_owned()
    } else {
        format!(" ({}): ", one_line(&kind.to_string(), 30))
    };
    let mut lines = head(content.trim(), MAX_MAIL_LINES, PLAIN, "  ").into_iter();
    let first = lines.next().map(|line| line.spans).unwrap_or_default().into_iter().skip(1);
    let opening = [span("✉ ", DIM), style::member(from), span(label, DIM)].into_iter().chain(first).collect();
    [opening].into_iter().chain(lines).collect()
}

/// The first lines of a text, and how many more there are.
fn head(text: &str, most: usize, style: Style, indent: &str) -> Vec<Line<'static>> {
    let line =
        |line| Line::from(vec![span(indent, style), span(text::clip(line, 4000).replace('\n', " "), style)]);
    let more = text.lines().count().saturating_sub(most);
    let more = (more > 0).then(|| span(format!("  … {} more", text::count(more, "line")), DIM).into());
    text.lines().take(most).map(line).chain(more).collect()
}

fn tool_call(tool: &str, arguments: &Value, room: usize) -> Vec<Line<'static>> {
    let text = |key: &str| arguments[key].as_str().unwrap_or_default();
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let detail = match (tool, arguments.as_object()) {
        ("write_file", _) => {
            format!("{} ({})", text("path"), text::count(text("content").lines().count(), "line"))
        }
        ("edit_file", _) => text("path").to_owned(),
        ("ask_user", _) => text("question").to_owned(),
        ("task_create", _) => text("subject").to_owned(),
        (_, Some(arguments)) => text::join(
            arguments
                .iter()
                .map(|(key, value)| format!("{}{}", if key == "task_id" { "#" } else { "" }, plain(value))),
            " ",
        ),
        (_, None) => plain(arguments),
    };
    let tool = one_line(tool, 64);
    let detail = one_line(&detail, room.saturating_sub(tool.len() + 3).max(8));
    let mut lines =
        vec![Line::from(vec![span("▸ ", DIM), span(&tool, BOLD), span(format!(" {detail}"), DIM)])];
    if tool == "edit_file" {
        let (old, new) = (diff::lines(text("old_text")), diff::lines(text("new_text")));
        let changes = diff::changes(&old, &new, std::time::Duration::from_millis(50));
        let mut changes = changes.iter().filter(|change| change.tag() != ChangeTag::Equal);
        for change in changes.by_ref().take(MAX_DIFF_LINES) {
            let line = span(
                format!("  {} {}", change.tag(), change.value().trim_end()),
                if change.tag() == ChangeTag::Insert { GOOD } else { BAD },
            );
            lines.extend(style::wrap(&line.into(), room).into_iter().take(1));
        }
        let more = changes.count();
        if more > 0 {
            lines.push(span(format!("  … {} more", text::count(more, "line")), DIM).into());
        }
    }
    lines
}
