//! The frames: a line of JSON each, which passes through line buffers and terminals alike.
//!
//! The runner says hello, gets an order, names the tree that it holds, gets what it lacks, and sends
//! the output. Only [`FromRunner::Exit`] is a verdict: `srun` exits 0 when its node dies.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::{Destination, Memory, Name, Permissions};
use crate::text::Digest;
use crate::workspace::CommandEnd;

/// Raised with every change of a frame but the hello.
pub const PROTOCOL: u32 = 1;
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const MAX_LINE_BYTES: u64 = 4 << 20;
pub const BEAT: Duration = Duration::from_secs(1);
/// Each side takes the other for dead after this long with no frame.
pub const SILENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToRunner {
    Order(Box<Order>),
    /// A piece of a git pack, in base64.
    Pack(String),
    PackEnd,
    Beat,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromRunner {
    Hello {
        protocol: u32,
        version: String,
    },
    Holds(Option<String>),
    /// In base64.
    Output(String),
    Refused(Destination),
    Beat,
    Exit(CommandEnd),
    /// The command was not run, or not to its end, for this reason.
    Failed(String),
    SetupFailed(SetupFailed),
}

/// `worktree.setup` has failed, which may be the runner's fault or the work's.
#[derive(Debug, Serialize, Deserialize)]
pub struct SetupFailed(pub String);

impl std::error::Error for SetupFailed {}

impl std::fmt::Display for SetupFailed {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&crate::text::clip(&self.0, 4000))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    /// Runs for one team share their folders.
    pub team: Digest,
    pub member: Name,
    pub slot: u32,
    /// The runner's `dir` setting.
    pub dir: Option<PathBuf>,
    pub tree: String,
    /// Where the project lies in the tree.
    pub prefix: PathBuf,
    pub script: String,
    pub timeout: Duration,
    pub setup: Option<RemoteSetup>,
    pub limits: RemoteLimits,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteSetup {
    pub script: String,
    pub timeout: Duration,
    /// It runs again when this changes.
    pub stamp: Digest,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteLimits {
    pub permissions: Permissions,
    pub writable: Vec<PathBuf>,
    pub memory: Option<Memory>,
    pub strict: Option<StrictLimits>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StrictLimits {
    pub hidden: Vec<PathBuf>,
    pub network: Vec<Destination>,
    pub pass_env: Vec<String>,
}

pub fn encode(frame: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(frame)?;
    line.push(b'\n');
    Ok(line)
}
