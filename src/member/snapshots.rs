//! When a member takes snapshots of the shared workspace. One that fails is a warning, and never
//! fails a tool.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinHandle;

use super::Member;
use crate::config::{Name, Permissions, TEAM_LEAD, WorkspaceMode};
use crate::os::{self, lock, on_thread};
use crate::store::task::{Task, TaskStatus};
use crate::store::{Team, alerts, events};
use crate::team::vanished;
use crate::text::Digest;
use crate::workspace::snapshots::{
    Activity, Author, GitReader, KnownHead, Loss, OpenCommand, Overwrite, SnapshotWriter,
};

/// The first snapshot of a large project takes seconds.
const PATIENCE: Duration = Duration::from_secs(30);
/// Once the lock's holder has seemed frozen, or every command would wait for it again.
const SHORT_PATIENCE: Duration = Duration::from_millis(250);
/// A snapshot that a stop cuts off is made up for by the next one.
const STOP_GRACE: Duration = Duration::from_millis(300);
/// The request goes first, and the end of one task and the start of the next share a snapshot.
const BACKGROUND_DELAY: Duration = Duration::from_millis(10);
/// In a larger team tasks start many times a second, and the further members need not look so often.
const LAST_EAGER_SLOT: u32 = 16;
const CROWDS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct SnapshotMemory {
    /// The wait before a snapshot in the background.
    delay: RefCell<Option<JoinHandle<()>>>,
    has_open_command: Cell<bool>,
    has_open_job: Cell<bool>,
    /// Shared with each call of a subagent that is changing files now. Several may be.
    acting: Rc<()>,
    was_locked_out: Cell<bool>,
    head: Cell<KnownHead>,
    /// Where in the journal the last goal that got a snapshot is.
    goal_at: Cell<Option<u64>>,
    /// What the model has yet to be told that its commands made vanish.
    untold: RefCell<Vec<String>>,
}

/// A file tool's write, between its two snapshots.
pub struct OpenWrite {
    writer: SnapshotWriter,
    id: u64,
    path: String,
}

impl Member {
    /// Call it after any approval, just before a command, a job or an MCP call starts.
    pub async fn snapshot_before(&self, activity: Activity, text: &str) {
        let text = &self.shell.keys.redact(text);
        self.with_snapshot(&format!("before {text}"), async |mut writer| {
            let head = self.head().await;
            if let Some(head) = head.clone().filter(|head| !writer.knows_tracked_ignored(head)) {
                let paths = self.git_reader(self.team.root()).tracked_ignored().await;
                let told = writer.notices.len();
                writer =
                    on_thread(move || writer.watch_tracked_ignored(head, paths).map(|()| writer)).await?;
                warn_of(&self.team, self.name(), &writer.notices[told..]);
            }
            match activity {
                Activity::Job(_) => self.snapshots.has_open_job.set(true),
                _ => self.snapshots.has_open_command.set(true),
            }
            writer.open(self.author(), activity, text, head)
        })
        .await;
    }

    /// For as long as the result is kept, no command of the member's counts as ended.
    pub fn act_beside_others(&self) -> Rc<()> {
        Rc::clone(&self.snapshots.acting)
    }

    fn is_acting(&self) -> bool {
        Rc::strong_count(&self.snapshots.acting) > 1
    }

    /// It keeps the lock, so that a command which wipes the file next is seen to do so.
    pub async fn snapshot_before_write(&self, path: &Path) -> Option<OpenWrite> {
        let path = path.strip_prefix(self.team.root()).ok()?.to_str()?.to_owned();
        let text = self.shell.keys.redact(&format!("writing {path}")).to_string();
        self.with_snapshot(&format!("before {text}"), async |mut writer| {
            let id = writer.open(self.author(), Activity::Write([path.clone()].into()), &text, None)?;
            Ok(OpenWrite { writer, id, path })
        })
        .await
    }

