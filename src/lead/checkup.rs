//! Checks of the set-up. Every finding comes with its remedy.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;

use super::runner_check::try_runner;
use crate::config::project::{Inventory, InventoryItem, Places};
use crate::config::{AgentProgram, Flags, Key, Loaded, ModelId, WorkspaceMode, trust};
use crate::model::{Client, probe};

use crate::os::sandbox::{bubblewrap, landlock};
use crate::store::journal::Journal;
use crate::store::roster::Roster;
use crate::store::{Team, inbox};
use crate::team::board_view::BoardView;
use crate::team::worktrees::Worktrees;
use crate::workspace::{Git, Shell};
use crate::{config, lead, supervisor, text};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub detail: String,
}

#[derive(Default)]
struct Checkup(Vec<Finding>);

impl Checkup {
    /// `level` is what it counts as if it is not well.
    fn add(&mut self, check: &'static str, level: Level, result: Result<String>) {
        self.0.push(match result {
            Ok(detail) => Finding { check, level: Level::Ok, detail },
            Err(error) => Finding { check, level, detail: format!("{error:#}") },
        });
    }
}

pub async fn run(team: &Team, flags: &Flags) -> Result<Vec<Finding>> {
    let mut report = Checkup::default();
    let loaded = config::load_untrusted(team.root(), &flags.for_team(team.name()));
    let needs_git = loaded.as_ref().is_ok_and(|loaded| loaded.settings.workspace == WorkspaceMode::Worktree);
    let is_strict = loaded.as_ref().is_ok_and(|loaded| loaded.settings.has_strict_member());

    let keys = loaded.as_ref().map(|loaded| loaded.keys.clone()).unwrap_or_default();
    let mut refusal = None;
    match loaded.and_then(|loaded| trust::require(team.root(), &loaded.sensitive).map(|()| loaded)) {
        Ok(mut loaded) => {
            report.add("settings", Level::Problem, Ok("valid".into()));
            let settings = &loaded.settings;
            for doubt in super::doubts::about_roles(settings) {
                report.add("roles", Level::Warning, Err(anyhow!(doubt)));
            }
            for doubt in super::doubts::about_limits(team, settings) {
                report.add("limits", Level::Warning, Err(anyhow!(doubt)));
            }
            for (name, server) in &settings.mcp_servers {
                report.add("mcp", Level::Problem, check_mcp(team, name, server));
            }
            let trials = settings.runners.iter().map(|runner| try_runner(team, &loaded, runner));
            for result in futures_util::future::join_all(trials).await {
                report.add("runner", Level::Problem, result);
            }
            lead::choose_model(team, &mut loaded).await?;
            check_model(team, &loaded, &mut report).await?;
            refusal = lead::check_start(team, &loaded).err().map(|error| format!("{error:#}"));
        }
        Err(error) => report.add("settings", Level::Problem, Err(error)),
    }
    let mut inventory = Inventory::take(&Places::of_this_process(team.root()), &keys, true).items;
    inventory.sort_by_key(|item| !item.is_used);
    for InventoryItem { kind, is_used, text } in inventory {
        report.0.push(Finding {
            check: kind,
            level: if is_used { Level::Ok } else { Level::Warning },
            detail: text,
        });
    }
    report.add("teammate", Level::Problem, check_teammate());
    report.add(
        "git",
        if needs_git { Level::Problem } else { Level::Warning },
        check_git(team, needs_git).await,
    );
    report.add("landlock", Level::Warning, check_landlock());
    report.add("bubblewrap", if is_strict { Level::Problem } else { Level::Warning }, check_bubblewrap());

    report.add("inotify", Level::Warning, check_inotify());
    report.add("filesystem", Level::Problem, check_filesystem(team));
    report.add("team files", Level::Problem, check_files(team));
    // In place of "valid", unless a check of its own has said the same.
    if let Some(detail) = refusal.filter(|refusal| report.0.iter().all(|found| found.detail != *refusal)) {
        report.0[0] = Finding { check: "settings", level: Level::Problem, detail };
    }
    Ok(report.0)
}

