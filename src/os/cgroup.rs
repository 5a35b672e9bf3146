//! A limit on one command's memory: a cgroup of its own where we may make one, or else an rlimit.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{AccessFlags, access};

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "team-command-";
/// In version 2, a cgroup that limits its children can hold no process. Those that it had go here.
const LEAF: &str = "team-lead";

pub struct Cgroup {
    dir: PathBuf,
}

/// Where commands' cgroups can be made.
enum Delegation {
    Version1(PathBuf),
    Version2(PathBuf),
    /// Ours, but its processes have to move down first.
    Occupied(PathBuf),
}

impl Delegation {
    fn find() -> Option<Self> {
        let table = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = |mark: &str| table.lines().find_map(|row| Some(row.split_once(mark)?.1));
        let is_ours = |dir: &Path| access(&dir.join("cgroup.procs"), AccessFlags::W_OK).is_ok();
        if let Some(path) = own(":memory:/") {
            let dir = Path::new(ROOT).join("memory").join(path);
            return is_ours(&dir).then_some(Self::Version1(dir));
        }
        let dir = Path::new(ROOT).join(own("0::/")?);
        let has_memory = |dir: &Path, file| {
            is_ours(dir) && fs::read_to_string(dir.join(file)).is_ok_and(|list| list.contains("memory"))
        };
        // root may write to any parent, but would so leave the limits that were set for it.
        let may_go_up = dir.ends_with(LEAF) || !nix::unistd::geteuid().is_root();
        let mut places = dir.ancestors().take(if may_go_up { 2 } else { 1 });
        match places.find(|place| has_memory(place, "cgroup.subtree_control")) {
            Some(place) => Some(Self::Version2(place.to_owned())),
            // Another keeper may be half-way through the move.
            None if dir.ends_with(LEAF) => Some(Self::Occupied(dir.parent()?.to_owned())),
            None => {
                // For root, only systemd's mark says that the other processes in it may be moved.
                let is_marked = |name| rustix::fs::getxattr(&dir, name, &mut [0u8; 8]).is_ok();
                let is_delegated = may_go_up || is_marked("user.delegate") || is_marked("trusted.delegate");
                (is_delegated && has_memory(&dir, "cgroup.controllers")).then_some(Self::Occupied(dir))
            }
        }
    }
}

pub fn is_available() -> bool {
    Delegation::find().is_some()
}

/// Only for the keeper. Without a cgroup, each of the command's processes has the limit to itself.
pub fn limit(command: &mut Command, bytes: u64) -> Option<Cgroup> {
    let made = Delegation::find().and_then(|delegation| Cgroup::create(delegation, bytes).ok());
    let (cgroup, processes) = made.unzip();
    let bytes = getrlimit(Resource::RLIMIT_DATA).map_or(bytes, |(_, most)| bytes.min(most));
    let enter = move || match processes.as_ref() {
        Some(mut processes) => processes.write_all(b"0"),
        // RLIMIT_AS would keep node and java from starting.
        None => Ok(setrlimit(Resource::RLIMIT_DATA, bytes, bytes)?),
    };
    // SAFETY: write and setrlimit are async-signal-safe, and the closure does not allocate.
    unsafe { command.pre_exec(enter) };
    cgroup
}

impl Cgroup {
    /// With its list of processes, open for writing.
    fn create(delegation: Delegation, bytes: u64) -> io::Result<(Self, File)> {
        if let Delegation::Occupied(parent) = &delegation {
            vacate(parent)?;
        }
        let (Delegation::Version1(parent) | Delegation::Version2(parent) | Delegation::Occupied(parent)) =
            &delegation;
        remove_abandoned(parent);
        let cgroup = Self { dir: parent.join(format!("{PREFIX}{}", std::process::id())) };
        super::fs::if_exists_already(fs::create_dir(&cgroup.dir))?;
        let set = |file, value: u64| fs::write(cgroup.dir.join(file), value.to_string());
        // Not every kernel counts swap.
        if let Delegation::Version1(_) = delegation {
            set("memory.limit_in_bytes", bytes)?;
            let _ = set("memory.memsw.limit_in_bytes", bytes);
        } else {
            set("memory.max", bytes)?;
            set("memory.oom.group", 1)?;
            let _ = set("memory.swap.max", 0);
        }
        let processes = File::options().write(true).open(cgroup.dir.join("cgroup.procs"))?;
        Ok((cgroup, processes))
    }

    pub fn has_killed(&self) -> bool {
        let counts =
            ["memory.events", "memory.oom_control"].map(|file| fs::read_to_string(self.dir.join(file)));
        let is_kill = |row: &str| row.strip_prefix("oom_kill ").is_some_and(|count| count != "0");
        counts.iter().flatten().any(|counts| counts.lines().any(is_kill))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.dir);
    }
}

fn vacate(parent: &Path) -> io::Result<()> {
    super::fs::if_exists_already(fs::create_dir(parent.join(LEAF)))?;
    for pid in fs::read_to_string(parent.join("cgroup.procs"))?.lines() {
        // It may have ended since.
        let _ = fs::write(parent.join(LEAF).join("cgroup.procs"), pid);
    }
    fs::write(parent.join("cgroup.subtree_control"), "+memory")
}

/// Those of keepers that were killed. One that still has a process cannot be removed.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name
            .to_string_lossy()
            .strip_prefix(PREFIX)
            .is_some_and(|pid| !Path::new("/proc").join(pid).exists())
        {
            let _ = fs::remove_dir(entry.path());
        }
    }
}
