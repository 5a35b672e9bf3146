//! What agents that are not ours are told of their part in the team.

use super::{Prompt, system};
use crate::member::Member;

pub const CLIENT_DUTIES: &str = include_str!("client.md");
pub const OUTSIDE_DUTIES: &str = include_str!("outside.md");

pub fn duties_of_outside_agent(member: &Member) -> Prompt {
    if member.name().is_lead() {
        let own = "Your tools for mail, tasks and teammates are those of the MCP server \"team\".";
        return Prompt::join([system::for_member(member, Prompt::default()), Prompt::text(own)], "\n\n");
    }
    Prompt(OUTSIDE_DUTIES.trim_end().to_owned())
}
