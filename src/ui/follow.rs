//! Following one member: its journal, the team's events, and its reply while that is still arriving.

use std::io::Read;
use std::io::Seek;
use std::io::SeekFrom;

use anyhow::Result;
use ratatui::text::Line;

use crate::config::Name;
use crate::os::watch::Changes;
use crate::store::Team;
use crate::store::events::Event;
use crate::store::events::EventKind;
use crate::store::feed::Feed;
use crate::store::feed::History;
use crate::store::lines;
use crate::ui::markdown::Markdown;
use crate::ui::render;
use crate::ui::style::DIM;
use crate::ui::style::Look;
use crate::ui::style::span;

const HISTORY_EVENTS: usize = 40;

pub struct Follower {
    pub name: Name,
    team: Team,
    feed: Feed,
    stream: Stream,
    /// What was typed here and is on the screen already.
    pub echoed: Vec<String>,
    /// How long the user's inbox was when the following began.
    pub first_new_mail: u64,
}

#[derive(Default)]
struct Stream {
    /// How long the journal was when the reply began.
    journal_len: u64,
    text: String,
    /// How much of it has gone out as finished lines.
    shown: usize,
    markdown: Markdown,
}

impl Follower {
    /// Also returns the member's recent history.
    pub fn new(team: &Team, name: Name, look: Look) -> Result<(Self, Vec<Line<'static>>)> {
        let mut feed = Feed::default();
        let first_new_mail = lines::len(&team.inbox(&Name::user()));
        feed.add_team(team, History::Recent);
        feed.add_journal(team, &name, History::Recent);
        let history = feed.last(HISTORY_EVENTS, |event| concerns(&name, event))?;
        let lines = history.iter().flat_map(|event| render::for_console(event, &name, look)).collect();
        Ok((
            Self {
                name,
                team: team.clone(),
                feed,
                stream: Stream::default(),
                echoed: Vec::new(),
                first_new_mail,
            },
            lines,
        ))
    }

    /// The lines that are new and finished.
    pub fn advance(&mut self, changes: &Changes, look: Look) -> Result<Vec<Line<'static>>> {
        let mut changed = Changes::default();
        let has_streamed = changes.touches(&self.team.stream(&self.name));
        if has_streamed {
            // Whatever led to this reply has to be shown before it.
            changed.add(&self.team.journal(&self.name));
        }
        self.feed.note(changes);
        self.feed.note(&changed);
        let mut lines = Vec::new();
        while let Some(event) = self.feed.pop()? {
            if concerns(&self.name, &event) {
                lines.extend(self.show(&event, look));
            }
        }
        if has_streamed {
            lines.extend(self.read_stream(look).unwrap_or_default());
        }
        Ok(lines)
    }

    fn show(&mut self, event: &Event, look: Look) -> Vec<Line<'static>> {
        let ends_reply = event.member == self.name
            && !matches!(event.what, EventKind::Warning { .. } | EventKind::TeamSettled { .. });
        let mut stream = if ends_reply { std::mem::take(&mut self.stream) } else { Stream::default() };
        match &event.what {
            EventKind::Text { text }
                if stream.shown > 0 && text.starts_with(&stream.text[..stream.shown]) =>
            {
                render::reply(text[stream.shown..].trim_end(), &mut stream.markdown, look)
            }
            EventKind::Text { .. } => render::for_console(event, &self.name, look),
            EventKind::Mail { from, content, .. } if from == "user" && self.echoed.contains(content) => {
                self.echoed.retain(|echoed| echoed != content);
                Vec::new()
            }
            // A reply that broke off stays on the screen as far as it got.
            _ => {
                let mut lines = render::reply(&stream.text[stream.shown..], &mut stream.markdown, look);
                lines.extend(
                    (!stream.text.trim().is_empty())
                        .then(|| span("[that reply broke off, and does not count]", DIM).into()),
                );
                [lines, render::for_console(event, &self.name, look)].concat()
            }
        }
    }

    fn read_stream(&mut self, look: Look) -> Option<Vec<Line<'static>>> {
        let mut file = lines::open(&self.team.stream(&self.name)).ok()??;
        let mut start = [0; 24];
        let length = file.read(&mut start).ok()?;
        let header = memchr::memchr(b'\n', &start[..length])?;
        let journal_len: u64 = std::str::from_utf8(&start[..header]).ok()?.parse().ok()?;
        if journal_len != self.stream.journal_len {
            self.stream = Stream { journal_len, ..Stream::default() };
        }
        let mut more = Vec::new();
        file.seek(SeekFrom::Start((header + 1 + self.stream.text.len()) as u64)).ok()?;
        file.take(1 << 20).read_to_end(&mut more).ok()?;
        // Once the journal has grown, the reply is in it, and is shown from there.
        if lines::len(&self.team.journal(&self.name)) != journal_len {
            return None;
        }
        let Stream { text, shown, markdown, .. } = &mut self.stream;
        text.extend(more.utf8_chunks().next().map(|chunk| chunk.valid()));
        let end = text.rfind('\n').map_or(0, |newline| newline + 1);
        Some(render::reply(&text[std::mem::replace(shown, end)..end], markdown, look))
    }

    /// The line of the reply that is not finished yet.
    pub fn partial(&self, look: Look) -> Option<Line<'static>> {
        let rest = &self.stream.text[self.stream.shown..];
        render::reply(
            &rest[rest.floor_char_boundary(rest.len().saturating_sub(2000))..],
            &mut { self.stream.markdown },
            look,
        )
        .pop()
    }
}

/// The lead's console has the whole team's news. A tool call already says that a task was
/// created, and a request for approval has its own event.
fn concerns(name: &Name, event: &Event) -> bool {
    let is_own = event.member == *name;
    match &event.what {
        EventKind::TaskCreated { .. } => name.is_lead() && !is_own,
        EventKind::Started { restarted: false, .. } => is_own && !name.is_lead(),
        EventKind::TeamSettled { work_left, needs_approval } => {
            is_own && !work_left.is_empty() && !needs_approval
        }
        _ => is_own || name.is_lead(),
    }
}
