//! bubblewrap: finding one that works, and turning [`Rules`] into its arguments.

use std::ffi::OsString;
use std::fs::File;
use std::io::Seek;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::{Isolation, Rules, landlock};
use crate::os::process::Pid;
use crate::os::{children, fs, process};
use crate::text;

const PATIENCE: Duration = Duration::from_secs(20);
const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const APPARMOR_REMEDY: &str = "AppArmor keeps it from making namespaces. As root, put `profile bwrap /usr/bin/bwrap \
    flags=(unconfined) { userns, }` in /etc/apparmor.d/bwrap, after a line `abi <abi/4.0>,`, and run \
    `apparmor_parser -r /etc/apparmor.d/bwrap`";
/// Where services listen.
const RUNTIME_DIR: &str = "/run";
/// NixOS keeps its programs there.
const RUNTIME_PROGRAMS: &str = "/run/current-system";
const SSH_INCLUDES: &str = "/etc/ssh/ssh_config.d";

/// The program, if it works here. It is tried once in a process's life.
pub fn find() -> Result<PathBuf> {
    static FOUND: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let look = || {
        let program = locate().context("bubblewrap is not installed. Install the package `bubblewrap`")?;
        try_out(&Rules::default(), &program).map(|()| program)
    };
    FOUND.get_or_init(|| look().map_err(|error| format!("{error:#}"))).clone().map_err(|why| anyhow!(why))
}

/// Fails unless it can also isolate a command.
pub fn check_isolation() -> Result<()> {
    try_out(&Rules { isolation: Some(Isolation::default()), ..Rules::default() }, &find()?)
}

/// The system's comes first, and none is taken from the project, where a command could have put it.
fn locate() -> Option<PathBuf> {
    let system = PathBuf::from("/usr/bin/bwrap");
    let found = if system.is_file() {
        system
    } else {
        process::program_outside("bwrap", &std::env::current_dir().ok()?)
    };
    Some(found).filter(|found| found.is_absolute()).filter(|_| !super::is_taken_away("TEAM_NO_BUBBLEWRAP"))
}

fn try_out(rules: &Rules, program: &Path) -> Result<()> {
    let mut wrapper = Wrapper::new(program, rules, false)?;
    wrapper.command.args(["--", "/bin/sh", "-c", ":"]).stdin(Stdio::null());
    let shared: Vec<BorrowedFd> = wrapper.files.iter().map(AsFd::as_fd).collect();
    run_briefly(&mut wrapper.command, &shared)
}

/// Runs a bubblewrap that has next to nothing to do, and fails with the remedy.
pub(super) fn run_briefly(command: &mut Command, shared: &[BorrowedFd]) -> Result<()> {
    let mut complaints = fs::anonymous(b"")?;
    command.env_clear().current_dir("/").stdout(Stdio::null()).stderr(complaints.try_clone()?);
    let mut child = children::spawn(command, shared).context("cannot run bubblewrap")?;
    if !Pid::of(&child).handle().is_some_and(|handle| handle.exits_within(PATIENCE)) {
        let _ = child.kill();
    }
    let status = child.wait();
    children::disown(Pid::of(&child));
    complaints.rewind()?;
    let said = text::one_line(&String::from_utf8_lossy(&fs::take(complaints, fs::MIB)?), 300);
    let remedy = match std::fs::read_to_string(APPARMOR_SWITCH) {
        Ok(switch) if switch.trim() == "1" => APPARMOR_REMEDY,
        _ => {
            "It needs user namespaces: check `sysctl user.max_user_namespaces`, or in a container its seccomp profile"
        }
    };
    ensure!(status?.success(), "bubblewrap does not work here ({said}). {remedy}");
    Ok(())
}

/// A call of bubblewrap, up to the command.
pub struct Wrapper {
    pub command: Command,
    /// It has to inherit these.
    pub files: Vec<File>,
}

