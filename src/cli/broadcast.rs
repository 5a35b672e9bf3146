//! `broadcast`.

use anyhow::Result;

use crate::cli::output;
use crate::cli::send::Text;
use crate::config::{TEAM_LEAD, invalid};
use crate::store::inbox::Attempt;
use crate::store::inbox::message::MessageKind;
use crate::store::roster::Roster;
use crate::store::{Team, inbox};
use crate::team::view::MemberView;
use crate::text;

/// The lead is left out: a team that is driven from the command line never calls its model.
pub fn run(team: &Team, text: Text) -> Result<()> {
    let roster = Roster::read(team)?;
    let message = text.message(MessageKind::Broadcast)?;
    if roster.members.is_empty() {
        return Err(invalid(format!("there are no teammates to mail. `{TEAM_LEAD} spawn NAME` adds one")));
    }
    Roster::create(team)?;
    for entry in &roster.members {
        inbox::send(team, &entry.name, &message, Attempt::First)?;
    }
    let queued =
        roster.members.iter().filter(|entry| MemberView::why_queued(team, &roster, &entry.name).is_some());
    let queued = text::join(queued.map(|entry| &entry.name), ", ");
    let queued = if queued.is_empty() {
        queued
    } else {
        format!(" It is queued for those who are not running: {}.", text::one_line(&queued, 200))
    };
    output::say(format_args!("Sent to {}.{queued}", text::count(roster.members.len(), "teammate")))
}
