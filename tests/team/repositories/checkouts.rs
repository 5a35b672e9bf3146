//! A member's own repository: where it is, what it holds, and what it takes from the user's.

use std::os::unix::fs::symlink;

use super::*;

#[test]
fn a_checkout_is_outside_the_project_and_a_link_leads_there() {
    let project = repository("", commands(&["touch new"]));
    project.land("job");
    let link = project.root.join(".worktrees/alice");
    assert!(link.is_symlink());
    assert!(!link.canonicalize().unwrap().starts_with(&project.root));
    assert_eq!(project.shell("find . -name README"), "./README");
    assert_eq!(project.git("status --porcelain"), "");
}

#[test]
fn a_member_is_on_its_tasks_branch_and_sees_the_users_refs() {
    let project = repository("", commands(&["git branch --show-current; git rev-parse side origin/far v1"]));
    project.shell("git branch side; git tag v1; git remote add origin ../nowhere");
    project.git("update-ref refs/remotes/origin/far HEAD");
    project.land("job");
    let commit = project.git("rev-parse main");
    has(&project.told("alice")[0], &format!("team/work/task-1\n{commit}\n{commit}\n{commit}\n"));
}

#[test]
fn fetch_config_and_deleting_a_branch_work_and_change_nothing_of_the_users() {
    let work = "git fetch -q origin && git config my.key 1 && git branch spare && git branch -d spare \
                && git log -1 --format=%s origin/main";
    let project = repository("", commands(&[work]));
    project.git("clone -q . ../upstream");
    project.git("-C ../upstream -c user.name=a -c user.email=a@b commit -q --allow-empty -m upstream");
    project.git(&format!("remote add origin {}/upstream", project.dir.display()));
    project.land("job");
    has(&project.told("alice")[0], "upstream\n[exit code 0]");
    lacks(&project.read(".git/config"), "[my]");
    assert_eq!(project.git("branch --remotes"), "");
}

#[test]
fn the_users_git_folder_cannot_be_written() {
    let work = r#"for place in . objects refs/heads/team hooks; do touch "$USERS_GIT/$place/intruder" || true; done"#;
    let project = repository("", commands(&[work]));
    let users_git = project.root.join(".git").display().to_string();
    let project = project.env("USERS_GIT", &users_git);
    project.land("job");
    has(&project.told("alice")[0], "Permission denied");
    assert_eq!(project.shell("find .git -name intruder"), "");
}

#[test]
fn a_member_pops_its_own_stash_and_never_the_users() {
    let project = repository("", commands(&["echo hers > README; git stash -q; cat README; git stash pop"]));
    project.write("idea", "none yet\n");
    project.commit("idea");
    project.shell("echo half of one > idea; git stash");
    let stash = project.git("stash list");
    project.land("job");
    has(&project.told("alice")[0], "hello\n");
    assert_eq!(project.landed_paths(), "README");
    assert_eq!(project.git("stash list"), stash);
}

#[test]
fn status_works_from_inside_a_checkout() {
    let project = repository("", commands(&["mkdir src; touch src/new"]));
    project.land("job");
    let inside = project.root.join(".worktrees/alice/src").canonicalize().unwrap();
    has(&finish(project.command("status").current_dir(inside).spawn().unwrap()).stdout, "alice");
}

#[test]
fn the_users_configuration_is_followed_even_when_it_changes() {
    let project = repository("", commands(&["git config my.colour", "git config my.colour"]));
    project.git("config my.colour green");
    project.land("one");
    project.git("config my.colour purple");
    project.land("two");
    crate::tools::assert_results(&project.told("alice"), &["green", "Completed", "purple", "Completed"]);
}

#[test]
fn an_identity_that_depends_on_the_projects_folder_is_used() {
    let project = worktree_mode(Project::new(commands(&["touch new"])), "").in_git();
    project.write("../home/work", "[user]\nname = At Work\nemail = work@example.org\n");
    let condition = format!("[includeIf \"gitdir:{}/\"]\npath = work\n", project.root.display());
    project
        .write("../home/.gitconfig", format!("[user]\nname = Home\nemail = home@example.org\n{condition}"));
    project.land("job");
    assert_eq!(project.git("log -1 --format=%an,%ce team/main"), "At Work,work@example.org");
}

#[test]
fn a_sparse_checkout_stays_sparse_and_what_it_leaves_out_is_not_deleted() {
    let project = repository("", commands(&["ls; touch near/new"]));
    project.write("near/file", "x");
    project.write("distant/file", "x");
    project.commit("folders");
    project.git("sparse-checkout set near");
    project.land("job");
    lacks(&project.told("alice")[0], "distant");
    assert_eq!(project.landed_paths(), "near/new");
}

