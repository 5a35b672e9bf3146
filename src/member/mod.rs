//! What one running member holds: its journal, mailbox, checkout, permissions, jobs and MCP servers.
//! Each part keeps its own state to itself. None of them knows how a model is prompted.

mod board;
mod budget;
pub mod changes;
mod checkout;
mod checks;
mod command_line;
pub mod hints;
mod images;
pub mod jobs;
pub mod landing;
pub mod mailbox;
pub mod mcp;
pub mod mcp_client;
mod network;
pub mod permissions;
mod questions;
mod queue_place;
mod queueing;
pub mod remote;
mod review;
mod secrecy;
mod snapshots;
mod switching;

use std::cell::{Cell, Ref, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use checkout::Checkout;
use jobs::Jobs;
use mailbox::Mailbox;
use mcp::McpServers;
use network::OwnNetwork;
use secrecy::KnownDotEnvs;
use snapshots::SnapshotMemory;

use crate::config::{Keys, Name, Role, Settings, TeamName};
use crate::os::fs::{Durability, Obstacle};
use crate::os::signal::StopSignal;
use crate::os::{fs, signal};
use crate::store::ids::ActionId;
use crate::store::journal::{ExitCause, Journal, MemberExit, MemberState, Record};
use crate::store::live::{LivePart, LiveWriter};
use crate::store::member_lock::MemberLock;
use crate::store::roster::{Roster, RosterEntry, Want};
use crate::store::steering::Switch;
use crate::store::task::TaskId;
use crate::store::{Team, events, journal};
use crate::team::folders::Folders;
use crate::team::next_step::Step;
use crate::team::{exit, folders, next_step, profile};
use crate::text;
use crate::text::Digest;

use crate::workspace::{Capture, Shell};

const MAX_OUTPUT_BYTES: usize = 30_000;
const MAX_MAIL_BYTES: usize = 100_000;

/// The content of each file as a conversation last knew it.
pub type SeenFiles = RefCell<HashMap<PathBuf, Digest>>;

pub struct Member {
    pub team: Team,
    pub entry: RosterEntry,
    pub settings: Settings,
    /// The user's switch, as far as `settings` has taken it in.
    switch: Switch,
    pub profile: Role,
    pub shell: Shell,
    pub folders: Folders,
    lock: Arc<MemberLock>,
    pub journal: RefCell<Journal>,
    /// The model's window in tokens, which sets how much it is shown at once.
    pub window: Cell<u64>,
    /// `None` if the model takes no images.
    pub max_image_bytes: Cell<Option<usize>>,
    pub seen: SeenFiles,
    /// An outside agent runs its turns, with file and shell tools of its own.
    pub is_outside: bool,
    /// The last work that passed its checks in a checkout, which a review's yes need not have checked again.
    last_passed: Cell<Option<Digest>>,
    /// An auto-claim that is not on disk yet.
    unsynced_claim: Cell<Option<TaskId>>,
    pub mailbox: Mailbox,
    pub jobs: Jobs,
    checkout: Checkout,
    mcp: McpServers,
    network: OwnNetwork,
    dotenvs: KnownDotEnvs,
    snapshots: SnapshotMemory,
    stop: StopSignal,
    warned: RefCell<Vec<Digest>>,
}

impl Member {
    pub fn new(
        team: Team,
        entry: RosterEntry,
        settings: Settings,
        switch: Switch,
        mut keys: Keys,
        lock: Arc<MemberLock>,
    ) -> Result<Self> {
        let name = &entry.name;
        let profile = profile::of(&team, &settings, &entry)?;
        let model = settings.resolve_model(profile.model.as_deref(), &keys).ok();
        if let Some(model) = &model {
            keys.withhold_key_of(&model.provider);
        }
        let mut shell = Shell::of_member(name.clone(), keys, team.temp_dir(name), lock.commands.try_clone()?);
        shell.memory = settings.memory;
        if settings.is_strict_for(profile.permissions.unwrap_or(settings.permissions)) {
            profile::check_strict()?;
            shell.keep_secrets(&settings.pass_env);
        }
        shell.set_variable("TEAM_SLOT", entry.slot.saturating_add(team.first_slot()).to_string());
        shell.set_variable(TeamName::VARIABLE, team.name().to_string());
        Ok(Self {
            profile,
            shell,
            journal: RefCell::new(journal::open_whole(team.journal(name))?),
            window: Cell::new(settings.context_tokens),
            folders: Folders::record(&team, settings.workspace),
            max_image_bytes: Cell::default(),
            seen: RefCell::default(),
            is_outside: model.is_some_and(|model| model.is_outside_agent()),
            last_passed: Cell::default(),
            unsynced_claim: Cell::default(),
            mailbox: Mailbox::open(&team, name),
            jobs: Jobs::default(),
            checkout: Checkout::default(),
            mcp: McpServers::default(),
            network: OwnNetwork::default(),
            dotenvs: KnownDotEnvs::default(),
            snapshots: SnapshotMemory::default(),
            stop: StopSignal::listen()?,
            warned: RefCell::default(),
            team,
            entry,
            settings,
            switch,
            lock,
        })
    }

    pub fn next_step(&self, is_team_paused: bool) -> Result<Step> {
        next_step::own_step(&self.team, &self.entry, &self.state(), &*self.pending_mail()?, is_team_paused)
    }

    /// Fails if the member must not go on, because the team's files are no longer where they were.
    pub fn check_folders(&self) -> Result<()> {
        self.folders.check()?;
        if !self.lock.is_intact() {
            return Err(folders::gone(&self.team, &self.team.life_lock(self.name())));
        }
        Ok(())
    }

    /// The roster's entry as it is now. One that was removed is not wanted.
    pub fn present_entry(&self) -> RosterEntry {
        match Roster::read_entry(&self.team, self.name()) {
            Ok(Some(entry)) => entry,
            Ok(None) => RosterEntry { want: Want::Stopped, ..self.entry.clone() },
            Err(_) => self.entry.clone(),
        }
    }

    pub fn exit_for_signal(&self) -> MemberExit {
        if self.name().is_lead() {
            return MemberExit::new(ExitCause::Paused, "the team is down", 0);
        }
        exit::exit_for_signal(&self.present_entry(), &self.journal.borrow(), signal::was_terminated())
    }

    pub async fn stop_requested(&self) {
        self.stop.requested().await;
    }

    /// Runs `work`, and fails with [`Postponed`] if the process has to stop first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = self.stop_requested() => Err(Postponed.into()),
        }
    }

    /// Runs `work`, and drops it if the member has to stop or urgent mail arrives.
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.stop_requested() => None,
            () = self.urgent_mail() => None,
        }
    }

    pub fn name(&self) -> &Name {
        &self.entry.name
    }

    pub fn state(&self) -> Ref<'_, MemberState> {
        Ref::map(self.journal.borrow(), Journal::state)
    }

    /// Appends to the journal, and waits out a full disk: a reply or a result cannot be had again.
    pub async fn record(&self, record: &Record) -> Result<()> {
        loop {
            let appended = self.journal.borrow_mut().append(record, Durability::Cached);
            match appended {
                Err(error) if error.is::<Obstacle>() && !signal::is_stopping() => self.warn(&error),
                other => return other,
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Puts on disk what led up to a side effect, so that a power cut cannot make it happen twice.
    pub fn sync(&self) -> Result<()> {
        if let Some(path) =
            self.unsynced_claim.take().map(|task| task.path(&self.team)).filter(|path| path.exists())
        {
            fs::sync(&path)?;
        }
        self.journal.borrow().sync()
    }

    /// Tells the user, once for each message.
    pub fn warn(&self, message: impl std::fmt::Display) {
        let message = self.shell.keys.redact(&format!("{message:#}"));
        let mut warned = self.warned.borrow_mut();
        if warned.len() < 100 && !warned.contains(&Digest::of(&message)) {
            warned.push(Digest::of(&message));
            events::warn(&self.team, self.name(), &message);
            if !self.name().is_lead() {
                text::warn(format_args!("{}: {message}", self.name()));
            }
        }
    }

    /// For whoever is attached.
    pub fn show_live(&self, part: LivePart, title: &str) -> LiveWriter {
        let journal_len = self.journal.borrow().offset();
        LiveWriter::begin(&self.team, self.name(), part, journal_len, &self.shell.keys.redact(title))
    }

    /// Has whoever is attached see `output` as it comes, for as long as that lives.
    pub fn show_output(&self, output: &mut Capture, title: &str) {
        let mut live = self.show_live(LivePart::Step, title);
        output.mirror(move |bytes| live.push(bytes));
    }

    /// About a tenth of the window.
    pub fn max_output_bytes(&self) -> usize {
        (self.window.get() as usize / 3).clamp(1500, MAX_OUTPUT_BYTES)
    }

    pub fn max_mail_bytes(&self) -> usize {
        (self.window.get() as usize / 2).clamp(1500, MAX_MAIL_BYTES)
    }

    pub fn capture(&self, id: &ActionId) -> Capture {
        Capture::new(self.max_output_bytes(), Some(self.spill_path(id)), &self.shell.keys)
    }

    /// Where the whole of a long text is kept.
    pub fn spill_path(&self, id: &ActionId) -> PathBuf {
        self.team.output_dir(self.name()).join(format!("{}.txt", Digest::of(&id.0).short()))
    }
}

/// A step was left where it stood, to be taken up after a restart or a pause, or when the budget has room.
#[derive(Debug)]
pub struct Postponed;

impl std::error::Error for Postponed {}

impl fmt::Display for Postponed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the step is postponed")
    }
}
