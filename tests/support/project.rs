//! A project in a temporary folder, with a home of its own and a cleared environment.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

pub use nix::sys::signal::Signal::{self, SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use serde_json::Value;

use super::{Reply, Request, Server, list};

pub const KEY: &str = "sk-test-0123456789";
/// Only ever reached by a test that has failed.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Project {
    pub dir: PathBuf,
    pub root: PathBuf,
    pub server: Server,
    pub env: BTreeMap<String, String>,
    /// Who runs its programs, if not the test's own user.
    user: Option<u32>,
    _temp: tempfile::TempDir,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

#[track_caller]
pub fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}

#[track_caller]
pub fn await_that(what: &str, mut holds: impl FnMut() -> bool) {
    until(what, || holds().then_some(()));
}

#[track_caller]
pub fn has(text: &str, needle: &str) {
    assert!(text.contains(needle), "expected {needle:?} in:\n{text}");
}

pub fn signal(pid: i32, signal: Signal) {
    let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), signal);
}

pub fn is_alive(pid: i32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("State:\tZ") || !status.contains("Threads:\t1\n"))
}

pub fn finish(child: Child) -> Output {
    let pid = child.id() as i32;
    let (done, is_done) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if is_done.recv_timeout(4 * PATIENCE) == Err(RecvTimeoutError::Timeout) {
            signal(pid, SIGKILL);
        }
    });
    let output = child.wait_with_output().unwrap();
    drop(done);
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output {
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

impl Project {
    pub fn new(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::under(&std::env::temp_dir(), script)
    }

    pub fn under(parent: &Path, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let temp = tempfile::tempdir_in(parent).unwrap();
        let server = Server::start(script);
        let dir = temp.path().canonicalize().unwrap();
        for name in ["my project", "home", "tmp", "crashes", "outside"] {
            std::fs::create_dir(dir.join(name)).unwrap();
        }
        // A member that idles out and comes back would hide a wakeup that it had missed.
        std::fs::create_dir_all(dir.join("config/team-lead")).unwrap();
        std::fs::write(dir.join("config/team-lead/config.toml"), "idle_timeout = 'never'\n").unwrap();
        let path = |name| dir.join(name).display().to_string();
        let env = [
            ("PATH", std::env::var("PATH").unwrap()),
            ("HOME", path("home")),
            ("XDG_CONFIG_HOME", path("config")),
            ("TMPDIR", path("tmp")),
            ("TEAM_CRASH_DIR", path("crashes")),
            ("TEAM_TRUST", "1".into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("ANTHROPIC_API_KEY", KEY.into()),
            ("ANTHROPIC_BASE_URL", server.url()),
            ("OPENAI_BASE_URL", server.url() + "/v1"),
            ("OLLAMA_HOST", server.url()),
        ];
        Self {
            root: dir.join("my project"),
            env: env.map(|(name, value)| (name.into(), value)).into(),
            dir,
            server,
            user: None,
            _temp: temp,
        }
    }

    pub fn settings(self, toml: &str) -> Self {
        self.write("team.toml", toml);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Has the server play the hosted providers, with no key set and no base URL.
    pub fn hosted(self) -> Self {
        let proxy = self.server.url();
        let project =
            self.without("ANTHROPIC_API_KEY").without("ANTHROPIC_BASE_URL").without("OPENAI_BASE_URL");
        project.env("HTTPS_PROXY", &proxy).env("SSL_CERT_FILE", super::CERTIFICATE)
    }

    pub fn without(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    /// Under root, hands all that is there to `nobody`, who runs its programs from now on.
    pub fn run_by_ordinary_user(mut self) -> Self {
        if nix::unistd::geteuid().is_root() {
            let programs = [env!("CARGO_BIN_EXE_team-lead"), env!("CARGO_BIN_EXE_teammate")];
            assert!(Command::new("cp").args(programs).arg(&self.dir).status().unwrap().success());
            assert!(
                Command::new("chown").args(["-R", "65534:65534"]).arg(&self.dir).status().unwrap().success()
            );
            self.user = Some(65534);
        }
        self.env("PATH", "/usr/local/bin:/usr/bin:/bin")
    }

    /// Makes it a repository with one commit of what is there.
    pub fn in_git(self) -> Self {
        self.write("README", "hello\n");
        self.git("init -q -b main");
        self.commit("start");
        self
    }

    pub fn commit(&self, message: &str) {
        self.git("add -A");
        self.git(&format!("-c user.name=User -c user.email=user@example.org commit -qm {message}"));
    }

    #[track_caller]
    pub fn git(&self, arguments: &str) -> String {
        let output = finish(self.program("git", arguments).spawn().unwrap());
        assert_eq!(output.code, 0, "git {arguments}: {output:?}");
        output.stdout.trim_end().to_owned()
    }

    pub fn program(&self, program: impl AsRef<Path>, arguments: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(shlex::split(arguments).unwrap()).current_dir(&self.root).env_clear().envs(&self.env);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        let copy = self.user.map(|_| self.dir.join("team-lead"));
        self.program(copy.unwrap_or(env!("CARGO_BIN_EXE_team-lead").into()), arguments)
    }

    pub fn teammate(&self, arguments: &str) -> Child {
        self.program(env!("CARGO_BIN_EXE_teammate"), arguments).spawn().unwrap()
    }

    pub fn start(&self, arguments: &str) -> Child {
        self.command(arguments).spawn().unwrap()
    }

    pub fn run(&self, arguments: &str) -> Output {
        finish(self.start(arguments))
    }

    pub fn run_with_input(&self, arguments: &str, input: &[u8]) -> Output {
        let mut child = self.command(arguments).stdin(Stdio::piped()).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input);
        finish(child)
    }

    /// Its stdout, if it succeeds.
    #[track_caller]
    pub fn ok(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert_eq!(output.code, 0, "team-lead {arguments}: {output:#?}");
        output.stdout
    }

    /// Its stderr, if it exits with `code`.
    #[track_caller]
    pub fn fails(&self, code: i32, arguments: &str) -> String {
        let output = self.run(arguments);
        assert_eq!(output.code, code, "team-lead {arguments}: {output:#?}");
        output.stderr
    }

    #[track_caller]
    pub fn settle(&self) -> String {
        self.ok("wait --timeout 3m")
    }

    #[track_caller]
    pub fn settle_with(&self, code: i32) -> String {
        self.fails(code, "wait --timeout 3m")
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{arguments} --json"))).unwrap()
    }

    pub fn member(&self, name: &str) -> Value {
        let status = self.json("status");
        list(&status["members"])
            .iter()
            .chain([&status["lead"]])
            .find(|member| member["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn pid(&self, name: &str) -> i32 {
        until(&format!("{name} has a pid"), || self.member(name)["pid"].as_i64()) as i32
    }

    #[track_caller]
    pub fn await_status(&self, name: &str, status: &str) -> Value {
        until(&format!("{name} is {status}"), || {
            Some(self.member(name)).filter(|member| member["status"] == status)
        })
    }

    #[track_caller]
    pub fn await_requests(&self, member: &str, count: usize) {
        await_that(&format!("{member} has made {count} requests"), || {
            self.server.from(member).len() >= count
        });
    }

    #[track_caller]
    pub fn await_file(&self, path: &str) -> String {
        until(&format!("{path} is written"), || Some(self.read(path)).filter(|text| text.ends_with('\n')))
    }

    pub fn task(&self, id: u64) -> Value {
        serde_json::from_str(&self.read(&format!(".tasks/task_{id}.json"))).unwrap_or_default()
    }

    /// Empty if there is no such file.
    pub fn read(&self, path: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.root.join(path)).unwrap_or_default()).into_owned()
    }

    pub fn lines(&self, path: &str) -> Vec<Value> {
        self.read(path).lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn mail(&self, name: &str) -> Vec<Value> {
        self.lines(&format!(".team/inbox/{name}.jsonl"))
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        self.lines(".team/events.jsonl").into_iter().filter(|event| event["event"] == kind).collect()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn write_script(&self, path: &str, body: &str) {
        self.write(path, format!("#!/bin/sh\n{body}\n"));
        let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        std::fs::set_permissions(self.root.join(path), executable).unwrap();
    }

    pub fn append(&self, path: &str, content: &str) {
        std::fs::File::options()
            .append(true)
            .create(true)
            .open(self.root.join(path))
            .unwrap()
            .write_all(content.as_bytes())
            .unwrap();
    }

    /// The next process to reach this point dies there.
    pub fn crash_at(&self, point: &str) {
        std::fs::write(self.dir.join("crashes").join(point), "").unwrap();
    }

    pub fn has_crashed(&self) -> bool {
        std::fs::read_dir(self.dir.join("crashes")).unwrap().next().is_none()
    }

    /// Every process that descends from this project's commands: they alone have its home.
    pub fn processes(&self) -> Vec<i32> {
        let mark = format!("HOME={}\0", self.env["HOME"]);
        let is_ours = |pid: &i32| {
            std::fs::read(format!("/proc/{pid}/environ"))
                .is_ok_and(|env| String::from_utf8_lossy(&env).contains(&mark))
        };
        std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(is_ours)
            .collect()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        await_that("the test's processes are gone", || {
            let processes = self.processes();
            for pid in &processes {
                signal(*pid, SIGKILL);
            }
            processes.is_empty()
        });
        if std::thread::panicking() {
            let events = self.read(".team/events.jsonl");
            let lines: Vec<&str> = events.lines().collect();
            let last = &lines[lines.len().saturating_sub(25)..];
            eprintln!("last events:\n{}", last.join("\n"));
            eprintln!("refused: {:?}", self.server.state.refusals.lock().unwrap());
        } else {
            assert_eq!(
                *self.server.state.refusals.lock().unwrap(),
                [""; 0],
                "the strict server refused requests"
            );
        }
    }
}

/// Runs the calling test again in new namespaces of that `kind`, after `preparation`. It has to pass there.
pub fn run_again_in_namespace(kind: &str, preparation: &str) {
    let output = Command::new("unshare")
        .args(["--map-root-user", kind, "sh", "-c", &format!(r#"{preparation} && exec "$@""#), "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap(), "--include-ignored", "--nocapture"])
        .output()
        .expect("unshare is installed");
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    has(&String::from_utf8_lossy(&output.stdout), " 1 passed");
}
