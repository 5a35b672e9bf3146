//! The command line: one file for each verb, or for a pair that mirror each other.

mod answer;
mod approvals;
mod approve;
mod attach;
mod broadcast;
mod budget;
mod compact;
mod completions;
mod cost;
mod demo;
mod diff;
mod doctor;
mod down;
mod gc;
mod help;
mod history;
mod import;
mod inbox;
mod init;
mod input;
mod interrupt;
mod logs;
mod mcp;
mod merge;
mod output;
mod pause;
mod pr;
mod remove;
mod report;
mod reset;
mod restart;
mod restore;
mod review;
mod run;
mod runner;
mod send;
mod snapshots;
mod spawn;
mod status;
mod stop;
mod switch;
mod task;
mod teammate;
mod teams;
mod trust;
mod undo;
mod up;
mod wait;
mod why;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser, Subcommand};

use crate::config::{Invalid, Name, Permissions, TEAM_LEAD, TeamName, Usd};
use crate::lead::options::LeadOptions;
use crate::os::process::Signal;
use crate::os::{keeper, memory, signal};
use crate::store::Team;
use crate::store::task::TaskId;
use crate::team::undo::Reversal;
use crate::ui::Verbs;
use crate::workspace::snapshots::Direction;
use crate::{os, text};

/// Run a team of coding agents as ordinary Unix processes.
///
/// With no command, opens a console on the lead, and starts the team if need be.
#[derive(Parser)]
#[command(
    name = "team-lead",
    version,
    after_help = "Examples:\n  team-lead demo\n  team-lead run \"add a --verbose flag, with tests\"\n  team-lead attach alice"
)]
struct Arguments {
    /// Use the project in DIR
    #[arg(short = 'C', value_name = "DIR", global = true)]
    dir: Option<PathBuf>,
    /// Use the team with this name, which has its own lead, board and branch [env: TEAM_LEAD_TEAM]
    #[arg(short, long, value_name = "NAME", global = true)]
    team: Option<TeamName>,
    #[command(flatten)]
    lead: LeadOptions,
    #[command(subcommand)]
    verb: Option<Verb>,
}

