//! A goal's report as one HTML page, which asks for nothing from outside.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::Engine;
use ring::digest::{SHA256, digest};
use serde_json::Value;

use super::charts;
use super::markup::{Markup, ToMarkup, markup};
use crate::config::{Name, TEAM_LEAD};
use crate::store::Team;
use crate::store::archived::Archives;
use crate::store::checks::CheckRun;
use crate::store::events::{Event, EventKind};
use crate::store::feed::{Feed, History};
use crate::store::ledger::Cost;
use crate::store::log::Timed;
use crate::store::task::{Task, TaskId, TaskStatus};
use crate::team::changes::{ChangeReader, PatchSize, file_in_header};
use crate::team::goals::Goal;
use crate::team::report::Report;
use crate::team::timeline::Timeline;
use crate::text;
use crate::ui::listing::short_count;
use crate::ui::patch;
use crate::ui::patch::PatchLine;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
/// For each task. The page says where it leaves something out.
const MAX_PATCH_BYTES: usize = 200_000;
const MAX_CONVERSATION_BYTES: usize = 200_000;
const MAX_ENTRY_BYTES: usize = 4000;

/// A task's conversation, or that of a member outside its tasks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Task(TaskId),
    Member(Name),
}

#[derive(Default)]
struct Transcript {
    entries: Markup,
    count: usize,
    left_out: usize,
}

pub async fn render(team: &Team, report: &Report) -> Result<String> {
    let goal = &report.goal;
    let timeline = Timeline::read(team, goal, goal.began.plus(report.duration))?;
    let (changes, mut transcripts) = (ChangeReader::open(team).await, transcripts(team, goal)?);
    let mut cards = Markup::default();
    for task in &report.tasks {
        let checks = timeline.checks.iter().filter(|run| run.event.task == Some(task.id));
        let transcript = transcripts.remove(&Topic::Task(task.id));
        cards.push(task_card(
            report,
            task,
            changes.patch(task).await,
            checks.map(check).collect(),
            transcript,
        ));
    }
    let mut members = Markup::default();
    for (topic, transcript) in transcripts {
        let Topic::Member(name) = topic else { continue };
        let checks =
            timeline.checks.iter().filter(|run| run.event.task.is_none() && run.event.member == name);
        let patch = match report.own_work.iter().find(|work| work.member == name) {
            Some(work) => diff(changes.patch_of_own(work).await),
            None => Markup::default(),
        };
        let parts = [patch, checks.map(check).collect(), conversation(Some(transcript))];
        members.push(markup!(
            "<details class=\"card\"><summary><b>{}</b></summary><div class=\"body\">{}</div></details>",
            name,
            parts.into_iter().collect::<Markup>()
        ));
    }
    let filter = markup!(
        "<input id=\"filter\" type=\"search\" placeholder=\"Filter by subject, member, status or file\" aria-label=\"Filter tasks\" hidden>"
    );
    let (mut graph, mut tasks) = (Markup::default(), Markup::default());
    if !report.tasks.is_empty() {
        graph = markup!("<div class=\"panel\">{}</div>", charts::graph(&report.tasks));
        tasks = markup!("{}<div id=\"tasks\">{}</div>", filter, cards);
    }
    let sections = [
        heading(report),
        section(
            "Needs you",
            report
                .needs_user
                .iter()
                .map(|need| markup!("<p class=\"need\">{}</p>", text::clip(need, 20_000)))
                .collect(),
        ),
        section(
            "Failed",
            report.with_status(|status| status == TaskStatus::Failed).into_iter().map(failure).collect(),
        ),
        section(
            "The lead's answer",
            goal.answer.iter().map(|answer| markup!("<p class=\"panel prose\">{}</p>", answer)).collect(),
        ),
        section(
            "Timeline",
            markup!(
                "<div class=\"panel\">{}</div>",
                charts::timeline(&timeline, goal.began, report.duration)
            ),
        ),
        section("Task graph", graph),
        section("Cost", costs(report)),
        section("Tasks", tasks),
        section("Outside the tasks", members),
    ];
    let hash = base64::engine::general_purpose::STANDARD.encode(digest(&SHA256, SCRIPT.as_bytes()));
    let page = markup!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{}'\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\"><title>Goal {}: {}</title>\
         <style>{}</style></head><body><main>{}</main><script>{}</script></body></html>\n",
        hash,
        goal.id,
        text::one_line(goal.title(), 80),
        Markup::trusted(STYLE.into()),
        sections.into_iter().collect::<Markup>(),
        Markup::trusted(SCRIPT.into()),
    );
    Ok(page.to_markup().to_owned())
}

