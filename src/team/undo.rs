//! Taking one task's change out again, putting it back, and sending finished work back to its author.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail, ensure};

use crate::config::{Boss, Flags, Name, TEAM_LEAD, invalid};
use crate::os::clock::Timestamp;
use crate::os::fs::Durability;
use crate::os::{crash, fs};
use crate::store::alerts::{Alert, Concern};
use crate::store::archived::Archives;
use crate::store::ids::ActionId;
use crate::store::inbox::Attempt;
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::roster::Roster;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::{Team, alerts, board, inbox};
use crate::team::changes::ChangeReader;
use crate::team::{tasks, vanished};
use crate::workspace::git::landed::Overlap;
use crate::workspace::git::worktree::landing::Publication;
use crate::workspace::snapshots::{Direction, FileEdit, FileEdits, Snapshots};
use crate::{config, text};

pub struct Reversal<'a> {
    pub team: &'a Team,
    pub id: TaskId,
    pub direction: Direction,
    /// In the shared workspace: files to leave as they are, from the project's root.
    pub keep: &'a [String],
    /// In the shared workspace: also the changes that may be the user's own.
    pub includes_guesses: bool,
}

/// Where a reversal changed something.
#[derive(Default)]
pub struct Reversed {
    pub commit: Option<String>,
    pub files: Vec<String>,
    /// The pending tasks that wait for it.
    pub waiting: Vec<TaskId>,
}

impl<'a> Reversal<'a> {
    pub fn new(team: &'a Team, id: TaskId, direction: Direction) -> Self {
        Self { team, id, direction, keep: &[], includes_guesses: false }
    }
    /// All of it, or nothing. If we die halfway an alert says so, and doing it again finishes it.
    pub async fn run(&self) -> Result<Reversed> {
        let (team, id) = (self.team, self.id);
        let task = Archives::of(team).task(id)?;
        let waiting = self.check(&task)?;
        let changes = ChangeReader::open(team).await;
        let (commits, edits) = (changes.commits(&task).await?, self.edits(&changes.snapshots, &task)?);
        let mut reversed = Reversed { waiting, ..Reversed::default() };

        let mut publication = Publication::of_nothing();
        if !commits.is_empty() {
            let repo = changes.repo_with(&commits).await?;
            if let Some(worktrees) = &changes.worktrees {
                worktrees.catch_up().await?;
            }
            let verb = if self.direction == Direction::Undo { "Undo" } else { "Redo" };
            let message = format!("{verb} task {}: {}", id.0, text::one_line(&task.subject, 200));
            publication = repo.reverse(&commits, self.direction, &message).await?.map_err(
                |Overlap { files, commits }| {
                    self.overlap(
                        &text::join(files.iter().map(|path| path.display()), ", "),
                        &commits.join("; "),
                    )
                },
            )?;
        }
        let mut planned = None;
        if !edits.is_empty() {
            let loaded = config::load_untrusted(team.root(), &Flags::default());
            let mut writer = vanished::writer(team, loaded.map(|loaded| loaded.keys).unwrap_or_default())?;
            let plan = writer.plan_reversal(&edits, self.direction)?;
            planned = Some((
                writer,
                plan.map_err(|files| self.overlap_in_folder(&changes.snapshots, &task, &edits, &files))?,
            ));
        }

        bring_back(team, &task)?;
        let cut_short = format!("`{TEAM_LEAD} {} {}` was cut short. Run it again", self.verb(), id.0);
        let carry_out = || {
            self.check(&Task::read(team, id)?)?;
            alerts::raise_quietly(team, Alert::new(Concern::Undoing(id), cut_short).with_work_left())?;
            publication.publish()?;
            if let Some((writer, plan)) = &mut planned {
                let mut restored = writer.carry_out(plan, &format!("{} {}", self.verb(), id.0))?;
                restored.failures.pop().map_or(Ok(()), Err)?;
                reversed.files = [restored.written, restored.deleted].concat();
            }
            crash::point("undo.done");
            Ok(())
        };
        let mark = |now: &mut Task| {
            ensure!(
                now.commits == task.commits && now.status == task.status,
                "{id} has changed meanwhile; look at it again"
            );
            self.mark(now, &commits);
            Ok(())
        };
        tasks::change_with(team, &Name::user(), &ActionId::random(), id, mark, carry_out)?;
        alerts::clear(team, |about| *about == Concern::Undoing(id))?;
        Ok(Reversed { commit: publication.commit().map(str::to_owned), ..reversed })
    }

