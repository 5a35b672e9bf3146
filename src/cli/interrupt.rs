//! `interrupt`.

use anyhow::Result;

use crate::cli::output;
use crate::cli::send::deliver;
use crate::config::Name;
use crate::store::Team;
use crate::store::inbox::message::Message;
use crate::store::inbox::message::MessageKind;
use crate::store::roster::Roster;
use crate::team::view::MemberView;

pub fn run(team: &Team, name: &Name) -> Result<()> {
    let roster = Roster::read(team)?;
    roster.check_member(name)?;
    if MemberView::why_queued(team, &roster, name).is_some() {
        return output::say(format_args!("{name} is not running, so there is nothing to interrupt."));
    }
    deliver(
        team,
        name,
        || Ok(Message::new(MessageKind::Interrupt, &Name::user(), "")),
        &format!("Told {name} to end its turn."),
    )
}
