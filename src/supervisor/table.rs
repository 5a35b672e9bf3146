//! Every decision about a teammate's process, as one pure table.

use std::time::Duration;

pub const MAX_CRASHES: u32 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Down,
    /// Waiting to start it again after a crash.
    Backoff,
    Running,
    /// Asked to stop; killed at the deadline.
    Stopping,
}

/// What the files and the kernel say now. An event is a level, so it may be seen many times.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Observation {
    /// It has a process, and should.
    Alive,
    /// It has a process that has to go.
    Unwanted,
    /// Its process is gone, and that is not yet written up.
    Died,
    /// It has no process, and somebody asked for it or there is work for it.
    Needed,
    /// It has no process, having crashed this many times in a row.
    Crashed(u32),
    /// It has no process, and needs none.
    Unneeded,
    Deadline,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Start,
    Adopt,
    AskToStop,
    Kill,
    WriteUp,
    Wait(Duration),
    Fail,
    Forget,
}

pub fn decide(state: Phase, event: Observation) -> Option<(Phase, Action)> {
    use {Action::*, Observation::*, Phase::*};
    Some(match (state, event) {
        (_, Died) => (Down, WriteUp),

        (Down | Backoff, Alive | Unwanted) => (Running, Adopt),
        (Down | Backoff, Needed) | (Down, Crashed(..=1)) | (Backoff, Deadline) => (Running, Start),
        (Down | Backoff, Crashed(MAX_CRASHES..)) => (Down, Fail),
        (Down, Crashed(crashes)) => (Backoff, Wait(Duration::from_millis(50 << crashes))),
        (Backoff, Unneeded) => (Down, Forget),
        (Down, Unneeded | Deadline) | (Backoff, Crashed(_)) => return None,

        (Running, Unwanted) => (Stopping, AskToStop),
        (Stopping, Deadline) => (Stopping, Kill),
        (Running, Alive | Deadline) | (Stopping, Alive | Unwanted) => return None,
        // A process that goes is always seen to have died first.
        (Running | Stopping, Needed | Crashed(_) | Unneeded) => (Down, Forget),
    })
}

#[cfg(test)]
mod tests {
    use super::{Action::*, Observation::*, Phase::*, *};

    #[test]
    fn a_crash_is_restarted_at_once_then_with_backoff_then_given_up_on() {
        let actions: Vec<_> = (1..=5).map(|crashes| decide(Down, Crashed(crashes)).unwrap().1).collect();
        let wait = |ms| Wait(Duration::from_millis(ms));
        assert_eq!(actions, [Start, wait(200), wait(400), wait(800), Fail]);
    }

    #[test]
    fn nothing_starts_a_twin() {
        for state in [Running, Stopping] {
            for event in [Alive, Unwanted, Died, Needed, Crashed(1), Unneeded, Deadline] {
                assert_ne!(
                    decide(state, event).map(|(_, action)| action),
                    Some(Start),
                    "{state:?} {event:?}"
                );
            }
        }
    }

    #[test]
    fn a_stop_is_asked_once_and_then_enforced() {
        assert_eq!(decide(Running, Unwanted), Some((Stopping, AskToStop)));
        assert_eq!(decide(Stopping, Unwanted), None);
        assert_eq!(decide(Stopping, Deadline), Some((Stopping, Kill)));
        assert_eq!(decide(Backoff, Unneeded), Some((Down, Forget)));
    }
}
