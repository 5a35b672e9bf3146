//! Becoming the lead, in this process or in the background.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::ValueEnum;

use crate::config::{
    self, Flags, Keys, Loaded, ModelId, Name, Permissions, Settings, Usd, WorkspaceMode, invalid,
};
use crate::model::{Client, probe};
use crate::os::process::Pid;
use crate::os::{self, children, fs, signal};
use crate::store::events;
use crate::store::ledger::{self, Record};
use crate::store::policy::InForce;
use crate::store::presence::{self, Presence};
use crate::store::roster::{Roster, Seat};
use crate::store::view::MemberView;
use crate::store::watch::Watch;
use crate::store::{Team, board, enlist};
use crate::supervisor::{self, Hooks, LEAVING_TIME, Launcher, Settling};
use crate::workspace::Shell;
use crate::workspace::repo::Repo;
use crate::{agent, tools};

const START_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Default, PartialEq, clap::Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    pub flags: Flags,
    /// The most that the team may spend, in dollars
    #[arg(long, value_name = "USD")]
    pub budget: Option<Usd>,
}

impl Options {
    /// Flags may stand before the verb or after it.
    pub fn or(self, other: Self) -> Self {
        let (own, theirs) = (self.flags, other.flags);
        let flags = Flags {
            model: own.model.or(theirs.model),
            permissions: own.permissions.or(theirs.permissions),
            worktrees: own.worktrees || theirs.worktrees,
        };
        Self { flags, budget: self.budget.or(other.budget) }
    }

    pub fn arguments(&self) -> Vec<String> {
        let permissions = self.flags.permissions.and_then(|mode| mode.to_possible_value());
        let arguments = [
            self.flags.model.as_ref().map(|model| format!("--model={model}")),
            permissions.map(|mode| format!("--permissions={}", mode.get_name())),
            self.flags.worktrees.then(|| "--worktrees".into()),
            self.budget.map(|budget| format!("--budget={}", budget.0)),
        ];
        arguments.into_iter().flatten().collect()
    }

    /// Applies them to a lead that runs already, which can take on only a budget.
    pub fn apply_to_running(&self, team: &Team) -> Result<InForce> {
        let in_force = InForce::read(team)?
            .context("the running lead was started by another user or with another HOME")?;
        let InForce { settings, keys, .. } = &in_force;
        let model = |wanted| settings.resolve_model(wanted, keys).ok();
        let conflicts = [
            ("--model", self.flags.model.is_some() && model(self.flags.model.as_deref()) != model(None)),
            ("--permissions", self.flags.permissions.is_some_and(|mode| mode != settings.permissions)),
            ("--worktrees", self.flags.worktrees && settings.workspace != WorkspaceMode::Worktree),
        ];
        if let Some((flag, _)) = conflicts.iter().find(|(_, conflicts)| *conflicts) {
            return Err(invalid(format!(
                "the running lead cannot take on {flag}. Run `team-lead down` first, or leave the flag out"
            )));
        }
        if self.budget.is_some() {
            ledger::decree(team, &[Record::Limited { usd: self.budget }])?;
        }
        Ok(in_force)
    }
}

pub fn is_running(team: &Team) -> bool {
    presence::holder(team, &Name::lead()).is_some()
}

/// A shell for our own git calls.
pub fn shell(keys: Keys) -> Shell {
    Shell { member: Name::lead(), temp: None, keys, lock: None }
}

/// With no model and no key, a running Ollama is used.
pub async fn choose_model(team: &Team, Loaded { settings, keys, .. }: &mut Loaded) -> Result<()> {
    if settings.model.is_none() && settings.resolve_model(None, keys).is_err() {
        let ollama = Client::new(
            ModelId { provider: "ollama".into(), id: String::new() },
            settings,
            keys,
            team.root(),
        )?;
        let models = probe::models(&ollama).await.unwrap_or_default();
        settings.model = models.iter().find(|id| !id.contains("embed")).map(|id| format!("ollama:{id}"));
    }
    Ok(())
}

/// Finds whatever would keep a team from working, before anything is started or written.
pub async fn prepare(team: &Team, flags: &Flags) -> Result<Loaded> {
    let mut loaded = config::load(team.root(), flags)?;
    choose_model(team, &mut loaded).await?;
    let Loaded { settings, keys, .. } = &loaded;
    tools::check_roles(settings)?;
    let declared = settings.members.iter().filter_map(|member| {
        Some(settings.profile(member.name.as_ref()?, member.role.as_deref().unwrap_or_default()))
    });
    for profile in declared.chain([settings.profile(&Name::lead(), "lead")]) {
        let model = settings.resolve_model(profile.model.as_deref(), keys)?;
        if model.provider == ModelId::SCRIPT {
            crate::model::Script::read(&team.root().join(model.id))?;
        }
    }
    supervisor::find_teammate()?;
    Roster::read(team)?;
    catch_up(team, settings, keys).await?;
    Ok(loaded)
}

/// In worktree mode, has the team's branch start from the user's newest commits.
pub async fn catch_up(team: &Team, settings: &Settings, keys: &Keys) -> Result<()> {
    if settings.workspace == WorkspaceMode::Worktree {
        let shell = shell(keys.clone());
        Repo::find(&shell, team.root())
            .await?
            .catch_up(&shell, &team.worktrees_dir(), settings.check_timeout.0 * 2)
            .await?;
    }
    Ok(())
}

/// This process has the lead's place, and its threads have yet to start.
pub struct Appointed {
    team: Team,
    loaded: Loaded,
    presence: Arc<Presence>,
}

