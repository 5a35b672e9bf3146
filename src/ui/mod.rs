//! What people see. It reads the team's files and sends mail, and knows nothing of how agents work.

pub mod console;
mod editor;
mod follow;
pub mod listing;
pub mod markdown;
mod pager;
pub mod patch;
pub mod render;
pub mod report;
mod request;
mod screen;
pub mod style;
mod terminal;
pub mod top;
mod verbs;

pub use verbs::Verbs;
