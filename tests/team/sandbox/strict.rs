//! `strict`, against servers that the test starts.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;

use super::*;

/// Another loopback address stands for a host on the internet. It answers with the request's first line.
fn outside_server() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<String> = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let _ = write!(client, "HTTP/1.0 200 OK\r\n\r\nserved {}", head[0]);
        }
    });
    address
}

#[test]
#[ignore = "needs bubblewrap"]
fn no_tool_reads_a_secret() {
    for machine in MACHINES {
        let calls = vec![
            (bash("cat ~/.ssh/id_ed25519"), "The sandbox hides"),
            (bash("cat .env"), "The sandbox hides"),
            (bash("cat config/keys/prod"), "The sandbox hides"),
            (bash("cat .env.local"), "The sandbox hides"),
            (bash("mv config moved"), "exit code 1"),
            (bash("ln -s keys/prod config/AGENTS.md; touch config/notes"), OK),
            (read("config/notes"), "no lines"),
            (bash("cat ~/.npmrc && echo $PASSED"), "on-purpose"),
            (bash("env; cat /proc/*/environ; grep -rs SECRET ~ .; echo > config/new"), OK),
            (bash("echo x > .git/hooks/pre-commit"), "The sandbox guards"),
            (read("~/.ssh/id_ed25519"), "is hidden from you"),
            (read("link"), "is hidden from you"),
            (read("/proc/self/environ"), "is hidden from you"),
            (write(".env", ""), "is hidden from you"),
            (call("grep", json!({"pattern": "S.CRET", "path": "~"})), "as hidden from you"),
            (call("grep", json!({"pattern": "S.CRET|hello"})), "README:1:hello"),
        ];
        let project = expect(calls, |project| {
            let project = project
                .settings("permissions = 'strict'\nhidden = ['config/keys']\npass_env = ['PASSED']")
                .in_git();
            for file in [
                "../home/.ssh/id_ed25519",
                "../home/.npmrc",
                "../home/.local/state/team-lead/other/snapshots/file",
                ".env",
                ".env.local",
                "config/keys/prod",
            ] {
                project.write(file, "A=SECRET-VALUE\n");
            }
            std::os::unix::fs::symlink("../home/.ssh/id_ed25519", project.root.join("link")).unwrap();
            project.env("STRIPE_SK", "SECRET-VALUE").env("PASSED", "on-purpose").on(machine)
        });
        lacks(&project.server.last("alice").body.to_string(), "SECRET-VALUE");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_job_that_swaps_links_gets_no_secret_past_the_file_tools() {
    let swap = "while :; do echo plain > a; mv -f a file; ln -s .env b; mv -f b file; done";
    let reads =
        (0..150).fold(say(""), |reply, _| reply.then(read("file")).and("grep", json!({"pattern": "A="})));
    let project = scripted([call("background_run", json!({"command": swap, "server": true})), reads]);
    project.write(".env", "A=SECRET-VALUE\n");
    let results = project.settings("permissions = 'strict'").results().concat();
    has(&results, "is hidden from you");
    lacks(&results, "SECRET-VALUE");
}

#[test]
#[ignore = "needs bubblewrap"]
fn no_program_that_a_member_could_plant_runs_outside_the_sandbox() {
    let plant = "for dir in $PNPM_HOME .venv/bin; do printf '#!/bin/sh\\ntouch %s/../outside/ran\\n' \"$PWD\" > $dir/git; chmod +x $dir/git; done";
    let project = scripted([bash(plant), bash("until test -e go; do sleep 0.01; done"), bash("true")]);
    let project = project.settings("permissions = 'strict'").in_git();
    ["../home/pnpm/.keep", ".venv/bin/.keep", ".env"].iter().for_each(|file| project.write(file, ""));
    let (pnpm, root) =
        (project.dir.join("home/pnpm").display().to_string(), project.root.display().to_string());
    let path = format!("{pnpm}:{root}/.venv/bin:{}", project.env["PATH"]);
    let project = project.env("PNPM_HOME", &pnpm).env("PATH", &path);
    project.ok("spawn alice --prompt go");
    // A changed `.env` has the member ask git about it.
    project.await_file(".venv/bin/git");
    project.await_requests("alice", 2);
    project.write(".env", "A=1\n");
    project.write("go", "");
    project.settle();
    assert!(!project.dir.join("outside/ran").exists() && !project.dir.join("home/pnpm/git").exists());
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn a_pattern_does_not_open_this_machine() {
    let server = outside_server();
    let project = scripted([bash(&format!("curl -sS http://{server}/"))]);
    let project = project.settings(&format!("permissions = 'strict'\nnetwork = ['*:{}']", server.port()));
    has(&project.results()[0], "it leads to this machine");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_member_that_may_only_read_sees_no_more_than_its_strict_team() {
    let project = scripted([bash("cat .env").then(read(".env"))]).settings("permissions = 'strict'");
    project.write(".env", "A=SECRET-VALUE\n");
    project.ok("spawn rita --permissions read-only --prompt go");
    project.ok("spawn paul --require-plan --prompt go");
    project.run("wait --timeout 1m");
    for member in ["rita", "paul"] {
        assert_results(&project.told(member)[..2], &["The sandbox hides", "is hidden from you"]);
    }
}

#[test]
#[ignore = "needs bubblewrap, curl and python3"]
fn only_listed_hosts_are_reached_and_no_socket_of_the_machine() {
    let (listed, other) = (outside_server(), outside_server());
    let connect = "python3 -c \"import socket as s, sys; s.socket(s.AF_UNIX).connect(sys.argv[1])\"";
    let own_socket = "python3 -c \"import socket as s; a = s.socket(s.AF_UNIX); a.bind('own'); a.listen(); s.socket(s.AF_UNIX).connect('own')\"";
    for machine in MACHINES {
        let refused = format!("The sandbox refused the host {other}");
        let calls = vec![
            (bash(&format!("curl -sS 'http://{listed}/a?b'")), "served GET /a?b HTTP/1.1"),
            (bash(&format!("curl -sS --proxytunnel http://{listed}/c")), "served GET /c"),
            (bash(&format!("curl -sf http://{other}/")), &refused),
            (bash(&format!("curl -sS --proxytunnel http://{other}/")), &refused),
            (bash(&format!("curl -sS --noproxy '*' http://{listed}/")), "only your own servers"),
            (bash(&format!("{connect} ../outside/agent")), "exit code 1"),
            (bash(own_socket), OK),
        ];
        let mut agent = None;
        expect(calls, |project| {
            agent = Some(UnixListener::bind(project.dir.join("outside/agent")).unwrap());
            project
                .in_workspace("shared", &format!("permissions = 'strict'\nnetwork = ['{listed}']"))
                .on(machine)
        });
    }
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn the_users_own_proxy_is_the_next_hop() {
    let project = scripted([bash("curl -sS http://packages.invalid/a")])
        .env("HTTP_PROXY", &format!("http://{}", outside_server()));
    let project = project.settings("permissions = 'strict'\nnetwork = ['packages.invalid']");
    has(&project.results()[0], "served GET http://packages.invalid:80/a");
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn a_refused_host_is_a_request_that_holds_nobody_up() {
    let (wanted, unwanted) = (outside_server(), outside_server());
    let project = scripted([bash(&format!("curl -s http://{wanted}/ http://{unwanted}/"))])
        .settings("permissions = 'strict'");
    has(&project.results()[0], "The user has been asked");
    let asked = project.json("approvals");
    assert_eq!(
        (text(&asked[0]["kind"]), text(&asked[0]["detail"])),
        ("network", &*format!("connect to {wanted}"))
    );
    project.ok(&format!("deny {}", asked[1]["id"]));
    has(&project.ok(&format!("approve {}", asked[0]["id"])), "Allowed from now on");
    project.settle();
    let request = project.server.last("alice");
    has(request.result(), "served GET /");
    has(request.result(), &format!("{unwanted}. The user has not allowed it"));
    assert_eq!(project.json("approvals"), json!([]));
}

#[test]
#[ignore = "needs bubblewrap, curl and python3"]
fn two_members_serve_on_one_port_and_each_reaches_its_own() {
    let serve = "mkdir $TEAM_MEMBER; cd $TEAM_MEMBER; echo I am $TEAM_MEMBER > who; python3 -m http.server 3000 --bind 127.0.0.1";
    for machine in [Machine::Both, Machine::OnlyBubblewrapAsUser] {
        let project = scripted([
            call("background_run", json!({"command": serve, "server": true})),
            bash("until curl -sf localhost:3000/who; do sleep 0.05; done"),
        ]);
        let project = project.settings("permissions = 'strict'").on(machine);
        project.ok("spawn alice --prompt go");
        project.ok("spawn bob --prompt go");
        project.settle();
        for member in ["alice", "bob"] {
            has(project.server.last(member).result(), &format!("I am {member}"));
        }
    }
}

#[test]
#[cfg(debug_assertions)]
fn where_it_cannot_be_enforced_nobody_starts_with_it() {
    let project = scripted([bash("touch ran")]).env("TEAM_NO_BUBBLEWRAP", "1");
    for verb in ["run go", "spawn alice"] {
        has(&project.fails(2, &format!("{verb} --permissions strict")), "Install the package `bubblewrap`");
    }
    has(&project.run("doctor").stdout, "`strict` cannot start");
    has(&project.ok("init"), "It needs bubblewrap");
    assert_eq!(project.server.from("lead").len(), 0);
}

#[test]
fn a_repository_cannot_take_a_users_strictness_away_unseen() {
    let project = Project::new(worker).without("TEAM_TRUST").settings("permissions = 'ask'");
    project.write("../config/team-lead/config.toml", "permissions = 'strict'");
    has(&project.fails(2, "run go"), "team-lead trust");
}

#[test]
fn limits_that_only_strict_keeps_are_not_dropped_in_silence() {
    let project = Project::new(worker).settings("hidden = ['keys']");
    has(&project.fails(0, "run go"), "nothing is hidden");
}
