//! A member at work. The lead and its teammates run the same loop, with other tools.
//!
//! The loop keeps nothing that matters in memory. It asks `next_step` what the files say is to be
//! done, does it, and records it. So going on after a crash is just going on.

mod arriving;
mod calls;
mod closing;
mod facts;
mod idle;
mod model_loop;
mod outside;
mod runner;
mod task_news;
mod turn;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::config::{Keys, Name, Settings};
use crate::member::{Member, Postponed};
use crate::model::Client;
use crate::os::fs::{Durability, Obstacle};
use crate::os::process::Process;
use crate::os::{crash, signal};
use crate::store::events::{self, EventKind};
use crate::store::ids::ActionId;
use crate::store::inbox::message::Message;
use crate::store::inbox::{self, Attempt};
use crate::store::journal::{Effect, ExitCause, Halt, MemberExit, Record, Waiting};
use crate::store::member_lock::MemberLock;
use crate::store::roster::RosterEntry;
use crate::store::steering::{Steering, Switch};
use crate::store::{Team, lines};
use crate::team::handout::HEAD_START;
use crate::team::next_step::{Step, WaitFor};
use crate::team::{exit, profile};
use model_loop::ModelLoop;
use outside::OutsideAgent;
use runner::{CannotGoOn, Runner, TurnRunner};

/// Errors of one step in a row, other than a full disk or a held lock, before the member fails.
const MAX_STEP_ERRORS: u32 = 4;
const RETRY_AFTER: Duration = Duration::from_millis(500);

struct Agent<'a, R> {
    member: &'a Member,
    runner: R,
    /// Whether the next step may have been half done.
    attempt: Attempt,
    /// Since when it has had nothing to do.
    idle_since: Option<Instant>,
    /// When the last step began, if it took in mail or a task.
    woke_at: Option<Instant>,
    /// Ends with the teammate that keeps a ready list, which may be this one.
    lookouts_life: Option<JoinHandle<()>>,
}

enum Flow {
    Continue,
    Leave(MemberExit),
    Switch(Switch),
}

/// Why the loop ends.
enum Parting {
    Leave(MemberExit),
    /// The member is made anew, and the loop starts again.
    Switch(Switch),
}

/// Runs a member until it leaves, and says why it did. `settings` has taken in `switch`.
pub async fn run(
    team: Team,
    entry: RosterEntry,
    settings: Settings,
    switch: Switch,
    keys: Keys,
    lock: Arc<MemberLock>,
) -> Result<MemberExit> {
    let (mut member, mut is_new_process) = (Member::new(team, entry, settings, switch, keys, lock)?, true);
    loop {
        match run_as_it_is(&member, std::mem::take(&mut is_new_process)).await? {
            Parting::Leave(exit) => return Ok(exit),
            Parting::Switch(switch) => member = member.switched(switch)?,
        }
    }
}

async fn run_as_it_is(member: &Member, is_new_process: bool) -> Result<Parting> {
    let Member { team, settings, shell, .. } = member;
    let runner = profile::check_model(settings, &shell.keys, &member.profile).and_then(|model| {
        Ok(match model.is_outside_agent() {
            true => Runner::Outside(Box::new(OutsideAgent::new(member, model)?)),
            false => Runner::Own(Box::new(ModelLoop::new(
                member,
                Client::new(model, settings, &shell.keys, team.root())?,
            )?)),
        })
    });
    match runner {
        Ok(runner) => {
            let agent = Agent {
                member,
                runner,
                attempt: Attempt::Replay,
                idle_since: None,
                woke_at: None,
                lookouts_life: None,
            };
            agent.run(is_new_process).await
        }
        Err(error) if member.name().is_lead() => Err(error),
        Err(error) => {
            let exit = MemberExit::new(ExitCause::Failed, format!("{error:#}"), member.entry.generation);
            exit::finish(team, member.name(), &mut member.journal.borrow_mut(), &exit, Attempt::Replay)?;
            Ok(Parting::Leave(exit))
        }
    }
}

