//! Each limit with the attempt that must fail, and the ordinary work that must succeed.

mod asking;
mod guards;
mod strict;

use crate::prelude::*;
use crate::tools::{assert_results, read};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Machine {
    Both,
    BothAsUser,
    /// As Debian 12 and Ubuntu 22.04 are.
    OnlyBubblewrapAsUser,
}

const MACHINES: [Machine; 3] = [Machine::Both, Machine::BothAsUser, Machine::OnlyBubblewrapAsUser];

impl Project {
    /// The last step of a set-up.
    fn on(self, machine: Machine) -> Self {
        eprintln!("on {machine:?}");
        match machine {
            Machine::Both => self,
            Machine::BothAsUser => self.run_by_ordinary_user(),
            Machine::OnlyBubblewrapAsUser => self.env("TEAM_NO_LANDLOCK", "1").run_by_ordinary_user(),
        }
    }
}

/// Makes each call in a reply of its own, and expects its result to hold the text beside it.
#[track_caller]
fn expect(calls: Vec<(Reply, &str)>, set_up: impl FnOnce(Project) -> Project) -> Project {
    let (replies, expected): (Vec<Reply>, Vec<&str>) = calls.into_iter().unzip();
    let project = set_up(scripted(replies));
    assert_results(&project.results(), &expected);
    project
}

const OK: &str = "[exit code 0]";
