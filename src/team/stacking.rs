//! The rule of the landing queue: what each candidate is stacked on, and when.

use crate::config::Name;
use crate::store::landing_queue::{LandingQueue, LandingStage, QueueEntry};

#[derive(Debug, PartialEq)]
pub enum Outlook {
    /// Nobody is ahead, so its base is the team's branch.
    Front,
    /// What the team's branch will be if those ahead end as expected, and whose commit that is.
    StackOn { commit: String, author: Option<Name> },
    /// The slots are taken, or somebody ahead has yet to make or remake a candidate.
    Wait,
}

pub fn outlook(ahead: &[QueueEntry], slots: usize) -> Outlook {
    let Some(front) = ahead.first() else { return Outlook::Front };
    let Some(mut base) = front.stack.as_ref().map(|stack| &stack.onto) else { return Outlook::Wait };
    let mut author = None;
    for entry in ahead {
        let Some(stack) = entry.stack.as_ref().filter(|stack| stack.onto == *base) else {
            return Outlook::Wait;
        };
        if stack.leaves != *base {
            (base, author) = (&stack.leaves, Some(entry.member.clone()));
        }
    }
    if ahead.iter().filter(|entry| entry.stage != LandingStage::Failed).count() >= slots {
        return Outlook::Wait;
    }
    Outlook::StackOn { commit: base.clone(), author }
}

/// What a member does in the queue or on a runner, and whether that is waiting.
pub fn activity(queue: &LandingQueue, member: &Name) -> Option<(bool, String)> {
    let remote = queue.remote_runs.iter().find(|run| run.member == *member);
    let Some(position) = queue.entries.iter().position(|entry| entry.member == *member) else {
        return remote.map(|run| (run.is_waiting, run.text.clone()));
    };
    let place =
        if position == 0 { "first to land".into() } else { format!("{position} ahead of it to land") };
    Some(match (queue.entries[position].stage, remote) {
        (_, Some(run)) => (run.is_waiting, format!("{}; {place}", run.text)),
        (LandingStage::Failed, _) => {
            (false, format!("does not fit or pass on top of the {position} ahead of it"))
        }
        (stage, _) => (false, format!("{stage}; {place}")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::process::Process;
    use crate::store::landing_queue::Stack;

    /// "Ta" is the candidate `a` on `T`, "T!" one on `T` that failed, and "-" none yet.
    fn base(ahead: &str, slots: usize) -> String {
        let entry = |text: &str| {
            let (onto, leaves) = text.split_at(1);
            QueueEntry {
                member: Name::lead(),
                process: Process::current().unwrap(),
                task: None,
                stage: if leaves == "!" { LandingStage::Failed } else { LandingStage::Checking },
                stack: (onto != "-").then(|| Stack { onto: onto.into(), leaves: leaves.replace('!', onto) }),
            }
        };
        match outlook(&ahead.split_whitespace().map(entry).collect::<Vec<_>>(), slots) {
            Outlook::StackOn { commit, .. } => commit,
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_candidate_is_stacked_on_the_last_one_ahead_that_may_land() {
        for (ahead, slots, expected) in [
            ("", 1, "Front"),
            ("Ta", 1, "Wait"),
            ("Ta ab", 3, "b"),
            ("Ta ab", 2, "Wait"),
            ("Ta a!", 2, "a"),
            ("Ta a! ac", 3, "c"),
            ("Ta a! bc", 9, "Wait"),
            ("Ta bc", 9, "Wait"),
            ("Ta -", 9, "Wait"),
            ("- ab", 9, "Wait"),
        ] {
            assert_eq!(base(ahead, slots), expected, "{ahead} with {slots} slots");
        }
    }
}
