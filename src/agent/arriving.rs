//! A reply as it arrives, for whoever is attached.

use crate::member::Member;
use crate::store::live::{LivePart, LiveWriter};

/// Each part gets its file when it begins.
#[derive(Default)]
pub struct ArrivingReply {
    thought: Option<LiveWriter>,
    text: Option<LiveWriter>,
    call: Option<LiveWriter>,
}

impl ArrivingReply {
    pub fn think(&mut self, member: &Member, more: &str) {
        self.thought.get_or_insert_with(|| member.show_live(LivePart::Thought, "")).push(more.as_bytes());
    }

    pub fn has_text(&self) -> bool {
        self.text.is_some()
    }

    pub fn say(&mut self, member: &Member, more: &str) {
        if !more.is_empty() {
            self.text.get_or_insert_with(|| member.show_live(LivePart::Reply, "")).push(more.as_bytes());
        }
    }

    pub fn begin_call(&mut self, member: &Member) {
        self.call.get_or_insert_with(|| member.show_live(LivePart::Step, "writing a tool call"));
    }
}
