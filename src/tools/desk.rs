//! Everything that one member's tools work with.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::mcp_client::Connection;
use crate::config::{Keys, Name, Role, Settings};
use crate::os::fs::{self, Durability, Obstacle};
use crate::os::signal;
use crate::store::ids::ActionId;
use crate::store::journal::Record;
use crate::store::member::{Journal, Member};
use crate::store::presence::Presence;
use crate::store::roster::Seat;
use crate::store::task::TaskId;
use crate::store::{Team, events, policy};
use crate::text::{self, Digest};
use crate::workspace::worktree::Worktree;
use crate::workspace::{Capture, Job, Shell};

const MAX_OUTPUT_BYTES: usize = 30_000;
const MAX_MAIL_BYTES: usize = 100_000;

pub struct Desk {
    pub team: Team,
    pub seat: Seat,
    pub settings: Settings,
    pub profile: Role,
    pub shell: Shell,
    pub presence: Arc<Presence>,
    pub journal: RefCell<Journal>,
    /// The model's window in tokens, which sets how much it is shown at once.
    pub window: Cell<u64>,
    /// The content of each file as this member last knew it.
    pub seen: RefCell<HashMap<PathBuf, Digest>>,
    /// An auto-claim that is not on disk yet.
    pub unsynced_claim: Cell<Option<TaskId>>,
    pub(super) worktree: OnceCell<Worktree>,
    /// False when a git of ours may have been killed: at a start, and after a call that was dropped.
    pub(super) worktree_is_sound: Cell<bool>,
    /// The instruction for which the team's branch last took in the user's commits.
    pub(super) followed_at: Cell<Option<u64>>,
    pub(super) jobs: RefCell<BTreeMap<u32, Job>>,
    pub(super) mcp: RefCell<HashMap<String, Rc<Connection>>>,
    warned: RefCell<Vec<Digest>>,
}

impl Desk {
    pub fn new(
        team: Team,
        seat: Seat,
        settings: Settings,
        keys: Keys,
        presence: Arc<Presence>,
    ) -> Result<Self> {
        let name = &seat.name;
        let lock = Some(presence.commands.try_clone()?);
        Ok(Self {
            profile: policy::profile(&team, &settings, &seat)?,
            shell: Shell { member: name.clone(), temp: Some(team.temp_dir(name)), keys, lock },
            journal: RefCell::new(Journal::open(team.journal(name))?),
            window: Cell::new(settings.context_tokens),
            seen: RefCell::default(),
            unsynced_claim: Cell::default(),
            worktree: OnceCell::new(),
            worktree_is_sound: Cell::new(false),
            followed_at: Cell::default(),
            jobs: RefCell::default(),
            mcp: RefCell::default(),
            warned: RefCell::default(),
            team,
            seat,
            settings,
            presence,
        })
    }

    pub fn name(&self) -> &Name {
        &self.seat.name
    }

    pub fn state(&self) -> Ref<'_, Member> {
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

    /// About a tenth of the window.
    pub fn max_output_bytes(&self) -> usize {
        (self.window.get() as usize / 3).clamp(1500, MAX_OUTPUT_BYTES)
    }

    pub fn max_mail_bytes(&self) -> usize {
        (self.window.get() as usize / 2).clamp(1500, MAX_MAIL_BYTES)
    }

    pub(super) fn capture(&self, id: &ActionId) -> Capture {
        Capture::new(self.max_output_bytes(), Some(self.spill_path(id)), &self.shell.keys)
    }

    /// Where the whole of a long text is kept.
    pub(super) fn spill_path(&self, id: &ActionId) -> PathBuf {
        self.team.output_dir(self.name()).join(format!("{}.txt", Digest::of(&id.0).short()))
    }
}
