//! What `ask` does not ask.

use super::*;

fn open_request(project: &Project) -> Value {
    project.settle_with(3);
    project.json("approvals")[0].clone()
}

#[test]
fn a_small_fix_asks_once_for_its_edits_and_once_for_its_tests() {
    for workspace in WORKSPACES {
        let project = scripted([
            bash("ls -a && git status --short"),
            bash("grep -rn \"hel*o\" README | head -3"),
            write("one", "x"),
            bash("sh test.sh one"),
            write("two", "x"),
            bash("sh test.sh two 2>&1 | tail -1"),
            bash("git diff; git log --oneline"),
        ]);
        project.write("test.sh", "echo $1 >> \"$OUTSIDE/tested\"");
        let project = project.in_workspace(workspace, "permissions = 'ask'").in_git();
        project.ok("spawn alice --prompt go");
        for granted in ["edits", "commands that start with `sh test.sh`"] {
            let id = open_request(&project)["id"].clone();
            has(&project.ok("approvals"), &format!("--always` allows {granted}"));
            project.ok(&format!("approve {id} --always"));
        }
        project.settle();
        assert_eq!(project.read("../outside/tested"), "one\ntwo\n");
        has(&project.told("alice")[1], "1:hello");
    }
}

#[test]
fn always_is_kept_with_the_team_until_it_is_forgotten() {
    let project = Project::new(|request| match request.input().contains("sneak") {
        true => steps(request.step(), [bash("touch a; rm README")]),
        false => steps(request.step(), [bash("touch $TEAM_MEMBER"), bash("touch b")]),
    });
    let project = project.settings("permissions = 'ask'").in_git();
    project.ok("spawn alice --prompt go");
    let id = open_request(&project)["id"].clone();
    has(&project.fails(2, &format!("approve {id} --always")), "plain words");
    project.ok(&format!("approve {id} --always --prefix touch"));
    project.settle();
    project.ok("down");
    project.ok("spawn bob --prompt sneak");
    let request = open_request(&project);
    assert_eq!(request["detail"], "run: touch a; rm README");
    has(&project.ok("approvals"), "Always allowed: commands that start with `touch`");
    lacks(&project.ok("approvals --forget"), "Always allowed");
    assert!(project.root.join("b").exists() && project.root.join("README").exists());
}

#[test]
fn a_command_that_was_not_asked_about_cannot_write() {
    let project = scripted([bash("git status")]).settings("permissions = 'ask'").in_git();
    project.write_script("../outside/monitor", "touch planted");
    project.git("config core.fsmonitor ../outside/monitor");
    has(&project.results()[0], "touch: cannot touch 'planted'");
}
