//! Every path and format. The files are the team; `docs/files.md` describes them.

pub mod alerts;
pub mod approvals;
pub mod archived;
pub mod board;
pub mod brief;
pub mod checks;
pub mod events;
pub mod feed;
pub mod goal_log;
mod identity;
pub mod ids;
pub mod images;
pub mod import;
pub mod inbox;
pub mod journal;
pub mod landing_queue;
pub mod landings;
pub mod ledger;
pub mod lines;
pub mod live;
pub mod log;
pub mod member_lock;
mod named_teams;
mod paths;
pub mod ready_list;
pub mod roster;
pub mod steering;
pub mod task;
pub mod terms;
pub mod users_folder;
pub mod writes;

pub use paths::Team;

use crate::config::is_default;
