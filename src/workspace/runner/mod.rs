//! Running a command on another machine: `team-lead runner` there, behind any prefix that gives us
//! its stdin and stdout.

pub mod client;
pub mod protocol;
pub mod server;
