//! The rules of a team, as pure functions where they can be. It knows nothing of models or terminals.

pub mod archive;
pub mod asking;
pub mod board_view;
pub mod exit;
pub mod pending_mail;
pub mod profile;
pub mod settle;
pub mod spawn;
pub mod status;
pub mod tasks;
pub mod view;
