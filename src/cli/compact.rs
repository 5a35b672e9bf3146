//! `compact`.

use anyhow::Result;

use crate::cli::send::deliver;
use crate::config::Name;
use crate::store::Team;
use crate::store::inbox::message::Message;
use crate::store::inbox::message::MessageKind;
use crate::store::roster::Roster;

pub fn run(team: &Team, name: &Name) -> Result<()> {
    Roster::read(team)?.check_member(name)?;
    deliver(
        team,
        name,
        || Ok(Message::new(MessageKind::Compact, &Name::user(), "")),
        &format!("Told {name} to compact."),
    )
}