enum Mount {
    Writable,
    ReadOnly,
    Hidden,
    /// A folder with nothing in it but the way to the mounts below.
    HiddenButForKept,
    StandIn(Vec<u8>),
}

impl Wrapper {
    /// Mounts are made anew for each command, because one on a file goes when the file is replaced.
    pub fn new(program: &Path, rules: &Rules, has_joined_network: bool) -> Result<Self> {
        let mut wrapper = Self { command: Command::new(program), files: Vec::new() };
        let (has_landlock, is_isolated) = (landlock::is_available(), rules.isolation.is_some());
        // In a user namespace root could no longer touch other users' files, as `tar` does.
        let stays_root = has_landlock && !is_isolated && may_mount();
        let command = wrapper.command.arg("--die-with-parent");
        if !stays_root {
            command.args(["--unshare-user", "--cap-drop", "ALL"]);
        }
        // Where Landlock can limit the writes, links and renames need not cross a mount, which they cannot.
        let whole = if has_landlock { "--dev-bind" } else { "--ro-bind" };
        command.args([whole, "/", "/"]);
        if is_isolated || !has_landlock {
            // Without the user's terminals and disks.
            command.args(["--dev", "/dev", &format!("{whole}-try"), "/dev/shm", "/dev/shm"]);
            for device in rules.writable.iter().filter(|path| is_device(path) && !is_usual_device(path)) {
                command.arg("--dev-bind-try").args([device, device]);
            }
        }
        if is_isolated {
            command.args(["--unshare-pid", "--proc", "/proc", "--unshare-ipc"]);
            command.args((!has_joined_network).then_some("--unshare-net"));
        }

        let is_covered = |path: &&PathBuf| rules.read_only.iter().any(|place| path.starts_with(place));
        let writable =
            rules.writable.iter().filter(|path| is_covered(path) || !(has_landlock || is_device(path)));
        // A file with a mount of its own could not be replaced.
        let writable = writable.filter(|path| !path.parent().is_some_and(|parent| rules.may_write(parent)));
        let pinned = rules.pinned.iter().filter(|path| rules.may_write(path));
        let mut mounts: Vec<_> = writable.chain(pinned).map(|path| (path.clone(), Mount::Writable)).collect();
        mounts.extend(rules.read_only.iter().map(|path| (path.clone(), Mount::ReadOnly)));
        mounts.extend(ssh_includes().filter(|_| !stays_root));
        if let Some(isolation) = &rules.isolation {
            wrapper.hide(isolation, &rules.writable, &mut mounts);
        }
        // Outer ones first. At one path, the one that was added last counts.
        mounts.sort_by(|one, other| one.0.cmp(&other.0));
        let (mut hidden_above, mut sealed) = (None::<PathBuf>, Vec::new());
        for (path, mount) in mounts {
            if hidden_above.as_ref().is_some_and(|above| path.starts_with(above)) {
                continue;
            }
            hidden_above = matches!(mount, Mount::Hidden).then(|| path.clone());
            sealed.extend(matches!(mount, Mount::HiddenButForKept).then(|| path.clone()));
            wrapper.mount(&path, mount)?;
        }
        for path in sealed {
            wrapper.command.arg("--remount-ro").arg(path);
        }
        Ok(wrapper)
    }

