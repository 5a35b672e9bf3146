//! Bringing a prompt to its end before the agent would.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::connection::{AcpConnection, Incoming};
use super::flight::{self, Awaiting};
use super::{OutsideAgent, Presence};
use crate::os::signal;

/// For it to end its turn when told, and then to obey a cancel.
const ENDING_PATIENCE: Duration = Duration::from_secs(60);
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);
const STILL_RUNNING: &str =
    "This takes a while. Change nothing, and end your turn now: you will be told how it ends.";

#[derive(PartialEq)]
pub(super) enum Ending {
    /// It has been told to end its turn, and may say a last word.
    Asked,
    Cancelled,
}

impl OutsideAgent<'_> {
    /// For a call that outlasts the agent's patience, or waits for a person.
    pub(super) async fn end_flight_before_result(&self, live: &mut Presence, awaiting: Option<Awaiting>) {
        let is_told = matches!(awaiting, Some(Awaiting::Result(_)));
        if let Some(Awaiting::Result(answer)) = awaiting {
            answer.give(Ok(STILL_RUNNING.into()));
        }
        self.end_flight(live, if is_told { Ending::Asked } else { Ending::Cancelled }).await;
    }

    /// A cancel alone may leave its commands running.
    pub(super) async fn end_agent(&self, live: &mut Presence) {
        self.end_flight(live, Ending::Cancelled).await;
        *live = Presence::default();
    }

    /// Returns once it works on no prompt, if need be by ending it.
    pub(super) async fn end_flight(&self, live: &mut Presence, ending: Ending) {
        let (Some(connection), Some(mut flight)) = (&mut live.connection, live.flight.take()) else { return };
        let mut is_cancelled = false;
        let mut deadline =
            Instant::now() + if ending == Ending::Asked { ENDING_PATIENCE } else { Duration::ZERO };
        while !signal::is_stopping() {
            let incoming = tokio::select! {
                biased;
                () = self.member.stop_requested() => break,
                // Not left to the timer, which is a tick late: a refusal before the cancel buys it another request.
                () = std::future::ready(()), if Instant::now() >= deadline => None,
                () = sleep_until(deadline) => None,
                incoming = connection.next() => Some(incoming),
            };
            match incoming {
                Some(Ok(Incoming::Response { id, result })) if id == flight.id => {
                    if result.is_ok() {
                        self.forget_failures();
                    }
                    return self
                        .book_prompt(&result.unwrap_or_default())
                        .unwrap_or_else(|error| self.member.warn(error));
                }
                // It has begun something more, against what it was told.
                Some(Ok(Incoming::Update(update)))
                    if update["sessionUpdate"] == "tool_call" && !is_cancelled =>
                {
                    if !flight::is_ours(&flight.merged(&update), &self.tools) {
                        deadline = Instant::now();
                    }
                }
                Some(Ok(other)) => self.pass_by(connection, other).await,
                None if !is_cancelled => {
                    connection.cancel();
                    (is_cancelled, deadline) = (true, Instant::now() + CANCEL_PATIENCE);
                }
                None | Some(Err(_)) => break,
            }
        }
        *live = Presence::default();
    }

    /// Only its cost counts.
    pub(super) async fn pass_by(&self, connection: &AcpConnection, incoming: Incoming) {
        match incoming {
            Incoming::Update(update) => {
                self.book_cost(&update).await.unwrap_or_else(|error| self.member.warn(error))
            }
            other => connection.turn_down(other),
        }
    }
}
