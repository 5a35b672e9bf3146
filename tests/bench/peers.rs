//! One prompt in a git repository, beside Claude Code and Codex.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::footprint::pss_mib;
use crate::rig::*;
use crate::support::*;

const LAUNCHES: usize = 9;

struct Launch {
    took: Duration,
    request_bytes: usize,
    memory_mib: f64,
}

/// A request without tools, such as one for a title, does not count.
fn launch(parent: &Path, program: &str, arguments: &str) -> Launch {
    let project =
        Project::under(parent, |request| if request.tools().is_empty() { say("a title") } else { stall() });
    let project = project.with_real_agents().in_git();
    let began = Instant::now();
    let mut child = project.program(program, arguments).spawn().unwrap();
    let request = until("a request with tools", || {
        project.server.requests().into_iter().find(|request| !request.tools().is_empty())
    });
    std::thread::sleep(Duration::from_millis(500));
    let memory_mib = project.processes().into_iter().map(pss_mib).sum();
    child.kill().and_then(|()| child.wait()).unwrap();
    Launch { took: request.at - began, request_bytes: request.bytes, memory_mib }
}

pub fn first_requests(parent: &Path) -> Vec<Figure> {
    let programs = [
        ("team-lead run", env!("CARGO_BIN_EXE_team-lead"), "run hello"),
        ("claude -p", "claude", "-p hello"),
        ("codex exec", "codex", "exec hello"),
    ];
    let measure = |(name, program, arguments)| {
        let mut launches: Vec<_> = (0..LAUNCHES).map(|_| launch(parent, program, arguments)).collect();
        launches.sort_by_key(|launch| launch.took);
        let Launch { took, request_bytes, memory_mib } = launches[LAUNCHES / 2];
        let value = format!("{}, {:.1} kB, {memory_mib:.0} MiB", ms(took), request_bytes as f64 / 1000.0);
        figure(&format!("`{name}`: time to the first request, its size, memory"), value, "", "")
    };
    programs.map(measure).into()
}