    fn hide(&mut self, isolation: &Isolation, writable: &[PathBuf], mounts: &mut Vec<(PathBuf, Mount)>) {
        // A project on a removable disk may lie there.
        let here = std::env::current_dir().unwrap_or_default();
        let hides_runtime_dir = !writable.iter().chain([&here]).any(|path| path.starts_with(RUNTIME_DIR));
        if hides_runtime_dir {
            self.command.args(["--tmpfs", RUNTIME_DIR, "--ro-bind-try", RUNTIME_PROGRAMS, RUNTIME_PROGRAMS]);
        }
        let sockets =
            listening_sockets().filter(|path| !(hides_runtime_dir && path.starts_with(RUNTIME_DIR)));
        let stand_in = |(path, text): &(PathBuf, String)| (path.clone(), Mount::StandIn(text.clone().into()));
        mounts.extend(isolation.stand_ins.iter().map(stand_in));
        for path in sockets.chain(isolation.hidden.iter().cloned()) {
            let is_above_kept = isolation.kept.iter().any(|kept| kept.starts_with(&path));
            mounts.push((path, if is_above_kept { Mount::HiddenButForKept } else { Mount::Hidden }));
        }
        // With Landlock no mount of its own makes a checkout writable.
        let mount = || if landlock::is_available() { Mount::Writable } else { Mount::ReadOnly };
        mounts.extend(isolation.kept.iter().map(|path| (path.clone(), mount())));
    }

    fn mount(&mut self, path: &Path, mount: Mount) -> Result<()> {
        let own = || OsString::from(path);
        let arguments: Vec<OsString> = match mount {
            // A mount on a path that has just gone would leave an empty file there.
            _ if !path.exists() => return Ok(()),
            Mount::Writable => vec!["--bind-try".into(), own()],
            Mount::ReadOnly => vec!["--ro-bind-try".into(), own()],
            // Unreadable and not empty, or git would take its files for deleted.
            Mount::Hidden if path.is_dir() => {
                vec!["--perms".into(), "0000".into(), "--tmpfs".into(), own(), "--remount-ro".into()]
            }
            Mount::HiddenButForKept => vec!["--tmpfs".into()],
            // It cannot be opened, and a program that first asks whether it is a file passes it by.
            Mount::Hidden => vec!["--ro-bind".into(), "/dev/null".into()],
            Mount::StandIn(content) => {
                let file = fs::anonymous(&content)?;
                let number = file.as_raw_fd().to_string();
                self.files.push(file);
                vec!["--ro-bind-data".into(), number.into()]
            }
        };
        self.command.args(arguments).arg(path);
        Ok(())
    }
}

fn is_device(path: &Path) -> bool {
    path.starts_with("/dev") && !path.starts_with("/dev/shm")
}

/// bubblewrap makes these anew.
fn is_usual_device(path: &Path) -> bool {
    ["null", "zero", "full", "tty", "ptmx", "pts"]
        .iter()
        .any(|name| path.starts_with(Path::new("/dev").join(name)))
}

fn may_mount() -> bool {
    use rustix::thread::{CapabilitySet, capabilities};
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

/// In a user namespace root's files belong to nobody, and ssh refuses to include such a file.
fn ssh_includes() -> impl Iterator<Item = (PathBuf, Mount)> {
    let copy = |entry: std::fs::DirEntry| {
        let path = entry.path().canonicalize().ok()?;
        let content = fs::read_bytes(&path, fs::MIB).ok()??;
        Some((path, Mount::StandIn(content)))
    };
    std::fs::read_dir(SSH_INCLUDES).into_iter().flatten().flatten().filter_map(copy)
}

/// Those of the machine's network. A read-only mount does not keep anybody from connecting.
fn listening_sockets() -> impl Iterator<Item = PathBuf> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let paths: std::collections::BTreeSet<PathBuf> = String::from_utf8_lossy(&table)
        .lines()
        .filter_map(|row| Path::new(&row[row.find(" /")? + 1..]).canonicalize().ok())
        .collect();
    paths.into_iter().filter(|path| path.metadata().is_ok_and(|meta| meta.file_type().is_socket()))
}

/// Our own program, as a path that holds in any sandbox that inherits the file, and after an upgrade.
pub fn own_program() -> Result<(File, String)> {
    let file = File::open("/proc/self/exe").context("cannot open /proc/self/exe; mount /proc")?;
    let path = format!("{OWN_PROGRAM_DIR}{}", file.as_raw_fd());
    Ok((file, path))
}

pub const OWN_PROGRAM_DIR: &str = "/proc/self/fd/";
