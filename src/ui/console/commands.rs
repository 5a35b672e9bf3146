//! What a typed line means: a message, mail to another member, or a command.

use ratatui::text::Line;

use super::{Console, ConsoleEnd};
use crate::config::project::Places;
use crate::config::project::commands::Expansion;
use crate::config::{Boss, Name, TEAM_LEAD, project};
use crate::os::watch::Changes;
use crate::store::approvals::ApprovalKind;
use crate::store::ids::RequestId;
use crate::store::inbox;
use crate::store::inbox::Attempt;
use crate::store::inbox::message::{Message, MessageKind};
use crate::team::view::MemberView;
use crate::team::{asking, omissions};
use crate::text;
use crate::ui::follow::Follower;
use crate::ui::style::{BAD, BOLD, DIM, NOTICE, PLAIN, span};
use crate::ui::{style, verbs};

const OWN_COMMANDS: [(&str, &str); 7] = [
    ("plan", "Have the lead's plan wait for your approval: /plan GOAL, /plan for the next one, or /plan off"),
    ("team", "Show who is on the team and what each is doing"),
    ("tasks", "Show the board"),
    ("attach", "Follow another member"),
    ("detach", "Leave, and let the team work on"),
    ("quit", "Leave; in the lead's console, stop the team"),
    ("help", "Show this"),
];

