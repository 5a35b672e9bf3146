//! Every path and format. The files are the team; `docs/files.md` describes them.

pub mod approvals;
pub mod archive;
pub mod board;
pub mod board_view;
pub mod cursor;
pub mod departure;
pub mod enlist;
pub mod events;
pub mod feed;
pub mod ids;
pub mod inbox;
pub mod journal;
pub mod ledger;
pub mod lines;
pub mod log;
pub mod lookahead;
pub mod member;
pub mod message;
pub mod policy;
pub mod presence;
pub mod roster;
pub mod settle;
pub mod status;
pub mod task;
mod team;
pub mod view;
pub mod watch;
pub mod writes;

pub use team::Team;

/// For `skip_serializing_if`: the files leave out what says nothing.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
