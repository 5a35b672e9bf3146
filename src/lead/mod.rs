//! Becoming the lead.

pub mod background;
pub mod by_hand;
pub mod checkup;
mod doubts;
pub mod options;
mod runner_check;
pub mod running;
pub mod scope;
pub mod shipment;
pub mod stopping;
pub mod switching;
pub mod tidying;
pub mod waiting;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use options::LeadOptions;

use crate::config::project::{Places, agents};
use crate::config::{Flags, Keys, Loaded, ModelId, Name, Role, Settings, WorkspaceMode};
use crate::model::{Client, probe};
use crate::os::{children, signal};
use crate::store::alerts::{self, Concern};
use crate::store::ledger::LedgerRecord;
use crate::store::member_lock::MemberLock;
use crate::store::roster::{Roster, RosterEntry};
use crate::store::steering::{Steering, Switch};
use crate::store::terms::SettingsInForce;
use crate::store::{Team, approvals, board, events, ledger, member_lock, users_folder};
use crate::supervisor::{Hooks, LEAVING_TIME, Launcher, Settling};
use crate::team::folders::Folders;
use crate::team::worktrees::Worktrees;
use crate::team::{goals, omissions, profile, spawn};
use crate::workspace::{Bounds, Shell};
use crate::{agent, config, os, supervisor, text, tools};

pub fn is_running(team: &Team) -> bool {
    member_lock::holder(team, &Name::lead()).is_some()
}

/// With no model, and no key of Anthropic or OpenAI, a running Ollama is used.
pub async fn choose_model(team: &Team, Loaded { settings, keys, .. }: &mut Loaded) -> Result<()> {
    if settings.model.is_none() && keys.leave_choice_to_ollama() {
        let ollama = Client::new(
            ModelId { provider: ModelId::OLLAMA.into(), id: String::new() },
            settings,
            keys,
            team.root(),
        )?;
        let models = probe::models(&ollama).await.unwrap_or_default();
        settings.model =
            models.iter().find(|id| !id.contains("embed")).map(|id| format!("{}:{id}", ModelId::OLLAMA));
    }
    settings.providers_in_use(keys).iter().for_each(|provider| keys.withhold_key_of(provider));
    Ok(())
}

/// Finds whatever would keep a team from working, before anything is started or written.
pub async fn prepare(team: &Team, flags: &Flags, has_goal: bool) -> Result<Loaded> {
    let mut loaded = config::load(team.root(), &flags.for_team(team.name()))?;
    choose_model(team, &mut loaded).await?;
    check_start(team, &loaded)?;
    catch_up(team, &loaded.settings, &loaded.keys, has_goal).await?;
    Ok(loaded)
}

/// Writes nothing, since `doctor` asks too.
fn check_start(team: &Team, Loaded { settings, keys, .. }: &Loaded) -> Result<()> {
    tools::check_roles(settings)?;
    let declared = settings.members.iter().filter_map(|member| {
        Some(settings.profile(member.name.as_ref()?, member.role.as_deref().unwrap_or_default()))
    });
    for profile in declared.chain([settings.profile(&Name::lead(), "lead")]) {
        check_profile(team, settings, keys, &profile)?;
    }
    supervisor::find_teammate()?;
    if !settings.runners.is_empty() {
        crate::member::remote::repository_of(team.root())?;
    }
    let holds_team = |path: &&PathBuf| {
        let hidden = Bounds::expand(team.root(), path).canonicalize();
        hidden.is_ok_and(|hidden| team.root().starts_with(hidden))
    };
    if let Some(path) = settings.hidden.iter().find(holds_team) {
        return Err(config::invalid(format!(
            "`hidden` names {}, which holds the project. Name what lies beside it",
            path.display()
        )));
    }
    if settings.has_strict_member() {
        profile::check_strict()?;
    }
    let (roster, reviewing) = (Roster::read(team)?, settings.review.clone().map(String::from));
    let declared = settings.members.iter().filter_map(|member| member.role.as_deref());
    let in_use =
        roster.members.iter().map(|entry| entry.role.as_str()).chain(declared).chain(reviewing.as_deref());
    agents::check_usable(team.root(), settings, in_use.chain(["lead"]))
}

fn check_profile(team: &Team, settings: &Settings, keys: &Keys, profile: &Role) -> Result<ModelId> {
    let model = profile::check_model(settings, keys, profile)?;
    if model.provider == ModelId::SCRIPT {
        crate::model::Script::read(&team.root().join(&model.id))?;
    }
    Ok(model)
}

