//! A member at work. The lead and its teammates run the same loop, with other tools.
//!
//! The loop keeps nothing that matters in memory. Each step asks the journal's state what is to
//! be done next, does it, and records it. So going on after a crash is just going on.

mod calling;
mod closing;
mod compaction;
mod history;
mod idle;
mod prompts;
mod spending;
mod subagent;
mod turn;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::config::{Keys, Settings};
use crate::member::Member;
use crate::model::Client;
use crate::os::fs::{Durability, Obstacle};
use crate::os::process::Process;
use crate::os::signal;
use crate::store::events::{self, EventKind};
use crate::store::inbox::Attempt;
use crate::store::journal::{Effect, ExitCause, MemberExit, Record, Waiting};
use crate::store::member_lock::MemberLock;
use crate::store::roster::{Roster, RosterEntry, Want};
use crate::store::{Team, lines};
use crate::team::exit;

/// Errors of one step in a row, other than a full disk or a held lock, before the member fails.
const MAX_STEP_ERRORS: u32 = 4;

struct Agent {
    member: Member,
    caller: calling::Caller,
    history: history::LoadedConversation,
    lookout: idle::Lookout,
    repeats: turn::Repeats,

    /// Whether the next step may have been half done.
    attempt: Cell<Attempt>,
}

enum Flow {
    Continue,
    Leave(MemberExit),
}

/// Runs a member until it leaves, and says why it did.
pub async fn run(
    team: Team,
    entry: RosterEntry,
    settings: Settings,
    keys: Keys,
    presence: Arc<MemberLock>,
) -> Result<MemberExit> {
    let name = entry.name.clone();
    let member = Member::new(team.clone(), entry, settings, keys, presence)?;
    let model = member.settings.resolve_model(member.profile.model.as_deref(), &member.shell.keys);
    let client =
        match model.and_then(|model| Client::new(model, &member.settings, &member.shell.keys, team.root())) {
            Ok(client) => client,
            Err(error) if name.is_lead() => return Err(error),
            Err(error) => {
                let exit = MemberExit::new(ExitCause::Failed, format!("{error:#}"), member.entry.generation);
                exit::finish(&team, &name, &mut member.journal.borrow_mut(), &exit, Attempt::Replay)?;
                return Ok(exit);
            }
        };
    let agent = Agent {
        caller: calling::Caller::new(client, &member)?,
        history: history::LoadedConversation::default(),
        lookout: idle::Lookout::default(),
        repeats: turn::Repeats::default(),

        attempt: Cell::new(Attempt::Replay),
        member,
    };
    agent.announce().await?;
    let exit = agent.live().await?;
    agent.leave(&exit);
    Ok(exit)
}

impl Agent {
    async fn announce(&self) -> Result<()> {
        let Member { team, entry, .. } = &self.member;
        self.member.journal.borrow_mut().refresh()?;
        let (fresh, restarts) = {
            let state = self.member.state();
            (entry.fresh_generation > state.process.generation, state.process.restarts)
        };
        if !fresh {
            self.member.report_lost_jobs()?;
        }
        let (process, model) = (Process::current()?, self.caller.client.model.to_string());
        let inbox_end = lines::len(&team.inbox(&entry.name));
        self.member
            .record(&Record::Started {
                process,
                generation: entry.generation,
                model: model.clone(),
                inbox_end,
                fresh,
            })
            .await?;
        let restarted = self.member.state().process.restarts > restarts;
        events::publish(team, &entry.name, EventKind::Started { pid: process.pid, model, restarted });
        Ok(())
    }

    async fn live(&self) -> Result<MemberExit> {
        let mut errors = 0;
        loop {
            self.member.lock.check(&self.member.team)?;
            if signal::is_stopping() {
                return Ok(self.exit_for_signal());
            }
            let step = match self.step().await {
                Err(error) if errors >= MAX_STEP_ERRORS && !error.is::<Obstacle>() => {
                    self.fail(format!("{error:#}")).await
                }
                step => step,
            };
            match step {
                Ok(Flow::Leave(exit)) => return Ok(exit),
                Ok(Flow::Continue) => {
                    errors = 0;
                    self.attempt.set(Attempt::First);
                }
                Err(_) if signal::is_stopping() => {}
                Err(error) => {
                    self.member.lock.check(&self.member.team)?;
                    errors += u32::from(!error.is::<Obstacle>());
                    self.attempt.set(Attempt::Replay);
                    self.wait_out(&error).await;
                }
            }
        }
    }

    async fn step(&self) -> Result<Flow> {
        let (has_calls, is_working, is_ending) = {
            let state = self.member.state();
            (
                state.conversation.calls.is_some(),
                state.is_working(),
                state.conversation.turn.as_ref().is_some_and(|turn| turn.ending.is_some()),
            )
        };
        match (has_calls, is_working, is_ending) {
            (true, ..) => self.run_next_call().await,
            (_, true, true) => self.close_turn().await,
            (_, true, false) => self.think().await,
            (_, false, _) => self.idle().await,
        }
    }

    async fn wait_out(&self, error: &anyhow::Error) {
        self.member.warn(error);
        if self.member.state().protocol.waiting.is_none() && self.member.state().is_working() {
            let waiting = Record::note([Effect::Wait(Waiting::Retry { reason: format!("{error:#}") })]);
            let _ = self.member.journal.borrow_mut().append(&waiting, Durability::Cached);
        }
        let _ = tokio::time::timeout(Duration::from_millis(500), self.member.stop_requested()).await;
    }

    /// The roster's entry as it is now. One that was removed is not wanted.
    fn roster_entry_now(&self) -> RosterEntry {
        let mut entry = self.member.entry.clone();
        match Roster::read(&self.member.team).map(|roster| roster.find(&entry.name).cloned()) {
            Ok(Some(now)) => return now,
            Ok(None) => entry.want = Want::Stopped,
            Err(_) => {}
        }
        entry
    }

    fn exit_for_signal(&self) -> MemberExit {
        if self.member.name().is_lead() {
            return MemberExit::new(ExitCause::Paused, "the team is down", 0);
        }
        exit::exit_for_signal(
            &self.roster_entry_now(),
            &self.member.journal.borrow(),
            signal::was_terminated(),
        )
    }

    /// Best effort: the supervisor finishes what cannot be written here.
    fn leave(&self, exit: &MemberExit) {
        let mut journal = self.member.journal.borrow_mut();
        let _ = journal.append(&Record::Leaving(exit.clone()), Durability::Cached);
        crate::os::crash::point("leave.recorded");
        let _ = self.caller.spending.flush();
        if let Err(error) =
            exit::finish(&self.member.team, self.member.name(), &mut journal, exit, Attempt::First)
        {
            self.member.warn(error);
        }
        let _ = std::fs::remove_dir(self.member.team.temp_dir(self.member.name()));
    }
}