#[test]
fn work_lands_in_a_reftable_repository() {
    let project = worktree_mode(Project::new(commands(&["git rev-parse main > new"])), "");
    if finish(project.program("git", "init -b main --ref-format=reftable").spawn().unwrap()).code != 0 {
        return eprintln!("skipped: this git has no reftable");
    }
    project.commit("start");
    project.land("job");
    assert_eq!(project.landed("new"), project.git("rev-parse main"));
}

#[test]
fn work_lands_in_a_shallow_clone() {
    let project = repository("", commands(&["git log --format=%s > history"]));
    project.git("commit -q --allow-empty -m second");
    project.shell(r#"git clone -q --depth 1 "file://$PWD" ../shallow; rm -rf .git; mv ../shallow/.git ."#);
    project.land("job");
    assert_eq!(project.landed("history"), "second");
    project.git("fsck");
}

#[test]
fn a_project_in_a_subfolder_is_worked_on_and_checked_there() {
    let mut project = repository("", commands(&["touch new"]));
    project.write("app/team.toml", "workspace = 'worktree'\ncheck = 'test -e new -a -e ../README'");
    project.git("rm -q team.toml");
    project.commit("app");
    project.root.push("app");
    project.land("job");
    assert_eq!(project.landed_paths(), "app/new");
}

#[test]
fn copied_links_stay_links() {
    let work = "readlink kit/to-file kit/to-folder kit/broken";
    let project = repository("[worktree]\ncopy = ['kit']", commands(&[work]));
    project.write(".git/info/exclude", "kit\n");
    project.write("kit/folder/file", "x");
    for (link, target) in [("to-file", "folder/file"), ("to-folder", "folder"), ("broken", "gone")] {
        symlink(target, project.root.join("kit").join(link)).unwrap();
    }
    project.land("job");
    has(&project.told("alice")[0], "folder/file\nfolder\ngone\n");
}

#[test]
fn what_is_copied_or_set_up_does_not_land_even_if_git_does_not_ignore_it() {
    let settings = "[worktree]\ncopy = ['local.conf']\nsetup = 'echo built > generated'";
    let project = repository(settings, commands(&["cat local.conf generated; touch one", "touch two"]));
    project.write("local.conf", "private\n");
    project.land("one");
    project.land("two");
    has(&project.told("alice")[0], "private\nbuilt\n");
    assert_eq!(project.landed_paths(), "one\ntwo");
}

#[test]
fn a_failing_setup_fails_the_member_before_the_model_is_asked() {
    let project = repository("[worktree]\nsetup = 'echo no such compiler; exit 1'", commands(&["true"]));
    project.ok("task add job");
    let said = project.printed("spawn alice") + &project.printed("wait --timeout 1m");
    assert_eq!(project.member("alice")["status"], "failed");
    let said = said + &project.ok("status");
    has(&said, "no such compiler");
    has(&said, "setup");
    assert!(project.server.from("alice").is_empty());
}

#[test]
fn each_member_has_a_small_slot_of_its_own() {
    let project = repository("", commands(&["echo $TEAM_SLOT > hers", "echo $TEAM_SLOT > his"]));
    project.land("hers");
    project.ok("task add his --for bob");
    project.ok("spawn bob");
    project.settle();
    let [hers, his] = ["hers", "his"].map(|file| project.landed(file).parse::<u32>().expect("a number"));
    assert_ne!(hers, his);
    assert!(hers.max(his) < 10);
}

#[test]
fn a_check_runs_on_the_dependencies_that_have_landed() {
    let setup = r#"worktree.setup = '! grep broken package.json && cp package.json installed'"#;
    let settings = format!("{}\n{setup}", check("test ! -e needs || grep -q $(cat needs) installed"));
    let project = repository(&settings, |request| match (claimed(request), request.result()) {
        (Some(1), _) => bash(&format!("echo v1 > needs; {HOLD}")).then(complete(1)),
        (Some(2), _) => bash("echo v2 > package.json").then(complete(2)),
        (_, result) if result.contains("grep -q") => bash("echo broken >> package.json").then(complete(1)),
        (_, result) if result.contains("worktree.setup") => {
            bash("echo v2 | tee package.json > needs").then(complete(1))
        }
        _ => say("done"),
    });
    project.write("package.json", "v1\n");
    project.commit("manifest");
    let_bob_land_first(&project);
    let told = project.told("alice");
    has(&told[1], "combined with what others have landed");
    has(&told[3], "A manifest or lock file has changed, and then worktree.setup");
    assert_eq!(project.git("show team/main:needs"), "v2");
    lacks(&project.git("ls-tree --name-only team/main"), "installed");
}
