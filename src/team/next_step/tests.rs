use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;
use serde_json::json;

use super::*;
use crate::config::Boss;
use crate::os::fs::Durability;
use crate::os::watch::Changes;
use crate::store::approvals::{ApprovalKind, ApprovalRecord};

use crate::store::journal::{CallOutcome, CallRecord, Effect, ExitCause, Halt, Record, ReplyRecord, TurnEnd};
use crate::store::ledger::LedgerRecord;
use crate::store::ready_list;
use crate::store::steering::Steering;
use crate::team::handout::ListKeeper;
use crate::team::tasks;
use crate::team::testing::{TestTeam, name};

const TEAMMATES: [&str; 3] = ["ann", "ben", "cat"];

fn step_of(team: &TestTeam, member: &str) -> Step {
    let view = team.view();
    view.next_step(view.member(&name(member)).unwrap())
}

#[test]
fn mail_comes_before_a_task() {
    let team = TestTeam::of(&["ann"]);
    team.put_task(1, json!({}));
    assert_eq!(step_of(&team, "ann"), Step::Claim(TaskId(1)));
    team.mail("ann", json!({"content": "hi"}));
    assert_eq!(step_of(&team, "ann"), Step::ReadMail { wakes: true });
}

#[test]
fn an_open_plan_does_not_hold_up_a_compaction() {
    let team = TestTeam::of(&["ann"]);
    team.ask("ann", "p", ApprovalKind::Plan);
    team.note("ann", [Effect::SubmitPlan(RequestId("p".into()))]);
    assert_eq!(step_of(&team, "ann"), Step::Wait(WaitFor::Plan));
    team.note("ann", [Effect::Compact { focus: String::new() }]);
    assert_eq!(step_of(&team, "ann"), Step::Compact);
}

#[test]
fn mail_that_a_member_failed_on_does_not_wake_it_again() {
    let team = TestTeam::of(&[]);
    team.mail("lead", json!({"content": "first"}));
    let unread = team.view().lead.mail.last();
    team.note("lead", [Effect::FailOn(unread), Effect::Halt(Halt::Failed("no".into()))]);
    assert_eq!(step_of(&team, "lead"), Step::Wait(WaitFor::Mail));
    team.mail("lead", json!({"content": "second"}));
    assert_eq!(step_of(&team, "lead"), Step::ReadMail { wakes: true });
}

#[test]
fn a_garbled_line_behind_an_interrupt_is_a_chore_for_a_view_that_was_kept() {
    let team = TestTeam::of(&["ann"]);
    team.mail("ann", json!({"type": "interrupt", "from": "user", "content": ""}));
    team.mail("ann", json!({"content": ""}));
    let mut kept = team.view();
    team.read_mail("ann");
    kept.refresh(&Changes::Everything).unwrap();
    assert_eq!(kept.next_step(kept.member(&name("ann")).unwrap()), Step::ReadMail { wakes: false });
}

#[test]
fn a_task_whose_file_cannot_be_read_is_still_held() {
    let team = TestTeam::of(&["ann"]);
    team.note("ann", [Effect::Claim { task: TaskId(1), boss: Boss::User, brief: None }]);
    team.put_task_file(1, "{");
    team.put_task(2, json!({}));
    assert_eq!(step_of(&team, "ann"), Step::Wait(WaitFor::Mail));
}

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn change_a_task(team: &TestTeam, random: &mut Rng) {
    let id = random.u32(1..5);
    if random.u8(..12) == 0 {
        return team.put_task_file(id, "{");
    }
    let fields = json!({
        "status": pick(random, &["pending", "pending", "pending", "in_progress", "completed", "failed", "cancelled"]),
        "owner": pick(random, &["", "", "ann", "ben"]),
        "assignee": pick(random, &["", "", "Cat", "coder", "Tester"]),
        "blockedBy": pick(random, &[vec![], vec![], vec![1], vec![2, 3]]),
        "released_by": pick(random, &[vec![], vec![], vec!["ann"], vec!["ben", "cat"]]),
    });
    team.put_task(id, fields);
}

fn send_mail(team: &TestTeam, to: &str, random: &mut Rng) {
    let message = json!({
        "type": pick(random, &["message", "message", "result", "interrupt", "compact", "shutdown_request"]),
        "from": pick(random, &["user", "lead", "ben"]),
        "content": pick(random, &["hi", "hi", "hi", ""]),
        "quiet": random.u8(..3) == 0,
        "urgent": random.u8(..6) == 0,
    });
    team.mail(to, message);
}

