//! The team's checkouts as a whole: starting them from the user's branch, and telling the user of
//! work that is set aside.

use std::collections::BTreeSet;

use anyhow::Result;

use super::board_view::{BoardView, TaskSummary};
use super::tasks;
use crate::config::{Keys, Name, TEAM_LEAD, invalid};
use crate::os::process::Process;
use crate::os::sandbox::Confinement;
use crate::store::alerts::{Alert, Concern};
use crate::store::ids::ActionId;
use crate::store::roster::Roster;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::store::{Team, alerts, board, member_lock};
use crate::text;
use crate::workspace::Shell;
use crate::workspace::git::branches::Branches;
use crate::workspace::git::follow::{CaughtUp, Tip};
use crate::workspace::git::repo::{BranchOwner, Repo, SetAside};
use crate::workspace::git::worktree::{OpenWorktree, Opening, Place, Worktree};

pub struct Worktrees {
    pub team: Team,
    pub repo: Repo,
    shell: Shell,
}

impl Worktrees {
    pub async fn find(team: &Team, shell: &Shell) -> Result<Self> {
        Ok(Self {
            team: team.clone(),
            repo: Repo::find(shell, team.root(), Branches::of(team.name())).await?,
            shell: shell.clone(),
        })
    }

    /// `None` for a team that has only worked in the shared folder, for which it runs no git.
    pub async fn if_used(team: &Team) -> Option<Self> {
        if team.exists() && !team.worktrees_dir().exists() && !team.checkouts_dir().exists() {
            return None;
        }
        Self::find(team, &Shell::plain(Keys::default())).await.ok()
    }

    /// Unless the branch of that name holds other work.
    pub fn branch_of(&self, task: &Task) -> Option<String> {
        let Place { branch, work } = self.task_place(task);
        self.repo.owner_of(&branch).is_some_and(|owner| owner.work == work).then_some(branch)
    }

    pub fn of(&self, member: &Name) -> Worktree {
        Worktree::new(self.repo.clone(), &self.team.checkouts_dir(), &self.team.worktrees_dir(), member)
    }

    /// Everybody who has a checkout.
    pub fn members(&self) -> BTreeSet<Name> {
        let names = [self.team.checkouts_dir(), self.team.worktrees_dir()]
            .into_iter()
            .flat_map(|dir| Name::all_in(&dir));
        names.filter(|name| self.of(name).exists()).collect()
    }

    pub fn task_place(&self, task: &Task) -> Place {
        Place { branch: self.repo.branches.task(task.id.0), work: task.work().to_owned() }
    }

    pub fn own_place(&self, member: &Name) -> Place {
        Place { branch: self.repo.branches.own(member), work: self.team.id() }
    }

    /// Brings in the user's commits. If they cannot be had, the team goes on without, and says so.
    pub async fn catch_up(&self) -> Result<Tip> {
        let CaughtUp { tip, problem } = self.try_to_catch_up().await?;
        match problem {
            Some(problem) => {
                alerts::raise(&self.team, &self.shell.member, Alert::new(Concern::Behind, problem))?
            }
            None => alerts::clear(&self.team, |about| *about == Concern::Behind)?,
        }
        Ok(tip)
    }

    pub async fn try_to_catch_up(&self) -> Result<CaughtUp> {
        self.repo.catch_up(&|set_aside| self.tell(set_aside)).await
    }

    /// As a lead starts or a goal is given. It refuses what would only fail after money is spent.
    /// Returns what the user should know.
    pub async fn start(&self, has_goal: bool) -> Result<Option<String>> {
        let is_started = |(id, task): (TaskId, &TaskSummary)| {
            task.status.is_open() && Task::read(&self.team, id).is_ok_and(|task| task.work_id.is_some())
        };
        // Seldom needed, and it reads the whole board.
        let is_free = || Ok(!BoardView::read(&self.team)?.summaries().any(is_started));
        let is_new_work = has_goal || is_free()?;
        if let Some(problem) = self.repo.team_branch_in_use().await?.filter(|_| is_new_work) {
            return Err(invalid(problem));
        }
        self.repo.choose_branch(is_free).await?;
        if let Some(problem) = self.try_to_catch_up().await?.problem.filter(|_| is_new_work) {
            return Err(invalid(problem));
        }
        self.elsewhere().await
    }

    /// Says so if the user is not on the branch that the team follows.
    pub async fn elsewhere(&self) -> Result<Option<String>> {
        let present = self.repo.users_branch().await?;
        let describe =
            |branch: &str| if branch == "HEAD" { "a detached HEAD".to_owned() } else { branch.to_owned() };
        let followed = self.repo.followed_branch().filter(|followed| *followed != present);
        Ok(followed.map(|followed| {
            format!(
                "you are on {}, but the team's work is built on {}",
                describe(&present),
                describe(&followed)
            )
        }))
    }

    pub fn tell(&self, set_aside: SetAside) -> Result<()> {
        let alert = match set_aside {
            SetAside::OnBranch { branch, why } => Alert::new(
                Concern::Branch(branch.into()),
                format!("work is set aside on the branch {branch}: {why}"),
            ),
            SetAside::InFolder { folder, why } => Alert::new(
                Concern::Folder(folder.into()),
                format!("work is kept in {}: {why}", folder.display()),
            ),
        };
        if !self.team.exists() {
            text::warn(format_args!("warning: {}", alert.text));
            return Ok(());
        }
        alerts::raise(&self.team, &self.shell.member, alert)
    }

