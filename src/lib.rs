//! The insides of `team-lead` and `teammate`. This is not a public API.
//!
//! A layer imports only from those listed after it: `cli`; `ui`, `supervisor` and `agent`; `tools`;
//! `model`, `workspace` and `store`; `config`; `os`; `text`. `docs/architecture.md` has the map.

mod agent;
mod cli;
mod config;
mod model;
mod os;
mod store;
mod supervisor;
mod text;
mod tools;
mod ui;
mod workspace;

pub use cli::{team_lead, teammate};