    fn verb(&self) -> &'static str {
        match self.direction {
            Direction::Undo => "undo",
            Direction::Redo => "redo",
        }
    }

    fn mark(&self, task: &mut Task, commits: &[String]) {
        task.commits = commits.to_vec();
        match task.undone_from.take() {
            Some(status) => {
                task.status = status;
                task.add_note("The user put its change back.");
            }
            None => {
                task.undone_from = Some(std::mem::replace(&mut task.status, TaskStatus::Cancelled));
                task.add_note("The user undid it: its change was taken out again.");
            }
        }
    }

    /// Returns the tasks that have yet to begin, and wait for it.
    fn check(&self, task: &Task) -> Result<Vec<TaskId>> {
        let (id, number, archives) = (task.id, task.id.0, Archives::of(self.team));
        if (self.direction == Direction::Undo) == task.undone_from.is_some() {
            alerts::clear(self.team, |about| *about == Concern::Undoing(id))?;
            match self.direction {
                Direction::Undo => bail!("{id} is undone already. `{TEAM_LEAD} redo {number}` puts it back"),
                Direction::Redo => bail!("{id} is not undone"),
            }
        }
        if self.direction == Direction::Redo {
            let mut needed = task.blocked_by.iter().filter_map(|id| archives.task(*id).ok());
            if let Some(undone) = needed.find(|other| other.undone_from.is_some()) {
                bail!("nothing was changed: {id} builds on {}, which is undone. Redo that first", undone.id);
            }
            return Ok(Vec::new());
        }
        ensure!(
            task.status != TaskStatus::InProgress,
            "{id} is being worked on. `{TEAM_LEAD} task cancel {number}` stops that"
        );
        ensure!(
            task.work_id.is_some() || !task.files.is_empty(),
            "no member has worked on {id}, so there is nothing to undo"
        );
        let others = archives.task_ids()?.into_iter().filter_map(|other| archives.task(other).ok());
        let dependents = others.filter(|other| other.blocked_by.contains(&id) && other.undone_from.is_none());
        let has_work = |other: &Task| {
            matches!(other.status, TaskStatus::Completed | TaskStatus::InProgress) || !other.files.is_empty()
        };
        let (built, waiting): (Vec<Task>, Vec<Task>) = dependents.partition(has_work);
        let describe = |other: &Task| {
            format!("task {} ({}, {})", other.id, text::one_line(&other.subject, 60), other.status)
        };
        ensure!(
            built.is_empty(),
            "nothing was changed: later work depends on {id}: {}. Undo or cancel that first",
            vanished::first_few(built.iter().map(describe), 10, "; ")
        );
        Ok(waiting.iter().filter(|other| other.status == TaskStatus::Pending).map(|other| other.id).collect())
    }

    fn edits(&self, snapshots: &Snapshots, task: &Task) -> Result<FileEdits> {
        let (mut edits, id) = (snapshots.edits_of(task.work()), task.id);
        if let Some(path) =
            self.keep.iter().find(|path| !edits.contains_key(*path) && !task.files.contains(&path.into()))
        {
            return Err(invalid(format!("{id} did not change {path}")));
        }
        let has_landed = !task.commits.is_empty() || (edits.is_empty() && self.team.worktrees_dir().exists());
        if has_landed && edits.is_empty() && !self.keep.is_empty() {
            return Err(invalid("--keep is for the shared workspace. A commit is undone as a whole"));
        }
        let is_covered = |path: &str| edits.contains_key(path) || self.keep.iter().any(|kept| kept == path);
        let unseen = task.files.iter().filter(|path| !is_covered(&path.to_string_lossy()));
        let unseen: Vec<String> = unseen.map(|path| path.display().to_string()).collect();
        ensure!(
            unseen.is_empty() || has_landed || self.direction == Direction::Redo,
            "nothing was changed: no snapshot has what {id} did to {}, as with an ignored file. `--keep PATH` undoes the rest",
            vanished::first_few(unseen.into_iter(), 10, ", ")
        );
        edits.retain(|path, _| !self.keep.contains(path));
        let guess = |(path, edits): (&String, &Vec<FileEdit>)| {
            Some(format!("{path} (during `{}`)", edits.iter().find_map(|edit| edit.guessed_from.as_ref())?))
        };
        let guesses: Vec<String> = edits.iter().filter_map(guess).collect();
        ensure!(
            guesses.is_empty() || self.includes_guesses || self.direction == Direction::Redo,
            "nothing was changed: these changed while a command of {id} ran, and may hold edits that you saved meanwhile: {}. \
             `{TEAM_LEAD} diff {}` shows them. `--all` undoes them too, and `--keep PATH` leaves one as it is",
            vanished::first_few(guesses.into_iter(), 10, ", "),
            id.0
        );
        Ok(edits)
    }

    fn overlap_in_folder(
        &self,
        snapshots: &Snapshots,
        task: &Task,
        own: &FileEdits,
        files: &[String],
    ) -> anyhow::Error {
        let (all, mut authors) = (snapshots.edits_since(Timestamp::default()), BTreeSet::new());
        for path in files {
            let first = own.get(path).and_then(|edits| edits.first());
            let later = all
                .get(path)
                .into_iter()
                .flatten()
                .filter(|edit| Some(edit.time) >= first.map(|first| first.time));
            let mut last = first.map(|first| first.old);
            for edit in later {
                authors.extend((last != Some(edit.old)).then(|| "your own edits".to_owned()));
                authors.extend((edit.author.work != task.work()).then(|| edit.author.to_string()));
                last = Some(edit.new);
            }
            authors
                .extend((last != Some(snapshots.present_version(path))).then(|| "your own edits".to_owned()));
        }
        self.overlap(&files.join(", "), &text::join(authors, "; "))
    }

    fn overlap(&self, files: &str, work: &str) -> anyhow::Error {
        anyhow!(
            "nothing was changed: later work overlaps {} in {}. Changed there since: {work}. Undo that first, or `{TEAM_LEAD} task reject {} REASON`",
            self.id,
            text::one_line(files, 300),
            self.id.0
        )
    }
}

