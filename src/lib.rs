//! The insides of `team-lead` and `teammate`. This is not a public API.
//!
//! A layer imports only from those below it. `docs/architecture.md` has the map.

mod agent;
mod cli;
mod config;
mod diff;
mod lead;
mod member;
mod model;
mod os;
mod prompt;
mod store;
mod supervisor;
mod team;
mod text;
mod tools;
mod ui;
mod workspace;

pub use cli::{team_lead, teammate};