impl Console<'_> {
    fn commands(&self) -> impl Iterator<Item = &str> {
        OWN_COMMANDS.into_iter().map(|(name, _)| name).chain(self.options.verbs.0.iter().map(String::as_str))
    }

    fn places(&self) -> Places {
        Places::of_this_process(self.view.team.root())
    }

    /// Says whether the line was one of the user's own commands.
    fn send_own_command(&mut self, word: &str, line: &str) -> bool {
        /// People have had their own commands of these names for longer than we have. `/plan` is a gate, and stays ours.
        const YIELDING: [&str; 2] = ["/pr", "/review"];
        let is_ours = !YIELDING.contains(&word)
            && self.commands().chain(["exit"]).any(|name| word.strip_prefix('/') == Some(name));
        match project::commands::expand(&self.places(), line).transpose() {
            None => return false,
            Some(_) if is_ours => {
                let note = format!("{word} is a command of the console's. Yours is /project:{}.", &word[1..]);
                self.screen.print([span(note, DIM).into()]);
                return false;
            }
            Some(Err(error)) => self.complain(error),
            Some(Ok(Expansion { goal, remarks })) => {
                self.screen.print(remarks.into_iter().map(|remark| span(remark, DIM).into()));
                self.follower.echoed.push(goal.trim().to_owned());
                self.send(&self.follower.name.clone(), MessageKind::Message, &goal);
            }
        }
        true
    }

    pub(super) fn complete(&mut self) {
        let mut commands = project::commands::names(&self.places());
        commands.extend(self.commands().map(str::to_owned));
        let commands = Vec::from_iter(commands);
        let requests = self.view.approvals.state().open_for(Boss::User).map(|request| request.id.to_string());
        let words: Vec<String> =
            self.view.roster.names().map(|name| name.to_string()).chain(requests).collect();
        let choices = self.editor.complete(&commands, &words);
        if !choices.is_empty() {
            self.screen.print([span(choices.join("  "), DIM).into()]);
        }
    }

    pub(super) async fn obey(&mut self, line: &str) -> Option<ConsoleEnd> {
        let line = line.trim();
        if std::mem::take(&mut self.asks_to_stop) {
            return matches!(line.to_lowercase().as_str(), "y" | "yes").then_some(ConsoleEnd::StopTeam);
        }
        let (word, rest) =
            line.split_once(char::is_whitespace).map_or((line, ""), |(word, rest)| (word, rest.trim()));
        if !self.options.read_only && self.send_own_command(word, line) {
            return None;
        }
        // A line that starts with a path is a message, not a command.
        let command = word.strip_prefix('/').filter(|command| !command.contains(['/', '.']));
        match (command, word.strip_prefix('@')) {
            _ if line.is_empty() => {}
            _ if matches!(line, "q" | "exit" | "/quit" | "/exit") => return self.leave(),
            (Some("detach"), _) => return Some(ConsoleEnd::Detach),
            (Some("help"), _) => self.help(),
            (Some("attach"), _) => self.attach(rest),
            _ if self.options.read_only
                && !matches!(command, Some("team" | "tasks" | "status" | "inbox" | "approvals")) =>
            {
                self.complain("this attachment is read-only");
            }
            (Some("plan"), _) => self.plan(rest),
            (Some(verb @ ("top" | "review")), _) => {
                self.complain(format!("run `{TEAM_LEAD} {verb}` in another terminal"))
            }
            (Some("logs"), _) if rest.split(' ').any(is_follow_flag) => {
                self.complain("to follow a member, use /attach NAME");
            }
            (Some(command), _) => self.start_verb(command, rest).await,
            (_, Some(name)) if rest.is_empty() => self.complain(format_args!("type a message after @{name}")),
            (_, None) if let Some(id) = self.question_of_followed() => {
                self.start_verb("answer", &format!("{id} -- {}", shlex::try_quote(line).unwrap_or_default()))
                    .await
            }
            _ if matches!(line, "y" | "n")
                && self.view.approvals.state().open_for(Boss::User).next().is_some() =>
            {
                self.complain("to answer a request, use /approve or /deny");
            }
            (_, Some(name)) => match name.trim_end_matches([':', ',']).parse() {
                Ok(name) => self.send(&name, MessageKind::Message, rest),
                Err(problem) => self.complain(problem),
            },
            _ => self.send(&self.follower.name.clone(), MessageKind::Message, line),
        }
        None
    }

    /// What is typed to a member that waits for an answer is that answer.
    fn question_of_followed(&self) -> Option<RequestId> {
        let mut open = self.view.approvals.state().open_for(Boss::User);
        let question = open
            .find(|request| request.kind == ApprovalKind::Question && request.member == self.follower.name);
        question.map(|question| question.id.clone())
    }

    pub(super) fn leave(&mut self) -> Option<ConsoleEnd> {
        if self.options.home.is_some() && !self.is_leads() {
            self.attach("lead");
            return None;
        }
        if self.options.home.is_none() {
            return Some(ConsoleEnd::Detach);
        }
        let _ = self.view.refresh(&Changes::Everything);
        if self.asks_to_stop || self.view.is_quiet() {
            return Some(ConsoleEnd::StopTeam);
        }
        let who = Some(text::join(self.working(), ", "))
            .filter(|names| !names.is_empty())
            .unwrap_or("the team".into());
        let question = format!(
            "Still working: {}. A team that is stopped resumes at its next start.",
            text::one_line(&who, 60)
        );
        self.screen.print([span(question, NOTICE).into()]);
        self.asks_to_stop = true;
        None
    }

    fn complain(&mut self, problem: impl std::fmt::Display) {
        self.screen.print(format!("{problem:#}").lines().map(|line| span(line, BAD).into()));
    }

    pub(super) fn send(&mut self, to: &Name, kind: MessageKind, content: &str) {
        let _ = self.view.refresh_roster();
        let (team, roster) = (&self.view.team, &self.view.roster);
        let sent = roster.check_member(to).and_then(|()| {
            omissions::note_folder(team, to)?;
            inbox::send(team, to, &Message::new(kind, &Name::user(), content), Attempt::First)
        });
        match sent.map(|()| MemberView::why_queued(team, roster, to)) {
            Ok(Some(_))
                if self.view.lead.process.is_none()
                    && self.verb.is_none()
                    && let Some(start) = self.options.home.clone() =>
            {
                self.verb = Some(verbs::start(team, start, self.screen.look));
            }
            Ok(Some(reason)) => {
                self.screen.print([span(format!("Queued for {to}, {reason}."), NOTICE).into()])
            }
            Ok(None) if *to != self.follower.name => {
                self.screen.print([span(format!("Sent to {to}."), DIM).into()])
            }
            Ok(None) => {}
            Err(error) => self.complain(error),
        }
    }

    fn plan(&mut self, goal: &str) {
        if let Err(error) = asking::require_plan_of_lead(&self.view.team, goal != "off") {
            return self.complain(error);
        }
        match goal {
            "off" => {
                self.screen.print([span("The lead needs no plan, unless the settings say so.", DIM).into()])
            }
            "" => self.screen.print([span(
                "The lead changes and starts nothing until you approve a plan.",
                DIM,
            )
            .into()]),
            _ => self.send(&Name::lead(), MessageKind::Message, goal),
        }
    }

    fn attach(&mut self, name: &str) {
        let follow = |name: Name| {
            self.view
                .roster
                .check_member(&name)
                .and_then(|()| Follower::new(&self.view.team, name, self.screen.look))
        };
        match name.trim_start_matches('@').parse().map_err(anyhow::Error::msg).and_then(follow) {
            Ok((follower, history)) => {
                self.follower = follower;
                self.screen.print([Line::default()]);
                self.introduce(history);
            }
            Err(_) if name.is_empty() => self.complain("say whom: /attach NAME"),
            Err(error) => self.complain(error),
        }
    }

    fn help(&mut self) {
        let keys = [
            ("@name text", "Mail that member"),
            ("Ctrl-C", "Interrupt the turn"),
            ("Alt-Enter", "Start a new line"),
            ("Tab", "Complete a command or a name"),
        ];
        let commands = OWN_COMMANDS.into_iter().map(|(name, about)| (format!("/{name}"), about));
        let rows = commands
            .chain(keys.map(|(key, about)| (key.to_owned(), about)))
            .map(|(name, about)| vec![span(name, BOLD), span(about, PLAIN)]);
        let lines = style::table(&rows.collect::<Vec<_>>(), self.screen.look.columns);
        let verbs = format!("As on the command line, each with --help: /{}", self.options.verbs.0.join(" /"));
        let own = text::unless_blank(text::join(project::commands::names(&self.places()), " /"));
        let own = own.map(|names| Line::raw(format!("Your own commands and skills: /{names}")));
        self.screen.print(lines.into_iter().chain([Line::raw(verbs)]).chain(own));
    }

    async fn start_verb(&mut self, command: &str, rest: &str) {
        if !self.commands().any(|name| name == command) {
            let suggestion = text::suggestion(command, self.commands());
            return self
                .complain(format_args!("there is no command /{command}.{suggestion} /help lists them"));
        }
        let mut arguments = match command {
            "team" => vec!["status".to_owned()],
            "tasks" => vec!["task".to_owned(), "list".to_owned()],
            _ => vec![command.to_owned()],
        };
        // Prose has apostrophes and # in it, so only double quotes group words.
        let escaped = rest.replace('\\', "\\\\").replace('\'', "\\'").replace('#', "\\#");
        let words = if rest.starts_with('\'') || rest.contains(" '") {
            shlex::split(rest)
        } else {
            shlex::split(&escaped)
        };
        arguments.extend(words.unwrap_or_else(|| rest.split_whitespace().map(str::to_owned).collect()));
        let requests: Vec<_> = self.view.approvals.state().open_for(Boss::User).collect();
        match (command, rest, &requests[..]) {
            ("compact" | "interrupt", "", _) => arguments.push(self.follower.name.to_string()),
            ("stop" | "kill" | "restart", "", _) if !self.follower.name.is_lead() => {
                arguments.push(self.follower.name.to_string())
            }
            ("approve" | "deny", "", [only]) | ("approve", "--always", [only]) => {
                arguments.push(only.id.to_string())
            }
            ("answer", _, [only]) if !rest.is_empty() && !rest.starts_with(&only.id.0) => {
                arguments = vec!["answer".into(), only.id.to_string(), "--".into(), rest.into()]
            }
            ("approve" | "deny" | "answer", "", _) => arguments = vec!["approvals".into()],
            _ => {}
        }
        if let Some(earlier) = self.verb.take() {
            self.screen.print_painted(&earlier.await.unwrap_or_default());
        }
        self.verb = Some(verbs::start(&self.view.team, arguments, self.screen.look));
    }
}

/// `--follow`, or `-f` alone or among other short flags.
fn is_follow_flag(word: &str) -> bool {
    match word.strip_prefix("--") {
        Some(long) => long == "follow",
        None => word.starts_with('-') && word.contains('f'),
    }
}
