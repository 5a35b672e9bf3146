//! What has to be written when a member goes. It does so itself if it can; otherwise whoever
//! outlives it does. Every step is safe to repeat.

use anyhow::Result;

use super::board_view::BoardView;
use super::{asking, tasks};
use crate::config::Name;
use crate::os::fs::Durability;
use crate::os::{clock, crash};
use crate::store::Team;
use crate::store::events::{self, EventKind};
use crate::store::ids::{ActionId, RequestId};
use crate::store::inbox::message::{Message, MessageKind};
use crate::store::inbox::{self, Attempt};
use crate::store::journal::{ExitCause, Journal, MemberExit, Record};
use crate::store::roster::{RosterEntry, Want};
use crate::store::task::{Task, TaskId};
use crate::text;

const MAX_OWNER_FAILURES: u32 = 2;

/// The same for everybody who writes up the end of this run.
fn action(name: &Name, journal: &Journal) -> ActionId {
    let state = journal.state();
    ActionId(format!(
        "{name}.exit.{}.{}",
        state.process.runs,
        state.process.id.map_or(0, |process| process.start_ticks)
    ))
}

/// What a stop signal means for this member. The roster tells `stop` from `down` and `restart`.
pub fn exit_for_signal(entry: &RosterEntry, journal: &Journal, terminated: bool) -> MemberExit {
    let restarts = entry.restart_generation > journal.state().process.generation;
    let exit = |cause, detail| MemberExit {
        request: Some(RequestId::from(&action(&entry.name, journal))),
        ..MemberExit::new(cause, detail, entry.generation)
    };
    match entry.want {
        Want::Stopped => exit(ExitCause::Stopped, "stopped by the user"),
        Want::Running if restarts => exit(ExitCause::Paused, "restarting"),
        Want::Running if terminated => MemberExit {
            boot: Some(clock::boot_id().into()),
            ..exit(ExitCause::Stopped, "stopped by a signal")
        },
        Want::Running | Want::Paused => exit(ExitCause::Paused, "paused with the team"),
    }
}

/// Answers the shutdown request, releases the task if the exit calls for that, and closes the run.
pub fn finish(
    team: &Team,
    name: &Name,
    journal: &mut Journal,
    exit: &MemberExit,
    attempt: Attempt,
) -> Result<()> {
    let action = action(name, journal);
    let run = journal.state().process.runs;
    if let Some(request) = &exit.request {
        let protocol = |kind, from: &Name, part| Message {
            request_id: Some(request.clone()),
            ..Message::new(kind, from, &exit.detail).with_id(action.part(part))
        };
        if *request == RequestId::from(&action) {
            inbox::send(
                team,
                name,
                &protocol(MessageKind::ShutdownRequest, &Name::system(), "request"),
                attempt,
            )?;
        }
        let response =
            Message { approve: Some(true), ..protocol(MessageKind::ShutdownResponse, name, "response") };
        inbox::send(team, &Name::lead(), &response, attempt)?;
    }
    crash::point("leave.answered");
    if exit.releases_task() {
        // From the board, because a claim may never have reached the journal.
        if let Some(task) = BoardView::read(team)?.held_by(name) {
            release(team, name, journal, exit, task, &action)?;
        }
        asking::lapse(team, name)?;
    }
    if exit.cause == ExitCause::Failed {
        let state = journal.state();
        let lead_gave_work = state.conversation.turn.as_ref().is_some_and(|turn| turn.lead_hears);
        let boss = if lead_gave_work { Name::lead() } else { state.protocol.boss.name() };
        let content =
            format!("{name} has failed and is down until it is spawned or restarted: {}", exit.detail);
        inbox::send(team, &boss, &Message::notice(action.part(exit.generation), content), Attempt::Replay)?;
    }
    let is_news = journal.update(Durability::Cached, |state| {
        let is_news = exit.cause == ExitCause::Crashed
            || state
                .process
                .exit
                .as_ref()
                .is_none_or(|old| old.cause != exit.cause || old.generation != exit.generation);
        Ok((is_news.then(|| Record::Exited { run, exit: exit.clone() }), is_news))
    })?;
    let reason = exit.detail.clone();
    let event = match exit.cause {
        ExitCause::Crashed => EventKind::Crashed { reason },
        ExitCause::Failed => EventKind::MemberFailed { reason },
        cause => EventKind::Stopped { cause, reason },
    };
    if is_news {
        events::publish(team, name, event);
    }
    Ok(())
}

/// For a member that is down and wanted stopped: it must not sit on a task.
pub fn confirm_stop(team: &Team, entry: &RosterEntry) -> Result<()> {
    let mut journal = Journal::open(team.journal(&entry.name))?;
    let exit = match journal.state().process.exit.as_ref().map(|exit| exit.cause) {
        Some(ExitCause::Stopped) => return Ok(()),
        None if journal.state().process.runs > 0 => exit_for_signal(entry, &journal, true),
        _ => MemberExit::new(ExitCause::Stopped, "stopped by the user", entry.generation),
    };
    finish(team, &entry.name, &mut journal, &exit, Attempt::Replay)
}

fn release(
    team: &Team,
    name: &Name,
    journal: &Journal,
    exit: &MemberExit,
    id: TaskId,
    action: &ActionId,
) -> Result<()> {
    if !Task::read(team, id).is_ok_and(|task| task.is_held_by(name)) {
        return Ok(());
    }
    let note =
        format!("{name} left it ({}). {}", text::one_line(&exit.detail, 300), progress(journal, id, true));
    let released = tasks::change(team, name, action, id, |task| {
        if !task.is_held_by(name) {
            return Ok(());
        }
        let has_failed = exit.cause == ExitCause::Failed;
        task.owner_failures = task.owner_failures.saturating_add(u32::from(has_failed));
        if has_failed && task.owner_failures >= MAX_OWNER_FAILURES {
            task.fail(&format!("its owners have failed twice. {note}"));
        } else {
            task.release(&note);
        }
        Ok(())
    });
    released.map(drop)
}

/// How far a member got with a task, for its next owner.
pub fn progress(journal: &Journal, id: TaskId, was_cut_short: bool) -> String {
    let state = journal.state();
    let Some(held) = state.protocol.task.as_ref().filter(|held| held.id == id && held.steps > 0) else {
        return "It had not started.".into();
    };
    let mut note = format!("It had taken {}", text::count(held.steps as usize, "step"));
    if !held.files.is_empty() {
        note += &format!(
            " and changed {}",
            text::join(held.files.iter().take(20).map(|path| path.display()), ", ")
        );
    }
    let running = state.conversation.calls.as_ref().and_then(|calls| calls.running.as_ref());
    // A member that gives its task back is only running the call that does so.
    if let Some(tool) = running.filter(|_| was_cut_short) {
        note += &format!(", and was running {tool}");
    }
    if let Some(Ok(Record::Reply(reply))) =
        state.conversation.last_text_at.map(|at| journal.entry_at(at).map(|entry| entry.event))
    {
        note += &format!(". It last said: {}", text::one_line(&reply.text, 400));
    }
    note
}