    /// False if a command took away what was written, so soon that no snapshot has it.
    pub async fn snapshot_after_write(&self, write: Option<OpenWrite>, wrote: Option<Digest>) -> bool {
        let Some(OpenWrite { mut writer, id, path }) = write else { return true };
        let (team, name) = (self.team.clone(), self.name().clone());
        let close = on_thread(move || {
            writer.notices.clear();
            let is_kept = writer.close_write(id, &path, wrote)?;
            warn_of(&team, &name, &writer.notices);
            drop(writer);
            clear_returned(&team, &name);
            Ok(is_kept)
        });
        self.finish_snapshot(close).await.unwrap_or_else(|| {
            self.snapshots.has_open_command.set(true);
            true
        })
    }

    /// Call it however a tool's call ended. Returns what to add to its result, which is mostly nothing.
    pub async fn snapshot_after_call(&self, tool: &str, was_begun_before: bool) -> String {
        if !self.is_acting() && (self.snapshots.has_open_command.take() || was_begun_before) {
            self.with_snapshot(&format!("after {tool}"), async |_| Ok(())).await;
        }
        self.snapshots.untold.take().concat()
    }

    pub async fn snapshot_after_turn(&self) {
        if self.snapshots.has_open_job.get() {
            self.with_snapshot("after a job", async |_| Ok(())).await;
        }
    }

    /// To be called once the job has ended, or will have in so long. The member may take no snapshot of
    /// its own for hours, and what the user edits meanwhile is not the job's.
    pub(super) fn snapshot_at_end_of(&self, job: u32) -> impl FnOnce(Duration) + Send + use<> {
        let is_watched = self.snapshots.has_open_job.get();
        let (team, name, keys) = (self.team.clone(), self.name().clone(), self.shell.keys.clone());
        let take = async move |delay| {
            tokio::time::sleep(delay).await;
            let store = vanished::snapshots(&team);
            if !is_watched || store.are_paused() {
                return Ok(());
            }
            let lock = lock::hold_when_free(&store.prepare_lock()?, PATIENCE).await?;
            on_thread(move || {
                let mut writer = store.writer(lock, keys);
                writer.take("a job ends")?;
                warn_of(&team, &name, &writer.notices);
                writer.end_job(job)?;
                vanished::clear_returned(&team)
            })
            .await
        };
        // The next snapshot meets the same error, and reports it.
        move |delay| drop(os::spawn(take(delay)))
    }

    /// The files that differ because of a task, whoever held it and whatever tool changed them.
    pub async fn task_files(&self, task: &Task) -> Vec<PathBuf> {
        let held = self.state().protocol.task.clone().filter(|held| held.id == task.id);
        let written = held.map(|held| held.files).unwrap_or_default();
        let work = task.work().to_owned();
        let occasion = format!("task {} ends", task.id);
        if written.is_empty() && !vanished::snapshots(&self.team).may_have_changed_files(&work) {
            self.snapshot_in_background(occasion);
            return Vec::new();
        }
        let list = async |writer: SnapshotWriter| Ok(writer.files_changed_by(&work, written.clone()));
        let files = self.with_snapshot(&occasion, list).await;
        files.unwrap_or_else(|| written.into_iter().collect())
    }

    /// Once for each goal of the lead's. A new goal also ends the alerts from before it.
    pub fn snapshot_at_goal(&self) {
        let Some(at) = self.state().conversation.goal_at.filter(|_| self.name().is_lead()) else { return };
        if self.snapshots.goal_at.replace(Some(at)) == Some(at) {
            return;
        }
        let given = self.journal.borrow().entry_at(at).map(|entry| entry.time);
        if let Err(error) = given.and_then(|given| vanished::forget_before(&self.team, given)) {
            self.warn(error);
        }
        self.snapshot_in_background("a goal starts".into());
    }

