//! `run`: a goal from start to finish.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use crate::cli::Code;
use crate::cli::input;
use crate::cli::logs;
use crate::cli::output;
use crate::cli::wait;
use crate::cli::wait::WaitResult;
use crate::config::Keys;
use crate::config::Name;
use crate::config::Settings;
use crate::config::Span;
use crate::config::WorkspaceMode;
use crate::config::invalid;
use crate::lead;
use crate::lead::Lead;
use crate::lead::PreparedLead;
use crate::lead::background;
use crate::lead::options::LeadOptions;
use crate::os::clock::Timestamp;
use crate::os::signal;
use crate::os::watch::Changes;
use crate::store::Team;
use crate::store::events::EventKind;
use crate::store::feed::Feed;
use crate::store::feed::History;
use crate::store::inbox;
use crate::store::inbox::Attempt;
use crate::store::inbox::message::Message;
use crate::store::inbox::message::MessageKind;
use crate::store::ledger;
use crate::store::ledger::LedgerRecord;
use crate::store::member_lock::AlreadyRunning;
use crate::store::task::TaskId;
use crate::store::task::TaskStatus;
use crate::team::board_view::BoardView;
use crate::team::settle::Scope;
use crate::team::view::TeamView;
use crate::text;
use crate::ui::listing::short_count;
use crate::workspace;
use crate::workspace::Shell;
use crate::workspace::git::repo::Repo;
use crate::workspace::git::repo::TEAM_BRANCH;

/// In a larger team the tool calls would bury the news.
const MAX_MEMBERS_SHOWN: usize = 16;

#[derive(clap::Args)]
pub struct Run {
    /// What to do; `-` reads it from stdin. With none, unfinished work goes on
    goal: Vec<String>,
    /// Print one JSON event a line on stdout
    #[arg(long)]
    json: bool,
    /// Stop after this long, such as 90s or 2h
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    #[command(flatten)]
    options: LeadOptions,
}

struct Progress {
    feed: Feed,
    json: bool,
}

impl Run {
    pub async fn run(self, team: &Team, options: LeadOptions) -> Result<Code> {
        let (began, since) = (Instant::now(), Timestamp::now());
        let goal = (!self.goal.is_empty()).then(|| input::read_text(&self.goal)).transpose()?;
        if goal.is_none() && !team.dir().exists() && !team.tasks_dir().exists() {
            return Err(invalid("there is no team here to resume. Give a goal: team-lead run \"…\""));
        }
        let mut progress = Progress { feed: Feed::default(), json: self.json };
        progress.feed.add_team(team, History::None);
        for name in crate::store::roster::Roster::read(team)?.names().take(progress.most_members()) {
            progress.feed.add_journal(team, &name, History::None);
        }
        let earlier_mail = crate::store::lines::len(&team.inbox(&Name::user()));
        // Before anybody works: tasks that are finished now are no business of this run.
        let board = BoardView::read(team)?;
        let is_over =
            |status: TaskStatus| !status.is_open() && (goal.is_some() || status != TaskStatus::Failed);
        let old_tasks =
            board.summaries().filter(|(_, summary)| is_over(summary.status)).map(|(id, _)| id).collect();
        let scope = Scope { old_tasks, since: if goal.is_some() { since } else { Timestamp::default() } };
        drop(board);

        let (lead, settings) = begin(team, &self.options.or(options), goal.as_deref()).await?;
        let watched = async {
            let mut view = TeamView::watch(team)?;
            let ending = wait::until_settled(&mut view, self.timeout, &scope, |view, changes| {
                progress.show(view, changes)
            })
            .await?;
            if let Some(lead) =
                lead.as_ref().filter(|_| !matches!(ending.code, Code::TimedOut | Code::Interrupted))
            {
                lead.settling.announce(&view);
            }
            progress.show(&view, &Changes::Everything);
            anyhow::Ok((view, ending))
        }
        .await;
        lead.map(Lead::stop).transpose()?;
        progress.show_last_warnings();
        let (mut view, ending) = watched?;
        view.refresh(&Changes::Everything)?;

        let (answer, has_other_mail) = take_answer(team, if goal.is_some() { earlier_mail } else { 0 })?;
        let files = changed_files(team, &settings, since).await;
        let summary = Summary {
            view: &view,
            old: &scope.old_tasks,
            files,
            in_branch: settings.workspace == WorkspaceMode::Worktree,
            seconds: began.elapsed(),
        };
        // The work is done, so a closed pipe must not change how it is reported to have ended.
        let _ = if self.json { summary.print_json(&ending, answer) } else { summary.print(answer) };
        if has_other_mail {
            text::warn("You have other mail: `team-lead wait` shows it and marks it read.");
        }
        Ok(ending.explain())
    }
}

/// Submits the goal, as the lead if there is none.
async fn begin(team: &Team, options: &LeadOptions, goal: Option<&str>) -> Result<(Option<Lead>, Settings)> {
    let submit = || {
        goal.map(|goal| {
            inbox::send(
                team,
                &Name::lead(),
                &Message { goal: true, ..Message::new(MessageKind::Message, &Name::user(), goal) },
                Attempt::First,
            )
        })
    };
    if !lead::is_running(team) {
        let options = &if goal.is_some() { options.clone() } else { options.resuming(team)? };
        let loaded = lead::prepare(team, &options.flags).await?;
        let settings = loaded.settings.clone();
        let new_count: &[LedgerRecord] =
            if goal.is_some() { &[LedgerRecord::Reset, LedgerRecord::Limited { usd: None }] } else { &[] };
        match PreparedLead::new(team, options, loaded, Code::Interrupted as i32, new_count) {
            Ok(prepared) => {
                return submit().transpose().and_then(|_| Ok((Some(prepared.start()?), settings)));
            }
            Err(error) if error.is::<AlreadyRunning>() => {
                background::ensure_lead(team, &LeadOptions::default()).await?;
            }
            Err(error) => return Err(error),
        }
    }
    let settings = options.apply_to_running(team)?.settings;
    signal::catch_stop(std::time::Duration::from_secs(2), Code::Interrupted as i32)?;
    if goal.is_some() {
        lead::catch_up(team, &settings, &Keys::default()).await?;
        ledger::append_synced(team, &[LedgerRecord::Reset])?;
    }
    submit().transpose()?;
    Ok((None, settings))
}