pub struct Lead {
    team: Team,
    presence: Arc<Presence>,
    pub settling: Settling,
    threads: [JoinHandle<Result<()>>; 2],
}

impl Appointed {
    /// `decrees` go into the ledger before the budget flag does.
    pub fn new(
        team: &Team,
        options: &Options,
        loaded: Loaded,
        exit_code: super::Code,
        decrees: &[Record],
    ) -> Result<Self> {
        let Loaded { settings, keys, .. } = &loaded;
        Roster::create(team)?;
        // The teammates' grace, then the hooks'.
        signal::catch_stop(2 * (settings.stop_grace.0 + LEAVING_TIME), exit_code as i32)?;
        let presence = Arc::new(Presence::take(team, &Name::lead())?);
        children::become_subreaper()?;
        InForce { flags: options.flags.clone(), settings: settings.clone(), keys: keys.without_secrets() }
            .write(team)?;
        let flag = options.budget.map(|usd| Record::Limited { usd: Some(usd) });
        ledger::decree(
            team,
            &[&[Record::Configured { budget: settings.budget }], decrees, flag.as_slice()].concat(),
        )?;
        board::recover(team)?;
        enlist::muster(team, settings)?;
        let declared =
            settings.members.iter().filter_map(|member| settings.doubt_about_role(member.role.as_ref()?));
        declared.for_each(|doubt| events::warn(team, &Name::lead(), doubt));
        if settings.permissions != Permissions::Full
            && fs::resolve(team.state_dir()).is_ok_and(|dir| dir.starts_with(team.root()))
        {
            let problem = "approvals and limits are kept inside this project, where commands can change them. Set XDG_STATE_HOME to a folder outside it";
            events::warn(team, &Name::lead(), problem);
        }
        Ok(Self { team: team.clone(), loaded, presence })
    }

    /// Supervision has a thread to itself, so that nothing the lead's model does can delay it.
    pub fn start(self) -> Result<Lead> {
        let Self { team, loaded: Loaded { settings, keys, .. }, presence } = self;
        let (launcher, feed, settling) =
            (Launcher::new(keys.clone())?, Hooks::feed(&team), Settling::from_now());
        let (own_team, own_keys, hooks, grace) =
            (team.clone(), keys.clone(), settings.hooks.clone(), settings.stop_grace.0);
        let own_settling = settling.clone();
        let supervise = async move || {
            supervisor::run(
                &own_team,
                launcher,
                Hooks::start(&own_team, hooks, own_keys, feed),
                grace,
                own_settling,
            )
            .await
        };
        let (own_team, own_presence) = (team.clone(), presence.clone());
        let work = async move || {
            agent::run(own_team, Seat::new(Name::lead(), "lead"), settings, keys, own_presence)
                .await
                .map(drop)
        };
        Ok(Lead {
            threads: [thread("agent", work)?, thread("supervisor", supervise)?],
            team,
            presence,
            settling,
        })
    }
}

/// If either half ends, for whatever reason, the other has to as well.
fn thread(
    name: &str,
    work: impl AsyncFnOnce() -> Result<()> + Send + 'static,
) -> Result<JoinHandle<Result<()>>> {
    struct StopsAll;
    impl Drop for StopsAll {
        fn drop(&mut self) {
            signal::request_stop();
        }
    }
    let run = move || {
        let _stops_all = StopsAll;
        os::block_on(work())
    };
    Ok(std::thread::Builder::new().name(name.into()).spawn(run)?)
}

impl Lead {
    /// Returns when every teammate, and every command, is gone.
    pub fn stop(self) -> Result<()> {
        signal::request_stop();
        let [agent, supervisor] = self.threads.map(|thread| {
            thread.join().unwrap_or_else(|_| Err(anyhow!("the lead crashed; start it again to resume")))
        });
        let intact = self.presence.check(&self.team);
        drop(self.presence);
        presence::await_commands(&self.team, &Name::lead());
        intact.and(agent).and(supervisor)
    }
}

/// Starts a lead in the background unless one runs, and returns once it is ready. Says whether it started one.
pub async fn ensure(team: &Team, options: &Options) -> Result<bool> {
    let is_new = !is_running(team);
    let mut child = None;
    let log = team.stderr_log(&Name::lead());
    if is_new {
        prepare(team, &options.flags).await?;
        Roster::create(team)?;
        let stderr = std::fs::File::create(&log).map_err(|error| fs::write_error(&log, error))?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg0("team-lead")
            .arg("up")
            .arg("--quiet")
            .arg("-C")
            .arg(team.root())
            .args(options.arguments());
        command
            .envs(config::launch_environment())
            .current_dir(team.root())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(stderr);
        child = Some(children::spawn(&mut command, &[]).context("cannot start the lead")?);
    }
    let watch = Watch::new([team.journal(&Name::lead())]);
    let mut lead = MemberView::read(team, Seat::new(Name::lead(), "lead"))?;
    let ready = async {
        while !lead.is_running() {
            // The one to wait for is whoever has the place: ours may have lost a race for it.
            let handle = lead.process.and_then(|process| process.handle());
            let is_alive =
                |child: &mut std::process::Child| child.try_wait().is_ok_and(|status| status.is_none());
            let Some(handle) = handle.or_else(|| {
                child.as_mut().and_then(|child| is_alive(child).then(|| Pid::of(child).handle())?)
            }) else {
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
    if !is_ours && *options != Options::default() {
        options.apply_to_running(team)?;
    }
    Ok(is_ours)
}
