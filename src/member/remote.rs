//! Running a command on one of the runners, and on another when that one is lost.

use std::cell::RefCell;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::Member;
use crate::config::{Permissions, RunnerSettings, TEAM_LEAD};
use crate::os::process::Process;
use crate::os::{fs, lock};
use crate::store::alerts::{self, Alert, Concern};
use crate::store::ids::ActionId;
use crate::store::landing_queue::{self, LandingQueue, RemoteActivity};
use crate::text::{self, Digest};
use crate::workspace::CommandEnd;
use crate::workspace::git::parcel::{Parcel, ParcelSource};
use crate::workspace::runner::client::{RemoteRun, RunEvent};
use crate::workspace::runner::protocol::{Order, RemoteLimits, RemoteSetup, SetupFailed, StrictLimits};

const TRIES_OF_EACH: u32 = 3;
/// For this long, a runner that has failed anybody is the last choice.
const AVOIDED_FOR: Duration = Duration::from_secs(300);
const SLOT_INTERVAL: Duration = Duration::from_millis(100);

pub struct RemoteCommand<'a> {
    pub action: &'a ActionId,
    pub script: &'a str,
    pub timeout: Duration,
    /// A check in a checkout sees only what would land.
    pub takes_untracked: bool,
}

/// No runner gave a verdict, which says nothing about the work.
#[derive(Debug)]
pub struct NoVerdict {
    pub why: String,
    /// A runner was reached, and `worktree.setup` failed there.
    pub is_setup: bool,
}

impl std::error::Error for NoVerdict {}

impl std::fmt::Display for NoVerdict {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.why.fmt(f)
    }
}

/// What `status` shows of a run, until this is dropped.
struct RemoteStatus<'a>(&'a Member);

impl RemoteStatus<'_> {
    fn waiting(&self, text: String) {
        self.set(Some((true, text)));
    }

    fn running(&self, text: String) {
        self.set(Some((false, text)));
    }

    fn set(&self, activity: Option<(bool, String)>) {
        let member = self.0.name().clone();
        let _ = LandingQueue::update(&self.0.team, |queue| {
            queue.remote_runs.retain(|run| run.member != member);
            if let (Some((is_waiting, text)), Ok(process)) = (activity, Process::current()) {
                queue.remote_runs.push(RemoteActivity { member, process, is_waiting, text });
            }
        });
    }
}

impl Drop for RemoteStatus<'_> {
    fn drop(&mut self) {
        self.set(None);
    }
}

impl Member {
    /// Returns how it ended and what it printed, or fails with [`NoVerdict`].
    pub async fn run_remotely(&self, command: &RemoteCommand<'_>) -> Result<(CommandEnd, String)> {
        let (runners, status) = (&self.settings.runners, RemoteStatus(self));
        let (parcel, prefix) = self.parcel(command.takes_untracked).await?;
        let standing = alerts::read(&self.team)?;
        let has_failed_lately = |runner: &RunnerSettings| {
            standing.iter().any(|alert| alert.about == concern(runner) && alert.time.elapsed() < AVOIDED_FOR)
        };
        let (mut failures, mut is_setup) = (vec![0; runners.len()], false);
        let mut reasons = vec![String::new(); runners.len()];
        while let Some(fewest) = failures.iter().copied().min().filter(|fewest| *fewest < TRIES_OF_EACH) {
            let rank = |index: usize| (failures[index], has_failed_lately(&runners[index]));
            let best = (0..runners.len()).map(rank).min();
            let (index, slot) = self.free_slot(|index| Some(rank(index)) == best, &status).await?;
            let runner = &runners[index];
            let order = self.order(command, runner, &parcel, &prefix)?;
            match self.run_on(runner, slot, &order, &parcel, command.action, &status).await {
                Ok(verdict) => {
                    return alerts::clear(&self.team, |about| *about == concern(runner)).map(|()| verdict);
                }
                Err(error) => {
                    reasons[index] =
                        self.shell.keys.redact(&format!("the runner `{}` failed: {error:#}", runner.name()));
                    let text =
                        format!("{}. `{TEAM_LEAD} doctor` tries it", text::one_line(&reasons[index], 600));
                    alerts::raise(&self.team, self.name(), Alert::new(concern(runner), text))?;
                    is_setup |= error.is::<SetupFailed>();
                    failures[index] += if error.is::<SetupFailed>() { TRIES_OF_EACH } else { 1 };
                }
            }
            if failures.iter().min().is_some_and(|count| (1..TRIES_OF_EACH).contains(count)) {
                tokio::time::sleep(Duration::from_secs(1 << fewest).mul_f64(0.5 + fastrand::f64())).await;
            }
        }
        bail!(NoVerdict { why: reasons.join("; "), is_setup })
    }

