//! Waking when files change. An event only means "look again": watch first, then look.
//!
//! A process has one inotify instance, since a user may have as few as 128. With none, it polls.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::path::Path;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::LazyLock;
use std::sync::Mutex;
use std::sync::MutexGuard;
use std::sync::PoisonError;
use std::sync::Weak;
use std::time::Duration;

use notify::Config;
use notify::EventKind;
use notify::EventKindMask;
use notify::INotifyWatcher;
use notify::RecursiveMode;
use notify::Watcher;
use notify::event::ModifyKind;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::os::process::Process;
use crate::text;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_PATHS_REMEMBERED: usize = 4096;

pub enum Changes {
    Paths(BTreeSet<PathBuf>),
    /// Events were lost, or there are none to be had.
    Everything,
}

impl Default for Changes {
    fn default() -> Self {
        Self::Paths(BTreeSet::new())
    }
}

impl Changes {
    pub fn touches(&self, path: &Path) -> bool {
        match self {
            Self::Paths(paths) => paths.contains(path),
            Self::Everything => true,
        }
    }

    pub fn touches_entry_of(&self, dir: &Path) -> bool {
        match self {
            Self::Paths(paths) => paths.iter().any(|path| path.parent() == Some(dir)),
            Self::Everything => true,
        }
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::Paths(paths) if paths.is_empty())
    }

    pub fn add(&mut self, path: &Path) {
        match self {
            Self::Paths(paths) if paths.len() < MAX_PATHS_REMEMBERED => {
                paths.insert(path.to_owned());
            }
            _ => *self = Self::Everything,
        }
    }
}

/// One reader's interest in some files and folders.
pub struct Watch(Arc<Subscriber>);

#[derive(Default)]
struct Subscriber {
    interest: Mutex<Interest>,
    bell: Notify,
}

#[derive(Default)]
struct Interest {
    /// Each target, and what is watched for it: itself, or while it is missing a folder above it.
    targets: BTreeMap<PathBuf, PathBuf>,
    /// Targets that were created, removed or replaced, so that their watch is on the wrong inode.
    stale: BTreeSet<PathBuf>,
    /// What was watched for targets that are now removed.
    unwanted: BTreeSet<PathBuf>,
    changes: Changes,
    /// Set if it has to poll. It outlasts a wait that is dropped, or a busier source would starve it.
    next_poll: Option<Instant>,
    /// Whether a wait has begun since the last poll.
    has_waited: bool,
}

static SUBSCRIBERS: Mutex<Vec<Weak<Subscriber>>> = Mutex::new(Vec::new());

static INOTIFY: LazyLock<Mutex<notify::Result<INotifyWatcher>>> = LazyLock::new(|| {
    // The default mask includes OPEN, with which every look would cause the next.
    let watcher = INotifyWatcher::new(dispatch, Config::default().with_event_kinds(EventKindMask::CORE));
    let refused = cfg!(debug_assertions) && std::env::var_os("TEAM_NO_INOTIFY").is_some();
    Mutex::new(if refused { Err(notify::Error::generic("none left")) } else { watcher })
});

fn guard<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn subscribers() -> Vec<Arc<Subscriber>> {
    guard(&SUBSCRIBERS).iter().filter_map(Weak::upgrade).collect()
}

fn dispatch(event: notify::Result<notify::Event>) {
    for subscriber in subscribers() {
        let mut interest = guard(&subscriber.interest);
        match &event {
            Ok(event) if !event.need_rescan() => {
                let moved = !matches!(event.kind, EventKind::Modify(ModifyKind::Data(_)));
                event.paths.iter().for_each(|path| interest.note(path, moved));
            }
            _ => {
                interest.changes = Changes::Everything;
                interest.stale = interest.targets.keys().cloned().collect();
            }
        }
        if !interest.changes.is_empty() {
            drop(interest);
            subscriber.bell.notify_one();
        }
    }
}

/// Tells this process's own watches of a change at once.
pub fn announce(path: &Path) {
    let mut readers = subscribers();
    readers.retain(|subscriber| guard(&subscriber.interest).covers(path));
    for reader in &readers {
        guard(&reader.interest).changes.add(path);
        reader.bell.notify_one();
    }
}

impl Interest {
    /// The interval counts from the end of a look. A slow one would otherwise run straight into
    /// the next, and leave no moment for signals.
    fn begin_wait(&mut self) {
        if !std::mem::replace(&mut self.has_waited, true) {
            self.next_poll = self.next_poll.map(|_| Instant::now() + POLL_INTERVAL);
        }
    }

    fn covers(&self, path: &Path) -> bool {
        self.targets.contains_key(path) || path.parent().is_some_and(|dir| self.targets.contains_key(dir))
    }

    fn note(&mut self, path: &Path, moved: bool) {
        if self.covers(path) {
            self.changes.add(path);
        }
        if moved {
            let below =
                self.targets.range(path.to_owned()..).take_while(|(target, _)| target.starts_with(path));
            for (target, _) in below {
                self.stale.insert(target.clone());
                self.changes.add(target);
            }
        }
    }
}

impl Watch {
    pub fn new(targets: impl IntoIterator<Item = PathBuf>) -> Self {
        let watch = Self(Arc::default());
        guard(&SUBSCRIBERS).push(Arc::downgrade(&watch.0));
        for target in targets {
            watch.add(target);
        }
        watch
    }