// Deferred, so that a start builds the arguments of its own verb only.
#[derive(Subcommand)]
#[command(defer = true)]
enum Verb {
    /// Work on a goal in the foreground until the team settles
    #[command(after_help = "Example:\n  team-lead run --budget 5 --timeout 1h \"fix the failing tests\"")]
    Run(run::Run),
    /// Be the lead process, with no console
    #[command(after_help = "Example:\n  team-lead up --detach")]
    Up(up::Up),
    /// Stop all of the team's processes; the next start resumes them
    #[command(after_help = "Example:\n  team-lead down")]
    Down,
    /// Have every member stand still after its present step
    #[command(after_help = "Example:\n  team-lead pause")]
    Pause,
    /// Let a paused team go on
    #[command(after_help = "Example:\n  team-lead resume")]
    Resume,
    /// Show or change the model of the running team
    #[command(after_help = "Example:\n  team-lead model openai:gpt-6.2-sol")]
    Model {
        /// As PROVIDER:ID
        #[arg(id = "new_model", value_name = "MODEL")]
        model: Option<String>,
    },
    /// Show or change what the running team may do without asking
    #[command(after_help = "Example:\n  team-lead permissions ask")]
    Permissions { mode: Option<Permissions> },
    /// Add a teammate, or wake one
    #[command(after_help = "Example:\n  team-lead spawn alice --role tester --prompt \"cover src/parse.rs\"")]
    Spawn(spawn::Spawn),
    /// Ask a teammate to stop; it releases its task and stays down
    #[command(after_help = "Example:\n  team-lead stop alice")]
    Stop { name: Name },
    /// Kill a teammate at once; it stays down
    #[command(after_help = "Example:\n  team-lead kill alice")]
    Kill { name: Name },
    /// Start a teammate again, with its conversation and its task
    #[command(after_help = "Example:\n  team-lead restart alice --model openai:gpt-6.2-sol")]
    Restart(restart::Restart),
    /// Stop a teammate, take it off the roster and archive its files
    #[command(after_help = "Example:\n  team-lead remove alice")]
    Remove { name: Name },
    /// Follow one member live, and send it what you type
    #[command(after_help = "Example:\n  team-lead attach alice --read-only")]
    Attach(attach::Attach),
    /// Mail a member
    #[command(
        after_help = "Examples:\n  team-lead send alice \"use the staging database\"\n  git diff | team-lead send alice -"
    )]
    Send(send::Send),
    /// Mail every teammate
    #[command(after_help = "Example:\n  team-lead broadcast \"the API is frozen\"")]
    Broadcast(send::Text),
    /// End a member's current turn
    #[command(after_help = "Example:\n  team-lead interrupt alice")]
    Interrupt { name: Name },
    /// Replace a member's conversation with a summary
    #[command(after_help = "Example:\n  team-lead compact lead")]
    Compact { name: Name },
    /// Show unread mail without consuming it
    #[command(after_help = "Example:\n  team-lead inbox user --all")]
    Inbox(inbox::Inbox),
    /// Show the roster
    #[command(after_help = "Example:\n  team-lead status --json")]
    Status(output::Format),
    /// List the project's teams
    #[command(after_help = "Example:\n  team-lead teams")]
    Teams(output::Format),
    /// Watch the whole team on one screen
    #[command(after_help = "Example:\n  team-lead top")]
    Top,
    /// Show what happened
    #[command(after_help = "Example:\n  team-lead logs alice -f")]
    Logs(logs::Logs),
    /// Add, show and change tasks
    #[command(
        subcommand,
        after_help = "Example:\n  team-lead task add \"write the parser\" --check \"cargo test\""
    )]
    Task(task::TaskVerb),
    /// Wait until the team settles, and print the results for you
    #[command(after_help = "Example:\n  team-lead wait --timeout 30m")]
    Wait(wait::Wait),
    /// Show tokens and money, by member and by task
    #[command(after_help = "Example:\n  team-lead cost --json")]
    Cost(cost::CostArguments),
    /// Change the team's limit in dollars
    #[command(after_help = "Example:\n  team-lead budget 40")]
    Budget { usd: Usd },
    /// Show what waits for your approval
    #[command(after_help = "Example:\n  team-lead approvals")]
    Approvals(approvals::Approvals),
    /// Approve a plan, a tool call, a host or a task under review
    #[command(after_help = "Examples:\n  team-lead approve 3fa9c1d2\n  team-lead approve 3fa9c1d2 --always")]
    Approve(approve::Approve),
    /// Refuse a plan, a tool call, a host or a task under review
    #[command(after_help = "Example:\n  team-lead deny 3fa9c1d2 \"keep the old API\"")]
    Deny(approve::Answer),
    /// Answer a member's question
    #[command(after_help = "Example:\n  team-lead answer 3fa9c1d2 \"keep both, and deprecate the old one\"")]
    Answer(answer::AnswerArguments),
    /// List the goals that the team has had
    #[command(after_help = "Example:\n  team-lead history")]
    History(output::Format),
    /// Show what a goal came to, and what needs you
    #[command(after_help = "Examples:\n  team-lead report\n  team-lead report 3 --html night.html")]
    Report(report::ReportArguments),
    /// Name the goal, task and member behind a line
    #[command(after_help = "Example:\n  team-lead why src/parse.rs:42")]
    Why(why::Why),
    /// Step through the unreviewed tasks: accept, reject or undo each
    #[command(after_help = "Example:\n  team-lead review")]
    Review(review::Review),
    /// Take one task's change out again
    #[command(after_help = "Example:\n  team-lead undo 3")]
    Undo(undo::Undo),
    /// Put back what `undo` took out
    #[command(after_help = "Example:\n  team-lead redo 3")]
    Redo {
        #[arg(value_name = "N")]
        id: TaskId,
    },
    /// Show the team's unmerged or uncommitted changes, or one task's
    #[command(after_help = "Examples:\n  team-lead diff --stat\n  team-lead diff 3")]
    Diff(diff::Diff),
    /// Merge the team's branch into yours
    #[command(after_help = "Examples:\n  team-lead merge --squash\n  team-lead merge --branch verbose-flag")]
    Merge(merge::Merge),
    /// Push the team's work, and open a pull request with gh
    #[command(after_help = "Example:\n  team-lead pr --draft")]
    Pr(pr::PullRequest),
    /// List the snapshots of the shared workspace
    #[command(after_help = "Example:\n  team-lead snapshots -n 10")]
    Snapshots(snapshots::SnapshotsArguments),
    /// Bring back work that vanished, or files as a snapshot has them
    #[command(after_help = "Examples:\n  team-lead restore 12\n  team-lead restore 3 src/parse.rs")]
    Restore(restore::Restore),
    /// Write a short team.toml
    #[command(after_help = "Example:\n  team-lead init")]
    Init,
    /// Accept project settings that run commands or widen permissions
    #[command(after_help = "Example:\n  team-lead trust")]
    Trust,
    /// Check the set-up, and say how to mend what is wrong
    #[command(after_help = "Example:\n  team-lead doctor")]
    Doctor(doctor::Doctor),
    /// Watch a scripted team build a tiny project; needs no key
    #[command(after_help = "Example:\n  team-lead demo --keep")]
    Demo(demo::Demo),
    /// Archive the finished tasks and read mail of a stopped team
    #[command(after_help = "Examples:\n  team-lead down && team-lead gc\n  team-lead gc --delete")]
    Gc(gc::Gc),
    /// Archive the members, their conversations and the board
    #[command(after_help = "Example:\n  team-lead down && team-lead reset")]
    Reset,
    /// Serve the team over MCP on stdio, for your own agent to lead
    #[command(after_help = "Example:\n  claude mcp add team -- team-lead mcp")]
    Mcp,
    /// Serve one command for a team elsewhere, which starts this itself
    #[command(after_help = "Example:\n  ssh build1 team-lead runner")]
    Runner,
    /// Print a completion script for your shell
    #[command(after_help = "Example:\n  source <(team-lead completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// How a command ends, where that is not an error.
