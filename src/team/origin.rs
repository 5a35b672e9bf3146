//! Who wrote a line, for which task and goal, and what they said of it.
//!
//! A line is followed back through the members' changes by its content, so it works the same for
//! commits and for snapshots, and after a squash.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use crate::config::{Keys, Name, TeamName};
use crate::os::clock::Timestamp;
use crate::os::fs;
use crate::os::fs::MIB;
use crate::store::archived::Archives;
use crate::store::events::EventKind;
use crate::store::feed::{Feed, History};
use crate::store::log::Timed;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::{Team, checks, landings};
use crate::team::worktrees::Worktrees;
use crate::team::{goals, vanished};
use crate::text;
use crate::workspace::git::landed::LandedCommit;
use crate::workspace::git::repo::Repo;
use crate::workspace::snapshots::{FileEdit, Snapshots};
use crate::workspace::{Git, Shell};

/// One member's change to the file.
pub struct Authorship {
    pub team: TeamName,
    pub member: Name,
    task: Option<TaskId>,
    pub time: Timestamp,
    source: ChangeSource,
}

enum ChangeSource {
    Commit { id: String, subject: String },
    Edit(FileEdit),
}

#[derive(Serialize)]
pub struct Origin {
    pub team: String,
    pub member: Name,
    pub time: Timestamp,
    pub goal: Option<u32>,
    pub goal_text: Option<String>,
    pub task: Option<TaskId>,
    pub subject: Option<String>,
    pub status: Option<TaskStatus>,
    pub commit: Option<String>,
    /// The commands that it passed.
    pub checks: Vec<String>,
    pub accepted_by: Option<Name>,
    pub said: Option<String>,
    pub result: Option<String>,
    /// The command that was running, if nothing else says that the change is the member's.
    pub guessed_from: Option<String>,
}

pub struct FileHistory<'a> {
    team: &'a Team,
    /// From the project's root.
    path: String,
    snapshots: Snapshots,
    repo: Option<Repo>,
    /// Newest first.
    pub changes: Vec<Authorship>,
}

impl<'a> FileHistory<'a> {
    pub async fn read(team: &'a Team, path: &str) -> Result<Self> {
        let snapshots = vanished::snapshots(team);
        let edits = snapshots.edits_since(Timestamp::default()).remove(path).unwrap_or_default();
        let of_edit = |edit: FileEdit| Authorship {
            team: team.name().clone(),
            member: edit.author.name.clone(),
            task: edit.author.task.map(TaskId),
            time: edit.time,
            source: ChangeSource::Edit(edit),
        };
        let mut changes: Vec<Authorship> = edits.into_iter().rev().map(of_edit).collect();
        let shell = Shell::plain(Keys::default());
        let mut repo = Worktrees::find(team, &shell).await.ok().map(|worktrees| worktrees.repo);
        if Git::trusted(&shell, team.root()).commit_id("HEAD").await.ok().flatten().is_none() {
            repo = None;
        }
        if let Some(repo) = &repo {
            for LandedCommit { id, time, subject, member, task, team } in
                repo.landings_in_file(Path::new(path)).await?
            {
                changes.push(Authorship {
                    team,
                    member,
                    task: task.map(TaskId),
                    time,
                    source: ChangeSource::Commit { id, subject },
                });
            }
        }
        changes.sort_by(|one, other| other.time.0.total_cmp(&one.time.0));
        Ok(Self { team, path: path.to_owned(), snapshots, repo, changes })
    }

    /// The file that line numbers refer to, and the branch if that is the team's unmerged version.
    pub async fn present(&self) -> Result<(Option<Vec<u8>>, Option<String>)> {
        if let Some(repo) = &self.repo
            && repo.is_unmerged(Path::new(&self.path)).await
        {
            let content = repo.file_at(&repo.branches.main, Path::new(&self.path)).await?;
            return Ok((Some(content), Some(repo.branches.main.clone())));
        }
        Ok((fs::read_bytes(&self.team.root().join(&self.path), 16 * MIB)?, None))
    }