    /// The model is not kept waiting: nothing can act before a snapshot of its own, which waits for this one.
    pub(super) fn snapshot_in_background(&self, occasion: String) {
        let is_due = self.snapshots.delay.borrow().as_ref().is_some_and(|delay| !delay.is_finished());
        if self.settings.workspace != WorkspaceMode::Shared || is_due {
            return;
        }
        if self.entry.slot > LAST_EAGER_SLOT
            && vanished::snapshots(&self.team).has_looked_within(CROWDS_INTERVAL)
        {
            return;
        }
        let (team, name, keys) = (self.team.clone(), self.name().clone(), self.shell.keys.clone());
        let take = move || -> Result<()> {
            let store = vanished::snapshots(&team);
            // Whoever holds the lock is taking the same snapshot.
            let lock = lock::hold_if_free(&store.prepare_lock()?)?;
            let Some(lock) = lock.filter(|_| !store.are_paused()) else { return Ok(()) };
            let mut writer = store.writer(lock, keys);
            // A command that has begun meanwhile took its own, and this one would show it half done.
            let is_own =
                |open: &OpenCommand| open.author.name == name && !matches!(open.activity, Activity::Job(_));
            if writer.commands().iter().any(is_own) {
                return Ok(());
            }
            writer.take(&occasion)?;
            warn_of(&team, &name, &writer.notices);
            drop(writer);
            vanished::clear_returned(&team)
        };
        let delay = os::spawn(async move {
            tokio::time::sleep(BACKGROUND_DELAY).await;
            // The next snapshot meets the same error, and reports it.
            let _ = std::thread::Builder::new().spawn(take);
        });
        self.snapshots.delay.replace(Some(delay));
    }

    /// Takes a snapshot, and runs `then` under the same lock. `None` if there is no snapshot.
    async fn with_snapshot<T>(
        &self,
        occasion: &str,
        then: impl AsyncFnOnce(SnapshotWriter) -> Result<T>,
    ) -> Option<T> {
        if self.settings.workspace != WorkspaceMode::Shared {
            return None;
        }
        let work = Box::pin(async {
            let Some(writer) = self.take_snapshot(occasion.to_owned()).await? else { return Ok(None) };
            let writer = self.close_ended_commands(writer).await?;
            let result = then(writer).await?;
            clear_returned(&self.team, self.name());
            anyhow::Ok(Some(result))
        });
        self.finish_snapshot(work).await.flatten()
    }

    /// Warns of an error, and gives up soon after a stop.
    async fn finish_snapshot<T>(&self, work: impl Future<Output = Result<T>>) -> Option<T> {
        let stop = async {
            self.stop_requested().await;
            tokio::time::sleep(STOP_GRACE).await;
        };
        tokio::select! {
            biased;
            done = work => done.map(Some).unwrap_or_else(|error| {
                self.warn(error.context("cannot take a snapshot of the project"));
                None
            }),
            () = stop => None,
        }
    }

    async fn take_snapshot(&self, occasion: String) -> Result<Option<SnapshotWriter>> {
        let store = vanished::snapshots(&self.team);
        if store.are_paused() {
            return Ok(None);
        }
        let patience = if self.snapshots.was_locked_out.get() { SHORT_PATIENCE } else { PATIENCE };
        let lock = lock::hold_when_free(&store.prepare_lock()?, patience).await;
        self.snapshots.was_locked_out.set(lock.is_err());
        let lock = lock?;
        let (team, name, keys) = (self.team.clone(), self.name().clone(), self.shell.keys.clone());
        on_thread(move || {
            let mut writer = store.writer(lock, keys);
            let is_on = writer.take(&occasion)?;
            warn_of(&team, &name, &writer.notices);
            Ok(is_on.then_some(writer))
        })
        .await
    }

    /// Judges this member's commands that are over, and those of any process that has died.
    async fn close_ended_commands(&self, mut writer: SnapshotWriter) -> Result<SnapshotWriter> {
        let is_own = |command: &OpenCommand| command.author.name == *self.name();
        let has_ended = |command: &&OpenCommand| match command.activity {
            _ if !command.process.is_alive() => true,
            Activity::Job(job) => is_own(command) && !self.jobs.is_running(job),
            _ => is_own(command) && !self.is_acting(),
        };
        let ended: Vec<OpenCommand> = writer.commands().iter().filter(has_ended).cloned().collect();
        for command in ended {
            // One that cannot be judged is closed all the same, or it would fail every snapshot.
            let overwrites = writer.overwrites(&command).inspect_err(|error| self.warn(error));
            if let Some(overwrites) = overwrites.ok().filter(|overwrites| !overwrites.is_empty()) {
                let loss;
                (loss, writer) = self.judge(writer, command.clone(), overwrites).await?;
                if let Some(loss) = loss {
                    self.report_loss(&command, &loss);
                }
            }
            if writer.runs_git(&command)
                && let Some(head) = self.head().await
            {
                writer.note_head(&head)?;
            }
            // Last: if we die before this, the loss is reported twice and not never.
            writer.close(command.id)?;
        }
        self.snapshots.has_open_command.set(self.is_acting());
        self.snapshots.has_open_job.set(writer.commands().iter().any(is_own));
        Ok(writer)
    }

