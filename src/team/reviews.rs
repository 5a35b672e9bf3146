//! The review gate: who reviews a task, what they are shown, and when work counts as changed.

use std::path::Path;

use anyhow::{Context, Result};

use crate::config::{Name, Reviewer, Settings};
use crate::os::fs;
use crate::store::approvals::Approval;
use crate::store::events::EventKind;
use crate::store::ids::{ActionId, RequestId};
use crate::store::inbox::message::Message;
use crate::store::roster::{Roster, RosterEntry, Want};
use crate::store::task::Task;
use crate::store::terms::Terms;
use crate::store::{Team, approvals, events};
use crate::team::board_view::BoardView;
use crate::team::changes::PatchSize;
use crate::text;
use crate::text::{Digest, unless_blank};

/// A request is repeated in each checkpoint of the queue.
const MAX_DIFF_BYTES: usize = 60_000;

/// Work that has passed its checks.
pub struct Submission<'a> {
    /// The call of `complete_task`.
    pub call: &'a ActionId,
    pub task: &'a Task,
    pub author: &'a Name,
    pub result: Option<&'a str>,
    pub patch: &'a [u8],
    /// Where the files are as they would land.
    pub dir: &'a Path,
}

impl Submission<'_> {
    /// The same for the same lines in one call, wherever others' work has moved them to. The author
    /// can move them only between two calls.
    pub fn id(&self) -> RequestId {
        let (mut essence, mut blobs) = (Vec::new(), &b""[..]);
        for line in self.patch.split_inclusive(|byte| *byte == b'\n') {
            match line.first() {
                Some(b' ' | b'@') => {}
                _ if line.starts_with(b"index ") => blobs = line,
                _ if line.starts_with(b"Binary files ") => essence.extend(blobs),
                _ => essence.extend(line),
            }
        }
        RequestId(Digest::of([self.call.0.as_bytes(), &essence].concat()).short())
    }

    /// `whole` is a file that has all of the patch.
    pub fn describe(&self, whole: &Path) -> String {
        let Self { task, author, .. } = self;
        let mut parts = vec![format!("task {} by {author}: {}", task.id, text::one_line(&task.subject, 200))];
        parts.extend(unless_blank(text::clip(&task.description, 20_000).into_owned()));
        parts.extend(
            task.notes
                .iter()
                .rev()
                .take(4)
                .rev()
                .map(|note| format!("Earlier note: {}", text::clip(note, 600))),
        );
        parts.push(format!("Result: {}", text::clip(self.result.unwrap_or("none"), 8000)));
        parts.push(format!(
            "Its checks have passed. The files are in {}. The change ({}):",
            self.dir.display(),
            PatchSize::of(self.patch)
        ));
        parts.push(text::clip(&String::from_utf8_lossy(self.patch), MAX_DIFF_BYTES).trim_end().to_owned());
        parts.extend(self.is_long().then(|| format!("The whole change is in {}", whole.display())));
        parts.join("\n")
    }

    pub fn is_long(&self) -> bool {
        String::from_utf8_lossy(self.patch).len() > MAX_DIFF_BYTES
    }
}

/// `None` unless it is a review by a member.
pub fn mail_to_reviewer(request: &Approval) -> Option<Message> {
    request.review.as_ref().filter(|review| !review.reviewer.is_user())?;
    let content = format!(
        "Review this, and answer with review_task. Change no file. Say no only for what has to be mended, and say exactly what.\nIt is {}",
        request.detail
    );
    Some(Message { request_id: Some(request.id.clone()), ..Message::notice(ActionId::random(), content) })
}

/// Never the author. A teammate is added if the role has no other that is free to answer.
pub fn find_reviewer(team: &Team, settings: &Settings, author: &Name) -> Result<Name> {
    let role = match &settings.review {
        Some(Reviewer::Role(_)) if settings.is_reviewing_role("lead") => {
            return Ok(if author.is_lead() { Name::user() } else { Name::lead() });
        }
        Some(Reviewer::Role(role)) => role,
        Some(Reviewer::User) | None => return Ok(Name::user()),
    };
    let (board, queue) = (BoardView::read(team)?, approvals::open(team)?);
    Roster::update(team, |roster| {
        // One that holds a task may come to wait for a review by our author.
        let is_free = |entry: &&RosterEntry| entry.name != *author && board.held_by(&entry.name).is_none();
        let of_role = roster.members.iter().filter(|entry| settings.is_reviewing_role(&entry.role));
        let load = |entry: &&RosterEntry| {
            let reviews = queue.state().open_reviews().filter(|(reviewer, _)| **reviewer == entry.name);
            (entry.want == Want::Stopped, reviews.count())
        };
        if let Some(entry) = of_role.filter(is_free).min_by_key(load) {
            return Ok(entry.name.clone());
        }
        let stem = role
            .parse::<Name>()
            .ok()
            .filter(|name| !name.is_reserved())
            .map_or("reviewer".into(), |name| format!("{name:.56}"));
        let names = (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") });
        let name = names.filter_map(|name| name.parse().ok()).find(|name| roster.find(name).is_none());
        let mut entry =
            RosterEntry { only_reviews: true, ..RosterEntry::new(name.context("no name is free")?, role) };
        fs::create_private_dir(&team.member_dir(&entry.name))?;
        Terms { role: role.clone(), by_user: true, ..Terms::default() }.write(team, &mut entry)?;
        entry.ask_for();
        events::publish(team, &entry.name, EventKind::Spawned { role: role.clone(), by: Name::system() });
        roster.members.push(entry.clone());
        Ok(entry.name)
    })
}