/// In worktree mode, has the team's branch start from the user's newest commits.
pub async fn catch_up(team: &Team, settings: &Settings, keys: &Keys, has_goal: bool) -> Result<()> {
    let shell = Shell::plain(keys.clone());
    if Worktrees::needs_migration(team)? {
        Worktrees::find(team, &shell).await?.migrate().await?;
    }
    if settings.workspace == WorkspaceMode::Worktree {
        let worktrees = Worktrees::find(team, &shell).await?;
        if let Some(elsewhere) = worktrees.start(has_goal).await? {
            text::warn(format_args!(
                "warning: {elsewhere}, which it follows until that work is merged and its tasks are done"
            ));
        }
        Roster::create(team)?;
        Team::create_ignored(&team.worktrees_dir())?;
        worktrees.rescue_deleted_teams().await?;
    }
    Ok(())
}

/// This process has the lead's place, and its threads have yet to start.
pub struct PreparedLead {
    team: Team,
    loaded: Loaded,
    lock: Arc<MemberLock>,
}

pub struct Lead {
    team: Team,
    folders: Folders,
    lock: Arc<MemberLock>,
    pub settling: Settling,
    threads: [JoinHandle<Result<()>>; 2],
}

impl PreparedLead {
    /// `records` go into the ledger before the budget flag does.
    pub fn new(
        team: &Team,
        options: &LeadOptions,
        loaded: Loaded,
        exit_code: i32,
        records: &[LedgerRecord],
    ) -> Result<Self> {
        let Loaded { settings, keys, .. } = &loaded;
        Roster::create_with(team, Some(&options.flags))?;
        // Before we hold the lead's place, which would pass for work under way.
        let _ = goals::end_if_finished(team);
        // The teammates' grace, then the hooks'.
        signal::catch_stop(2 * (settings.stop_grace.0 + LEAVING_TIME), exit_code)?;
        let lock = Arc::new(MemberLock::take(team, &Name::lead())?);
        children::become_subreaper()?;
        SettingsInForce {
            flags: options.flags.clone(),
            settings: settings.clone(),
            keys: keys.without_secrets(),
        }
        .write(team)?;
        let mut records = [&[LedgerRecord::Configured { budget: settings.budget }], records].concat();
        if options.budget.is_some() {
            records.push(LedgerRecord::Limited { usd: options.budget });
        }
        ledger::append_synced(team, &records)?;
        for damage in [ledger::open(team)?.damage(), approvals::open(team)?.damage()].into_iter().flatten() {
            events::warn(team, &Name::lead(), damage);
        }
        // Made before they are watched, or their folder would be, and every request's cost would wake us.
        for path in [team.approvals(), Steering::path(team)] {
            let _ = std::fs::File::create_new(path);
        }
        board::recover(team)?;
        // The runners may be others now. One that still fails is soon named again.
        alerts::clear(team, |about| matches!(about, Concern::Runner(_)))?;
        let goes_on = !records.iter().any(|record| matches!(record, LedgerRecord::Reset))
            && !goals::is_between_goals(team)?;
        let places = if goes_on { users_folder::places(team) } else { Places::of_this_process(team.root()) };
        omissions::take_in_setup(team, &places, keys)?;
        spawn::add_declared_members(team, settings, &options.flags)?;
        doubts::about_roles(settings)
            .chain(doubts::about_limits(team, settings))
            .for_each(|doubt| events::warn(team, &Name::lead(), doubt));
        Ok(Self { team: team.clone(), loaded, lock })
    }

    /// Supervision has a thread to itself, so that nothing the lead's model does can delay it.
    pub fn start(self) -> Result<Lead> {
        let Self { team, loaded: Loaded { settings, keys, .. }, lock } = self;
        let settling = Settling::from_now();
        let folders = Folders::record(&team, settings.workspace);
        let supervise = {
            let (team, keys, settling) = (team.clone(), keys.clone(), settling.clone());
            let launcher = Launcher::new(keys.clone())?;
            let feed = Hooks::feed(&team);
            let folders = Folders::record(&team, settings.workspace);
            let (commands, grace) = (settings.hooks.clone(), settings.stop_grace.0);
            async move || {
                let hooks = Hooks::start(&team, commands, keys, feed);
                supervisor::run(&team, launcher, hooks, folders, grace, settling).await
            }
        };
        let work = {
            let (team, lock) = (team.clone(), lock.clone());
            let entry = RosterEntry::new(Name::lead(), "lead");
            async move || agent::run(team, entry, settings, Switch::default(), keys, lock).await.map(drop)
        };
        let threads = [thread("agent", work)?, thread("supervisor", supervise)?];
        Ok(Lead { team, folders, lock, settling, threads })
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
        let intact = self.folders.check();
        if let Err(error) = &intact {
            self.folders.report(&Name::lead(), error);
        }
        drop(self.lock);
        member_lock::await_commands(&self.team, &Name::lead());
        intact.and(agent).and(supervisor)
    }
}
