//! Mail from the console.

use anyhow::Result;

use super::{Console, attachments};
use crate::config::Name;
use crate::store::inbox;
use crate::store::inbox::Attempt;
use crate::store::inbox::message::{Message, MessageKind};
use crate::team::omissions;
use crate::team::view::MemberView;
use crate::ui::style::{NOTICE, span};
use crate::ui::verbs;

impl Console<'_> {
    /// With the files that `typed` mentions. If one cannot go, nothing does.
    pub(super) fn send(&mut self, to: &Name, content: &str, typed: &str) {
        let team = self.view.team.clone();
        let (mut message, mut notes) =
            (Message::new(MessageKind::Message, &Name::user(), content), Vec::new());
        for mention in &attachments::mentions(team.root(), typed) {
            if self.member_called(mention).is_some() {
                continue;
            }
            match attachments::attach(&team, to, mention, &mut message) {
                Ok(note) => notes.extend(note),
                Err(error) => {
                    return self.complain(format_args!(
                        "cannot attach {mention}: {error:#}. Nothing was sent; ↑ brings your message back, and without the @ it only names the file"
                    ));
                }
            }
        }
        notes.into_iter().for_each(|note| self.note(note));
        self.deliver(to, message);
    }

    pub(super) fn member_called(&self, word: &str) -> Option<Name> {
        word.trim_end_matches([':', ',']).parse().ok().filter(|name| self.view.member(name).is_some())
    }

    /// Also says what became of it, and starts a lead if one is missed.
    pub(super) fn deliver(&mut self, to: &Name, message: Message) {
        if let Err(error) = self.post(to, &message) {
            return self.complain(error);
        }
        let team = &self.view.team;
        match MemberView::why_queued(team, &self.view.roster, to) {
            Some(_)
                if self.view.lead.process.is_none()
                    && self.verb.is_none()
                    && let Some(start_of_lead) = self.options.home =>
            {
                self.verb = Some(verbs::start(team, start_of_lead(), self.screen.look));
            }
            Some(reason) => self.screen.print([span(format!("Queued for {to}, {reason}."), NOTICE).into()]),
            None if *to != self.follower.name => self.note(format!("Sent to {to}.")),
            None => {}
        }
    }

    pub(super) fn post(&mut self, to: &Name, message: &Message) -> Result<()> {
        let _ = self.view.refresh_roster();
        self.view.roster.check_member(to)?;
        omissions::note_folder(&self.view.team, to)?;
        inbox::send(&self.view.team, to, message, Attempt::First)?;
        if !self.mailed.contains(to) {
            self.mailed.push(to.clone());
        }
        if self.is_live() && *to == self.follower.name && message.kind == MessageKind::Message {
            self.follower.echoed.push(message.content.trim().to_owned());
        }
        Ok(())
    }
}
