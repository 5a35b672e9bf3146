//! Settings, parsed once at the edge: flags, the environment, `.env` and the two TOML files.

mod built_in;
mod endpoints;
mod environment;
mod hidden;
mod keys;
mod limits;
mod load;

mod model_names;
mod name;
mod outside;
pub mod project;
mod provider;
mod runners;
mod settings;
mod team_name;
pub mod trust;

pub use built_in::{BuiltIn, OPENROUTER};
pub use environment::{launch_environment, runner_dir, state_dir, variable};
pub use hidden::HiddenPlaces;
pub use keys::{Header, Key, Keys};
pub use limits::{Destination, Memory};
pub use load::{Flags, Loaded, known_keys, load, load_untrusted};

pub use model_names::claude_named;
pub use name::Name;
pub use outside::{AgentProgram, AgentSettings};
pub use project::mcp::{McpServer, expand};
pub use provider::{ModelId, Provider, Wire};
pub use runners::RunnerSettings;
pub use settings::*;
pub use team_name::{TEAM_LEAD, TeamName};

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

/// For `skip_serializing_if`: the files leave out what says nothing.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
