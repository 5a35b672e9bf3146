//! The whole team as its files show it, kept fresh from inotify. It takes no lock and changes nothing.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use crate::config::Name;
use crate::os::process::Process;
use crate::os::watch::Changes;
use crate::os::watch::Watch;
use crate::store::Team;
use crate::store::approvals;
use crate::store::approvals::ApprovalQueue;
use crate::store::journal::Journal;
use crate::store::journal::MemberState;
use crate::store::ledger;
use crate::store::ledger::Ledger;
use crate::store::log::Log;
use crate::store::member_lock;
use crate::store::ready_list;
use crate::store::roster::Roster;
use crate::store::roster::RosterEntry;
use crate::store::steering::Steering;
use crate::team::board_view::BoardView;
use crate::team::pending_mail::PendingMail;
use crate::text::Digest;

pub struct TeamView {
    pub team: Team,
    pub roster: Roster,
    pub lead: MemberView,
    pub teammates: BTreeMap<Name, MemberView>,
    pub board: BoardView,
    pub approvals: Log<ApprovalQueue>,
    pub ledger: Ledger,
    pub is_paused: bool,
    /// Members whose files or process changed since this was last emptied.
    pub touched: BTreeSet<Name>,
    /// Why the roster cannot be read just now. The last good one stands in.
    pub roster_problem: Option<String>,
    roster_digest: Option<Digest>,
    watch: Option<Watch>,
}

pub struct MemberView {
    pub entry: RosterEntry,
    pub journal: Journal,
    pub mail: PendingMail,
    pub process: Option<Process>,
    /// The process whose end is being awaited.
    awaited: Option<Process>,
}

impl MemberView {
    pub fn read(team: &Team, entry: RosterEntry) -> Result<Self> {
        let journal = Journal::open(team.journal(&entry.name))?;
        let mut view = Self { entry, journal, mail: PendingMail::default(), process: None, awaited: None };
        view.refresh(team)?;
        Ok(view)
    }

    pub fn name(&self) -> &Name {
        &self.entry.name
    }

    pub fn state(&self) -> &MemberState {
        self.journal.state()
    }

    /// Whether it has a process that `restart` has not asked to make way. A new one is not in the journal yet.
    fn has_process_that_stays(&self) -> bool {
        let known = &self.state().process;
        self.process.is_some()
            && (self.process != known.id || known.generation >= self.entry.restart_generation)
    }

    /// Says whether anything changed.
    pub fn refresh(&mut self, team: &Team) -> Result<bool> {
        // The lock first: of a process that is seen dead, the journal that follows is complete.
        let process = member_lock::holder(team, self.name());
        let process_changed = std::mem::replace(&mut self.process, process) != process;
        let journal_changed = self.journal.refresh()?;
        let cursor = self.state().conversation.cursor;
        let mail_changed = self.mail.refresh(team, &self.entry.name, cursor)?;
        Ok(process_changed || journal_changed || mail_changed)
    }
}

impl TeamView {
    /// One look.
    pub fn read(team: &Team) -> Result<Self> {
        Self::open(team, None, BoardView::read(team)?)
    }

    /// One look whose cost does not grow with the board, which may have only the tasks that members hold.
    pub fn read_members(team: &Team) -> Result<Self> {
        let Some(listed) = ready_list::held_if_current(team) else { return Self::read(team) };
        let mut view = Self::open(team, None, BoardView::default())?;
        let held = view.members().filter_map(|member| member.state().task_id()).chain(listed);
        view.board.refresh(team, &Changes::Paths(held.map(|id| id.path(team)).collect()))?;
        Ok(view)
    }

    /// A view that [`changed`](Self::changed) keeps fresh.
    pub fn watch(team: &Team) -> Result<Self> {
        let targets = [
            team.dir(),
            team.inbox_dir(),
            team.tasks_dir(),
            team.member_dir(&Name::lead()),
            team.approvals(),
            Steering::path(team),
        ];
        // Watched before it is read, so that no change falls between the two.
        let watch = Watch::new(targets);
        Self::open(team, Some(watch), BoardView::read(team)?)
    }