#[derive(Clone, Copy, PartialEq)]
enum Code {
    Done = 0,
    Failed = 1,
    Usage = 2,
    WorkLeft = 3,
    BudgetReached = 4,
    TimedOut = 124,
    Interrupted = 130,
}

pub fn team_lead() -> ExitCode {
    main("team-lead", async || {
        let Arguments { dir, team, lead, verb } =
            Arguments::try_parse().unwrap_or_else(|error| suggest_run(with_groups(error)).exit());
        // It has no project, and may have no home.
        if let Some(Verb::Runner) = verb {
            return runner::run().await;
        }
        let team = teams::choose(dir.as_deref(), team, verb.as_ref())?;
        TEAM_LEAD.serve(team.name());
        let ended = dispatch(&team, lead, verb).await;
        if team.name().own().is_some() {
            // Only if it is empty: the name of a team that could not start is free again.
            let _ = std::fs::remove_dir(team.home());
        }
        ended
    })
}

pub fn teammate() -> ExitCode {
    main("teammate", async || teammate::Teammate::parse().run().await)
}

/// Only now, so that no other start pays for the list.
fn with_groups(error: clap::Error) -> clap::Error {
    match error.kind() {
        ErrorKind::DisplayHelp => {
            help::grouped(Arguments::command()).try_get_matches().err().unwrap_or(error)
        }
        _ => error,
    }
}

