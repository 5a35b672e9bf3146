//! What the tests and the benchmark share: a project in a temporary folder, and a strict model server.
#![allow(dead_code, unused_imports, reason = "the tests and the benchmark each use a part")]

mod profile;
mod project;
mod real_agents;
mod reply;
mod request;
mod server;
mod strict;
mod tls;

pub use profile::*;
pub use project::*;
pub use reply::*;
pub use request::*;
pub use server::*;
pub use tls::CERTIFICATE;