    fn open(team: &Team, watch: Option<Watch>, board: BoardView) -> Result<Self> {
        let mut view = Self {
            team: team.clone(),
            roster: Roster::read(team)?,
            lead: MemberView::read(team, RosterEntry::new(Name::lead(), "lead"))?,
            teammates: BTreeMap::new(),
            board,
            approvals: approvals::open(team)?,
            ledger: ledger::open(team)?,
            is_paused: Steering::read(team)?.is_paused,
            touched: BTreeSet::from([Name::lead()]),
            roster_problem: None,
            roster_digest: None,
            watch,
        };
        view.follow_roster()?;
        view.await_exits();
        Ok(view)
    }

    /// Waits until some file changes. Pass the result to [`refresh`](Self::refresh).
    pub async fn changed(&self) -> Changes {
        crate::os::maybe(self.watch.as_ref().map(Watch::changed)).await
    }

    /// Also wakes for `path`.
    pub fn also_watch(&self, path: std::path::PathBuf) {
        if let Some(watch) = &self.watch {
            watch.add(path);
        }
    }

    /// Says whether anything was different from what the view had.
    pub fn refresh(&mut self, changes: &Changes) -> Result<bool> {
        let team = self.team.clone();
        let mut changed = self.board.refresh(&team, changes)?;
        if changes.touches(&team.roster()) || changes.touches(&team.dir()) {
            changed |= self.refresh_roster()?;
        }
        if changes.touches(&team.approvals()) {
            changed |= self.approvals.refresh()?;
        }
        if changes.touches(&Steering::path(&team)) && Steering::read(&team)?.is_paused != self.is_paused {
            (self.is_paused, changed) = (!self.is_paused, true);
            self.touched.extend(self.roster.names());
        }
        let names: BTreeSet<Name> = match changes {
            Changes::Paths(paths) if !paths.contains(&team.inbox_dir()) => {
                paths.iter().filter_map(|path| self.concerned(path)).collect()
            }
            _ => self.roster.names().collect(),
        };
        // One member's files must not keep us from seeing the others'.
        let mut first_error = None;
        for name in names {
            match self.refresh_member(&name) {
                Ok(has_changed) => changed |= has_changed,
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        // The ledger changes with every request, and matters here only to those who wait on it.
        if changes.touches(&team.ledger()) {
            let revision = self.ledger.state().revision;
            self.ledger.refresh()?;
            changed |= revision != self.ledger.state().revision;
        }
        self.await_exits();
        first_error.map_or(Ok(changed), Err)
    }

    pub fn refresh_member(&mut self, name: &Name) -> Result<bool> {
        let member = if name.is_lead() { Some(&mut self.lead) } else { self.teammates.get_mut(name) };
        let changed = member.map(|member| member.refresh(&self.team)).transpose()?.unwrap_or(false);
        if changed {
            self.touched.insert(name.clone());
            // A journal can be ahead of the board's events, and then its task would still look ready.
            let claimed =
                self.member(name).and_then(|member| Some(member.state().protocol.task.as_ref()?.id));
            if let Some(id) = claimed.filter(|id| self.board.held_by(name) != Some(*id)) {
                self.board.refresh_task(&self.team, id);
            }
        }
        Ok(changed)
    }

    /// Whether a member that has a process is woken by these changes, or has made them. Not one that is
    /// being restarted, whose successor waits for the supervisor.
    pub fn is_work_of_running_member(&self, changes: &Changes) -> bool {
        let Changes::Paths(paths) = changes else { return false };
        let is_at_work = MemberView::has_process_that_stays;
        paths.iter().filter_map(|path| self.member(&self.concerned(path)?)).any(is_at_work)
            || (changes.touches_entry_of(&self.team.tasks_dir()) && self.teammates.values().any(is_at_work))
    }

    /// The member whose inbox, journal, lock or folder this is.
    fn concerned(&self, path: &Path) -> Option<Name> {
        let mut parts = path.strip_prefix(self.team.dir()).ok()?.iter().map(|part| part.to_str());
        match (parts.next()??, parts.next()??, parts.next().flatten()) {
            ("inbox", file, _) => file.strip_suffix(".jsonl")?.parse().ok(),
            ("members", name, None | Some("journal.jsonl" | "life.lock")) => name.parse().ok(),
            _ => None,
        }
    }

    pub fn refresh_roster(&mut self) -> Result<bool> {
        let Some(text) = Roster::read_text(&self.team).transpose() else { return Ok(false) };
        // The supervisor looks at each exit, and a large roster is slow to parse.
        let digest = text.as_ref().ok().map(Digest::of);
        if std::mem::replace(&mut self.roster_digest, digest).is_some_and(|last| Some(last) == digest) {
            return Ok(false);
        }
        let roster = text.and_then(|text| Roster::parse(&self.team, &text));
        self.roster_problem = roster.as_ref().err().map(|problem| format!("{problem:#}"));
        let Some(roster) = roster.ok().filter(|roster| *roster != self.roster) else { return Ok(false) };
        self.roster = roster;
        self.follow_roster()?;
        Ok(true)
    }

    fn follow_roster(&mut self) -> Result<()> {
        let mut before = std::mem::take(&mut self.teammates);
        let mut result = Ok(());
        for entry in &self.roster.members {
            let old = before.remove(&entry.name);
            if old
                .as_ref()
                .is_none_or(|old| (old.entry.want, old.entry.generation) != (entry.want, entry.generation))
            {
                self.touched.insert(entry.name.clone());
            }
            self.also_watch(self.team.member_dir(&entry.name));
            let member = match old {
                Some(old) => Ok(MemberView { entry: entry.clone(), ..old }),
                None => MemberView::read(&self.team, entry.clone()),
            };
            match member {
                Ok(member) => {
                    self.teammates.insert(entry.name.clone(), member);
                }
                Err(error) => result = Err(error),
            }
        }
        for name in before.into_keys() {
            if let Some(watch) = &self.watch {
                watch.remove(&self.team.member_dir(&name));
            }
            self.touched.insert(name);
        }
        result
    }

    /// A death changes no file. A live lead writes up its teammates'; other deaths need a pidfd.
    fn await_exits(&mut self) {
        let Some(watch) = &self.watch else { return };
        let leaderless = self.lead.process.is_none();
        let teammates =
            self.teammates.values_mut().filter(|member| leaderless || member.state().process.exit.is_some());
        for member in teammates.chain([&mut self.lead]) {
            if let Some(process) = member.process.filter(|process| member.awaited != Some(*process)) {
                member.awaited = Some(process);
                watch.add_exit(process, self.team.life_lock(member.name()));
            }
        }
        if self.teammates.values().chain([&self.lead]).any(|member| member.state().protocol.waiting.is_some())
        {
            watch.add(self.team.ledger());
            let _ = self.ledger.refresh();
        }
    }

    /// Reports the end of a process as a change to its member.
    pub fn await_exit(&self, name: &Name, process: Process) {
        if let Some(watch) = &self.watch {
            watch.add_exit(process, self.team.life_lock(name));
        }
    }

    pub fn member(&self, name: &Name) -> Option<&MemberView> {
        if name.is_lead() { Some(&self.lead) } else { self.teammates.get(name) }
    }

    /// The lead, then the teammates in the roster's order.
    pub fn members(&self) -> impl Iterator<Item = &MemberView> {
        [&self.lead]
            .into_iter()
            .chain(self.roster.members.iter().filter_map(|entry| self.teammates.get(&entry.name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::team::testing::{TestTeam, name};

    #[test]
    fn a_member_that_is_being_restarted_gets_no_head_start() {
        let mut team = TestTeam::of(&["ann", "bob"]);
        let gets_one = |team: &TestTeam, member| {
            let journal = team.team.journal(&name(member));
            team.view().is_work_of_running_member(&Changes::Paths([journal].into()))
        };
        assert!(gets_one(&team, "ann"));
        team.roster.entry_mut(&name("ann")).unwrap().ask_for_restart();
        team.write_roster();
        assert!(!gets_one(&team, "ann"));
        assert!(gets_one(&team, "bob"));
    }
}
