//! A member at work. The lead and its teammates run the same loop, with other tools.
//!
//! The loop keeps nothing that matters in memory. Each step asks the journal's state what is to
//! be done next, does it, and records it. So going on after a crash is just going on.

mod budget;
mod calling;
mod closing;
mod compaction;
mod helper;
mod history;
mod idle;
mod prompts;
mod turn;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::config::{Keys, Settings};
use crate::model::Client;
use crate::os::fs::{Durability, Obstacle};
use crate::os::process::Process;
use crate::os::signal::{self, Stop};
use crate::store::events::{self, Happening};
use crate::store::inbox::Attempt;
use crate::store::journal::{Cause, Effect, Exit, Record, Waiting};
use crate::store::lookahead::{Lookahead, Pending};
use crate::store::presence::Presence;
use crate::store::roster::{Roster, Seat, Want};
use crate::store::watch::Watch;
use crate::store::{Team, departure, lines};
use crate::tools::Desk;

/// Errors of one step in a row, other than a full disk or a held lock, before the member fails.
const MAX_STEP_ERRORS: u32 = 4;

struct Agent {
    desk: Desk,
    caller: calling::Caller,
    history: history::History,
    lookout: idle::Lookout,
    repeats: turn::Repeats,
    /// The inbox, the life lock and the supervisor's offers.
    watch: Watch,
    mail: RefCell<Lookahead>,
    stop: Stop,
    /// Whether the next step may have been half done.
    attempt: Cell<Attempt>,
}

enum Flow {
    Continue,
    Leave(Exit),
}

/// Runs a member until it leaves, and says why it did.
pub async fn run(
    team: Team,
    seat: Seat,
    settings: Settings,
    keys: Keys,
    presence: Arc<Presence>,
) -> Result<Exit> {
    let name = seat.name.clone();
    let desk = Desk::new(team.clone(), seat, settings, keys, presence)?;
    let model = desk.settings.resolve_model(desk.profile.model.as_deref(), &desk.shell.keys);
    let client =
        match model.and_then(|model| Client::new(model, &desk.settings, &desk.shell.keys, team.root())) {
            Ok(client) => client,
            Err(error) if name.is_lead() => return Err(error),
            Err(error) => {
                let exit = Exit::new(Cause::Failed, format!("{error:#}"), desk.seat.generation);
                departure::finish(&team, &name, &mut desk.journal.borrow_mut(), &exit, Attempt::Replay)?;
                return Ok(exit);
            }
        };
    // Files are made before they are watched, or everybody's mail would wake us in the meantime.
    for path in [team.inbox(&name), team.offer(&name)] {
        let _ = std::fs::File::create_new(path);
    }
    let agent = Agent {
        watch: Watch::new([team.inbox(&name), team.life_lock(&name), team.offer(&name)]),
        caller: calling::Caller::new(client, &desk)?,
        history: history::History::default(),
        lookout: idle::Lookout::default(),
        repeats: turn::Repeats::default(),
        mail: RefCell::default(),
        stop: Stop::listen()?,
        attempt: Cell::new(Attempt::Replay),
        desk,
    };
    agent.announce().await?;
    let exit = agent.live().await?;
    agent.leave(&exit);
    Ok(exit)
}

impl Agent {
    async fn announce(&self) -> Result<()> {
        let Desk { team, seat, .. } = &self.desk;
        self.desk.journal.borrow_mut().refresh()?;
        let (fresh, restarts) = {
            let state = self.desk.state();
            (seat.fresh_generation > state.generation, state.restarts)
        };
        if !fresh {
            self.desk.report_lost_jobs()?;
        }
        let (process, model) = (Process::current()?, self.caller.client.model.to_string());
        let inbox_end = lines::len(&team.inbox(&seat.name));
        self.desk
            .record(&Record::Started {
                process,
                generation: seat.generation,
                model: model.clone(),
                inbox_end,
                fresh,
            })
            .await?;
        let restarted = self.desk.state().restarts > restarts;
        events::publish(team, &seat.name, Happening::Started { pid: process.pid, model, restarted });
        Ok(())
    }

    async fn live(&self) -> Result<Exit> {
        let mut errors = 0;
        loop {
            self.desk.presence.check(&self.desk.team)?;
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
                    self.desk.presence.check(&self.desk.team)?;
                    errors += u32::from(!error.is::<Obstacle>());
                    self.attempt.set(Attempt::Replay);
                    self.wait_out(&error).await;
                }
            }
        }
    }

    async fn step(&self) -> Result<Flow> {
        let (has_calls, is_working, is_ending) = {
            let state = self.desk.state();
            (
                state.calls.is_some(),
                state.is_working(),
                state.turn.as_ref().is_some_and(|turn| turn.ending.is_some()),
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
        self.desk.warn(error);
        if self.desk.state().waiting.is_none() && self.desk.state().is_working() {
            let waiting = Record::note([Effect::Wait(Waiting::Retry { reason: format!("{error:#}") })]);
            let _ = self.desk.journal.borrow_mut().append(&waiting, Durability::Cached);
        }
        let _ = tokio::time::timeout(Duration::from_millis(500), self.stop.requested()).await;
    }

    /// Runs `work`, and drops it if the member has to stop or urgent mail arrives.
    async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.stop.requested() => None,
            () = self.urgent_mail() => None,
        }
    }

    /// Also returns if the team's folder is deleted, which the main loop then finds.
    async fn urgent_mail(&self) {
        loop {
            self.watch.changed().await;
            if self.has_mail(Pending::Urgent) || self.desk.presence.check(&self.desk.team).is_err() {
                return;
            }
        }
    }

    fn look_ahead(&self) -> Result<()> {
        self.mail.borrow_mut().refresh(&self.desk.team, self.desk.name(), self.desk.state().cursor).map(drop)
    }

    fn has_mail(&self, kind: Pending) -> bool {
        self.look_ahead().is_ok() && self.mail.borrow().has(kind)
    }

    /// The roster's entry as it is now. One that was removed is not wanted.
    fn seat_now(&self) -> Seat {
        let mut seat = self.desk.seat.clone();
        match Roster::read(&self.desk.team).map(|roster| roster.find(&seat.name).cloned()) {
            Ok(Some(now)) => return now,
            Ok(None) => seat.want = Want::Stopped,
            Err(_) => {}
        }
        seat
    }

    fn exit_for_signal(&self) -> Exit {
        if self.desk.name().is_lead() {
            return Exit::new(Cause::Paused, "the team is down", 0);
        }
        departure::exit_for_signal(&self.seat_now(), &self.desk.journal.borrow(), signal::was_terminated())
    }

    /// Best effort: the supervisor finishes what cannot be written here.
    fn leave(&self, exit: &Exit) {
        let mut journal = self.desk.journal.borrow_mut();
        let _ = journal.append(&Record::Leaving(exit.clone()), Durability::Cached);
        crate::os::crash::point("leave.recorded");
        let _ = self.caller.purse.flush();
        if let Err(error) =
            departure::finish(&self.desk.team, self.desk.name(), &mut journal, exit, Attempt::First)
        {
            self.desk.warn(error);
        }
        let _ = std::fs::remove_dir(self.desk.team.temp_dir(self.desk.name()));
    }
}
