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
use tokio::time::{Instant, timeout_at};

use super::board_view::BoardView;
use super::next_step::{Board, Step};
use super::status::StartWhen;
use super::tasks;
use super::view::{MemberView, TeamView};
use crate::config::Name;
use crate::os::lock::LifeLock;
use crate::os::process::Process;
use crate::os::watch::{self, Changes, Watch};
use crate::os::{self, signal};
use crate::store::Team;
use crate::store::brief::Brief;
use crate::store::ready_list::{self, Among, HeldTasks, ListWriter, Listed, ReadyGroup, ReadyList};
use crate::store::roster::{Roster, RosterEntry, Want};
use crate::store::task::{Task, TaskId, TaskStatus};

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// About as long as a member takes from waking to its request.
pub const HEAD_START: Duration = Duration::from_micros(1500);
/// While no task is ready, a list is rewritten only after a pause for each held task beyond a few.
const PAUSE_PER_HELD: Duration = Duration::from_millis(2);
const FEW_HELD: usize = 8;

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

/// Keeps one of the ready lists up to date. A write wakes every free teammate, so it needs a reason.
pub struct ListKeeper {
    /// The lookout's member, who has no need of the file. `None` for the lead.
    lookout: Option<Name>,
    written: Option<(ListNews, Instant)>,
    /// A write that was put off is made even if the board changes back: a member may have seen the change.
    due: Option<Instant>,
}

/// A list is written when this changes.
#[derive(PartialEq)]
struct ListNews {
    ready: Vec<ReadyGroup>,
    /// Any change of the board counts while a task is ready: a member may have found it taken, and
    /// it was given back before we looked. It always does for the lead, by whose list `status` goes.
    revision: Option<u64>,
    /// Otherwise only the tasks of others count, with what their holders have to hear of an edit.
    held: Vec<(Name, TaskId, Option<Brief>)>,
}

impl ListKeeper {
    pub fn of_lead() -> Self {
        Self { lookout: None, written: None, due: None }
    }

    /// When to call [`update`](Self::update) again, though nothing has changed.
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn update(&mut self, team: &Team, board: &BoardView, roster: &Roster) -> Result<()> {
        let (news, was_put_off) = (self.news(board, roster), self.due.take().is_some());
        if let Some((written, at)) = &self.written {
            if *written == news && !was_put_off {
                return Ok(());
            }
            // The last tasks of a large team end by the hundred, and none is work for the free.
            let crowd = board.held().len().saturating_sub(FEW_HELD) as u32;
            let due = *at + PAUSE_PER_HELD * crowd;
            let can_wait = written.ready.is_empty() && news.ready.is_empty() && !signal::is_stopping();
            if can_wait && due > Instant::now() {
                self.due = Some(due);
                return Ok(());
            }
        }
        self.written = None;
        let list = ReadyList { ready: news.ready.clone(), held: HeldTasks::new(board.held()) };
        list.write(team, if self.lookout.is_some() { ListWriter::Lookout } else { ListWriter::Lead })?;
        self.written = Some((news, Instant::now()));
        Ok(())
    }

    fn news(&self, board: &BoardView, roster: &Roster) -> ListNews {
        let ready = ready_groups(board, roster);
        let Some(own) = self.lookout.as_ref().filter(|_| ready.is_empty()) else {
            return ListNews { ready, revision: Some(board.revision()), held: Vec::new() };
        };
        let with_brief = |(owner, id): &(Name, TaskId)| {
            (owner.clone(), *id, board.standing(*id).and_then(|(_, brief)| brief))
        };
        let held = board.held().filter(|(owner, _)| owner != own).map(with_brief).collect();
        ListNews { ready, revision: None, held }
    }
}

fn ready_groups(board: &BoardView, roster: &Roster) -> Vec<ReadyGroup> {
    board.ready().iter().map(|(claimants, ids)| ReadyGroup::new(claimants.among(roster), ids)).collect()
}

