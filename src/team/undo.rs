//! Taking one task's change out again, and putting it back.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};

use crate::config::{Name, TEAM_LEAD, invalid};
use crate::os::clock::Timestamp;
use crate::os::crash;
use crate::store::alerts::{Alert, Concern};
use crate::store::archived::Archives;
use crate::store::ids::ActionId;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::{Team, alerts, board};
use crate::team::changes::ChangeReader;
use crate::team::{archive, tasks, vanished};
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
    /// A squashed branch that is not merged yet has the task.
    pub is_shipped: bool,
    /// The task's files in which the user has edits that the team's branch knows nothing of.
    pub uncommitted: Vec<PathBuf>,
}

impl<'a> Reversal<'a> {
    pub fn new(team: &'a Team, id: TaskId, direction: Direction) -> Self {
        Self { team, id, direction, keep: &[], includes_guesses: false }
    }

    /// All of it, or nothing. If we die halfway an alert says so, and doing it again finishes it.
    pub async fn run(&self) -> Result<Reversed> {
        let (team, id) = (self.team, self.id);
        let task = Archives::of(team).task(id)?;
        let waiting = self.check(&task, Archives::of(team).task_ids()?)?;
        let changes = ChangeReader::open(team).await;
        let (commits, edits) = (changes.commits(&task).await?, self.edits(&changes.snapshots, &task)?);
        let mut reversed = Reversed { waiting, ..Reversed::default() };

        let mut publication = Publication::of_nothing();
        if !commits.is_empty() && !self.was_published(&changes).await? {
            let repo = changes.repo_with(&commits).await?;
            reversed.uncommitted = repo.uncommitted_among(&task.files).await?;
            reversed.is_shipped = repo.is_on_squashed_branch(&commits[0]).await?;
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
            let mut writer = vanished::writer(team, config::known_keys(team.root()))?;
            let plan = writer.plan_reversal(&edits, self.direction)?;
            planned = Some((
                writer,
                plan.map_err(|files| self.overlap_in_folder(&changes.snapshots, &task, &edits, &files))?,
            ));
        }

        archive::bring_back(team, &task)?;
        let cut_short = format!("`{TEAM_LEAD} {}` was cut short. Run it again", self.arguments());
        let carry_out = || {
            self.check(&task, board::ids(team)?)?;
            if let Some((writer, plan)) = &planned {
                writer.check_unchanged(plan)?;
            }
            if publication.commit().is_some() || planned.is_some() {
                let about = Concern::Undoing { task: id, commit: publication.commit().map(str::to_owned) };
                alerts::raise_quietly(team, Alert::new(about, cut_short).with_work_left())?;
            }
            publication.publish()?;
            if let Some((writer, plan)) = &mut planned {
                let mut restored = writer.carry_out(plan, &format!("{} {}", self.verb(), id.0))?;
                if let Some(failure) = restored.failures.pop() {
                    return Err(failure);
                }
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
        if let Some((writer, plan)) = &planned {
            writer.forget_reversal(plan);
        }
        alerts::clear(team, |about| about.is_undo_of(id))?;
        Ok(Reversed { commit: publication.commit().map(str::to_owned), ..reversed })
    }

    /// Whether one that was cut short has its commit on the team's branch, which this brings up to date.
    async fn was_published(&self, changes: &ChangeReader) -> Result<bool> {
        let Some(worktrees) = &changes.worktrees else { return Ok(false) };
        let tip = worktrees.catch_up().await?;
        for alert in alerts::read(self.team)?.into_iter().filter(|alert| alert.about.is_undo_of(self.id)) {
            if let Concern::Undoing { commit: Some(commit), .. } = alert.about
                && worktrees.repo.was_ever_on_branch(&commit, &tip).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn arguments(&self) -> String {
        let keep =
            self.keep.iter().map(|path| format!(" --keep {}", shlex::try_quote(path).unwrap_or_default()));
        let all = if self.includes_guesses { " --all" } else { "" };
        format!("{} {}{all}{}", self.verb(), self.id.0, keep.collect::<String>())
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

    /// Returns those of `others` that have yet to begin, and wait for it.
    fn check(&self, task: &Task, others: impl IntoIterator<Item = TaskId>) -> Result<Vec<TaskId>> {
        let (id, number, archives) = (task.id, task.id.0, Archives::of(self.team));
        if (self.direction == Direction::Undo) == task.undone_from.is_some() {
            alerts::clear(self.team, |about| about.is_undo_of(id))?;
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
        let others = others.into_iter().filter_map(|other| archives.task(other).ok());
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
            text::first_few(built.iter().map(describe), 10, "; ")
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
            text::first_few(unseen.into_iter(), 10, ", ")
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
            text::first_few(guesses.into_iter(), 10, ", "),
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
        if self.direction == Direction::Redo {
            let files = text::one_line(files, 300);
            return anyhow!(
                "nothing was changed: the lines of {} in {files} have changed since. If you undid an earlier task too, redo that first",
                self.id
            );
        }
        anyhow!(
            "nothing was changed: later work overlaps {} in {}. Changed there since: {work}. Undo that first, or `{TEAM_LEAD} task reject {} REASON`",
            self.id,
            text::one_line(files, 300),
            self.id.0
        )
    }
}