fn section(title: &str, content: Markup) -> Markup {
    if content.is_empty() { content } else { markup!("<section><h2>{}</h2>{}</section>", title, content) }
}

fn failure(task: &Task) -> Markup {
    let (subject, why) = (
        text::one_line(&task.subject, 200),
        text::one_line(task.notes.last().map_or("", String::as_str), 400),
    );
    markup!(
        "<p class=\"need failed\"><a href=\"#task-{}\"><b>{} {}</b></a>: {}</p>",
        task.id.0,
        task.id,
        subject,
        why
    )
}

fn heading(report: &Report) -> Markup {
    let goal = &report.goal;
    let count = |wanted| report.with_status(|status| status == wanted).len();
    let unmerged = report
        .unmerged
        .as_ref()
        .map(|unmerged| (unmerged.files.len().to_string(), format!("unmerged on {}", unmerged.branch)));
    let figures = [
        (format!("{} of {}", count(TaskStatus::Completed), report.tasks.len()), "tasks completed".into()),
        (count(TaskStatus::Failed).to_string(), "failed".into()),
        (report.files().len().to_string(), "files changed".into()),
        (
            report.costs.total.price(),
            format!("for {} tokens", short_count(report.costs.total.amount().tokens)),
        ),
        (text::span(report.duration), format!("from {}", goal.began.local("%F %H:%M"))),
    ];
    let figures = figures
        .into_iter()
        .chain(unmerged)
        .map(|(figure, label)| markup!("<div><b>{}</b>{}</div>", figure, label));
    let title = text::one_line(goal.title().lines().next().unwrap_or_default(), 160);
    let whole = (title != goal.title()).then(|| markup!("<p class=\"panel prose\">{}</p>", goal.title()));
    markup!(
        "<header><p>Team {} · goal {} <span class=\"pill {}\">{}</span></p><h1>{}</h1>{}<div class=\"figures\">{}</div></header>",
        report.team,
        goal.id,
        report.state,
        report.state.replace('_', " "),
        title,
        whole.unwrap_or_default(),
        figures.collect::<Markup>(),
    )
}

fn costs(report: &Report) -> Markup {
    let members = report.costs.members.iter().map(|(name, cost)| (markup!("{}", name), *cost));
    let tasks = report.tasks.iter().filter_map(|task| {
        let label =
            markup!("<a href=\"#task-{}\">{} {}</a>", task.id.0, task.id, text::one_line(&task.subject, 80));
        Some((label, *report.costs.tasks.get(&task.id)?))
    });
    let panel = |(title, rows): (&str, Vec<_>)| {
        markup!("<div class=\"panel\"><h3>{}</h3>{}</div>", title, charts::cost_bars(rows))
    };
    let panels = [("By member", members.collect::<Vec<_>>()), ("By task", tasks.collect())];
    let panels: Markup = panels.into_iter().filter(|(_, rows)| !rows.is_empty()).map(panel).collect();
    if panels.is_empty() { panels } else { markup!("<div class=\"pair\">{}</div>", panels) }
}

fn task_card(
    report: &Report,
    task: &Task,
    patch: Result<Vec<u8>>,
    checks: Markup,
    transcript: Option<Transcript>,
) -> Markup {
    let size =
        patch.as_ref().ok().filter(|patch| !patch.is_empty()).map(|patch| PatchSize::of(patch).to_string());
    let facts = [
        task.owner.as_ref().map(Name::to_string),
        size,
        report.costs.tasks.get(&task.id).map(Cost::price),
        task.duration().map(text::span),
    ];
    let fields = [
        ("Task", task.description.clone()),
        ("After", text::join(&task.blocked_by, ", ")),
        ("Result", text::join(&task.result, "")),
        ("Commit", text::join(task.commits.iter().map(|commit| format!("{commit:.12}")), ", ")),
        ("Accepted by", text::join(&task.accepted_by, "")),
    ];
    let fields = fields.into_iter().chain(task.notes.iter().map(|note| ("Note", note.clone())));
    let fields = fields
        .filter(|(_, value)| !value.is_empty())
        .map(|(label, value)| markup!("<dt>{}</dt><dd>{}</dd>", label, text::clip(&value, 20_000)));
    let status =
        if task.undone_from.is_some() { "undone".into() } else { task.status.to_string().replace('_', " ") };
    markup!(
        "<details class=\"card\" id=\"task-{}\" data-files=\"{}\"><summary><span class=\"pill {}\">{}</span> <b>{} {}</b> <span class=\"facts\">{}</span></summary>\
         <div class=\"body\"><dl>{}</dl>{}{}{}</div></details>",
        task.id.0,
        text::join(task.files.iter().take(200).map(|path| path.display()), " "),
        task.status,
        status,
        task.id,
        text::one_line(&task.subject, 200),
        text::join(facts.into_iter().flatten(), " · "),
        fields.collect::<Markup>(),
        diff(patch),
        checks,
        conversation(transcript),
    )
}

