//! A team's terms and count go where the team goes, and a running team notices a folder leaving.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use crate::prelude::*;

const STATE_FOLDER: &str = ".local/state/team-lead";
const MEMBERS: [&str; 3] = ["reader", "planner", "writer"];

/// A team that has spent something and is down. Only its writer may write.
fn stopped_team() -> Project {
    let project = Project::new(|request| {
        if request.news().contains("sign your name") {
            let name = &request.member;
            write(&format!("{name}.txt"), "x").then(bash(&format!("touch {name}.txt")))
        } else {
            say("done")
        }
    });
    project.ok("spawn reader --permissions read-only");
    project.ok("spawn planner --require-plan");
    project.ok("spawn writer --prompt hello");
    project.settle();
    project.ok("down");
    project
}

/// Has every member try to write a file, and says who could.
fn who_can_write(project: &Project) -> Vec<&'static str> {
    project.ok("up --detach");
    project.ok("broadcast 'sign your name'");
    project.settle();
    project.ok("down");
    for name in MEMBERS {
        assert!(!project.server.last(name).results().is_empty(), "{name} did not try");
    }
    MEMBERS.into_iter().filter(|name| project.root.join(format!("{name}.txt")).exists()).collect()
}

fn rename_project(project: &mut Project) {
    let renamed = project.dir.join("renamed");
    std::fs::rename(&project.root, &renamed).unwrap();
    project.root = renamed;
}

fn enter_a_copy(project: &mut Project) {
    let copied = finish(project.program("cp", "-a . ../copy").spawn().unwrap());
    assert_eq!(copied.code, 0, "{copied:?}");
    project.root = project.dir.join("copy");
}

#[test]
fn a_renamed_project_keeps_its_members_terms() {
    let mut project = stopped_team();

    rename_project(&mut project);

    assert_eq!(who_can_write(&project), ["writer"]);
}

#[test]
fn a_renamed_project_keeps_its_count() {
    let mut project = stopped_team();
    let before = project.spent();
    assert!(before > 0.0);

    rename_project(&mut project);

    assert_eq!(project.spent(), before);
}

#[test]
fn a_copy_keeps_its_members_terms() {
    let mut project = stopped_team();

    enter_a_copy(&mut project);

    assert_eq!(who_can_write(&project), ["writer"]);
}

#[test]
fn what_a_copy_spends_is_not_counted_in_the_original() {
    let mut project = stopped_team();
    let (original, before) = (project.root.clone(), project.spent());

    enter_a_copy(&mut project);
    project.ok("spawn writer --prompt 'hello again'");
    project.settle();
    assert!(project.spent() > 0.0);

    project.root = original;
    assert_eq!(project.spent(), before);
}

#[test]
fn a_read_only_member_stays_so_when_the_state_folder_is_deleted() {
    let project = stopped_team();

    std::fs::remove_dir_all(project.dir.join("home").join(STATE_FOLDER)).unwrap();

    let writers = who_can_write(&project);
    assert!(!writers.contains(&"reader"), "{writers:?}");
}

#[derive(Clone, Copy, PartialEq)]
enum Folder {
    Project,
    Parent,
    Tasks,
    Inboxes,
    State,
    Worktrees,
}

fn rename(folder: &Path) {
    std::fs::rename(folder, folder.with_file_name("elsewhere")).unwrap();
}

fn remove(folder: &Path) {
    await_that("the folder is removed", || std::fs::remove_dir_all(folder).is_ok());
}

/// Takes a folder away while the lead and a teammate each wait for the model.
fn assert_run_ends(folder: Folder, take_away: fn(&Path)) {
    let model_may_answer = Arc::new(OnceLock::new());
    let gate = model_may_answer.clone();
    let mut project = Project::new(move |request| {
        // A worktree is made when it is first needed.
        if request.replies() == 0 {
            return bash("true");
        }
        gate.wait();
        say("done")
    });
    project.root = project.dir.join("shelf/my project");
    std::fs::create_dir_all(&project.root).unwrap();
    if folder == Folder::Worktrees {
        project = project.settings("workspace = 'worktree'").in_git();
    }
    let (above, name) = match folder {
        Folder::Project => (project.dir.join("shelf"), "my project"),
        Folder::Parent => (project.dir.clone(), "shelf"),
        Folder::Tasks => (project.root.clone(), ".tasks"),
        Folder::Inboxes => (project.root.clone(), ".team/inbox"),
        Folder::State => (project.dir.join("home"), STATE_FOLDER),
        Folder::Worktrees => (project.root.clone(), ".worktrees"),
    };
    let run = project.start("run go --timeout 1m");
    project.await_requests("lead", 2);
    project.ok("spawn alice --prompt go");
    project.await_requests("alice", 2);

    take_away(&above.join(name));
    // No watch sees a folder further up move, so that is noticed only at the next step.
    if folder == Folder::Parent {
        model_may_answer.set(()).unwrap();
    }

    let run = finish(run);
    assert!(run.code > 0 && run.code != 124, "{run:#?}");
    has(&run.stderr, name);
    await_that("everybody is gone", || project.processes().is_empty());
}

#[test]
fn run_ends_when_the_project_is_renamed() {
    assert_run_ends(Folder::Project, rename);
}

#[test]
fn run_ends_when_the_projects_parent_is_renamed() {
    assert_run_ends(Folder::Parent, rename);
}

#[test]
fn run_ends_when_the_board_is_renamed_or_removed() {
    assert_run_ends(Folder::Tasks, rename);
    assert_run_ends(Folder::Tasks, remove);
}

#[test]
fn run_ends_when_the_inboxes_are_renamed_or_removed() {
    assert_run_ends(Folder::Inboxes, rename);
    assert_run_ends(Folder::Inboxes, remove);
}

#[test]
fn run_ends_when_the_state_folder_is_renamed_or_removed() {
    assert_run_ends(Folder::State, rename);
    assert_run_ends(Folder::State, remove);
}

#[test]
fn run_ends_when_the_worktrees_are_renamed_or_removed() {
    assert_run_ends(Folder::Worktrees, rename);
    assert_run_ends(Folder::Worktrees, remove);
}

#[test]
fn an_id_that_names_nothing_does_not_free_a_team_from_its_count() {
    let project = Project::new(worker);
    project.ok("run go");
    let before = project.json("cost");
    let swap = "-c 'mv .team old && cp -a old .team && echo 0123456789abcdef > .team/id'";
    assert_eq!(finish(project.program("sh", swap).spawn().unwrap()).code, 0);
    assert_eq!(project.json("cost"), before);
}