    async fn contents(&self, change: &Authorship) -> Result<[Vec<u8>; 2]> {
        Ok(match (&change.source, &self.repo) {
            (ChangeSource::Commit { id, .. }, Some(repo)) => {
                let path = Path::new(&self.path);
                [repo.file_at(&format!("{id}^"), path).await?, repo.file_at(id, path).await?]
            }
            (ChangeSource::Commit { .. }, None) => Default::default(),
            (ChangeSource::Edit(edit), _) => {
                [self.snapshots.content(edit.old)?, self.snapshots.content(edit.new)?]
            }
        })
    }

    /// The member's change that added the line at this index, if one did.
    pub async fn origin_of(
        mut self,
        mut content: Vec<u8>,
        mut index: usize,
        line: &str,
    ) -> Result<Option<Origin>> {
        const MAX_RENAMES: usize = 20;
        'names: for _ in 0..MAX_RENAMES {
            for change in &self.changes {
                let [mut old, new] = self.contents(change).await?;
                // The line came later, or this change is not in the file.
                let Some(in_new) = same_line(&content, index, &new) else { continue };
                let mut old_path = None;
                if old.is_empty()
                    && let Some((path, before)) = self.before_rename(change, &new).await?
                {
                    (old_path, old) = (Some(path), before);
                }
                let Some(in_old) = same_line(&new, in_new, &old) else {
                    return self.describe(change, Some(line)).map(Some);
                };
                (content, index) = (old, in_old);
                if let Some(path) = old_path {
                    self = Self::read(self.team, &path).await?;
                    continue 'names;
                }
            }
            break;
        }
        Ok(None)
    }

    /// The name and the content of a file that the same work deleted, and that is much like `new`.
    async fn before_rename(&self, change: &Authorship, new: &[u8]) -> Result<Option<(String, Vec<u8>)>> {
        match (&change.source, &self.repo) {
            (ChangeSource::Commit { id, .. }, Some(repo)) => {
                let Some(path) = repo.renamed_from(id, Path::new(&self.path)).await? else { return Ok(None) };
                Ok(Some((path.to_string_lossy().into_owned(), repo.file_at(&format!("{id}^"), &path).await?)))
            }
            (ChangeSource::Commit { .. }, None) => Ok(None),
            (ChangeSource::Edit(edit), _) => {
                let lines: HashSet<&[u8]> = new.split(|byte| *byte == b'\n').collect();
                let mut deleted =
                    self.snapshots.edits_of(&edit.author.work).into_iter().filter_map(|(path, edits)| {
                        Some((
                            path,
                            self.snapshots
                                .content(edits.last().filter(|edit| edit.new.is_none())?.old)
                                .ok()?,
                        ))
                    });
                Ok(deleted.find(|(_, old)| {
                    let shared: usize = old
                        .split(|byte| *byte == b'\n')
                        .filter(|line| lines.contains(line))
                        .map(|line| line.len() + 1)
                        .sum();
                    2 * shared > old.len().max(new.len())
                }))
            }
        }
    }

    /// `line` helps to find the reply that wrote it.
    pub fn describe(&self, change: &Authorship, line: Option<&str>) -> Result<Origin> {
        let team = &Team::in_project(self.team.root(), change.team.clone())?;
        let archives = Archives::of(team);
        let (commit, subject, guessed_from) = match &change.source {
            ChangeSource::Commit { id, subject } => (Some(id.clone()), Some(subject.clone()), None),
            ChangeSource::Edit(edit) => (None, None, edit.guessed_from.clone()),
        };
        // Another clone's team, or one that was deleted, has had the same ids.
        let is_its_task = |task: &Task| match &change.source {
            ChangeSource::Commit { id, subject } => {
                task.commits.contains(id) || text::one_line(&task.subject, 200) == *subject
            }
            ChangeSource::Edit(edit) => edit.author.work == task.work(),
        };
        let task = change.task.and_then(|id| archives.task(id).ok()).filter(is_its_task);
        let mut time = change.time;
        if let Some(commit) = &commit {
            // A commit's own time is only to the second, which may be that of the goal before.
            let own = landings::read(team, time)?.into_iter().find(|landing| landing.event.commit == *commit);
            let completed = task
                .as_ref()
                .filter(|task| task.commits.last() == Some(commit))
                .and_then(|task| task.completed_at);
            time = own.map(|landing| landing.time).or(completed).unwrap_or(Timestamp(time.0 + 0.999));
        }
        let goal = goals::all(team)?.into_iter().rfind(|goal| goal.covers(time));
        let is_deleted =
            |id| archives.task(id).is_err() && goal.as_ref().is_some_and(|goal| goal.tasks.contains(&id));
        let is_known = task.is_some() || change.task.is_none_or(is_deleted);
        let goal = goal.filter(|_| is_known);
        let since = task
            .as_ref()
            .and_then(|task| task.claimed_at)
            .or(goal.as_ref().map(|goal| goal.from.time))
            .unwrap_or_default();
        let is_checked = task
            .as_ref()
            .map_or(commit.is_some(), |task| commit.is_some() || task.completed_at >= Some(time));
        let until =
            task.as_ref().and_then(|task| task.completed_at).filter(|_| commit.is_none()).unwrap_or(time);
        Ok(Origin {
            team: change.team.to_string(),
            member: change.member.clone(),
            time,
            goal: goal.as_ref().map(|goal| goal.id),
            goal_text: goal.and_then(|goal| goal.text),
            task: change.task,
            subject: task.as_ref().map(|task| task.subject.clone()).or(subject),
            status: task.as_ref().map(|task| task.status),
            commit,
            checks: if is_known && is_checked {
                passed_checks(team, change, since, until)?
            } else {
                Vec::new()
            },
            accepted_by: task.as_ref().and_then(|task| task.accepted_by.clone()),
            said: if is_known { self.said(&archives, change, line, since, time)? } else { None },
            result: task.and_then(|task| task.result),
            guessed_from,
        })
    }

    /// The words of the last reply whose call wrote the line, or else named the file. If it had none, the
    /// words before it.
    fn said(
        &self,
        archives: &Archives,
        change: &Authorship,
        line: Option<&str>,
        since: Timestamp,
        until: Timestamp,
    ) -> Result<Option<String>> {
        let mut feed = Feed::default();
        for (name, path) in archives.journals(since).into_iter().filter(|(name, _)| *name == change.member) {
            feed.add(path, Some(name), History::All);
        }
        let name = self.path.rsplit('/').next().unwrap_or(&self.path);
        let line = line.map(str::trim).filter(|line| !line.is_empty());
        let (mut words, mut by_line, mut by_name) = (None, None, None);
        while let Some(event) = feed.pop()?.filter(|event| event.time <= until) {
            match event.what {
                _ if event.time < since || event.task_at_hand != change.task => {}
                EventKind::Text { text } => words = Some(text),
                EventKind::ToolCall { arguments, .. } => {
                    let has = |keys: &[&str], part| {
                        keys.iter().any(|key| arguments[key].as_str().is_some_and(|text| text.contains(part)))
                    };
                    let writes =
                        |part| has(&["content", "new_text", "command"], part) && !has(&["old_text"], part);
                    let may_write = has(&["content", "new_text", "command"], "");
                    if may_write && has(&["path", "command"], name) {
                        by_name = Some(words.clone());
                        by_line = line.filter(|line| writes(line)).map(|_| words.clone()).or(by_line);
                    }
                }
                _ => {}
            }
        }
        Ok(by_line.or(by_name).unwrap_or(words))
    }
}

/// Those that the work passed since it last failed one.
fn passed_checks(
    team: &Team,
    change: &Authorship,
    since: Timestamp,
    until: Timestamp,
) -> Result<Vec<String>> {
    let mut passed = Vec::new();
    for Timed { time, event: run } in checks::read(team, 0)? {
        let is_its = run.task == change.task && (run.task.is_some() || run.member == change.member);
        match run.passed {
            _ if !is_its || time < since || time > until => {}
            false => passed.clear(),
            true if passed.contains(&run.command) => {}
            true => passed.push(run.command),
        }
    }
    Ok(passed)
}

/// Where the line at `index` of one text is in the other, whatever their line endings.
fn same_line(one: &[u8], index: usize, other: &[u8]) -> Option<usize> {
    let [one, other] = [one, other].map(String::from_utf8_lossy);
    let [one, other] = [&one, &other].map(|text| text.lines().collect::<Vec<_>>());
    let changes = crate::diff::changes(&one, &other, Duration::from_secs(1));
    changes.iter().find(|change| change.old_index() == Some(index))?.new_index()
}