/// Puts a task that was archived on the board again, and those that it builds on.
fn bring_back(team: &Team, task: &Task) -> Result<()> {
    let archives = Archives::of(team);
    Roster::create(team)?;
    board::locked(team, || {
        for id in task.blocked_by.iter().chain([&task.id]).filter(|id| !id.path(team).exists()) {
            if let Ok(archived) = archives.task(*id) {
                fs::replace(&id.path(team), &archived.encode()?, Durability::Synced)?;
            }
        }
        Ok(())
    })
}

/// `seen` is the task as the user was shown it.
pub fn accept(team: &Team, seen: &Task) -> Result<Task> {
    tasks::change(team, &Name::user(), &ActionId::random(), seen.id, |task| {
        ensure!(
            task.status == TaskStatus::Completed && task.completed_at == seen.completed_at,
            "{} has changed meanwhile; look at it again",
            seen.id
        );
        task.accepted_by = Some(Name::user());
        Ok(())
    })
}

/// What has landed stays. Returns who is to do the rework, if its author is still on the team.
pub async fn reject(team: &Team, id: TaskId, reason: &str) -> Result<Option<Name>> {
    let task = Archives::of(team).task(id)?;
    let check = |task: &Task| {
        ensure!(
            task.status == TaskStatus::Completed,
            "{id} is {}, and only a completed task can be sent back. `task edit --note` tells its owner",
            task.status
        );
        Ok(())
    };
    check(&task)?;
    let commits = ChangeReader::open(team).await.commits(&task).await?;
    let files = vanished::first_few(task.files.iter().map(|path| path.display().to_string()), 20, ", ");
    let landed = match commits.last() {
        _ if task.files.is_empty() => "It had changed no file.".into(),
        Some(commit) => format!(
            "Its work has landed already as commit {commit:.12} ({files}), and you start from there: change that, do not repeat it."
        ),
        None => format!("Its work is already in the files ({files}): change that, do not repeat it."),
    };
    let landed =
        format!("{landed} Its result was: {}", text::clip(task.result.as_deref().unwrap_or("none"), 800));
    let roster = Roster::read(team)?;
    let author = task.owner.clone().filter(|owner| roster.check_member(owner).is_ok());
    bring_back(team, &task)?;
    let send_back = |task: &mut Task| {
        check(task)?;
        task.reopen(&landed);
        task.add_note(&format!("The user rejected it: {reason}"));
        task.commits.clone_from(&commits);
        task.owner.clone_from(&author);
        task.on_behalf_of = Boss::User;
        Ok(())
    };
    // The lead claims nothing by itself, and a note has a limit that a reason has not.
    let mail = || match &author {
        Some(author) if author.is_lead() || reason.len() > 1900 => {
            let content = format!("I reject task {id}, which is yours to claim again: {reason}");
            let message = Message {
                quiet: !author.is_lead(),
                ..Message::new(MessageKind::Message, &Name::user(), content)
            };
            inbox::send(team, author, &message, Attempt::First)
        }
        _ => Ok(()),
    };
    tasks::change_with(team, &Name::user(), &ActionId::random(), id, send_back, mail)?;
    Ok(author)
}
