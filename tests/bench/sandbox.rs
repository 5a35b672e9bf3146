//! What the sandbox adds to each command.

use std::path::Path;
use std::sync::mpsc::channel;

use crate::rig::*;
use crate::support::*;

const ROUNDS: usize = 40;

/// From one request to the next, with a command in between that does nothing.
fn rounds(parent: &Path, permissions: &str) -> Samples {
    let (sender, arrivals) = channel();
    let project = Project::under(parent, move |request| {
        let _ = sender.send(request.at);
        if request.step() <= ROUNDS { bash(&format!(": {}", request.step())) } else { say("done") }
    });
    for file in [".env", "../home/.ssh/id", "../home/.aws/credentials", "../home/.npmrc", "../home/.bashrc"] {
        project.write(file, "");
    }
    let project = project.settings(&format!("permissions = '{permissions}'")).in_git();
    has(&project.run("doctor").stdout, "can enforce `strict`");
    project.ok("run go");
    let arrivals: Vec<_> = arrivals.try_iter().collect();
    Samples::of(arrivals.windows(2).skip(1).map(|pair| pair[1] - pair[0]))
}

pub fn per_command(parent: &Path) -> Vec<Figure> {
    let unconfined = format!("`full`: {}", rounds(parent, "full"));
    let of = |mode| {
        figure(
            &format!("A command in `{mode}`, with bubblewrap"),
            rounds(parent, mode),
            &unconfined,
            "+25 ms",
        )
    };
    vec![of("sandbox"), of("strict")]
}
