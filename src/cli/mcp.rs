//! `mcp`.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::wait::WaitResult;
use crate::config::{self, Span};
use crate::lead::waiting::{WaitEnd, Waiter};
use crate::model::ToolSpec;
use crate::store::Team;
use crate::store::goal_log::GoalOutcome;
use crate::store::inbox::client_lead;
use crate::store::roster::Roster;
use crate::store::terms::SettingsInForce;
use crate::team::report::Report;
use crate::team::settle::Scope;
use crate::team::view::TeamView;
use crate::team::{goals, worktrees};
use crate::tools::server::{ServedCall, ToolServer};
use crate::tools::{client, mail};
use crate::ui::report::{self, Length};
use crate::{lead, prompt, text};

/// Some clients give up on a call after a minute.
const LONGEST_WAIT: Duration = Duration::from_secs(45);
const MAX_RESULT_BYTES: usize = 60_000;

pub async fn run(team: &Team) -> Result<()> {
    let (server, mut calls) = ToolServer::new(prompt::CLIENT_DUTIES, &tools());
    let mut serving =
        std::pin::pin!(server.serve(Box::pin(tokio::io::stdin()), Box::pin(tokio::io::stdout())));
    let turn = tokio::sync::Mutex::new(());
    let mut running = FuturesUnordered::new();
    loop {
        tokio::select! {
            () = &mut serving => return Ok(()),
            Some(call) = calls.recv() => running.push(answer(team, call, &turn)),
            Some(()) = running.next() => {}
        }
    }
}

fn tools() -> Vec<ToolSpec> {
    let seconds = json!({"timeout": {"type": "number", "description": "Seconds, at most 45"}});
    let own = [
        (
            "wait",
            "Wait until the team settles, for at most 45 s. Gives new mail, and what is left or still going on.",
            seconds,
        ),
        ("report", "What landed, what failed and why, what needs a person, and the cost.", json!({})),
    ];
    let own = own.into_iter().filter_map(|(name, description, properties)| {
        ToolSpec::new(name.into(), description.into(), &json!({"type": "object", "properties": properties}))
    });
    client::specs().into_iter().chain(own).collect()
}

/// `turn` keeps the calls that give work in the order in which they came.
async fn answer(
    team: &Team,
    ServedCall { tool, arguments, mut answer }: ServedCall,
    turn: &tokio::sync::Mutex<()>,
) {
    let result = match tool.as_str() {
        "wait" => tokio::select! {
            biased;
            // Or it would take mail that nobody then sees.
            () = answer.abandoned() => return,
            result = wait(team, &arguments, turn) => result,
        },
        "report" => describe(team).await,
        _ => {
            let _turn = turn.lock().await;
            act(team, &tool, arguments).await
        }
    };
    let keys = config::known_keys(team.root());
    let fit = |text: &str| text::clip(&keys.redact(text), MAX_RESULT_BYTES).into_owned();
    answer.give(result.map(|text| fit(&text)).map_err(|error| fit(&format!("Error: {error:#}"))));
}

async fn act(team: &Team, tool: &str, arguments: Map<String, Value>) -> Result<String> {
    client::check_allowed(team, tool)?;
    let mut note = String::new();
    if client::gives_work(tool) {
        let has_members = !Roster::create(team).and_then(|()| Roster::read(team))?.members.is_empty();
        client_lead::begin(team)?;
        if (has_members || tool == "spawn_teammate") && !lead::is_running(team) {
            start_lead(team).await?;
            // They are the settings', whatever flags a person gave an earlier lead.
            if let Some(SettingsInForce { settings, .. }) = SettingsInForce::read(team)? {
                note = format!(
                    "\nThe team was down, and is now up with the permissions {}.",
                    settings.permissions
                );
            }
        }
    }
    Ok(client::run(team, tool, arguments).await? + &note)
}

/// By way of a process that exits, so that the lead is no descendant for the client to kill as it leaves.
async fn start_lead(team: &Team) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    team.select_in(command.envs(config::launch_environment()).stdin(Stdio::null()));
    let output = tokio::task::spawn_blocking(move || command.args(["up", "--detach"]).output()).await??;
    ensure!(
        output.status.success(),
        "the team cannot start. {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

async fn wait(team: &Team, arguments: &Map<String, Value>, turn: &tokio::sync::Mutex<()>) -> Result<String> {
    let wanted = arguments.get("timeout").filter(|timeout| !timeout.is_null()).cloned().map(Span::try_from);
    let wanted = wanted.transpose().map_err(|problem| anyhow!("bad arguments: timeout: {problem}"))?;
    let deadline = Instant::now() + wanted.map_or(LONGEST_WAIT, |span| span.0.min(LONGEST_WAIT));
    if tokio::time::timeout_at(deadline, turn.lock()).await.is_err() {
        return Ok("Your earlier calls are still running, so call wait again.".into());
    }
    let waiter = Waiter { scope: &Scope::default(), deadline: Some(deadline), minds_dead_lead: false };
    let end = waiter.wait(&mut TeamView::watch(team)?, |_, _| {}).await?;
    let has_settled = matches!(end, WaitEnd::Settled(_));
    let state = match end {
        WaitEnd::Settled(settlement) => match WaitResult::from(settlement) {
            WaitResult { outcome: GoalOutcome::Done, .. } => {
                "The team has settled, and no work is left.".into()
            }
            WaitResult { reasons, .. } => {
                format!("The team has settled, with work left:\n{}", reasons.join("\n"))
            }
        },
        _ => format!(
            "The team is still at work, so call wait again.\n{}",
            client::run(team, "list_teammates", Map::new()).await?
        ),
    };
    // Or the report would call it unfinished until the lead has noticed.
    if has_settled {
        goals::end_settled(&TeamView::read(team)?)?;
    }
    let alerts =
        worktrees::standing_alerts(team).await?.into_iter().map(|alert| format!("Note: {}", alert.text));
    let mut parts: Vec<String> = [state].into_iter().chain(alerts).collect();
    parts.extend(text::unless_blank(mail::take_users_mail(team)?));
    Ok(parts.join("\n"))
}

async fn describe(team: &Team) -> Result<String> {
    let Some(goal) = goals::latest(team)? else { return Ok("There is nothing to report yet.".into()) };
    let report = Report::of(&TeamView::read(team)?, goal).await?;
    Ok(text::join(report::lines(&report, 160, Length::Screen), "\n"))
}
