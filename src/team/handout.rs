//! How tasks reach teammates. There is one way: a free teammate claims the first task that the
//! ready lists have for it, and sleeps until they change.
//!
//! Two processes follow the board and keep a list each: the lead, and the one teammate that is the
//! lookout. So either of them may be dead or frozen, and a thousand members read no board.
//! The lookout's own member sees its list a moment before it is written, so that one task need
//! not start a race of everybody.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::board_view::BoardView;
use super::next_step::{Board, Step};
use super::status::StartWhen;
use super::tasks;
use super::view::{MemberView, TeamView};
use crate::config::Name;
use crate::os::lock::LifeLock;
use crate::os::process::Process;
use crate::os::watch::{self, Changes, Watch};
use crate::store::Team;
use crate::store::brief::Brief;
use crate::store::ready_list::{self, Among, HeldTasks, ListWriter, Listed, ReadyGroup, ReadyList};
use crate::store::roster::{Roster, RosterEntry, Want};
use crate::store::task::{Task, TaskId, TaskStatus};

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// About as long as a member takes from waking to its request.
pub const HEAD_START: Duration = Duration::from_micros(1500);

/// In the lookout's process, its newest list.
static OWN_LIST: Mutex<Option<ReadyList>> = Mutex::new(None);

fn own_list() -> MutexGuard<'static, Option<ReadyList>> {
    OWN_LIST.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the ready lists have for the member that this process runs.
pub fn listed_for(team: &Team, name: &Name) -> Listed {
    match &*own_list() {
        Some(list) => Listed::of([list], name),
        None => ready_list::tasks_for(team, name),
    }
}

/// Who is handed a pending task.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claimants {
    reserved_for: Option<String>,
    released_by: Vec<Name>,
}

impl Claimants {
    pub fn of(task: &Task) -> Self {
        Self { reserved_for: task.reserved_for().map(str::to_owned), released_by: task.released_by.clone() }
    }

    pub fn is_meant_for(&self, entry: &RosterEntry) -> bool {
        self.reserved_for.as_ref().map_or(!entry.only_reviews, |assignee| entry.answers_to(assignee))
    }

    /// Not one that has released it, unless it was assigned to that member by name since.
    pub fn includes(&self, entry: &RosterEntry) -> bool {
        let is_named =
            self.reserved_for.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(entry.name.as_str()));
        is_named || (self.is_meant_for(entry) && !self.released_by.contains(&entry.name))
    }

    fn among(&self, roster: &Roster) -> Among {
        if self.reserved_for.is_none() {
            return Among::AllBut(self.released_by.clone());
        }
        let included = roster.members.iter().filter(|entry| self.includes(entry));
        Among::Only(included.map(|entry| entry.name.clone()).collect())
    }
}

/// The board as a member sees it: the ready lists, and the files of the tasks that they name.
pub struct ListedBoard<'a>(pub &'a Team);

impl Board for ListedBoard<'_> {
    fn is_still_held_by(&self, name: &Name, id: TaskId) -> bool {
        match Task::find(self.0, id) {
            Ok(task) => task.is_some_and(|task| task.is_held_by(name)),
            Err(_) => true,
        }
    }

    fn standing(&self, id: TaskId) -> Option<(TaskStatus, Option<Brief>)> {
        let task = Task::read(self.0, id).ok()?;
        Some((task.status, (task.status == TaskStatus::InProgress).then(|| Brief::of(&task))))
    }

    fn task_for(&self, entry: &RosterEntry) -> Option<TaskId> {
        tasks::any_for(self.0, entry, &listed_for(self.0, &entry.name)).map(|task| task.id)
    }
}

/// Keeps one of the ready lists up to date.
pub struct ListKeeper {
    writer: ListWriter,
    /// The board's revision and the groups, as last written.
    written: Option<(u64, Vec<ReadyGroup>)>,
}

impl ListKeeper {
    pub fn new(writer: ListWriter) -> Self {
        Self { writer, written: None }
    }

    pub fn update(&mut self, team: &Team, board: &BoardView, roster: &Roster) -> Result<()> {
        self.write(team, board.revision(), &list_of(board, roster))
    }

    /// It writes after every change of the board, even the same list: a member may have found a
    /// task taken that was given back before we looked, and has to be woken.
    fn write(&mut self, team: &Team, revision: u64, list: &ReadyList) -> Result<()> {
        let now = (revision, list.ready.clone());
        if self.written.as_ref() != Some(&now) {
            list.write(team, self.writer)?;
            self.written = Some(now);
        }
        Ok(())
    }
}

fn list_of(board: &BoardView, roster: &Roster) -> ReadyList {
    let group =
        |(claimants, ids): (&Claimants, &BTreeSet<TaskId>)| ReadyGroup::new(claimants.among(roster), ids);
    ReadyList { ready: board.ready().iter().map(group).collect(), held: HeldTasks::new(board.held()) }
}

