//! Trying a runner, for `doctor`: a whole run, of no files and a command that does nothing.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::config::{Loaded, Name, Permissions, RunnerSettings};
use crate::member::remote;
use crate::store::Team;
use crate::text::{self, Digest};
use crate::workspace::git::parcel::Parcel;
use crate::workspace::runner::client::RemoteRun;
use crate::workspace::runner::protocol::{Order, RemoteLimits, StrictLimits};
use crate::workspace::{CommandEnd, Shell};

const PATIENCE: Duration = Duration::from_secs(20);

pub async fn try_runner(team: &Team, loaded: &Loaded, runner: &RunnerSettings) -> Result<String> {
    let (Loaded { settings, keys, .. }, name) = (loaded, runner.name());
    remote::repository_of(team.root())?;
    let scratch = tempfile::tempdir()?;
    let parcel = Parcel::empty(&Shell::plain(keys.clone()), scratch.path()).await?;
    let strict = StrictLimits { hidden: Vec::new(), network: Vec::new(), pass_env: Vec::new() };
    let order = Order {
        team: Digest::of("doctor"),
        member: Name::lead(),
        slot: 0,
        dir: runner.dir.clone(),
        tree: parcel.tree.clone(),
        prefix: "".into(),
        script: "true".into(),
        timeout: PATIENCE,
        setup: None,
        limits: RemoteLimits {
            permissions: if runner.sandbox { settings.permissions } else { Permissions::Full },
            writable: Vec::new(),
            memory: settings.memory,
            strict: (runner.sandbox && settings.has_strict_member()).then_some(strict),
        },
    };
    let (run, began) =
        (RemoteRun { runner, order: &order, keys, dir: team.root(), patience: PATIENCE }, Instant::now());
    let pack = async |held: Option<&str>| parcel.pack(held, scratch.path()).await;
    let end = run.run(None, pack, |_| {}).await.with_context(|| format!("`{name}` failed"))?;
    ensure!(end == CommandEnd::Code(0), "`{name}` cannot run `true` ({end}). It needs bash on its PATH");
    Ok(format!(
        "`{name}` ran a command in {} ms, and has {}",
        began.elapsed().as_millis(),
        text::count(runner.slots, "slot")
    ))
}
