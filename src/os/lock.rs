//! Two kinds of lock: an flock that writers take turns with, and one that proves a process lives.

use std::cell::Cell;
use std::fs::{File, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::fs::{Obstacle, write_error};
use super::process::{Pid, Process};
use super::signal;

/// Writers hold a lock for milliseconds. One that takes this long is frozen.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// A stop has a deadline of its own, and must get past a frozen writer before it.
const PATIENCE_WHEN_STOPPING: Duration = Duration::from_millis(500);
/// For a lock that keeps changing hands.
const MOST_TIMES_PATIENCE: u32 = 6;
const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
/// With a slow sync. A longer wait means a crowd, whose tries would take the processors from the holder.
const USUAL_HOLD: Duration = Duration::from_millis(20);
const TIMES_PAUSE_IN_A_CROWD: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// For a writer that has better things to do than wait, and tries again later.
const PATIENCE_IN_A_HURRY: Duration = Duration::from_millis(50);

thread_local! {
    static IS_IN_A_HURRY: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, in which every wait for a lock gives up after a moment.
pub fn in_a_hurry<T>(work: impl FnOnce() -> T) -> T {
    let before = IS_IN_A_HURRY.replace(true);
    let result = work();
    IS_IN_A_HURRY.set(before);
    result
}

fn patience() -> Duration {
    if IS_IN_A_HURRY.get() {
        PATIENCE_IN_A_HURRY
    } else if signal::is_stopping() {
        PATIENCE_WHEN_STOPPING
    } else {
        PATIENCE
    }
}

/// Runs `work` under an flock on `file`. It takes a closure so that nothing can await inside.
pub fn with_file<T>(file: &File, path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    wait_and_hold(file, path, &patience)?;
    let result = work();
    // It fails only for a file that is not open.
    let _ = file.unlock();
    result
}

/// Runs `work` under the lock file `path`.
pub fn with<T>(path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    with_file(&open(path)?, path, work)
}

/// Takes a lock that lasts until the file is closed here and in every child that was given it.
pub fn hold(path: &Path, patience: Duration) -> Result<File> {
    let file = open(path)?;
    wait_and_hold(&file, path, &|| patience)?;
    Ok(file)
}

/// Like [`hold`], for a lock that may be held for minutes. Dropping the future ends the wait.
pub async fn hold_when_free(path: &Path, patience: Duration) -> Result<File> {
    let (file, began) = (open(path)?, Instant::now());
    while !try_hold(&file, path)? {
        if began.elapsed() > patience {
            return Err(still_held(&file, path));
        }
        tokio::time::sleep(pause_after(began.elapsed())).await;
    }
    Ok(file)
}

pub fn hold_if_free(path: &Path) -> Result<Option<File>> {
    let file = open(path)?;
    Ok(try_hold(&file, path)?.then_some(file))
}

fn try_hold(file: &File, path: &Path) -> Result<bool> {
    match fd_lock::RwLock::new(file).try_write().map(std::mem::forget) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}

fn pause_after(waited: Duration) -> Duration {
    (waited / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).mul_f64(0.5 + fastrand::f64())
}

fn wait_and_hold(file: &File, path: &Path, patience: &dyn Fn() -> Duration) -> Result<()> {
    let (began, mut last_change) = (Instant::now(), None);
    let mut last_look = began;
    // Backing off, since the kernel's queue has no deadline and wakes every waiter whenever a
    // newcomer gets in first, so that a few hundred of them never drain.
    while !try_hold(file, path)? {
        let waited = began.elapsed();
        if last_change.is_none() || last_look.elapsed() >= patience() {
            let before = last_change.replace(changed_at(path));
            if before == last_change || waited > patience() * MOST_TIMES_PATIENCE {
                return Err(still_held(file, path));
            }
            last_look = Instant::now();
        }
        let is_crowded = waited > USUAL_HOLD && !IS_IN_A_HURRY.get();
        std::thread::sleep(pause_after(if is_crowded { waited * TIMES_PAUSE_IN_A_CROWD } else { waited }));
    }
    Ok(())
}

/// Holders append to the file or rename others beside it. While they do, the lock is only busy.
fn changed_at(path: &Path) -> Option<SystemTime> {
    path.ancestors().take(2).filter_map(|path| path.metadata().ok()?.modified().ok()).max()
}

fn still_held(file: &File, path: &Path) -> anyhow::Error {
    let inode = format!(":{}", file.metadata().map_or(0, |meta| meta.ino()));
    let locks = std::fs::read_to_string("/proc/locks").unwrap_or_default();
    let holder = locks.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, _, pid, id, ..] if id.ends_with(&inode) => Some(format!("process {pid}")),
        _ => None,
    });
    anyhow!(Obstacle(format!(
        "cannot lock {}: {} holds it. If that is frozen, continue it (kill -CONT) or kill it",
        path.display(),
        holder.as_deref().unwrap_or("another process"),
    )))
}