/// Does what the step says, with one of the outcomes that it can have.
fn take_step(team: &TestTeam, member: &str, step: &Step, random: &mut Rng) {
    let request = RequestId(format!("{member}{}", random.u32(..)));
    match (step, random.u8(..8)) {
        (Step::Think, 0) => {
            let revision = ledger::open(&team.team).unwrap().state().revision;
            team.note(member, [Effect::Wait(Waiting::Budget { reason: String::new(), revision })]);
        }
        (Step::Think, 1) => {
            team.note(member, [Effect::End(TurnEnd::Abandoned), Effect::Halt(Halt::Looping(String::new()))])
        }
        (Step::Think, 2..=4) => {
            let call = CallRecord { id: String::new(), tool: String::new(), arguments: String::new() };
            team.record(member, Record::Reply(ReplyRecord { calls: vec![call], ..ReplyRecord::default() }));
        }
        (Step::Think, _) => {
            team.read_mail(member);
            team.record(member, Record::Reply(ReplyRecord::default()));
        }
        (Step::RunCall, 0) => {
            team.ask(member, &request.0, ApprovalKind::Tool);
            team.note(member, [Effect::Wait(Waiting::Approval(request))]);
        }
        (Step::RunCall, outcome) => {
            let effect = match outcome {
                1 | 2 => {
                    team.ask(member, &request.0, ApprovalKind::Plan);
                    Effect::SubmitPlan(request)
                }
                3 => Effect::StartJob(1),
                4 => Effect::EndJob(1),
                _ => Effect::Drop,
            };
            let (call_id, tool, content) = (String::new(), String::new(), String::new());
            team.record(
                member,
                Record::Result { call_id, tool, content, outcome: CallOutcome::Ok, effects: vec![effect] },
            );
        }
        (Step::CloseTurn, _) => team.record(member, Record::Idle),
        (Step::ReadMail { wakes }, outcome) => {
            match (wakes, outcome) {
                (true, _) => team.note(member, [Effect::Wake]),
                (false, 0 | 1) => team.note(member, [Effect::Dismiss(request)]),
                (false, _) => team.note(member, [Effect::Compact { focus: String::new() }]),
            }
            team.read_mail(member);
        }
        (Step::Leave(_), _) => team.note(member, [Effect::Decline]),
        (Step::Compact, _) => team.note(member, [Effect::SkipCompaction]),
        (Step::HearVerdict(_), _) => team.note(member, [Effect::Wake, Effect::HearVerdict]),
        (Step::Claim(id), _) => {
            let entry = RosterEntry::new(name(member), "coder");
            let listed = ready_list::tasks_for(&team.team, &entry.name);
            let claimed = tasks::claim_first(&team.team, &entry, &listed).unwrap();
            let brief = claimed.as_ref().map(Brief::of);
            assert_eq!(
                claimed.map(|task| task.id),
                Some(*id),
                "a task that {member} is told to claim can be had"
            );
            team.note(member, [Effect::Wake, Effect::Claim { task: *id, boss: Boss::User, brief }]);
        }
        (Step::HearChange, _) => {
            let id = team.journal(member).state().task_id().unwrap();
            match ListedBoard(&team.team).standing(id).unwrap().1 {
                Some(brief) => team.note(member, [Effect::Wake, Effect::Rebrief(brief)]),
                None => team.note(member, [Effect::Drop]),
            }
        }
        (Step::Pause, _) => team.note(member, [Effect::Pause]),
        (Step::Unpause, _) => team.note(member, [Effect::Unpause]),
        (Step::Wait(_), _) => {}
    }
}

fn change_something(team: &mut TestTeam, steps: &BTreeMap<&str, Step>, random: &mut Rng) {
    let member = pick(random, &TEAMMATES);
    match random.u8(..24) {
        0..=2 => change_a_task(team, random),
        3 | 4 => send_mail(team, member, random),
        5 => {
            team.roster.entry_mut(&name(member)).unwrap().role = pick(random, &["coder", "tester"]).into();
            team.write_roster();
        }
        6 => team.approvals(ApprovalRecord::Lapsed { member: name(member) }),
        7 => ledger::open(&team.team).unwrap().append(&LedgerRecord::Reset, Durability::Cached).unwrap(),
        23 => {
            let is_paused = random.u8(..5) == 0;
            Steering::update(&team.team, &|steering| steering.is_paused = is_paused).unwrap();
        }
        _ if !team.is_running(member) => {
            if random.u8(..4) == 0 {
                team.start(member);
            }
        }
        8..=10 if steps[member] == Step::Wait(WaitFor::Work) => team.exit(member, ExitCause::IdledOut),
        _ => take_step(team, member, &steps[member], random),
    }
}

/// A member goes by its own few files and the role that it started with, the supervisor by a view
/// that it keeps up to date, and `wait` by one that it has just read.
#[test]
fn the_member_the_supervisor_and_wait_agree() {
    let mut steps_seen = HashSet::new();
    for seed in 0..16 {
        println!("seed {seed}");
        let (mut random, mut team) = (Rng::with_seed(seed), TestTeam::of(&TEAMMATES));
        let mut own_mail: BTreeMap<&str, PendingMail> = BTreeMap::new();
        let mut supervisor = team.view();
        let mut list = ListKeeper::of_lead();
        for _ in 0..150 {
            supervisor.refresh(&Changes::Everything).unwrap();
            list.update(&team.team, &supervisor.board, &supervisor.roster).unwrap();
            let (waiter, needed) = (team.view(), supervisor.needed_for_tasks());

            let (mut steps, mut somebody_acts) = (BTreeMap::new(), false);
            for member in TEAMMATES {
                let seen = supervisor.member(&name(member)).unwrap();
                assert_eq!(
                    supervisor.next_step(seen),
                    waiter.next_step(waiter.member(&name(member)).unwrap())
                );
                if !team.is_running(member) {
                    somebody_acts |= supervisor.has_to_come_back(seen, &needed);
                    continue;
                }
                let (journal, mail) = (team.journal(member), own_mail.entry(member).or_default());
                mail.refresh(&team.team, &name(member), journal.state().conversation.cursor).unwrap();
                let step = own_step(
                    &team.team,
                    &RosterEntry::new(name(member), "coder"),
                    journal.state(),
                    mail,
                    Steering::read(&team.team).unwrap().is_paused,
                )
                .unwrap();
                assert_eq!(step, supervisor.next_step(seen), "{member}");
                somebody_acts |= step.is_work();
                steps_seen.insert(match &step {
                    Step::Leave(_) => "Leave".into(),
                    Step::HearVerdict(_) => "HearVerdict".into(),
                    Step::Claim(_) => "Claim".into(),
                    other => format!("{other:?}"),
                });
                steps.insert(member, step);
            }
            assert_eq!(waiter.is_quiet(), !somebody_acts);
            change_something(&mut team, &steps, &mut random);
        }
    }
    assert_eq!(steps_seen.len(), 19, "every kind of step comes up: {steps_seen:?}");
}