    /// The files for a runner, and the project's path among them.
    async fn parcel(&self, takes_untracked: bool) -> Result<(Parcel, PathBuf)> {
        let bounds = self.bounds();
        let top = match self.worktree().await? {
            Some((_, worktree)) => worktree.top(),
            None => repository_of(self.team.root())?,
        };
        let confinement = bounds.confinement_of_git(Permissions::ReadOnly);
        let source =
            ParcelSource { shell: &self.shell, top, confinement, hidden: bounds.hidden(), takes_untracked };
        let parcel = Parcel::make(&source, &self.team.parcels_dir()).await;
        let remedy =
            || format!("cannot pack the files for a runner; `{TEAM_LEAD} gc` clears what was packed before");
        Ok((parcel.with_context(remedy)?, bounds.workspace.strip_prefix(top)?.to_owned()))
    }

    async fn free_slot(
        &self,
        is_chosen: impl Fn(usize) -> bool,
        status: &RemoteStatus<'_>,
    ) -> Result<(usize, File)> {
        let runners = self.settings.runners.iter().enumerate().filter(|(index, _)| is_chosen(*index));
        let mut slots: Vec<(usize, usize)> =
            runners.flat_map(|(index, runner)| (0..runner.slots).map(move |slot| (slot, index))).collect();
        // Each runner's first slot before anybody's second.
        slots.sort_unstable();
        let (began, patience) = (Instant::now(), self.queue_patience());
        while began.elapsed() < patience {
            for &(slot, index) in &slots {
                if let Some(lock) = lock::hold_if_free(&landing_queue::runner_slot(&self.team, index, slot)?)?
                {
                    return Ok((index, lock));
                }
            }
            if began.elapsed() < 2 * SLOT_INTERVAL {
                status.waiting("every runner's slots are taken".into());
            }
            tokio::time::sleep((began.elapsed() / 10).clamp(SLOT_INTERVAL, 10 * SLOT_INTERVAL)).await;
        }
        bail!(NoVerdict {
            why: format!("no runner has had a free slot for {}", text::span(patience)),
            is_setup: false
        })
    }

    fn order(
        &self,
        command: &RemoteCommand,
        runner: &RunnerSettings,
        parcel: &Parcel,
        prefix: &Path,
    ) -> Result<Order> {
        let settings = &self.settings;
        // Beside the project there is nothing over there.
        let anywhere = |paths: &[PathBuf]| {
            paths.iter().filter(|path| path.is_absolute() || path.starts_with("~")).cloned().collect()
        };
        let network = self.gate().allowed()?;
        let strict =
            StrictLimits { hidden: anywhere(&settings.hidden), network, pass_env: settings.pass_env.clone() };
        Ok(Order {
            team: Digest::of(self.team.id()),
            member: self.name().clone(),
            slot: self.entry.slot.saturating_add(self.team.first_slot()),
            dir: runner.dir.clone(),
            tree: parcel.tree.clone(),
            prefix: prefix.to_owned(),
            script: command.script.to_owned(),
            timeout: command.timeout,
            setup: settings.worktree.setup.clone().map(|script| RemoteSetup {
                stamp: Digest::of(format!("{script}{}", parcel.dependencies)),
                script,
                timeout: settings.check_timeout.0,
            }),
            limits: RemoteLimits {
                permissions: if runner.sandbox { self.permissions()? } else { Permissions::Full },
                writable: anywhere(&settings.writable),
                memory: settings.memory,
                strict: (runner.sandbox && self.is_strict()).then_some(strict),
            },
        })
    }

    async fn run_on(
        &self,
        runner: &RunnerSettings,
        slot: File,
        order: &Order,
        parcel: &Parcel,
        action: &ActionId,
        status: &RemoteStatus<'_>,
    ) -> Result<(CommandEnd, String)> {
        let (output, name) = (RefCell::new(self.capture(action)), runner.name());
        status.waiting(format!("starting `{name}`"));
        let hear = |event: RunEvent| match event {
            RunEvent::Queued(said) => status.waiting(format!("`{name}`: {}", text::one_line(said, 120))),
            RunEvent::Started => status.running(format!("running on `{name}`")),
            RunEvent::Output(bytes) => output.borrow_mut().push(bytes),
            RunEvent::Refused(host) => drop(self.gate().admitting(&host)),
        };
        let run = RemoteRun {
            runner,
            order,
            keys: &self.shell.keys,
            dir: self.team.root(),
            patience: runner.start_timeout.0,
        };
        let pack = async |held: Option<&str>| parcel.pack(held, &self.team.parcels_dir()).await;
        let end = run.run(Some(slot), pack, hear).await?;
        Ok((end, output.borrow_mut().finish()))
    }
}

fn concern(runner: &RunnerSettings) -> Concern {
    Concern::Runner(runner.command.join(" "))
}

pub fn repository_of(root: &Path) -> Result<&Path> {
    fs::repository_top(root).ok_or_else(|| {
        crate::config::invalid(format!("runners need a git repository at {}. Run `git init`", root.display()))
    })
}