    async fn judge(
        &self,
        mut writer: SnapshotWriter,
        command: OpenCommand,
        overwrites: Vec<Overwrite>,
    ) -> Result<(Option<Loss>, SnapshotWriter)> {
        let reader = self.git_reader(self.team.root());
        let mut git = reader.committed(command.head.as_deref(), writer.users_head().as_deref()).await;
        let wanted = writer.blobs_to_compare(&command, &overwrites, &git);
        reader.read_blobs(&mut git, wanted).await;
        on_thread(move || Ok((writer.record_loss(&command, overwrites, &git)?, writer))).await
    }

    fn report_loss(&self, command: &OpenCommand, loss: &Loss) {
        let alert = vanished::alert(command, loss);
        if command.author.name == *self.name() {
            // The snapshots are hidden from a strict member's commands.
            let remedy = match self.is_strict() {
                true => format!("tell the user to run: {TEAM_LEAD}"),
                false => format!("run: {}", team_lead_program()),
            };
            self.snapshots.untold.borrow_mut().push(format!(
                "\nWarning: {}. Others work in this folder too. Unless you were asked to remove that work, \
                 or will put it back yourself, {remedy} restore {}",
                alert.text, loss.number
            ));
        }
        let text = alert.text.clone();
        if let Err(error) = alerts::raise(&self.team, self.name(), alert) {
            self.warn(error.context(text));
        }
    }

    fn author(&self) -> Author {
        let name = self.name().clone();
        let task = self.state().task_id().and_then(|id| Task::read(&self.team, id).ok());
        // Undoing a cancelled task's changes takes nobody's work away.
        let dropped = || Task::read(&self.team, self.state().conversation.turn.as_ref()?.dropped?).ok();
        let task = task.or_else(|| dropped().filter(|task| task.status == TaskStatus::Cancelled));
        match task.and_then(|task| Some((task.id, task.work_id?))) {
            Some((id, work)) => Author { name, task: Some(id.0), work: work.0 },
            None => {
                let goal = self.state().conversation.goal_at.unwrap_or(0);
                Author { work: format!("{name}.{goal}"), name, task: None }
            }
        }
    }

    async fn head(&self) -> Option<String> {
        let (root, mut known) = (self.team.root(), self.snapshots.head.take());
        let head = known.get(root, || self.git_reader(root)).await;
        self.snapshots.head.set(known);
        head
    }

    pub fn git_reader<'a>(&'a self, root: &'a Path) -> GitReader<'a> {
        let confinement = self.bounds().confinement_of_git(Permissions::ReadOnly);
        GitReader { shell: &self.shell, root, confinement }
    }
}

fn clear_returned(team: &Team, member: &Name) {
    if let Err(error) = vanished::clear_returned(team) {
        events::warn(team, member, error.context("cannot end the alerts of work that is back"));
    }
}

fn warn_of(team: &Team, member: &Name, notices: &[String]) {
    for notice in notices {
        events::warn(team, member, notice);
    }
}

/// As a shell word. It need not be on a command's `PATH`, but it is usually beside this program.
fn team_lead_program() -> String {
    let beside = std::env::current_exe().ok().map(|own| own.with_file_name("team-lead"));
    let word = |path: PathBuf| Some(shlex::try_quote(path.to_str()?).ok()?.into_owned());
    beside.filter(|path| path.exists()).and_then(word).unwrap_or_else(|| "team-lead".into())
}