async fn check_model(
    team: &Team,
    Loaded { settings, keys, .. }: &Loaded,
    report: &mut Checkup,
) -> Result<()> {
    let own = settings.roles.values().chain(&settings.members).filter_map(|role| role.model.as_deref());
    let mut models: Vec<_> = own.map(Some).chain([None]).collect();
    models.sort_unstable();
    models.dedup();
    for wanted in models {
        if let Some(model) = settings.resolve_model(wanted, keys).ok().filter(ModelId::is_outside_agent) {
            report.add("model", Level::Problem, check_agent(team, &settings.agent(&model.id)?));
            continue;
        }
        let client = match settings
            .resolve_model(wanted, keys)
            .and_then(|model| Client::new(model, settings, keys, team.root()))
        {
            Ok(client) => client,
            Err(error) => {
                report.add("model", Level::Problem, Err(error));
                continue;
            }
        };
        let (model, url) = (&client.model, client.base_url());
        let source = keys.get(&model.provider).map_or("no key".into(), Key::source);
        let listed = probe::models(&client).await;
        let (level, result) = match &listed {
            _ if model.is_script() => (Level::Ok, Ok(format!("{model} is a valid script"))),
            Err(failure) if failure.is_of_connection() => (
                Level::Problem,
                Err(anyhow!("{}. Check the base URL, and that the server runs", failure.message)),
            ),
            Err(failure) if failure.refuses_key() => {
                (Level::Problem, Err(anyhow!("{url} refuses {source}: {}", keys.redact(&failure.message))))
            }
            Err(failure) if failure.message.contains("anthropic-workspace-id") => {
                (Level::Problem, Err(anyhow!(keys.redact(&failure.message))))
            }
            Ok(ids) if ids.iter().any(|id| id.starts_with(&model.id)) => {
                (Level::Ok, Ok(format!("{model} at {url}, with {source}")))
            }
            Ok(ids) if !ids.is_empty() => {
                let suggestion = text::suggestion(&model.id, ids.iter().map(String::as_str));
                (
                    Level::Problem,
                    Err(anyhow!(
                        "{url} does not list {}.{suggestion} Set `model` to one that it has",
                        model.id
                    )),
                )
            }
            _ => (
                Level::Warning,
                Err(anyhow!(
                    "{url} answers but lists no models, so {model} with {source} is unchecked. Try a small `team-lead run`"
                )),
            ),
        };
        report.add("model", level, result);
        if client.facts.rates.is_none() {
            report.add(
                "price",
                Level::Warning,
                Err(anyhow!("the price of {model} is unknown. Add it under [prices], or set a budget")),
            );
        }
    }
    Ok(())
}

fn check_mcp(team: &Team, name: &str, server: &config::McpServer) -> Result<String> {
    let values = server
        .command
        .iter()
        .chain(&server.url)
        .chain(&server.args)
        .chain(server.env.values())
        .chain(server.headers.values());
    let expanded = values.map(|text| config::expand(text, config::variable)).collect::<Result<Vec<_>>>();
    let expanded = expanded.with_context(|| format!("the server '{name}' cannot start"))?;
    if let Some(program) = expanded.first().filter(|_| server.command.is_some()) {
        let path = config::variable("PATH").unwrap_or_default();
        let mut places = std::env::split_paths(&path).chain([team.root().to_owned()]);
        ensure!(
            places.any(|dir| dir.join(program).is_file()),
            "the server '{name}' needs {program}, which is not on PATH. Install it"
        );
    }
    if server.is_sse {
        return Ok(format!("'{name}' is of the type sse, and works only if it also speaks streamable HTTP"));
    }
    Ok(format!("'{name}' is set up; it starts when a member needs it"))
}

fn check_teammate() -> Result<String> {
    let path = supervisor::find_teammate()?;
    let version = std::process::Command::new(&path)
        .arg("--version")
        .output()
        .map(|output| output.stdout)
        .unwrap_or_default();
    let expected = concat!("teammate ", env!("CARGO_PKG_VERSION"));
    ensure!(
        version.trim_ascii() == expected.as_bytes(),
        "{} is not {expected}. Install both programs together",
        path.display()
    );
    Ok(path.display().to_string())
}

async fn check_git(team: &Team, needs_git: bool) -> Result<String> {
    let shell = Shell::plain(config::Keys::default());
    let git = Git::trusted(&shell, team.root());
    let version = git
        .run(&["--version"])
        .await
        .map_err(|_| anyhow!("git is not installed, and worktrees need it. Install git 2.38 or later"))?;
    let numbers: Vec<u32> = version.split([' ', '.']).filter_map(|part| part.parse().ok()).collect();
    ensure!(numbers[..] >= [2, 38][..], "{version} is too old for worktrees. Install git 2.38 or later");
    if needs_git {
        Worktrees::find(team, &shell).await?;
        ensure!(git.commit_id("HEAD").await?.is_some(), "worktrees need a commit to start from. Make one");
    }
    Ok(version)
}

fn check_agent(team: &Team, agent: &AgentProgram) -> Result<String> {
    let program = agent.find(team.root())?;
    Ok(format!(
        "acp:{} is {}. Its login is its own, and shows at its first turn",
        agent.name,
        program.display()
    ))
}