/// The teammate's half. Whoever holds the lock is the lookout for as long as its process lives.
pub struct Lookout {
    team: Team,
    name: Name,
    watch: Watch,
    board: BoardView,
    roster: Roster,
    keeper: ListKeeper,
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
            keeper: ListKeeper { lookout: Some(name.clone()), written: None, due: None },
            _lock: lock,
        };
        let mut looked = lookout.look(&Changes::Everything).and_then(|()| lookout.publish());
        os::spawn(async move {
            loop {
                let changes = match looked.map(|()| lookout.keeper.due()) {
                    Ok(None) => lookout.watch.changed().await,
                    Ok(Some(due)) => timeout_at(due, lookout.watch.changed()).await.unwrap_or_default(),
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
                && let Ok(changes) = timeout_at(until, self.watch.changed()).await
            {
                self.look(&changes)?;
            }
        }
        self.publish()
    }

    fn publish(&mut self) -> Result<()> {
        // Our own member has to hear of what is not written too.
        watch::announce(&self.team.ready_dir());
        self.keeper.update(&self.team, &self.board, &self.roster)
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
        let ready = ready_groups(&self.board, &self.roster);
        *own_list() = Some(ReadyList { ready, held: HeldTasks::new(self.board.held()) });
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::Boss;
    use crate::store::journal::{Effect, ExitCause};
    use crate::team::testing::{TestTeam, name};

    #[test]
    fn nobody_is_started_for_a_task_whose_claim_is_seen_in_a_journal_first() {
        let mut team = TestTeam::of(&["ann", "bob"]);
        team.exit("bob", ExitCause::IdledOut);
        team.put_task(1, json!({}));
        let mut view = team.view();
        team.put_task(1, json!({"status": "in_progress", "owner": "ann"}));
        team.note("ann", [Effect::Claim { task: TaskId(1), boss: Boss::User, brief: None }]);
        team.note("ann", [Effect::Compact { focus: String::new() }]);
        view.refresh_member(&name("ann")).unwrap();
        assert_eq!(view.needed_for_tasks(), BTreeSet::new());

        // Her journal still has the task that was taken from her.
        team.put_task(1, json!({}));
        view.refresh(&Changes::Everything).unwrap();
        assert_eq!(view.needed_for_tasks(), [name("bob")].into());
    }

    #[test]
    fn a_crowds_list_is_put_off_only_while_no_task_is_ready() {
        let team = TestTeam::of(&["ann"]);
        let hold = |id| team.put_task(id, json!({"status": "in_progress", "owner": "ann"}));
        let (mut keeper, mut board) = (ListKeeper::of_lead(), BoardView::default());
        // Says whether it put the write off, and how many tasks the file has as held and as ready.
        let mut update = |last_write: Instant| {
            if let Some((_, at)) = &mut keeper.written {
                *at = last_write;
            }
            board.refresh(&team.team, &Changes::Everything).unwrap();
            keeper.update(&team.team, &board, &team.roster).unwrap();
            let listed = ready_list::tasks_for(&team.team, &name("ann"));
            (keeper.due().is_some(), listed.held.len(), listed.ready.concat().len())
        };
        // No pause since this moment is over, however slowly the test runs.
        let just_now = Instant::now() + Duration::from_secs(3600);
        (1..=20).for_each(hold);
        assert_eq!(update(just_now), (false, 20, 0));
        hold(21);
        assert_eq!(update(just_now), (true, 20, 0));
        assert_eq!(update(Instant::now() - Duration::from_secs(1)), (false, 21, 0));
        team.put_task(22, json!({}));
        assert_eq!(update(just_now), (false, 21, 1));
        hold(22);
        assert_eq!(update(just_now), (false, 22, 0));
    }

    #[test]
    fn a_write_that_was_put_off_stays_due_when_the_board_changes_back() {
        let team = TestTeam::of(&["ann", "bob"]);
        let give = |id, owner| team.put_task(id, json!({"status": "in_progress", "owner": owner}));
        let mut keeper = ListKeeper { lookout: Some(name("ann")), written: None, due: None };
        let update = |keeper: &mut ListKeeper| {
            keeper.update(&team.team, &BoardView::read(&team.team).unwrap(), &team.roster).unwrap();
        };
        (1..=20).for_each(|id| give(id, "ann"));
        update(&mut keeper);
        keeper.written.as_mut().unwrap().1 += Duration::from_secs(3600);
        for owner in ["bob", "ann"] {
            give(1, owner);
            update(&mut keeper);
            assert!(keeper.due().is_some(), "{owner}");
        }
    }
}
