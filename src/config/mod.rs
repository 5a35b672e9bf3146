//! Settings, parsed once at the edge: flags, the environment, `.env` and the two TOML files.

mod agents;
mod endpoints;
mod environment;
mod load;
mod mcp;
mod name;
mod provider;
mod settings;
pub mod trust;

pub use environment::{Key, Keys, launch_environment, state_dir, variable};
pub use load::{Flags, Loaded, load, load_untrusted};
pub use mcp::{McpServer, expand};
pub use name::Name;
pub use provider::{ModelId, Provider, Wire};
pub use settings::*;

/// Wrong usage or settings: the person has something to correct, and the exit code is 2.
#[derive(Debug)]
pub struct Invalid(pub String);

impl std::fmt::Display for Invalid {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Invalid {}

pub fn invalid(message: impl std::fmt::Display) -> anyhow::Error {
    Invalid(format!("{message:#}")).into()
}
