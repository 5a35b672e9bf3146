//! Two real nodes behind sshd, and two behind Slurm, each started for the test alone.

use std::path::Path;
use std::process::{Child, Stdio};

use super::runners::with_runners;
use super::*;

const NODES: [&str; 2] = ["n1", "n2"];
const PROGRAM: &str = env!("CARGO_BIN_EXE_team-lead");
/// On a node it holds while `hold` is there, with a daemon that holds a lock.
const CHECK: &str = r#"test -n "$NODE$SLURMD_NODENAME" && if rm "$OUTSIDE/hold" 2>/dev/null; then
    setsid flock "$OUTSIDE/alive" sh -c 'echo $NODE$SLURMD_NODENAME > "$OUTSIDE/held"; sleep 600' & wait; fi"#;

/// The first process of a pid namespace, so that its end is the end of all that is on the machine.
struct Machine(Child);

impl Machine {
    fn boot(project: &Project, way_in: &str, script: &str) -> Self {
        let arguments = format!("{way_in} --pid --fork --kill-child --mount-proc sh -c");
        let mut command = project.program("env", &arguments);
        let log =
            std::fs::File::options().create(true).append(true).open(project.dir.join("cluster.log")).unwrap();
        command.arg(format!("PATH=$PATH:/usr/sbin; {script} & wait")).stdout(Stdio::null()).stderr(log);
        Self(command.spawn().unwrap())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn succeeds(project: &Project, command: &str) -> bool {
    finish(project.program("sh", "-c").arg(command).spawn().unwrap()).code == 0
}

fn entry(command: &str, more: &str) -> String {
    format!("[[runners]]\ncommand = {:?}\nprogram = '{PROGRAM}'\n{more}\n", shlex::split(command).unwrap())
}

/// Returns the nodes, and the settings that lead to them.
fn ssh_nodes(project: &Project) -> (Vec<Machine>, String) {
    let (dir, is_root) = (project.dir.display(), nix::unistd::geteuid().is_root());
    project.shell(&format!("for key in host user; do ssh-keygen -q -t ed25519 -N '' -f {dir}/$key; done"));
    if is_root {
        std::fs::create_dir_all("/run/sshd").unwrap();
    }
    let start = |node| {
        let port = std::net::TcpListener::bind("127.0.0.3:0").unwrap().local_addr().unwrap().port();
        project.write(&format!("../{node}/sshd_config"), format!(
            "ListenAddress 127.0.0.3:{port}\nHostKey {dir}/host\nAuthorizedKeysFile {dir}/user.pub\nPidFile none\nStrictModes no\n\
             AuthenticationMethods publickey\nPermitUserRC no\nSetEnv HOME={dir}/{node} NODE={node} OUTSIDE={dir}/outside\n"
        ));
        let way_in = if is_root { "unshare" } else { "unshare --map-current-user" };
        let machine =
            Machine::boot(project, way_in, &format!("/usr/sbin/sshd -D -e -f {dir}/{node}/sshd_config"));
        let ssh = format!(
            "ssh -F none -p {port} -i {dir}/user -o BatchMode=yes -o IdentitiesOnly=yes -o IdentityAgent=none \
             -o UserKnownHostsFile={dir}/known -o StrictHostKeyChecking=accept-new -o HostName=127.0.0.3 {node}"
        );
        await_that("sshd answers", || succeeds(project, &format!("{ssh} true")));
        (machine, entry(&ssh, ""))
    };
    NODES.map(start).into_iter().unzip()
}

/// The nodes, and then the controller. Slurm listens on every address, so they get a network of their own.
fn slurm_nodes(project: &Project) -> (Vec<Machine>, String) {
    let dir = project.dir.join("slurm");
    let dir = dir.display();
    let node = |(name, port)| {
        format!("NodeName={name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} CPUs=1\n")
    };
    let settings = format!(
        "ClusterName=tests SlurmctldHost=localhost(127.0.0.1) SlurmUser=nobody SlurmdUser=nobody AuthInfo=socket={dir}/munge \
         StateSaveLocation={dir} SlurmctldPidFile={dir}/pid SlurmdSpoolDir={dir}/%n SlurmdPidFile={dir}/%n.pid MpiDefault=none \
         ProctrackType=proctrack/linuxproc SlurmdParameters=config_overrides MailProg=/bin/true SlurmdTimeout=6"
    );
    let nodes: String = NODES.into_iter().zip(7101..).map(node).collect();
    project.write(
        "../slurm/slurm.conf",
        format!("{}\n{nodes}PartitionName=all Nodes=ALL Default=YES\n", settings.replace(' ', "\n")),
    );
    project.shell(&format!("cd {dir}; mkdir n1 n2; umask 077; head -c 64 /dev/urandom > key"));

    let as_nobody = format!("env SLURM_CONF={dir}/slurm.conf unshare --map-user=65534 --map-group=65534");
    // With one address only, its lookups of names fail.
    let controller = Machine::boot(project, "unshare --map-root-user --net", &format!(
        "ip link set lo up; ip address add 127.0.0.2/8 dev lo
         {as_nobody} munged --foreground --force --key-file {dir}/key --socket {dir}/munge --pid-file {dir}/munge.pid --seed-file {dir}/seed &
         until test -S {dir}/munge; do sleep 0.05; done; {as_nobody} slurmctld -D"
    ));
    await_that("munge listens", || Path::new(&format!("{dir}/munge")).exists());
    let enter = format!("nsenter --target {} --user --net --preserve-credentials", controller.0.id());
    let boot = |node| {
        Machine::boot(project, &format!("{enter} unshare"), &format!("{as_nobody} slurmd -D -N {node}"))
    };
    let mut machines = Vec::from(NODES.map(boot));
    await_that("both nodes are idle", || {
        succeeds(project, &format!("{enter} {as_nobody} sinfo -h -o %D,%t | grep -x 2,idle"))
    });
    machines.push(controller);
    let srun = format!("{enter} {as_nobody} srun --unbuffered --ntasks=1 --export=PATH,HOME,OUTSIDE");
    (machines, entry(&srun, "slots = 2\nstart_timeout = '30s'"))
}

fn a_goal_lands_and_survives_a_kill_on_either_side(start: fn(&Project) -> (Vec<Machine>, String)) {
    let project = Project::new(|request| match (request.member.as_str(), claimed(request)) {
        ("lead", _) if request.replies() == 0 => ["alice", "bob"].iter().fold(say(""), |reply, name| {
            reply
                .and("task_create", json!({"subject": name, "assignee": name}))
                .and("spawn_teammate", json!({"name": name, "role": "coder"}))
        }),
        (_, Some(task)) => bash(&format!("touch file{task}")).then(complete(task)),
        _ => say("done"),
    });
    let (mut machines, runners) = start(&project);
    let project = with_runners(project, "worktree", &format!("check_slots = 2\n{}\n{runners}", check(CHECK)));
    assert_eq!(
        project.run("doctor").stdout.matches("ran a command in").count(),
        runners.matches("[[runners]]").count()
    );
    project.ok("run go");
    assert_eq!(project.landed_paths(), "file1\nfile2");

    project.ok("up --detach");
    let hold_a_check = || {
        project.write("../outside/held", "");
        project.write("../outside/hold", "");
        project.ok("task add more --for alice");
        project.await_file("../outside/held")
    };
    hold_a_check();
    signal(project.pid("alice"), SIGKILL);
    await_that("nothing is left on the node", || {
        succeeds(&project, r#"flock --nonblock "$OUTSIDE/alive" true"#)
    });
    project.settle();

    let node = hold_a_check();
    drop(machines.remove(NODES.iter().position(|name| *name == node.trim()).unwrap()));
    project.settle();
    assert_eq!(project.landed_paths(), "file1\nfile2\nfile3\nfile4");
    assert!((1..=4).all(|task| project.check_failures(task) == 0));
}

#[test]
#[ignore = "needs sshd"]
fn over_ssh() {
    a_goal_lands_and_survives_a_kill_on_either_side(ssh_nodes);
}

#[test]
#[ignore = "needs Slurm"]
fn on_slurm() {
    a_goal_lands_and_survives_a_kill_on_either_side(slurm_nodes);
}
