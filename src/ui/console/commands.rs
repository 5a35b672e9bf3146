//! What a typed line means: a message, mail to another member, or a command.

use ratatui::text::Line;

use super::{Console, ConsoleEnd, attachments};
use crate::config::project::Places;
use crate::config::project::commands::Expansion;
use crate::config::{Boss, Name, TEAM_LEAD, project};
use crate::os::watch::Changes;
use crate::store::approvals::{Approval, ApprovalKind};
use crate::store::ids::RequestId;
use crate::team::asking;
use crate::text;
use crate::ui::editor::Entered;
use crate::ui::follow::Follower;
use crate::ui::style::{NOTICE, span};
use crate::ui::terminal::Terminal;
use crate::ui::verbs;
use crate::workspace::Bounds;

/// Those that are no verbs, or need the terminal.
const OWN_COMMANDS: [&str; 10] =
    ["plan", "team", "tasks", "attach", "clear", "top", "review", "detach", "quit", "help"];
/// People have had their own commands of these names for longer than we have. `/plan` is a gate, and stays ours.
const YIELDING: [&str; 8] =
    ["/pr", "/review", "/top", "/clear", "/pause", "/resume", "/model", "/permissions"];

impl Console<'_> {
    pub(super) fn commands(&self) -> impl Iterator<Item = &str> {
        OWN_COMMANDS.into_iter().chain(self.options.verbs.0.iter().map(String::as_str))
    }

    pub(super) fn places(&self) -> Places {
        Places::of_this_process(self.view.team.root())
    }

    /// Says whether the line was one of the user's own commands.
    fn send_own_command(&mut self, word: &str, line: &str, typed: &str) -> bool {
        let is_ours = !YIELDING.contains(&word)
            && self.commands().chain(["exit"]).any(|name| word.strip_prefix('/') == Some(name));
        match project::commands::expand(&self.places(), line).transpose() {
            None => return false,
            Some(_) if is_ours => {
                self.note(format!("{word} is a command of the console's. Yours is /project:{}.", &word[1..]));
                return false;
            }
            Some(Err(error)) => self.complain(error),
            Some(Ok(Expansion { goal, remarks })) => {
                remarks.into_iter().for_each(|remark| self.note(remark));
                if !self.is_live() {
                    self.follower.echoed.push(goal.trim().to_owned());
                }
                self.send(&self.follower.name.clone(), &goal, typed);
            }
        }
        true
    }

    /// `!` and `@path` count only in what was typed at a terminal. In a pipe or a folded paste they are text.
    pub(super) async fn obey(
        &mut self,
        entered: &Entered,
        terminal: Option<&mut Terminal>,
    ) -> Option<ConsoleEnd> {
        let (line, typed) = (entered.whole.trim(), entered.typed.as_str());
        if std::mem::take(&mut self.asks_to_stop) {
            let answer = line.to_lowercase();
            if self.is_live() && !matches!(answer.as_str(), "y" | "yes" | "n" | "no" | "") {
                self.note("That was taken for a no, and not sent. ↑ brings it back.");
            }
            return matches!(answer.as_str(), "y" | "yes").then_some(ConsoleEnd::StopTeam);
        }
        if entered.starts_with_paste && !self.options.read_only {
            self.answer_or_send(line, typed).await;
            return None;
        }
        let (word, rest) =
            line.split_once(char::is_whitespace).map_or((line, ""), |(word, rest)| (word, rest.trim()));
        if !self.options.read_only && self.send_own_command(word, line, typed) {
            return None;
        }
        // A line that starts with a path is a message, not a command.
        let command = word.strip_prefix('/').filter(|command| !command.contains(['/', '.']));
        match (command, word.strip_prefix('@').filter(|_| !self.starts_with_file(typed))) {
            _ if line.is_empty() => {}
            _ if matches!(line, "/quit" | "/exit") => return self.leave(),
            _ if matches!(line, "q" | "exit") && self.requests.shown().is_none() => return self.leave(),
            (Some("detach"), _) => return Some(ConsoleEnd::Detach),
            (Some("help"), _) => self.help(),
            (Some("attach"), _) => self.attach(rest),
            _ if self.options.read_only
                && !matches!(command, Some("team" | "tasks" | "status" | "inbox" | "approvals")) =>
            {
                self.complain("this attachment is read-only");
            }
            _ if typed.starts_with('!') => {
                self.start_command(line[1..].trim()).unwrap_or_else(|error| self.complain(error))
            }
            (Some("plan"), _) => self.plan(rest, typed),
            (Some("clear"), _) => {
                self.screen.clear();
                self.run_verb(verbs::words(&["restart", self.follower.name.as_str(), "--fresh"])).await;
            }
            (Some(verb @ ("top" | "review")), _) => self.run_on_terminal(verb, rest, terminal).await,
            (Some("logs"), _) if rest.split(' ').any(is_follow_flag) => {
                self.complain("to follow a member, use /attach NAME");
            }
            (Some(verb @ ("undo" | "redo")), _) if rest.is_empty() => {
                self.complain(format_args!("say which task: /{verb} N. /tasks lists them"));
            }
            (Some(command), _) => self.start_verb(command, rest).await,
            (_, Some(name)) if rest.is_empty() => self.complain(format_args!("type a message after @{name}")),
            (_, Some(name)) => match name.trim_end_matches([':', ',']).parse() {
                Ok(name) => self.send(&name, rest, typed),
                Err(_) if self.is_live() => self.complain(format_args!("there is no member or file {name}")),
                Err(problem) => self.complain(problem),
            },
            _ => self.answer_or_send(line, typed).await,
        }
        None
    }

    /// A member's name wins over a file's, which `@./name` still reaches.
    fn starts_with_file(&self, typed: &str) -> bool {
        let root = self.view.team.root();
        let first = attachments::mentions(root, typed).into_iter().next().filter(|_| typed.starts_with('@'));
        first.is_some_and(|path| {
            self.member_called(&path).is_none() && Bounds::expand(root, path.as_ref()).exists()
        })
    }

    async fn answer_or_send(&mut self, line: &str, typed: &str) {
        if self.answer(line).await {
            return;
        }
        let has_requests = self.view.approvals.state().open_for(Boss::User).next().is_some();
        match self.question_of_followed() {
            Some(id) if !self.is_live() => self.run_verb(verbs::words(&["answer", &id.0, "--", line])).await,
            _ if matches!(line, "y" | "n") && has_requests && !self.is_live() => {
                self.complain("to answer a request, use /approve or /deny");
            }
            _ if matches!(line, "y" | "n") && has_requests => {
                self.requests.bring_back();
                self.complain("that answered nothing, as no request was shown");
            }
            _ => self.send(&self.follower.name.clone(), line, typed),
        }
    }

    /// What a script writes to a member that waits for an answer is that answer.
    fn question_of_followed(&self) -> Option<RequestId> {
        let mut open = self.view.approvals.state().open_for(Boss::User);
        let question = open
            .find(|request| request.kind == ApprovalKind::Question && request.member == self.follower.name);
        question.map(|question| question.id.clone())
    }

    pub(super) fn leave(&mut self) -> Option<ConsoleEnd> {
        if self.options.home.is_some() && !self.is_lead_console() {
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

    fn plan(&mut self, goal: &str, typed: &str) {
        if let Err(error) = asking::require_plan_of_lead(&self.view.team, goal != "off") {
            return self.complain(error);
        }
        match goal {
            "off" => self.note("The lead needs no plan, unless the settings say so."),
            "" => self.note("The lead changes and starts nothing until you approve a plan."),
            _ => self.send(&Name::lead(), goal, typed),
        }
    }

    fn attach(&mut self, name: &str) {
        let follow = |name: Name| {
            self.view
                .roster
                .check_member(&name)
                .and_then(|()| Follower::new(&self.view, name, self.audience, self.screen.look))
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

    async fn run_on_terminal(&mut self, verb: &str, rest: &str, terminal: Option<&mut Terminal>) {
        let Some(terminal) = terminal else {
            return self.complain(format_args!("run `{TEAM_LEAD} {verb}` in a terminal"));
        };
        let arguments = [verb].into_iter().chain(rest.split_whitespace()).map(str::to_owned).collect();
        if let Err(error) = self.lend(terminal, verbs::command(&self.view.team, arguments)).await {
            self.complain(error);
        }
        self.whereabouts.forget_look();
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
        arguments.extend(split_words(rest));
        let requests: Vec<_> = self.view.approvals.state().open_for(Boss::User).collect();
        let meant = match requests[..] {
            [only] => Some(only),
            _ => self.requests.shown(),
        };
        // An id that is out of date is no reason, and must not refuse another request.
        let first = rest.split_whitespace().next().unwrap_or_default();
        let has_id = |request: &Approval| {
            first == request.id.0
                || (first.len() == request.id.0.len() && first.chars().all(|c| c.is_ascii_hexdigit()))
        };
        match (command, rest, meant) {
            ("compact" | "interrupt", "", _) => arguments.push(self.follower.name.to_string()),
            ("stop" | "kill" | "restart", "", _) if !self.follower.name.is_lead() => {
                arguments.push(self.follower.name.to_string())
            }
            ("approve", "" | "--always", Some(meant))
                if self.is_live() && !self.requests.has_shown(&meant.id) =>
            {
                return self.complain("that approved nothing, as no request was shown");
            }
            ("approve" | "deny", "", Some(meant)) | ("approve", "--always", Some(meant)) => {
                arguments.push(meant.id.to_string())
            }
            ("approve" | "deny" | "answer", "", _) => arguments = vec!["approvals".into()],
            ("answer", _, Some(meant)) if !rest.starts_with(&meant.id.0) && requests.len() == 1 => {
                arguments = verbs::words(&[command, &meant.id.0, "--", rest]);
            }
            ("answer" | "deny", _, Some(meant)) if !has_id(meant) && rest != "--help" => {
                arguments = verbs::words(&[command, &meant.id.0, "--", rest]);
            }
            _ => {}
        }
        let answers_shown = self.requests.shown().is_some_and(|shown| arguments.contains(&shown.id.0));
        self.run_verb(arguments).await;
        if answers_shown {
            self.requests.await_verdict();
        }
    }

    /// One at a time, in the order in which they were typed.
    pub(super) async fn run_verb(&mut self, arguments: Vec<String>) {
        if let Some(earlier) = self.verb.take() {
            self.screen.print_painted(&earlier.await.unwrap_or_default());
        }
        self.verb = Some(verbs::start(&self.view.team, arguments, self.screen.look));
    }
}

/// Prose has `#` and apostrophes in it, so single quotes group words only if one starts a word.
fn split_words(line: &str) -> Vec<String> {
    let has_single_quotes = line.starts_with('\'') || line.contains(" '");
    let plain: &[char] = if has_single_quotes { &['#'] } else { &['#', '\'', '\\'] };
    text::split_quoted(line, plain).unwrap_or_else(|| line.split_whitespace().map(str::to_owned).collect())
}

/// `--follow`, or `-f` alone or among other short flags.
fn is_follow_flag(word: &str) -> bool {
    match word.strip_prefix("--") {
        Some(long) => long == "follow",
        None => word.starts_with('-') && word.contains('f'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_in_a_command_stays_as_it_was_typed() {
        assert_eq!(split_words("see 'x y' and #3 now"), ["see", "x y", "and", "#3", "now"]);
        assert_eq!(split_words(r#"add "it's #3, a\b" #4"#), ["add", r"it's #3, a\b", "#4"]);
        assert_eq!(split_words("a 5\" disk"), ["a", "5\"", "disk"]);
    }
}