impl Progress {
    fn most_members(&self) -> usize {
        if self.json { usize::MAX } else { MAX_MEMBERS_SHOWN + 1 }
    }

    fn show(&mut self, view: &TeamView, changes: &Changes) {
        let names = || view.roster.names().take(self.most_members());
        let (names, width): (Vec<Name>, _) =
            (names().collect(), names().map(|name| name.as_str().len()).max().unwrap_or(0).max(5));
        self.feed.add_journals(&view.team, names, History::All);
        self.feed.note(changes);
        while let Ok(Some(event)) = self.feed.pop() {
            match &event.what {
                _ if self.json => drop(output::json(&event)),
                // A result is shown where it is said, and the summary says what is left.
                EventKind::Mail { kind: MessageKind::Result, .. } | EventKind::TeamSettled { .. } => {}
                EventKind::TaskCreated { .. } if !event.member.is_user() => {}
                _ => logs::show_progress(&event, width),
            }
        }
    }

    /// The last hooks run while the lead stops, and may fail.
    fn show_last_warnings(&mut self) {
        self.feed.note(&Changes::Everything);
        while let Ok(Some(event)) = self.feed.pop() {
            match event.what {
                EventKind::Warning { .. } if self.json => drop(output::json(&event)),
                EventKind::Warning { .. } => logs::show_progress(&event, 5),
                _ => {}
            }
        }
    }
}

/// The lead's last word to the user since `offset`, and whether there is other mail, which stays unread.
fn take_answer(team: &Team, offset: u64) -> Result<(Option<String>, bool)> {
    let inbox_lines = inbox::unread_by_user(team)?.map_while(Result::ok);
    let (mut answer, mut has_other_mail) = (None, false);
    for line in inbox_lines {
        match line.message {
            Ok(message)
                if line.start >= offset && message.from == "lead" && message.kind == MessageKind::Result =>
            {
                answer = Some(message.content)
            }
            Ok(message) if line.start >= offset && message.from == "system" => {}
            _ => has_other_mail = true,
        }
    }
    if !has_other_mail {
        let _ = inbox::read_as_user(team, |_| Ok(()));
    }
    Ok((answer, has_other_mail))
}

async fn changed_files(team: &Team, settings: &Settings, since: Timestamp) -> Vec<PathBuf> {
    if settings.workspace == WorkspaceMode::Shared {
        return workspace::changed_since(team.root(), since).take(10_000).collect();
    }
    let shell = Shell::plain(Keys::default());
    let unmerged = async { Repo::find(&shell, team.root()).await?.unmerged_files(&shell).await };
    unmerged.await.unwrap_or_default()
}

struct Summary<'a> {
    view: &'a TeamView,
    old: &'a BTreeSet<TaskId>,
    files: Vec<PathBuf>,
    in_branch: bool,
    seconds: std::time::Duration,
}

impl Summary<'_> {
    fn tasks(&self, wanted: impl Fn(TaskStatus) -> bool) -> usize {
        self.view
            .board
            .summaries()
            .filter(|(id, summary)| !self.old.contains(id) && wanted(summary.status))
            .count()
    }

    fn print(&self, answer: Option<String>) -> Result<()> {
        let printed = answer.map(output::say).transpose();
        let (spent, files) = (self.view.ledger.state().spent, &self.files);
        let names = text::one_line(&text::join(files.iter().take(20).map(|path| path.display()), ", "), 200);
        text::warn("");
        if let all @ 1.. = self.tasks(|_| true) {
            text::warn(format_args!(
                "Tasks: {} of {all} completed",
                self.tasks(|status| status == TaskStatus::Completed)
            ));
        }
        text::warn(format_args!(
            "Files: {} changed{}{names}",
            files.len(),
            if files.is_empty() { "" } else { ": " }
        ));
        let (input, cached, output) = (
            short_count(spent.input_tokens),
            short_count(spent.cached_tokens),
            short_count(spent.output_tokens),
        );
        text::warn(format_args!(
            "Cost:  {} for {input} tokens in ({cached} cached) and {output} out",
            spent.price()
        ));
        text::warn(format_args!("Time:  {}", text::span(self.seconds)));
        if self.in_branch && !files.is_empty() {
            text::warn(format_args!(
                "The work is on {TEAM_BRANCH}. `team-lead diff` shows it, and `team-lead merge` brings it in."
            ));
        }
        printed.map(drop)
    }

    fn print_json(&self, ending: &WaitResult, answer: Option<String>) -> Result<()> {
        let count = |wanted| self.tasks(|status| status == wanted);
        output::json(&json!({
            "time": Timestamp::now(),
            "member": "lead",
            "event": "finished",
            "exit_code": ending.code as u8,
            "answer": answer,
            "work_left": ending.reasons,
            "tasks": {"completed": count(TaskStatus::Completed), "failed": count(TaskStatus::Failed), "cancelled": count(TaskStatus::Cancelled), "open": self.tasks(TaskStatus::is_open)},
            "files": self.files.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
            "branch": self.in_branch.then_some(TEAM_BRANCH),
            "cost": self.view.ledger.state().spent,
            "seconds": self.seconds.as_secs_f64(),
        }))
    }
}
