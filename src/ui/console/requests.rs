//! What waits for the user's answer: shown above the input, one at a time, and answered there.

use std::time::Duration;

use ratatui::text::Line;
use tokio::time::Instant;

use super::{Console, attachments};
use crate::config::Boss;
use crate::os::maybe;
use crate::store::approvals::{Approval, ApprovalKind};
use crate::store::ids::RequestId;
use crate::team::view::TeamView;
use crate::text;
use crate::ui::request;
use crate::ui::request::Sight;
use crate::ui::style::{self, DIM, Look, NOTICE, span};

/// A key answers only if no other follows it this soon, since it may begin a word.
const KEY_SILENCE: Duration = Duration::from_millis(600);

#[derive(Default)]
pub struct Requests {
    shown: Option<Approval>,
    /// The body of `shown`, and the width that it was wrapped for.
    rows: Option<(usize, Vec<Line<'static>>)>,
    /// The bell has rung for these.
    known: Vec<RequestId>,
    put_off: Vec<RequestId>,
    /// The verb that runs is answering it.
    answered: Option<RequestId>,
    key_stands_at: Option<Instant>,
    sight: Sight,
}

impl Requests {
    pub fn shown(&self) -> Option<&Approval> {
        self.shown.as_ref()
    }

    pub fn put_off(&mut self) -> Option<Approval> {
        self.put_off.extend(self.shown().map(|request| request.id.clone()));
        self.shown.take()
    }

    pub fn await_verdict(&mut self) {
        self.answered = self.shown.take().map(|request| request.id);
    }

    /// If the verb has failed, its request comes up again.
    pub fn end_verb(&mut self) {
        self.answered = None;
    }

    pub fn bring_back(&mut self) {
        self.put_off.clear();
    }

    /// Before anything is typed. A request that is not in sight yet gives way, and comes back after.
    pub fn give_way(&mut self) {
        self.shown.take_if(|_| !self.sight.is_seen());
    }

    pub fn has_shown(&self, id: &RequestId) -> bool {
        self.put_off.contains(id) || self.shown().is_some_and(|shown| shown.id == *id)
    }

    /// Takes what the editor holds after each key.
    pub fn note_typed(&mut self, typed: &str) {
        let is_answer = self.shown().is_some_and(|request| match request.kind {
            ApprovalKind::Question => {
                let has_numbers = request.options.iter().any(|option| option.starts_with(char::is_numeric));
                !has_numbers
                    && typed.parse().is_ok_and(|number| (1..=request.options.len()).contains(&number))
            }
            _ => typed == "y",
        });
        self.key_stands_at = is_answer.then(|| Instant::now() + KEY_SILENCE);
    }

    pub async fn key_stands(&self) {
        maybe(self.key_stands_at.map(tokio::time::sleep_until)).await
    }

    pub async fn needs_drawing(&self) {
        maybe(self.shown.as_ref().map(|_| self.sight.needs_drawing())).await
    }

    /// From its top, with at most `most` rows of its text.
    pub fn card(&mut self, view: &TeamView, look: Look, most: usize) -> Option<Vec<Line<'static>>> {
        let (request, columns) = (self.shown.as_ref()?, look.width() - 1);
        self.rows.take_if(|(made_for, _)| *made_for != columns);
        let (_, body) = self.rows.get_or_insert_with(|| {
            let lines = request::body(request, view.team.root(), look);
            (columns, lines.iter().flat_map(|line| style::wrap(line, columns)).collect())
        });
        let mut card = vec![style::rule(request::heading(request), columns)];
        card.extend(body.iter().take(most).cloned());
        if body.len() > most {
            let more = text::count(body.len() - most, "more row");
            card.push(span(format!("… {more}; Ctrl-O shows all"), NOTICE).into());
        }
        let keys = match request.kind {
            ApprovalKind::Question if request.options.is_empty() => "Type your answer",
            ApprovalKind::Question => "A number, or your own words",
            _ => "y yes · n [REASON] ↵ no",
        };
        let always = request::always(request).map(|grants| format!(" · A ↵ always allow {grants}"));
        let keys = format!("{keys}{} · Esc later", always.unwrap_or_default());
        let keys = if self.sight.draw() { keys } else { String::new() };
        card.extend(style::wrap(&span(keys, NOTICE).into(), columns));
        Some(card)
    }
}

impl Console<'_> {
    /// A request comes up only over an empty input, so that nothing typed before it can answer it.
    pub(super) fn take_in_requests(&mut self) {
        let (queue, requests) = (self.view.approvals.state(), &mut self.requests);
        let open = Vec::from_iter(queue.open_for(Boss::User).map(|request| request.id.clone()));
        if open.iter().any(|id| !requests.known.contains(id)) {
            self.screen.ring();
        }
        requests.put_off.retain(|id| open.contains(id));
        if let Some(gone) = requests.shown.take_if(|shown| !open.contains(&shown.id)) {
            requests.key_stands_at = None;
            let note = format!("{} no longer waits for: {}", gone.member, gone.title());
            self.screen.print([span(note, DIM).into()]);
        }
        requests.known = open;
        if requests.shown.is_none() && self.editor.is_empty() && !self.asks_to_stop {
            let is_held_back = |id| requests.put_off.contains(id) || requests.answered.as_ref() == Some(id);
            let waiting = queue.open_for(Boss::User).filter(|request| !is_held_back(&request.id));
            requests.shown = waiting.min_by_key(|request| request.member != self.follower.name).cloned();
            (requests.rows, requests.sight) = Default::default();
        }
    }

    pub(super) async fn answer_with_key(&mut self) {
        self.requests.key_stands_at = None;
        if self.answer(&self.editor.typed()).await {
            self.editor.clear();
        }
    }

    /// Says whether the line was an answer to the request that is shown.
    pub(super) async fn answer(&mut self, line: &str) -> bool {
        let Some(request) = self.requests.shown() else { return false };
        let Some(verb) = request::answering(request, line) else {
            self.note("That goes as a message. The request still waits.");
            return false;
        };
        if verb.ends_with(&["--always".into()]) && request::always(request).is_none() {
            self.complain("this one can only be allowed once: y, or n and a reason");
            return true;
        }
        // The verb's own words say what became of a call. A plan or a question is worth reading again.
        if matches!(request.kind, ApprovalKind::Plan | ApprovalKind::Question) {
            let body = request::body(request, self.view.team.root(), self.screen.look);
            self.screen.print([request::heading(request)].into_iter().chain(body));
        }
        if request.kind == ApprovalKind::Question && request.member == self.follower.name {
            let title = request.title();
            // An answer that was refused has left it there.
            if !self.follower.answered.contains(&title) {
                self.follower.answered.push(title);
            }
        }
        if !attachments::mentions(self.view.team.root(), line).is_empty() {
            self.note("No file goes with an answer, only its name.");
        }
        self.run_verb(verb).await;
        self.requests.await_verdict();
        true
    }
}
