//! Starting a lead in the background, and waiting until it is ready.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use crate::config;
use crate::config::Name;
use crate::config::project::Places;
use crate::lead::options::LeadOptions;
use crate::lead::{is_running, prepare};
use crate::os::process::Pid;
use crate::os::watch::Watch;
use crate::os::{children, fs};
use crate::store::Team;
use crate::store::roster::{Roster, RosterEntry};
use crate::team::view::MemberView;

const START_PATIENCE: Duration = Duration::from_secs(60);

/// Starts a lead unless one runs, and returns once it is ready. Says whether it started one.
pub async fn ensure_lead(team: &Team, options: &LeadOptions) -> Result<bool> {
    let is_new = !is_running(team);
    let mut child = None;
    let log = team.stderr_log(&Name::lead());
    if is_new {
        let options = options.resuming(team)?;
        prepare(team, &options.flags, false).await?;
        Roster::create(team)?;
        let stderr = std::fs::File::create(&log).map_err(|error| fs::write_error(&log, error))?;
        let mut command = Command::new(std::env::current_exe()?);
        team.select_in(command.arg0("team-lead").envs(config::launch_environment()).args(["up", "--quiet"]));
        command.args(options.arguments());
        command
            .current_dir(Places::of_this_process(team.root()).here)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(stderr);
        child = Some(children::spawn(&mut command, &[]).context("cannot start the lead")?);
    }
    let watch = Watch::new([]);
    let mut lead = MemberView::read(team, RosterEntry::new(Name::lead(), "lead"))?;
    let ready = async {
        while !lead.is_running() {
            // Only now, since most leads run already and a first watch is slow.
            if watch.add(team.journal(&Name::lead())) {
                lead.refresh(team)?;
                continue;
            }
            // The one to wait for is whoever has the place: ours may have lost a race for it.
            let holder = lead.process.and_then(|process| process.handle());
            let ours = || {
                let child = child.as_mut()?;
                let is_alive = child.try_wait().is_ok_and(|status| status.is_none());
                if is_alive { Pid::of(child).handle() } else { None }
            };
            let Some(handle) = holder.or_else(ours) else {
                let said = fs::read_text(&log, 1 << 20)?.unwrap_or_default();
                bail!("the lead stopped as it started. {}", said.trim());
            };
            tokio::select! {
                _ = watch.changed() => {}
                () = handle.exited() => {}
            }
            lead.refresh(team)?;
        }
        Ok(())
    };
    tokio::time::timeout(START_PATIENCE, ready)
        .await
        .map_err(|_| anyhow!("the lead is not ready after a minute; see {}", log.display()))??;
    let is_ours =
        child.is_some_and(|child| lead.process.is_some_and(|process| process.pid == Pid::of(&child)));
    if !is_ours && *options != LeadOptions::default() {
        options.apply_to_running(team)?;
    }
    Ok(is_ours)
}
