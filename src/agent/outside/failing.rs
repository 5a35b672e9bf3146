//! What an agent's failure comes to: another try, a wait, or the end of its member.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::timeout;

use super::connection::RpcError;
use super::{OutsideAgent, Presence};
use crate::agent::runner::CannotGoOn;
use crate::config::Invalid;
use crate::store::journal::{Effect, Record, Waiting};

/// In a row, with no prompt brought to its end in between.
const MAX_FAILURES: u32 = 5;
const LONGEST_LIMIT_WAIT: Duration = Duration::from_secs(900);

impl OutsideAgent<'_> {
    pub(super) fn forget_failures(&self) {
        self.failures.set(0);
        self.limits.set(0);
    }

    pub(super) async fn take_failure(&self, live: &mut Presence, error: anyhow::Error) -> Result<()> {
        let (member, model, refusal) = (self.member, &self.model, error.downcast_ref::<RpcError>());
        // Its half a gigabyte is of no use during a wait, either.
        *live = Presence::default();
        let (reason, wait) = match refusal {
            _ if error.is::<crate::os::fs::Obstacle>() => return Err(error),
            _ if error.is::<Invalid>() => bail!(CannotGoOn(format!("{model}: {error:#}"))),
            Some(refusal) if refusal.wants_login() => {
                bail!(CannotGoOn(format!(
                    "{model} is not logged in ({refusal}). {}, then restart {}",
                    self.agent.known.login,
                    member.name()
                )))
            }
            Some(refusal) if refusal.is_usage_limit() => {
                let wait = Duration::from_secs(2 << self.limits.get().min(10)).min(LONGEST_LIMIT_WAIT);
                self.limits.update(|count| count + 1);
                (format!("{model} is at a usage limit: {refusal}"), wait)
            }
            _ => {
                self.failures.update(|count| count + 1);
                if self.failures.get() >= MAX_FAILURES {
                    self.failures.set(0);
                    bail!(CannotGoOn(format!("{model} failed {MAX_FAILURES} times in a row: {error:#}")));
                }
                (format!("{model}: {error:#}"), Duration::from_millis(100 << self.failures.get()))
            }
        };
        let reason = member.shell.keys.redact(&format!(
            "{reason}; trying again in {}",
            crate::text::span(wait.max(Duration::from_secs(1)))
        ));
        member.warn(&reason);
        member.record(&Record::note([Effect::Wait(Waiting::Retry { reason })])).await?;
        let _ = timeout(wait, member.unless_interrupted(std::future::pending::<()>())).await;
        Ok(())
    }
}
