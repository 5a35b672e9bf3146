//! A team on disk with no processes behind it, for testing the rules.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::asking;
use super::view::TeamView;
use crate::config::Name;
use crate::os::fs::Durability;
use crate::os::lock::LifeLock;
use crate::os::process::Process;
use crate::store::approvals::{self, ApprovalKind, ApprovalRecord};
use crate::store::ids::RequestId;
use crate::store::inbox;
use crate::store::journal::{Effect, ExitCause, Journal, MemberExit, Record};
use crate::store::roster::{Roster, RosterEntry};
use crate::store::task::TaskId;
use crate::store::{Team, lines};

pub struct TestTeam {
    pub team: Team,
    pub roster: Roster,
    /// This process stands in for each member that runs.
    running: BTreeMap<Name, LifeLock>,
    _dir: tempfile::TempDir,
}

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

impl TestTeam {
    /// With a lead and these teammates, all running and idle.
    pub fn of(teammates: &[&str]) -> Self {
        let (dir, team) = Team::temporary();
        let mut roster = Roster::default();
        roster.members.extend(teammates.iter().map(|teammate| RosterEntry::new(name(teammate), "coder")));
        let mut made = Self { team, roster, running: BTreeMap::new(), _dir: dir };
        made.write_roster();
        for member in teammates.iter().chain(&["lead"]) {
            std::fs::create_dir_all(made.team.member_dir(&name(member))).unwrap();
            made.start(member);
        }
        made
    }

    pub fn write_roster(&self) {
        std::fs::write(self.team.roster(), serde_json::to_vec(&self.roster).unwrap()).unwrap();
    }

    pub fn is_running(&self, member: &str) -> bool {
        self.running.contains_key(&name(member))
    }

    pub fn start(&mut self, member: &str) {
        let lock = LifeLock::acquire(&self.team.life_lock(&name(member))).unwrap().unwrap();
        self.running.insert(name(member), lock);
        let started = Record::Started {
            process: Process::current().unwrap(),
            generation: 0,
            model: String::new(),
            inbox_end: lines::len(&self.team.inbox(&name(member))),
            fresh: false,
        };
        self.record(member, started);
    }

    pub fn exit(&mut self, member: &str, cause: ExitCause) {
        let run = self.journal(member).state().process.runs;
        self.record(member, Record::Exited { run, exit: MemberExit::new(cause, "gone", 0) });
        self.running.remove(&name(member));
    }

    pub fn journal(&self, member: &str) -> Journal {
        Journal::open(self.team.journal(&name(member))).unwrap()
    }

    pub fn record(&self, member: &str, record: Record) {
        self.journal(member).append(&record, Durability::Cached).unwrap();
    }

    pub fn note(&self, member: &str, effects: impl Into<Vec<Effect>>) {
        self.record(member, Record::note(effects));
    }

    pub fn mail(&self, member: &str, message: Value) {
        lines::append_without_waiting(&self.team.inbox(&name(member)), &lines::encode(&message).unwrap())
            .unwrap();
    }

    pub fn read_mail(&self, member: &str) {
        let cursor = self.journal(member).state().conversation.cursor;
        let batch = inbox::next_batch(&self.team, &name(member), cursor, usize::MAX).unwrap();
        self.note(member, [Effect::Mail(batch.delivery)]);
    }

    pub fn put_task(&self, id: u32, mut fields: Value) {
        fields["subject"] = json!("a job");
        self.put_task_file(id, &fields.to_string());
    }

    /// The file's length differs each time, so that no clock has to tick for the change to show.
    pub fn put_task_file(&self, id: u32, text: &str) {
        let path = TaskId(id).path(&self.team);
        let width = text.len().max(lines::len(&path) as usize + 1);
        std::fs::write(path, format!("{text:width$}")).unwrap();
    }

    pub fn ask(&self, member: &str, id: &str, kind: ApprovalKind) {
        let request = asking::request_to_user(RequestId(id.into()), &name(member), kind, String::new());
        self.approvals(ApprovalRecord::Asked(request));
    }

    pub fn approvals(&self, record: ApprovalRecord) {
        approvals::open(&self.team).unwrap().append(&record, Durability::Cached).unwrap();
    }

    pub fn view(&self) -> TeamView {
        TeamView::read(&self.team).unwrap()
    }
}
