//! What the followed member is in the middle of: a thought, a reply or a command.

use std::ops::Range;

use ratatui::text::Line;

use crate::config::Name;
use crate::store::Team;
use crate::store::live::{LivePart, LiveText};
use crate::ui::markdown::Markdown;
use crate::ui::render;
use crate::ui::style::{self, DIM, Look, THOUGHT, span};

const THOUGHT_ROWS: usize = 3;
const OUTPUT_ROWS: usize = 5;
/// Enough for the rows that are shown.
const RECENT_BYTES: usize = 4000;

#[derive(Default)]
pub struct Arriving {
    thought: Option<LiveText>,
    is_thought_taken: bool,
    reply: Option<LiveText>,
    /// How much of the reply has gone out as finished lines.
    shown: usize,
    markdown: Markdown,
    step: Option<LiveText>,
}

/// Up to a character that is still arriving.
fn text_of(live: Option<&LiveText>) -> &str {
    live.and_then(|live| live.bytes.utf8_chunks().next()).map_or("", |chunk| chunk.valid())
}

fn recent(text: &str) -> &str {
    &text[text.floor_char_boundary(text.len().saturating_sub(RECENT_BYTES))..]
}

impl Arriving {
    /// `journal_len` is how much of the journal has been shown. What was begun later has to wait for the rest.
    pub fn read(&mut self, team: &Team, name: &Name, journal_len: u64) {
        let renew = |part: LivePart, known: &mut Option<LiveText>| {
            let path = part.path(team, name);
            known.iter_mut().for_each(LiveText::read_on);
            if known.as_ref().is_some_and(|known| known.is_current(&path, journal_len)) {
                return false;
            }
            // A reply or a thought stays until the record that ends it.
            let new = LiveText::open(&path, journal_len..journal_len + 1);
            let is_replaced = new.is_some() || part == LivePart::Step;
            if is_replaced {
                *known = new;
            }
            is_replaced
        };
        if renew(LivePart::Reply, &mut self.reply) {
            (self.shown, self.markdown) = Default::default();
        }
        renew(LivePart::Step, &mut self.step);
        // Last, so that it is whole once either of the others has begun.
        if renew(LivePart::Thought, &mut self.thought) {
            self.is_thought_taken = false;
        }
    }

    /// A short thought may come and go between two looks.
    pub fn catch_up_on_thought(&mut self, team: &Team, name: &Name, journal_lens: Range<u64>) {
        if self.thought.is_none() {
            self.thought = LiveText::open(&LivePart::Thought.path(team, name), journal_lens);
        }
    }

    /// Gives the thought once, when it is over, with the journal's length at its start.
    pub fn take_thought(&mut self, has_ended: bool) -> Option<(u64, String)> {
        let is_over = has_ended || self.reply.is_some() || self.step.is_some();
        let thought = self.thought.as_mut().filter(|_| is_over && !self.is_thought_taken)?;
        thought.read_on();
        self.is_thought_taken = true;
        Some((thought.journal_len, crate::text::unless_blank(text_of(Some(thought)).to_owned())?))
    }

    pub fn finished_lines(&mut self, look: Look) -> Vec<Line<'static>> {
        let rest = &text_of(self.reply.as_ref())[self.shown..];
        let finished = &rest[..rest.rfind('\n').map_or(0, |newline| newline + 1)];
        self.shown += finished.len();
        self.markdown.push(finished, look)
    }

    /// What is left to show of the reply, now that the journal has all of it.
    pub fn rest_of(mut self, whole: &str, look: Look) -> Option<Vec<Line<'static>>> {
        let shown = &text_of(self.reply.as_ref())[..self.shown];
        let rest = whole.strip_prefix(shown).filter(|_| !shown.is_empty())?;
        Some(self.markdown.finish(rest.trim_end(), look))
    }

    /// A reply that broke off stays on the screen as far as it got.
    pub fn break_off(mut self, look: Look) -> Vec<Line<'static>> {
        let text = text_of(self.reply.as_ref());
        let mut lines = self.markdown.finish(&text[self.shown..], look);
        lines.extend(
            (!text.trim().is_empty()).then(|| span("[that reply broke off, and does not count]", DIM).into()),
        );
        lines
    }

    /// What is not final yet.
    pub fn rows(&self, look: Look, most: usize) -> Vec<Line<'static>> {
        let room = look.width() - 1;
        if self.reply.is_none() && self.step.is_none() {
            let thought =
                recent(text_of(self.thought.as_ref())).lines().filter(|line| !line.trim().is_empty());
            let lines = Vec::from_iter(thought.map(|line| Line::from(span(line, THOUGHT))));
            return style::last_rows(&lines, room, most.min(THOUGHT_ROWS));
        }
        let mut lines = self.markdown.preview(recent(&text_of(self.reply.as_ref())[self.shown..]), look);
        let output = self.step.as_ref().map_or(&[][..], |step| &step.bytes);
        let output = String::from_utf8_lossy(&output[output.len().saturating_sub(RECENT_BYTES)..]);
        lines.extend(render::tail(&output, OUTPUT_ROWS, room).0);
        style::last_rows(&lines, room, most)
    }

    /// `None` where nothing has arrived, or the tool's name says it all.
    pub fn activity(&self) -> Option<&str> {
        match (&self.step, &self.reply, &self.thought) {
            (Some(step), ..) => Some(step.title.as_str()).filter(|title| !title.is_empty()),
            (_, Some(_), _) => Some("writing"),
            (.., thought) => thought.as_ref().map(|_| "thinking"),
        }
    }

    /// A command's output so far, or else the thought.
    pub fn so_far(&self) -> Option<String> {
        let thought = self.thought.as_ref().filter(|_| !self.is_thought_taken);
        let live = self.step.as_ref().or(thought).filter(|live| !live.bytes.is_empty())?;
        Some(String::from_utf8_lossy(&live.bytes).into_owned())
    }
}