impl<R: TurnRunner> Agent<'_, R> {
    async fn run(mut self, is_new_process: bool) -> Result<Parting> {
        let model = self.runner.model_name();
        if is_new_process {
            self.announce().await?;
        } else if model != self.member.state().process.model {
            self.member.record(&Record::note([Effect::SwitchModel(model)])).await?;
        }
        let lived = self.live().await;
        match &lived {
            Ok(Parting::Leave(exit)) => self.leave(exit),
            Err(error) if !self.member.name().is_lead() => {
                self.member.folders.report(self.member.name(), error)
            }
            Ok(Parting::Switch(_)) | Err(_) => {}
        }
        lived
    }

    async fn announce(&self) -> Result<()> {
        let member = self.member;
        let Member { team, entry, .. } = member;
        member.journal.borrow_mut().refresh()?;
        let before = member.state().process.clone();
        let fresh = entry.fresh_generation > before.generation;
        if !fresh {
            member.report_lost_jobs()?;
        }
        let (process, model) = (Process::current()?, self.runner.model_name());
        let inbox_end = lines::len(&team.inbox(&entry.name));
        let started =
            Record::Started { process, generation: entry.generation, model: model.clone(), inbox_end, fresh };
        member.record(&started).await?;
        let restarted = member.state().process.restarts > before.restarts;
        events::publish(team, &entry.name, EventKind::Started { pid: process.pid, model, restarted });
        Ok(())
    }

    async fn live(&mut self) -> Result<Parting> {
        let mut errors = 0;
        loop {
            // Not between taking in work and the request for it, if that took no time.
            if self.woke_at.take().is_none_or(|at| at.elapsed() > HEAD_START) {
                self.member.check_folders()?;
            }
            if signal::is_stopping() {
                return Ok(Parting::Leave(self.member.exit_for_signal()));
            }
            let step = match self.step().await {
                Err(error) if error.is::<Postponed>() => Ok(Flow::Continue),
                Err(error) if error.is::<CannotGoOn>() => self.fail(error.to_string(), Vec::new()).await,
                Err(error) if errors >= MAX_STEP_ERRORS && !error.is::<Obstacle>() => {
                    self.fail_at_step(&error).await
                }
                step => step,
            };
            match step {
                Ok(Flow::Leave(exit)) => return Ok(Parting::Leave(exit)),
                Ok(Flow::Switch(switch)) => return Ok(Parting::Switch(switch)),
                Ok(Flow::Continue) => {
                    errors = 0;
                    self.attempt = Attempt::First;
                }
                Err(_) if signal::is_stopping() => {}
                Err(error) => {
                    self.member.check_folders()?;
                    errors += u32::from(!error.is::<Obstacle>());
                    self.attempt = Attempt::Replay;
                    self.wait_out(&error).await;
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Flow> {
        let Steering { is_paused, switch } = Steering::read(&self.member.team)?;
        if self.member.has_to_switch(&switch) {
            self.runner.rest()?;
            // The new journal would not know what this one has yet to put on disk.
            return self.member.sync().map(|()| Flow::Switch(switch));
        }
        let step = self.member.next_step(is_paused)?;
        if !matches!(step, Step::Wait(_)) {
            self.idle_since = None;
        }
        self.woke_at = matches!(step, Step::ReadMail { wakes: true } | Step::Claim(_)).then(Instant::now);
        if matches!(step, Step::Claim(_) | Step::Wait(WaitFor::Work | WaitFor::Job | WaitFor::Mail))
            && self.find_lookout()?
        {
            return Ok(Flow::Continue);
        }
        match step {
            Step::RunCall => self.runner.run_next_call().await?,
            Step::Think => self.think().await?,
            Step::CloseTurn => {
                self.runner.fall_silent().await;
                self.member.snapshot_after_turn().await;
                self.close_turn().await?;
                // The lookout shares this thread, and has yet to list what the turn made ready.
                tokio::task::yield_now().await;
            }
            Step::Leave(request) => {
                let generation = self.member.present_entry().generation;
                let exit = MemberExit::new(ExitCause::Stopped, "shut down on request", generation);
                return Ok(Flow::Leave(MemberExit { request: Some(request), ..exit }));
            }
            Step::ReadMail { wakes } => self.read_mail(wakes).await?,
            Step::Compact => self.runner.compact().await?,
            Step::HearVerdict(plan) => self.hear_verdict(&plan).await?,
            Step::HearChange => self.tell_task_news().await.map(drop)?,
            Step::Claim(_) => self.claim().await?,
            Step::Pause => self.member.record(&Record::note([Effect::Pause])).await?,
            Step::Unpause => self.member.record(&Record::note([Effect::Unpause])).await?,
            Step::Wait(reason) => return self.wait(reason).await,
        }
        Ok(Flow::Continue)
    }

    async fn wait_out(&self, error: &anyhow::Error) {
        let member = self.member;
        member.warn(error);
        if member.state().protocol.waiting.is_none() && member.state().is_working() {
            let waiting = Record::note([Effect::Wait(Waiting::Retry { reason: format!("{error:#}") })]);
            let _ = member.journal.borrow_mut().append(&waiting, Durability::Cached);
        }
        let _ = tokio::time::timeout(RETRY_AFTER, member.stop_requested()).await;
    }

    /// The step that fails may be the one that reads the mail, which would then wake it to fail again.
    async fn fail_at_step(&self, error: &anyhow::Error) -> Result<Flow> {
        let unread = self.member.pending_mail().map(|mail| Effect::FailOn(mail.last()));
        self.fail(format!("{error:#}"), unread.into_iter().collect()).await
    }

    /// A teammate that cannot go on exits. The lead's process has a team to supervise, so it halts.
    async fn fail(&self, reason: String, mut effects: Vec<Effect>) -> Result<Flow> {
        let member = self.member;
        let reason = member.shell.keys.redact(&reason);
        if !member.name().is_lead() {
            return Ok(Flow::Leave(MemberExit::new(
                ExitCause::Failed,
                reason,
                member.present_entry().generation,
            )));
        }
        let halt = Halt::Failed(reason.clone());
        if member.state().protocol.halt.as_ref() != Some(&halt) {
            let notice = Message::notice(ActionId::random(), format!("The lead has failed: {reason}"));
            inbox::send(&member.team, &Name::user(), &notice, Attempt::First)?;
            events::publish(&member.team, member.name(), EventKind::MemberFailed { reason });
        }
        effects.push(Effect::Halt(halt));
        member.record(&Record::note(effects)).await?;
        Ok(Flow::Continue)
    }

    /// Best effort: the supervisor finishes what cannot be written here.
    fn leave(&self, exit: &MemberExit) {
        let member = self.member;
        let _ = member.journal.borrow_mut().append(&Record::Leaving(exit.clone()), Durability::Cached);
        crash::point("leave.recorded");
        let _ = self.runner.rest();
        let finished =
            exit::finish(&member.team, member.name(), &mut member.journal.borrow_mut(), exit, Attempt::First);
        if let Err(error) = finished {
            member.warn(error);
        }
        let _ = std::fs::remove_dir(member.team.temp_dir(member.name()));
    }
}
