//! With the real programs that people set their repositories up with. `.ci/run` installs them.

use super::*;

/// alice's first try is refused by a hook, and her second is tidied by it.
fn sloppy() -> impl Fn(&Request) -> Reply {
    alice([
        bash("echo FIXME > words.txt").then(complete(1)),
        bash("echo loud > words.txt").then(complete(1)),
        complete(1),
    ])
}

const TIDY: &str =
    r#"if grep -q FIXME "$@"; then echo finish it first; exit 1; fi; sed -i s/loud/LOUD/ "$@""#;

#[test]
#[ignore = "needs npm"]
fn husky_and_lint_staged_refuse_and_reformat() {
    let project = repository("", sloppy());
    project.write(".gitignore", "node_modules\n");
    project.write("package.json", json!({"lint-staged": {"*.txt": "./tidy"}}).to_string());
    project.write_script("tidy", TIDY);
    project.write(".husky/pre-commit", "lint-staged\n");
    project.commit("hooks");
    let modules = std::env::var("TEAM_HUSKY_MODULES").expect("run this through .ci/run");
    project.shell(&format!("cp -a '{modules}' node_modules; node_modules/.bin/husky"));
    project.land("job");
    has(&project.told("alice")[1], "finish it first");
    assert_eq!(project.landed_paths(), "words.txt");
    assert_eq!(project.landed("words.txt"), "LOUD");
    assert_eq!(project.git("stash list"), "");
}

#[test]
#[ignore = "needs Python"]
fn the_pre_commit_framework_refuses_and_reformats() {
    let project = repository("", sloppy()).with_on_path(&format!("{}/bin", python_tools()));
    let hook =
        json!({"id": "tidy", "name": "tidy", "entry": "./tidy", "language": "system", "files": "txt$"});
    project
        .write(".pre-commit-config.yaml", json!({"repos": [{"repo": "local", "hooks": [hook]}]}).to_string());
    project.write_script("tidy", TIDY);
    project.commit("hooks");
    project.shell("pre-commit install");
    project.land("job");
    has(&project.told("alice")[1], "finish it first");
    assert_eq!(project.landed("words.txt"), "LOUD");
}

/// A virtual environment with pre-commit in it, and wheels for building packages in `wheels/`.
fn python_tools() -> String {
    std::env::var("TEAM_PYTHON_TOOLS").expect("run this through .ci/run")
}

#[test]
#[ignore = "needs npm"]
fn node_finds_the_projects_packages_and_the_members_copy_of_a_workspace() {
    let project = repository(
        &check(r#"node -e 'process.exit(require("outer") + require("inner") === 12 ? 0 : 1)'"#),
        commands(&["echo 'module.exports = 2' > packages/inner/index.js"]),
    );
    project.write(".gitignore", "node_modules\n");
    project.write("package.json", json!({"workspaces": ["packages/*"]}).to_string());
    project.write("packages/inner/package.json", json!({"name": "inner", "version": "1.0.0"}).to_string());
    project.write("packages/inner/index.js", "module.exports = 1");
    project.shell("npm install --offline --no-audit --no-fund --no-update-notifier");
    project.write("node_modules/outer/index.js", "module.exports = 10");
    project.commit("packages");
    project.land("job");
    assert_eq!(project.landed_paths(), "packages/inner/index.js");
}

/// `package` is the folder of a package that the user has installed with `pip install -e`.
fn check_editable_install(package: &str) {
    let set_total =
        |total| bash(&format!("echo 'total = {total}' > {package}/__init__.py")).then(complete(1));
    // A script in a folder of its own does not find the package just by being run in the checkout.
    let project = repository(&check("python -B tests/total.py"), alice([set_total(0), set_total(70)]));
    project.write(".gitignore", ".venv\n*.egg-info\n");
    project.write("pyproject.toml", "[project]\nname = 'till'\nversion = '1'\n");
    project.write(&format!("{package}/__init__.py"), "total = 7\n");
    project.write("tests/total.py", "import till\nassert till.total > 0, 'the till is empty'\n");
    project.commit("package");
    let wheels = format!("{}/wheels", python_tools());
    project.shell(&format!(
        "'{}/bin/python' -m venv .venv; .venv/bin/pip install -q --no-index --find-links '{wheels}' -e .",
        python_tools()
    ));
    let venv = project.root.join(".venv").display().to_string();
    let project = project.env("VIRTUAL_ENV", &venv).with_on_path(&format!("{venv}/bin"));
    project.land("job");
    has(&project.told("alice")[1], "the till is empty");
    assert_eq!(project.landed(&format!("{package}/__init__.py")), "total = 70");
}

#[test]
#[ignore = "needs Python"]
fn an_editable_install_of_a_src_layout_resolves_to_the_members_copy() {
    check_editable_install("src/till");
}

/// For this layout setuptools installs an import hook rather than a path.
#[test]
#[ignore = "needs Python"]
fn an_editable_install_of_a_flat_layout_resolves_to_the_members_copy() {
    check_editable_install("till");
}

#[test]
#[ignore = "needs git-lfs"]
fn lfs_files_are_whole_for_the_member_and_new_ones_reach_the_users_store() {
    let project = repository("", commands(&["cat old.bin; echo new picture > new.bin"]));
    project.shell("git lfs install --local; git lfs track '*.bin'; echo old picture > old.bin");
    project.commit("pictures");
    project.land("job");
    has(&project.told("alice")[0], "old picture");
    has(&project.landed("new.bin"), "oid sha256:");
    project.ok("remove alice");
    project.ok("merge");
    assert_eq!(project.read("new.bin"), "new picture\n");
}

#[test]
#[ignore = "needs git-crypt"]
fn git_crypt_files_are_readable_for_the_member_and_land_encrypted() {
    let project = repository("", commands(&["cat old.secret; echo new password > new.secret"]));
    project.write(".gitattributes", "*.secret filter=git-crypt diff=git-crypt\n");
    project.shell("git-crypt init; echo old password > old.secret");
    project.commit("secrets");
    project.land("job");
    has(&project.told("alice")[0], "old password");
    has(&project.git("cat-file blob team/main:new.secret"), "GITCRYPT");
    project.ok("merge");
    assert_eq!(project.read("new.secret"), "new password\n");
}

/// After a power cut an object that was not synced is an empty file, on which `git gc` fails.
#[test]
#[ignore = "needs strace"]
fn objects_are_synced_as_they_enter_the_users_repository() {
    let project = repository("[[members]]\nname = 'alice'", commands(&["echo x > new"]));
    project.ok("task add job");
    let team_lead = env!("CARGO_BIN_EXE_team-lead");
    project.shell(&format!("strace -fy -e trace=fsync,fdatasync -o ../syncs '{team_lead}' run --timeout 1m"));
    assert_eq!(project.landed_paths(), "new");
    has(&project.read("../syncs"), &format!("{}/.git/objects/", project.root.display()));
}
