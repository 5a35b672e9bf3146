//! What snapshots of the shared workspace cost in a large project.

use std::path::Path;
use std::sync::mpsc::channel;
use std::time::Duration;

use crate::rig::*;
use crate::support::*;

const FILES: usize = 20_000;
const ROUNDS: usize = 20;

/// From one request to the next, with a command in between that changes one file. The first
/// round also takes the first snapshot.
fn rounds(parent: &Path, files: usize) -> Vec<Duration> {
    let (sender, arrivals) = channel();
    let project = Project::under(parent, move |request| {
        let _ = sender.send(request.at);
        if request.step() <= ROUNDS { bash("echo more >> changed.txt") } else { say("done") }
    });
    for number in 0..files {
        project
            .write(&format!("src/part{}/file{number}.txt", number / 20), format!("{number}\n").repeat(300));
    }
    project.write(".gitignore", "target/\n*.log\n");
    project.git("init -q");
    project.ok("run go");
    assert_eq!(list(&project.json("snapshots")).len(), ROUNDS + 2);
    let arrivals: Vec<_> = arrivals.try_iter().collect();
    arrivals.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

pub fn small_change(parent: &Path) -> Vec<Figure> {
    let (large, empty) = (rounds(parent, FILES), rounds(parent, 0));
    let later = |rounds: &[Duration]| Samples::of(rounds[1..].iter().copied());
    vec![
        figure("A command with its two snapshots, 20,000 files", later(&large), later(&empty), "2 × 200 ms"),
        figure("The first command, which copies the 20,000 files", ms(large[0]), ms(empty[0]), ""),
    ]
}
