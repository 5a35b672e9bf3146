//! A disk that fills: a small tmpfs, which only the test's own processes can see.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::*;

pub struct Disk(PathBuf);

impl Disk {
    /// Runs the calling test again in a user namespace, where this returns the disk. In the first
    /// process it returns `None`, once the second has passed.
    pub fn mount(megabytes: u64) -> Option<Self> {
        if let Some(path) = std::env::var_os("TEAM_SMALL_DISK") {
            return Some(Self(path.into()));
        }
        let folder = tempfile::tempdir().unwrap();
        let mount = format!(
            r#"export TEAM_SMALL_DISK={:?}; mount -t tmpfs -o size={megabytes}m tmpfs "$TEAM_SMALL_DISK""#,
            folder.path()
        );
        run_again_in_namespace("--mount", &mount);
        None
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The disk stays that full until the file is dropped.
    pub fn fill(&self, spare_bytes: u64) -> std::fs::File {
        let mut filler = tempfile::tempfile_in(&self.0).unwrap();
        let error = std::io::copy(&mut std::io::repeat(0), &mut filler).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
        filler.set_len(filler.metadata().unwrap().len().saturating_sub(spare_bytes)).unwrap();
        filler
    }
}

/// The file that is cut short takes the last block, and a member whose journal then needs one waits
/// for it. What is given back here never comes to the size of that file.
fn keep_room_for_records(filler: &Mutex<Option<std::fs::File>>) {
    let mut grants_left = 16;
    await_that("the disk is emptied", || {
        let filler = filler.lock().unwrap();
        let Some(file) = &*filler else { return true };
        if grants_left > 0 && rustix::fs::fstatvfs(file).unwrap().f_bavail == 0 {
            file.set_len(file.metadata().unwrap().len() - 65_536).unwrap();
            grants_left -= 1;
        }
        false
    });
}

#[test]
#[ignore = "needs user namespaces"]
fn a_checkout_that_a_full_disk_cut_short_does_not_land() {
    let Some(disk) = Disk::mount(24) else { return };
    let filler = Arc::new(Mutex::new(None));
    let models_filler = Arc::clone(&filler);
    let project = Project::under(disk.path(), move |request| match (claimed(request), request.task()) {
        (Some(1), _) => bash("true").then(complete(1)),
        (Some(2), _) => bash("seq 300000 > large; echo short > README").then(complete(2)),
        (Some(3), _) => bash("true"),
        (None, Some(3)) if !request.result().starts_with("Completed") => {
            models_filler.lock().unwrap().take();
            bash("touch small").then(complete(3))
        }
        _ => say("done"),
    });
    let project = worktree_mode(project, "").in_git();
    project.land("one");
    project.ok("task add two --for bob");
    project.ok("spawn bob");
    project.settle();
    let whole = project.git("rev-parse team/main");

    // Until alice has tried one command, there is room for the team's records but not for bob's file.
    *filler.lock().unwrap() = Some(disk.fill(400_000));
    std::thread::spawn(move || keep_room_for_records(&filler));
    project.land("three");
    assert_eq!(project.git(&format!("diff --name-only {whole} team/main")), "small");
}