fn check_landlock() -> Result<String> {
    let instead = if bubblewrap::find().is_ok() {
        "bubblewrap alone confines commands"
    } else {
        "every command asks first"
    };
    ensure!(
        landlock::is_available(),
        "not available, so {instead}. Linux 6.2 or later has it, with landlock in its lsm= list"
    );
    ensure!(
        landlock::can_confine_signals(),
        "confines writes, but commands can signal other processes. Linux 6.12 confines those too"
    );
    Ok("confines writes and signals".into())
}

fn check_bubblewrap() -> Result<String> {
    const GUARDS: &str = "the team's files, team.toml and .env";
    bubblewrap::find().with_context(|| format!("a shell can delete {GUARDS}, and `strict` cannot start"))?;
    bubblewrap::check_isolation().with_context(|| format!("guards {GUARDS}, but `strict` cannot start"))?;
    Ok(format!("guards {GUARDS}, and can enforce `strict`"))
}

fn check_inotify() -> Result<String> {
    let limit = |name| {
        std::fs::read_to_string(format!("/proc/sys/fs/inotify/max_user_{name}"))
            .ok()
            .and_then(|text| text.trim().parse().ok())
            .unwrap_or(0u64)
    };
    let (instances, watches) = (limit("instances"), limit("watches"));
    let has_one = rustix::fs::inotify::init(rustix::fs::inotify::CreateFlags::CLOEXEC).is_ok();
    let remedy = "so members may have to poll. Run `sysctl fs.inotify.max_user_instances=1024 fs.inotify.max_user_watches=65536`";
    ensure!(has_one, "all {instances} instances are in use, {remedy}");
    ensure!(instances >= 64 && watches >= 1024, "only {instances} instances and {watches} watches, {remedy}");
    Ok(format!("{instances} instances; each running member takes one"))
}

fn check_filesystem(team: &Team) -> Result<String> {
    const REMOTE: [(i64, &str); 5] = [
        (0x6969, "NFS"),
        (0xfe53_4d42, "SMB"),
        (0xff53_4d42, "CIFS"),
        (0x0102_1997, "9p"),
        (0x6573_5546, "FUSE"),
    ];
    let stats = nix::sys::statfs::statfs(team.root())?;
    if let Some((_, kind)) =
        REMOTE.iter().find(|(magic, _)| i128::from(*magic) == i128::from(stats.filesystem_type().0))
    {
        bail!(
            "the project is on {kind}, where locks, appends and inotify cannot be relied on. Move it to a local disk"
        );
    }
    for dir in [team.root(), team.state_dir().ancestors().find(|dir| dir.exists()).unwrap_or(team.root())] {
        ensure!(
            nix::unistd::access(dir, nix::unistd::AccessFlags::W_OK).is_ok(),
            "{} is not writable. Check its owner and mode",
            dir.display()
        );
    }
    let free_mib = (i128::from(stats.blocks_available()) * i128::from(stats.block_size())) >> 20;
    ensure!(free_mib >= 16, "only {free_mib} MiB are free. Free some space");
    Ok(format!("local, with {free_mib} MiB free"))
}

fn check_files(team: &Team) -> Result<String> {
    let roster = Roster::read(team)?;
    let board = BoardView::read(team)?;
    let mut problems: Vec<String> = board.problems.values().cloned().collect();
    for (id, summary) in board.summaries().filter(|(_, summary)| summary.status.is_open()) {
        let missing = summary.blocked_by.iter().filter(|other| board.status(**other).is_none());
        problems.extend(missing.map(|other| {
            format!(
                "task {id} waits for {other}, which does not exist. Change that with `task edit {} --after`",
                id.0
            )
        }));
        let gone = summary.owner.as_ref().filter(|owner| roster.check_member(owner).is_err());
        problems.extend(gone.map(|owner| {
            format!("task {id} belongs to {owner}, who is not on the team. Run `task release {}`", id.0)
        }));
    }
    for name in roster.names() {
        let cursor = Journal::open(team.journal(&name))?.state().conversation.cursor;
        let bad = inbox::unread(team, &name, cursor)?
            .map_while(Result::ok)
            .filter_map(|line| Some((line.message.err()?, line.start)));
        problems.extend(bad.take(5).map(|(problem, start)| {
            inbox::describe(team, &name, &problem, start) + ". Correct or delete the line"
        }));
        problems.extend(inbox::unfinished_line(team, &name));
    }
    ensure!(problems.is_empty(), "{}", text::join(problems.iter().take(20), "\n"));
    Ok(format!(
        "{} and {}",
        text::count(roster.members.len(), "teammate"),
        text::count(board.summaries().count(), "task")
    ))
}