fn diff(patch: Result<Vec<u8>>) -> Markup {
    let patch = match &patch {
        Ok(patch) if patch.is_empty() => return Markup::default(),
        Ok(patch) => String::from_utf8_lossy(patch),
        Err(error) => return markup!("<p class=\"need\">There is no diff: {}</p>", format!("{error:#}")),
    };
    let is_header = |line: &str| ["--- ", "+++ ", "index "].iter().any(|start| line.starts_with(start));
    let line = |(kind, line): (PatchLine, &str)| match kind {
        PatchLine::File => markup!("<b>{}</b>", file_in_header(line).unwrap_or(line)),
        PatchLine::Hunk => markup!("<i>{}</i>", line),
        PatchLine::Added => markup!("<ins>{}</ins>", line),
        PatchLine::Removed => markup!("<del>{}</del>", line),
        PatchLine::Other if is_header(line) => Markup::default(),
        PatchLine::Other => markup!("{}\n", line),
    };
    let lines: Markup = patch::classify(&text::clip(&patch, MAX_PATCH_BYTES)).map(line).collect();
    markup!("<details open><summary>Diff</summary><pre class=\"diff\">{}</pre></details>", lines)
}

fn check(Timed { time, event: run }: &Timed<CheckRun>) -> Markup {
    let (class, verdict) = if run.passed { ("completed", "passed") } else { ("failed", "failed") };
    markup!(
        "<details><summary>Check <code>{}</code> <span class=\"pill {}\">{}</span> in {}</summary><pre>{}</pre></details>",
        text::one_line(&run.command, 200),
        class,
        verdict,
        text::span(time.since(run.began)),
        if run.output.trim().is_empty() { "(no output)" } else { &run.output },
    )
}

fn conversation(transcript: Option<Transcript>) -> Markup {
    let Some(Transcript { entries, count, left_out }) = transcript else { return Markup::default() };
    let more =
        (left_out > 0).then(|| markup!("<p>{} more are in <code>{} logs</code>.</p>", left_out, TEAM_LEAD));
    markup!(
        "<details><summary>Conversation, {}</summary><div class=\"talk\">{}{}</div></details>",
        text::count(count + left_out, "step"),
        entries,
        more.unwrap_or_default()
    )
}

fn transcripts(team: &Team, goal: &Goal) -> Result<BTreeMap<Topic, Transcript>> {
    let (mut feed, mut all) = (Feed::default(), BTreeMap::<Topic, Transcript>::new());
    for (name, path) in Archives::of(team).journals(goal.from.time) {
        feed.add(path, Some(name), History::All);
    }
    while let Some(event) = feed.pop()? {
        let Some(entry) = goal.covers(event.time).then(|| entry(&event)).flatten() else { continue };
        let topic = event
            .task_at_hand
            .filter(|task| goal.tasks.contains(task))
            .map_or(Topic::Member(event.member), Topic::Task);
        let transcript = all.entry(topic).or_default();
        if transcript.entries.to_markup().len() < MAX_CONVERSATION_BYTES {
            transcript.entries.push(entry);
            transcript.count += 1;
        } else {
            transcript.left_out += 1;
        }
    }
    Ok(all)
}

fn entry(event: &Event) -> Option<Markup> {
    let argument = |(key, value): (&String, &Value)| {
        format!("{key}: {}", value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    };
    let (class, label, content) = match &event.what {
        EventKind::Text { text } => ("said", event.member.to_string(), text.clone()),
        EventKind::Mail { from, content, .. } => ("mail", format!("mail from {from}"), content.clone()),
        EventKind::ToolCall { tool, arguments } => {
            let listed =
                arguments.as_object().map(|arguments| text::join(arguments.iter().map(argument), "\n"));
            ("call", tool.clone(), listed.unwrap_or_else(|| arguments.to_string()))
        }
        EventKind::ToolResult { content, is_error: false, .. } => {
            ("result", "result".into(), content.clone())
        }
        EventKind::ToolResult { content, .. } => ("result error", "error".into(), content.clone()),
        _ => return None,
    };
    Some(markup!(
        "<div class=\"{}\"><span title=\"{}\">{}</span><p>{}</p></div>",
        class,
        event.time.local("%F %T"),
        text::one_line(&label, 40),
        text::clip(content.trim(), MAX_ENTRY_BYTES)
    ))
}