    /// For the tasks that have ended unlanded, and whose members have done nothing since.
    fn left_in_checkouts(&self) -> Vec<Alert> {
        let left_by = |member: Name| {
            let place = self.of(&member).unlanded_place()?;
            let task = Task::read(&self.team, TaskId(self.repo.branches.task_of(&place.branch)?)).ok()?;
            let text = format!(
                "task {} is {}, and whatever {member} did on it is in {}",
                task.id,
                task.status,
                self.team.checkout_link(&member).display()
            );
            matches!(task.status, TaskStatus::Cancelled | TaskStatus::Failed)
                .then(|| Alert::new(Concern::Branch(place.branch), text))
        };
        self.members().into_iter().filter_map(left_by).collect()
    }

    /// Opens somebody else's checkout, in which our git may write nowhere else.
    async fn with_open<T>(
        &self,
        worktree: &Worktree,
        member: &Name,
        work: impl AsyncFnOnce(OpenWorktree) -> Result<T>,
    ) -> Result<T> {
        let opening = Opening {
            shell: &self.shell,
            confinement: Confinement::writes_only_to(vec![worktree.top().to_owned(), "/dev/null".into()]),
            is_in_use: member_lock::holder(&self.team, member).is_some(),
            tell: &|set_aside| self.tell(set_aside),
        };
        work(worktree.open(opening).await?).await
    }

    /// Has the place's branch hold all that its last holder did, if that is another member.
    pub async fn collect(&self, place: &Place, tip: &Tip) -> Result<()> {
        let holder = self.repo.owner_of(&place.branch).and_then(|owner| owner.holder);
        let Some(holder) = holder.filter(|holder| *holder != self.shell.member && self.of(holder).exists())
        else {
            return Ok(());
        };
        let put_away = async |mut open: OpenWorktree| {
            if open.place().is_some_and(|held| held.branch == place.branch) {
                open.put_away(tip).await
            } else {
                Ok(())
            }
        };
        self.with_open(&self.of(&holder), &holder, put_away).await
    }

    /// Deletes the checkout of a member that is not running. Returns the branch with its unlanded work.
    pub async fn remove(&self, member: &Name) -> Result<Option<String>> {
        let tip = self.repo.present_tip().await?;
        self.with_open(&self.of(member), member, async |open| open.remove(&tip).await).await
    }

    /// A team that was deleted, as by `git clean -fdx`, has left its checkouts behind.
    pub async fn rescue_deleted_teams(&self) -> Result<()> {
        for homes in self.team.earlier_checkouts_dirs() {
            for member in Name::all_in(&homes) {
                let worktree = Worktree::new(self.repo.clone(), &homes, &self.team.worktrees_dir(), &member);
                // Otherwise that team has only moved away, with its repository.
                if !worktree.is_of_this_repository() {
                    continue;
                }
                let tip = self.repo.present_tip().await?;
                if let Some(branch) =
                    self.with_open(&worktree, &member, async |open| open.remove(&tip).await).await?
                {
                    self.tell(SetAside::OnBranch {
                        branch: &branch,
                        why: &format!("{member} did it in a team that was deleted"),
                    })?;
                }
            }
        }
        Ok(())
    }

    /// Format 1 knew a branch's task by its name alone, and kept the checkouts in the project.
    pub async fn migrate(&self) -> Result<()> {
        let mut places: Vec<Place> =
            Roster::read(&self.team)?.names().map(|name| self.own_place(&name)).collect();
        for id in board::ids(&self.team)? {
            let is_started = |task: &Task| {
                task.status != TaskStatus::Completed && (task.owner.is_some() || !task.notes.is_empty())
            };
            if Task::read(&self.team, id).is_ok_and(|task| is_started(&task)) {
                let task = tasks::change(&self.team, &Name::user(), &ActionId::random(), id, |task| {
                    task.work_id.get_or_insert_with(ActionId::random);
                    Ok(())
                })?;
                places.push(self.task_place(&task));
            }
        }
        for Place { branch, work } in places {
            if self.repo.owner_of(&branch).is_none() {
                self.repo.set_owner(&branch, &BranchOwner { work, holder: None })?;
            }
        }
        for member in self.members() {
            if let Some(process) =
                member_lock::holder(&self.team, &member).filter(|_| self.of(&member).is_linked_worktree())
                && Some(process) != Process::current().ok()
            {
                return Err(invalid(format!(
                    "{member} still runs an older team-lead. Run `{TEAM_LEAD} down` first"
                )));
            }
            self.with_open(&self.of(&member), &member, async |_| Ok(())).await?;
        }
        Ok(())
    }

    /// Whether the team has checkouts of format 1, or branches from them.
    pub fn needs_migration(team: &Team) -> Result<bool> {
        Ok(team.worktrees_dir().exists() && team.roster().exists() && Roster::read(team)?.format == 1)
    }
}

/// The alerts whose branch or folder is still there.
pub async fn standing_alerts(team: &Team) -> Result<Vec<Alert>> {
    super::vanished::clear_returned(team)?;
    let mut alerts = alerts::read(team)?;
    let (mut branches, mut left) = (None, Vec::new());
    let names_a_branch = alerts.iter().any(|alert| matches!(alert.about, Concern::Branch(_)));
    if (names_a_branch || team.checkouts_dir().exists())
        && let Ok(worktrees) = Worktrees::find(team, &Shell::plain(Keys::default())).await
    {
        left = worktrees.left_in_checkouts();
        if names_a_branch {
            branches = worktrees.repo.team_branches().await.ok();
        }
    }
    alerts.retain(|alert| match &alert.about {
        Concern::Branch(branch) => branches.as_ref().is_none_or(|branches| branches.contains(branch)),
        Concern::Folder(folder) => folder.exists(),
        _ => true,
    });
    alerts.extend(left);
    Ok(alerts)
}