    /// Watches a file, or a folder's entries. It need not exist yet, and may be replaced.
    /// Says whether the watch is new, so that a change before it may have been missed.
    pub fn add(&self, target: PathBuf) -> bool {
        let is_new = !guard(&self.0.interest).targets.contains_key(&target);
        if is_new {
            guard(&self.0.interest).targets.insert(target.clone(), target.clone());
            self.arm(&target);
        }
        is_new
    }

    /// The kernel is told at the next wait, since that is slow.
    pub fn remove(&self, target: &Path) {
        let mut interest = guard(&self.0.interest);
        let watched = interest.targets.remove(target);
        interest.unwanted.extend(watched);
    }

    /// Asks the kernel for the inode that is at `target` now.
    fn arm(&self, target: &Path) {
        let armed = match guard(&INOTIFY).as_mut() {
            Ok(inotify) => watch_nearest(inotify, target).map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        let mut interest = guard(&self.0.interest);
        match armed {
            Ok(watched) => {
                let before =
                    interest.targets.get_mut(target).map(|old| std::mem::replace(old, watched.clone()));
                drop(interest);
                if let Some(before) = before.filter(|before| *before != watched) {
                    release(&before);
                }
            }
            Err(error) if interest.next_poll.is_none() => {
                interest.next_poll = Some(Instant::now() + POLL_INTERVAL);
                text::warn(format_args!(
                    "warning: cannot use inotify ({error}), so this process polls. Raise fs.inotify.max_user_instances and max_user_watches"
                ));
            }
            Err(_) => {}
        }
    }

    /// Reports a change at `path` when the process ends, which inotify cannot see. The task ends then too.
    pub fn add_exit(&self, process: Process, path: PathBuf) -> JoinHandle<()> {
        let (subscriber, handle) = (Arc::downgrade(&self.0), process.handle());
        super::spawn(async move {
            if let Some(handle) = handle {
                handle.exited().await;
            }
            // Out of descriptors or of memory, we have to ask.
            while process.is_alive() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            if let Some(subscriber) = subscriber.upgrade() {
                guard(&subscriber.interest).changes.add(&path);
                subscriber.bell.notify_one();
            }
        })
    }

    /// What has changed since the last call, without waiting.
    pub fn take(&self) -> Changes {
        let mut interest = guard(&self.0.interest);
        if interest.next_poll.is_some_and(|due| due <= Instant::now()) {
            interest.changes = Changes::Everything;
            interest.next_poll = Some(Instant::now() + POLL_INTERVAL);
            interest.has_waited = false;
        }
        let (changes, stale) = (std::mem::take(&mut interest.changes), std::mem::take(&mut interest.stale));
        drop(interest);
        stale.iter().for_each(|target| self.arm(target));
        changes
    }

    /// Waits for a change. Nothing is lost if the wait is dropped.
    pub async fn changed(&self) -> Changes {
        let unwanted = std::mem::take(&mut guard(&self.0.interest).unwanted);
        unwanted.iter().for_each(|watched| release(watched));
        loop {
            guard(&self.0.interest).begin_wait();
            let changes = self.take();
            if !changes.is_empty() {
                return changes;
            }
            let next_poll = guard(&self.0.interest).next_poll;
            tokio::select! {
                () = self.0.bell.notified() => {}
                () = crate::os::maybe(next_poll.map(tokio::time::sleep_until)) => {}
            }
        }
    }
}

/// Watches `target`, or the nearest folder above it that exists, and says which.
fn watch_nearest(inotify: &mut INotifyWatcher, target: &Path) -> notify::Result<PathBuf> {
    let nearest = || target.ancestors().find(|path| path.exists()).unwrap_or(target);
    let mut tries = 0;
    loop {
        let path = nearest();
        let result = inotify.watch(path, RecursiveMode::NonRecursive);
        tries += 1;
        // Something may have come or gone before the watch was there to see it.
        if tries == 10 || result.is_ok() && nearest() == path {
            return result.map(|()| path.to_owned());
        }
    }
}

/// Ends the kernel's watch, unless somebody else in this process still needs it.
fn release(path: &Path) {
    // Locked first, so that nobody arms the path between our look and our removal.
    let mut inotify = guard(&INOTIFY);
    let needs = |subscriber: &Arc<Subscriber>| {
        let interest = guard(&subscriber.interest);
        interest.targets.iter().any(|(target, watched)| target == path || watched == path)
    };
    if let Some(inotify) = inotify.as_mut().ok().filter(|_| !subscribers().iter().any(needs)) {
        let _ = inotify.unwatch(path);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        guard(&SUBSCRIBERS).retain(|other| !std::ptr::eq(other.as_ptr(), Arc::as_ptr(&self.0)));
        let Interest { targets, unwanted, .. } = std::mem::take(&mut *guard(&self.0.interest));
        // Removing a watch is slow, and a reader with this many is about to exit.
        if targets.len() <= 8 {
            targets.values().chain(&unwanted).for_each(|watched| release(watched));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_poller_rests_after_a_slow_look() {
        let watch = Watch::new([]);
        guard(&watch.0.interest).next_poll = Some(Instant::now());
        assert!(matches!(watch.take(), Changes::Everything));
        // As if the look had taken the whole interval.
        guard(&watch.0.interest).next_poll = Some(Instant::now());
        tokio::select! {
            biased;
            _ = watch.changed() => panic!("it looked again without a pause"),
            () = async {} => {}
        }
        assert!(matches!(watch.changed().await, Changes::Everything));
    }
}
