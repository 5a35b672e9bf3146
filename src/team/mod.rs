//! The rules of a team, as pure functions where they can be. It knows nothing of models or terminals.

pub mod archive;
pub mod asking;
pub mod attaching;
pub mod board_view;
pub mod budget;
pub mod changes;
pub mod completion;
pub mod exit;
pub mod folders;
pub mod goals;
pub mod handout;
pub mod needs;
pub mod next_step;
pub mod omissions;
pub mod origin;
pub mod pending_mail;
pub mod profile;
pub mod purge;
pub mod report;
pub mod reviews;
pub mod rework;
pub mod settle;
pub mod spawn;
pub mod stacking;
pub mod status;
pub mod tasks;
#[cfg(test)]
mod testing;
pub mod timeline;
pub mod undo;
pub mod vanished;
pub mod view;
pub mod worktrees;