/// The teammate's half. Whoever holds the lock is the lookout for as long as its process lives.
pub struct Lookout {
    team: Team,
    name: Name,
    watch: Watch,
    board: BoardView,
    roster: Roster,
    keeper: ListKeeper,
    /// What others held when the list was last written, if no task was ready then.
    quiet_with: Option<Vec<(Name, TaskId, Option<Brief>)>>,
    _lock: LifeLock,
}

impl Lookout {
    /// Makes this process the lookout, with its list written, or says who is.
    pub fn take_over(team: &Team, name: &Name) -> Result<Process> {
        let lock = match LifeLock::acquire(&team.lookout_lock())? {
            Ok(lock) => lock,
            Err(holder) => return Ok(holder),
        };
        let mut lookout = Self {
            team: team.clone(),
            name: name.clone(),
            watch: Watch::new([team.tasks_dir()]),
            board: BoardView::default(),
            roster: Roster::default(),
            keeper: ListKeeper::new(ListWriter::Lookout),
            quiet_with: None,
            _lock: lock,
        };
        let mut looked = lookout.look(&Changes::Everything).and_then(|()| lookout.publish());
        tokio::spawn(async move {
            loop {
                let changes = match looked {
                    Ok(()) => lookout.watch.changed().await,
                    Err(_) => {
                        tokio::time::sleep(RETRY_AFTER).await;
                        Changes::Everything
                    }
                };
                looked = lookout.follow(&changes).await;
            }
        });
        Process::current()
    }

    async fn follow(&mut self, changes: &Changes) -> Result<()> {
        self.look(changes)?;
        let Listed { ready, held, .. } = listed_for(&self.team, &self.name);
        if !ready.is_empty() && held.is_empty() {
            watch::announce(&self.team.ready_dir());
            let until = Instant::now() + HEAD_START;
            while Instant::now() < until
                && let Ok(changes) = tokio::time::timeout_at(until, self.watch.changed()).await
            {
                self.look(&changes)?;
            }
        }
        self.publish()
    }

    /// A write wakes every free teammate, so there is none for what concerns only our own member.
    fn publish(&mut self) -> Result<()> {
        let of_others = self.board.held().filter(|(owner, _)| *owner != self.name);
        // Whoever holds a task has to hear of an edit.
        let with_brief = |(owner, id): &(Name, TaskId)| {
            (owner.clone(), *id, self.board.standing(*id).and_then(|(_, brief)| brief))
        };
        let quiet_with = self.board.ready().is_empty().then(|| of_others.map(with_brief).collect());
        if quiet_with.is_some() && quiet_with == self.quiet_with {
            watch::announce(&self.team.ready_dir());
            return Ok(());
        }
        self.quiet_with = None;
        if let Some(list) = &*own_list() {
            self.keeper.write(&self.team, self.board.revision(), list)?;
        }
        self.quiet_with = quiet_with;
        Ok(())
    }

    fn look(&mut self, changes: &Changes) -> Result<()> {
        self.board.refresh(&self.team, changes)?;
        self.board.problems.clear();
        // The roster changes with every status in it, and matters only to a reserved task.
        if self.board.ready().keys().any(|claimants| claimants.reserved_for.is_some()) {
            self.watch.add(self.team.roster());
            if let Ok(roster) = Roster::read(&self.team) {
                self.roster = roster;
            }
        } else {
            self.watch.remove(&self.team.roster());
        }
        *own_list() = Some(list_of(&self.board, &self.roster));
        Ok(())
    }
}

impl TeamView {
    /// The teammates that have idled out and are needed: one for each task that no running one takes.
    pub fn needed_for_tasks(&self) -> BTreeSet<Name> {
        let would_claim = |member: &&MemberView| matches!(self.next_step(member), Step::Claim(_));
        let has_idled_out =
            |member: &&MemberView| !member.is_running() && member.start_when() == StartWhen::ThereIsWork;
        let idled_out: Vec<&MemberView> =
            self.teammates.values().filter(has_idled_out).filter(would_claim).collect();
        if idled_out.is_empty() {
            return BTreeSet::new();
        }

        let mut left: Vec<_> =
            self.board.ready().iter().map(|(claimants, ids)| (claimants, ids.iter().peekable())).collect();
        // Takes the task that the member would claim out of those that are left.
        let mut set_a_task_aside_for = |member: &MemberView| {
            if self.board.held_by(member.name()).is_some() {
                return true;
            }
            let open_to_it = left.iter_mut().filter(|(claimants, _)| claimants.includes(&member.entry));
            let lowest =
                open_to_it.filter_map(|(_, ids)| Some((**ids.peek()?, ids))).min_by_key(|(id, _)| *id);
            lowest.and_then(|(_, ids)| ids.next()).is_some()
        };
        let is_running = |member: &&MemberView| member.is_running() && member.entry.want == Want::Running;
        for member in self.teammates.values().filter(is_running).filter(would_claim) {
            if !member.process.is_some_and(Process::is_frozen) {
                set_a_task_aside_for(member);
            }
        }
        let mut needed = BTreeSet::new();
        for member in idled_out {
            if set_a_task_aside_for(member) {
                needed.insert(member.name().clone());
            }
        }
        needed
    }
}