fn open(path: &Path) -> Result<File> {
    let file = OpenOptions::new().write(true).create(true).truncate(false).open(path);
    file.map_err(|error| write_error(path, error))
}

/// An OFD lock that a process holds for as long as it lives.
///
/// Others can ask about it without taking it. The length of the locked range spells the holder's
/// pid and start time, so one system call says whether it lives and who it is, even on a full disk.
pub struct LifeLock {
    _file: File,
    inode: u64,
    path: PathBuf,
}

const PID_BITS: u32 = 22;

impl LifeLock {
    /// Takes the lock, or says who has it.
    pub fn acquire(path: &Path) -> Result<Result<Self, Process>> {
        Self::acquire_open(open(path)?, path)
    }

    fn acquire_open(file: File, path: &Path) -> Result<Result<Self, Process>> {
        let me = Process::current()?;
        let range = range((me.start_ticks as i64) << PID_BITS | i64::from(me.pid.0));
        let start = Instant::now();
        loop {
            match fcntl(&file, FcntlArg::F_OFD_SETLK(&range)) {
                Ok(_) => {
                    return Ok(Ok(Self {
                        inode: file.metadata()?.ino(),
                        _file: file,
                        path: path.to_owned(),
                    }));
                }
                Err(Errno::EAGAIN | Errno::EACCES) => {}
                Err(error) => return Err(error).with_context(|| format!("cannot lock {}", path.display())),
            }
            // The child of a dead holder keeps the lock from its fork until its exec.
            // The open file is asked, since its name may be gone.
            match Self::holder_of(&file) {
                Some(holder) if holder.is_alive() || start.elapsed().as_secs() >= 1 => {
                    return Ok(Err(holder));
                }
                None if start.elapsed() > PATIENCE => return Err(still_held(&file, path)),
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    pub fn holder(path: &Path) -> Option<Process> {
        Self::holder_of(&File::open(path).ok()?)
    }

    fn holder_of(file: &File) -> Option<Process> {
        let mut found = range(0);
        fcntl(file, FcntlArg::F_OFD_GETLK(&mut found)).ok()?;
        (i32::from(found.l_type) != libc::F_UNLCK).then_some(Process {
            pid: Pid((found.l_len & ((1 << PID_BITS) - 1)) as i32),
            start_ticks: (found.l_len >> PID_BITS) as u64,
        })
    }

    /// False once the file is deleted or replaced, after which a twin could lock the new one.
    pub fn is_intact(&self) -> bool {
        self.path.metadata().is_ok_and(|meta| meta.ino() == self.inode)
    }
}

fn range(length: i64) -> libc::flock {
    let (l_type, l_whence) = (libc::F_WRLCK as i16, libc::SEEK_SET as i16);
    libc::flock { l_type, l_whence, l_start: 0, l_len: length, l_pid: 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_life_lock_names_its_holder_and_notices_deletion() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("lock");
        let me = Process::current().unwrap();
        assert_eq!(LifeLock::holder(&path), None);
        let lock = LifeLock::acquire(&path).unwrap().unwrap();
        assert_eq!(LifeLock::holder(&path), Some(me));
        assert_eq!(LifeLock::acquire(&path).unwrap().err(), Some(me));
        assert!(lock.is_intact());
        std::fs::remove_file(&path).unwrap();
        assert!(!lock.is_intact());
    }

    #[test]
    fn a_wait_for_a_lock_ends_and_names_the_holder() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("lock");
        let _held = hold(&path, PATIENCE).unwrap();
        let error = hold(&path, Duration::ZERO).unwrap_err().to_string();
        assert!(error.contains(&format!("process {}", std::process::id())), "{error}");
    }

    #[test]
    fn a_life_lock_that_is_unlinked_during_the_wait_still_names_its_holder() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("lock");
        let (_held, file) = (LifeLock::acquire(&path).unwrap().unwrap(), open(&path).unwrap());
        std::fs::remove_file(&path).unwrap();
        assert_eq!(LifeLock::acquire_open(file, &path).unwrap().err(), Process::current().ok());
    }
}