/// Other agents take a goal with no verb, so people try that here too.
fn suggest_run(mut error: clap::Error) -> clap::Error {
    if error.get(ContextKind::InvalidSubcommand).is_some_and(|word| word.to_string().contains(' ')) {
        let tip = "to give the team a goal, use `team-lead run \"GOAL\"`";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// The one place where errors become exit codes.
fn main(program: &str, run: impl AsyncFnOnce() -> Result<Code>) -> ExitCode {
    if let Some(code) = keeper::run_if_asked().or_else(os::relay::run_if_asked) {
        return code;
    }
    memory::use_one_arena();
    let _ = signal::survive_file_size_limit();
    let code = os::block_on(run()).unwrap_or_else(|error| {
        if output::is_closed(&error, std::io::stdout()) {
            return Code::Done;
        }
        text::warn(format_args!("{program}: {error:#}"));
        if error.chain().any(|cause| cause.is::<Invalid>()) { Code::Usage } else { Code::Failed }
    });
    ExitCode::from(code as u8)
}

async fn dispatch(team: &Team, options: LeadOptions, verb: Option<Verb>) -> Result<Code> {
    let Some(verb) = verb else { return attach::home(team, options).await };
    let done = match verb {
        Verb::Run(run) => return run.run(team, options).await,
        Verb::Up(up) => up.run(team, options).await,
        Verb::Doctor(doctor) => return doctor.run(team, options).await,
        _ if options != LeadOptions::default() => Err(crate::config::invalid(
            "the flags in front of this command are only for run, up, doctor and the console",
        )),
        Verb::Attach(attach) => return attach.run(team).await,
        Verb::Wait(wait) => return wait.run(team).await,
        Verb::Demo(demo) => return demo.run().await,
        Verb::Runner => return runner::run().await,
        Verb::Mcp => mcp::run(team).await,
        Verb::Down => down::run(team),
        Verb::Pause => pause::pause(team),
        Verb::Resume => pause::resume(team),
        Verb::Model { model } => switch::model(team, model),
        Verb::Permissions { mode } => switch::permissions(team, mode),
        Verb::Spawn(spawn) => spawn.run(team).await,
        Verb::Restart(restart) => restart.run(team).await,
        Verb::Stop { name } => stop::run(team, &name, Signal::TERM),
        Verb::Kill { name } => stop::run(team, &name, Signal::KILL),
        Verb::Remove { name } => remove::run(team, &name).await,
        Verb::Send(send) => send.run(team),
        Verb::Broadcast(text) => broadcast::run(team, text),
        Verb::Interrupt { name } => interrupt::run(team, &name),
        Verb::Compact { name } => compact::run(team, &name),
        Verb::Inbox(inbox) => inbox.run(team),
        Verb::Status(format) => status::run(team, format).await,
        Verb::Teams(format) => teams::run(team, format).await,
        Verb::Top => attach::top(team).await,
        Verb::Logs(logs) => logs.run(team).await,
        Verb::Task(verb) => verb.run(team).await,
        Verb::Cost(cost) => cost.run(team),
        Verb::Budget { usd } => budget::run(team, usd),
        Verb::Approvals(arguments) => approvals::run(team, arguments),
        Verb::Approve(approve) => approve.run(team),
        Verb::Deny(answer) => answer.deny(team),
        Verb::Answer(answer) => answer.run(team),
        Verb::Diff(diff) => diff.run(team).await,
        Verb::History(format) => history::run(team, format),
        Verb::Report(report) => report.run(team).await,
        Verb::Why(why) => why.run(team).await,
        Verb::Review(review) => review.run(team).await,
        Verb::Undo(undo) => undo.run(team).await,
        Verb::Redo { id } => undo::carry_out(Reversal::new(team, id, Direction::Redo)).await,
        Verb::Merge(merge) => merge.run(team).await,
        Verb::Pr(pr) => pr.run(team).await,
        Verb::Snapshots(snapshots) => snapshots.run(team),
        Verb::Restore(restore) => restore.run(team),
        Verb::Init => init::run(team),
        Verb::Trust => trust::run(team),
        Verb::Gc(gc) => gc::run(team, gc).await,
        Verb::Reset => reset::run(team).await,
        Verb::Completions { shell } => completions::run(shell),
    };
    done.map(|()| Code::Done)
}

/// The verbs that a console offers as slash commands.
fn console_verbs() -> Verbs {
    const OWN_TERMINAL: [&str; 13] = [
        "review",
        "mcp",
        "run",
        "runner",
        "up",
        "attach",
        "top",
        "wait",
        "demo",
        "completions",
        "init",
        "gc",
        "reset",
    ];
    let command = Arguments::command();
    let verbs = command.get_subcommands().filter(|verb| !OWN_TERMINAL.contains(&verb.get_name()));
    Verbs(verbs.map(|verb| verb.get_name().to_owned()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_help_has_an_example_that_parses() {
        fn check(command: &clap::Command) {
            let help = command
                .get_after_help()
                .unwrap_or_else(|| panic!("{} has no example", command.get_name()))
                .to_string();
            for line in help.lines().skip(1) {
                let example = line[line.rfind("team-lead").unwrap()..].trim_end_matches(')');
                Arguments::try_parse_from(shlex::split(example).unwrap())
                    .map(drop)
                    .unwrap_or_else(|error| panic!("{example}: {error}"));
            }
            command.get_subcommands().filter(|verb| verb.get_name() != "help").for_each(check);
        }
        let mut command = Arguments::command();
        command.build();
        check(&command);
    }

    #[test]
    fn a_verb_keeps_its_summary_when_its_arguments_are_built() {
        let summaries = |command: &clap::Command| {
            let verbs = command.get_subcommands().filter(|verb| verb.get_name() != "help");
            Vec::from_iter(verbs.map(|verb| verb.get_about().cloned()))
        };
        let mut built = Arguments::command();
        built.build();
        assert_eq!(summaries(&built), summaries(&Arguments::command()));
    }
}
