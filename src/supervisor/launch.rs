//! Starting a `teammate` process, and saying why one died.

use std::io::Read;
use std::io::Seek;
use std::io::SeekFrom;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::path::PathBuf;
use std::process::Child;
use std::process::Command;
use std::process::ExitStatus;
use std::process::Stdio;

use anyhow::Context;
use anyhow::Result;

use crate::config::Keys;
use crate::config::Name;
use crate::config::invalid;
use crate::os::children;
use crate::os::fs;
use crate::store::Team;
use crate::text;

pub struct Launcher {
    program: PathBuf,
    keys: Keys,
}

/// Beside the running binary, else on `PATH`.
pub fn find_teammate() -> Result<PathBuf> {
    let beside = std::env::current_exe().ok().and_then(|exe| exe.parent().map(Path::to_owned));
    let on_path = std::env::var_os("PATH")
        .map(|path| std::env::split_paths(&path).collect::<Vec<_>>())
        .unwrap_or_default();
    let mut candidates =
        beside.into_iter().chain(on_path).filter(|dir| dir.is_absolute()).map(|dir| dir.join("teammate"));
    candidates
        .find(|path| path.is_file())
        .ok_or_else(|| invalid("cannot find the `teammate` program beside team-lead or on PATH. `cargo build` builds both, and `cargo install --path .` installs both"))
}

impl Launcher {
    pub fn new(keys: Keys) -> Result<Self> {
        Ok(Self { program: find_teammate()?, keys })
    }

    pub fn start(&self, team: &Team, name: &Name) -> Result<Child> {
        fs::if_present(std::fs::create_dir(team.member_dir(name))).ok();
        let log = team.stderr_log(name);
        let stderr = std::fs::File::create(&log).map_err(|error| fs::write_error(&log, error))?;
        let mut command = Command::new(&self.program);
        team.select_in(command.arg(name.as_str()).arg("--supervised").current_dir(team.root()));
        for variable in self.keys.variables() {
            command.env_remove(variable);
        }
        command
            .env(Keys::VARIABLE, serde_json::to_string(&self.keys)?)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(stderr);
        children::spawn(&mut command, &[]).with_context(|| format!("cannot start {}", self.program.display()))
    }

    /// How a process ended, with the end of its stderr. An adopted one has no status.
    pub fn cause_of_death(&self, team: &Team, name: &Name, status: Option<ExitStatus>) -> String {
        let how = match status.map(|status| (status.code(), status.signal())) {
            Some((Some(code), _)) => format!("exited with code {code}"),
            Some((_, Some(signal))) => {
                format!("killed by {}", signal_hook::low_level::signal_name(signal).unwrap_or("a signal"))
            }
            _ => "died without a word".into(),
        };
        let mut tail = Vec::new();
        if let Ok(mut log) = fs::open_regular(&team.stderr_log(name)) {
            let _ = log.seek(SeekFrom::End(-600));
            let _ = log.take(600).read_to_end(&mut tail);
        }
        match text::one_line(&self.keys.redact(&String::from_utf8_lossy(&tail)), 600) {
            tail if tail.is_empty() => how,
            tail => format!("{how}; its stderr ends: {tail}"),
        }
    }
}
