//! What a team's history costs.

use std::path::Path;

use serde_json::json;

use crate::latency::time_command;
use crate::rig::*;

/// `status`, and the start of `run`, once four members have done this many tasks and stopped.
fn after(parent: &Path, tasks: usize) -> [Samples; 2] {
    let rig = Rig::new(parent, 4, "context_tokens = 30000");
    rig.import((0..tasks).map(|_| json!("chore")));
    assert!(rig.project.command("run").output().unwrap().status.success());
    let status = || timed(|| assert!(rig.project.command("status").output().unwrap().status.success()));
    [Samples::of((0..50).map(|_| status())), Samples::of((0..20).map(|_| time_command(&rig, "run go")))]
}

pub fn history(parent: &Path) -> Vec<Figure> {
    let names = ["`status` after 5,000 tasks", "Launch of `run` after 5,000 tasks → first request"];
    let samples = after(parent, 500).into_iter().zip(after(parent, 5000));
    let compare = |(name, (short, long)): (_, (Samples, Samples))| {
        figure(name, long.times(&short), format!("500: {short}"), "2×")
    };
    names.into_iter().zip(samples).map(compare).collect()
}
