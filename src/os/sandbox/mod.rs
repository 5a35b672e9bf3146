//! What holds a command back. Landlock limits its writes and signals. bubblewrap protects places
//! inside writable ones, hides others, and gives it a network of its own.

pub mod bubblewrap;
pub mod landlock;
pub mod network;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use network::NetworkNamespace;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Confinement {
    /// Nothing, as the user wants.
    FullAccess,
    Sandboxed(Box<Rules>),
    /// Nothing, although something should: neither Landlock nor bubblewrap works here.
    Unavailable,
}

/// Every path is real, and exists.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rules {
    pub writable: Vec<PathBuf>,
    /// The program, if the command is to run in it. Nothing below holds without it.
    pub bubblewrap: Option<PathBuf>,
    /// Inside writable places. A writable place that is deeper still wins.
    pub read_only: Vec<PathBuf>,
    /// They can be written, but not deleted or renamed.
    pub pinned: Vec<PathBuf>,
    pub isolation: Option<Isolation>,
}

/// The command sees no other process, no socket of the machine's, and only its member's network.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Isolation {
    pub hidden: Vec<PathBuf>,
    /// Inside hidden folders, and to be seen all the same.
    pub kept: Vec<PathBuf>,
    /// Files that read as this text, for programs that cannot do without them.
    pub stand_ins: Vec<(PathBuf, String)>,
    /// With none, it has a loopback of its own and nothing else.
    #[serde(skip)]
    pub network: Option<Arc<NetworkNamespace>>,
}

impl Confinement {
    /// By the cheapest means that this machine has.
    pub fn writes_only_to(writable: Vec<PathBuf>) -> Self {
        let bubblewrap = if landlock::is_available() { None } else { bubblewrap::find().ok() };
        Self::by(Rules { writable, bubblewrap, ..Rules::default() })
    }

    pub fn by(rules: Rules) -> Self {
        let is_enforced =
            rules.bubblewrap.is_some() || (rules.isolation.is_none() && landlock::is_available());
        if is_enforced { Self::Sandboxed(Box::new(rules)) } else { Self::Unavailable }
    }

    pub fn rules(&self) -> Option<&Rules> {
        match self {
            Self::Sandboxed(rules) => Some(rules),
            Self::FullAccess | Self::Unavailable => None,
        }
    }

    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Unavailable)
    }
}

impl Rules {
    pub fn may_write(&self, real: &Path) -> bool {
        let depth = |places: &[PathBuf]| {
            places.iter().filter(|place| real.starts_with(place)).map(|place| place.iter().count()).max()
        };
        depth(&self.writable) > depth(&self.read_only)
    }
}

pub fn is_available() -> bool {
    landlock::is_available() || bubblewrap::find().is_ok()
}

/// Tests pretend that a means is missing.
fn is_taken_away(variable: &str) -> bool {
    cfg!(debug_assertions) && std::env::var_os(variable).is_some()
}
