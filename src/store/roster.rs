//! `.team/config.json`: who is on the team, and what is wanted of each.

use std::collections::HashSet;

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::ids::ActionId;
use super::terms::Terms;
use super::{Team, is_default};
use crate::config::{Flags, Name, TEAM_LEAD, invalid};
use crate::os::fs::{Durability, MIB};
use crate::os::{fs, lock};
use crate::text;

/// The version of everything under `.team/`.
const FORMAT: u32 = 2;
/// Each member parses the whole roster as it starts and stops, and the indentation is half of that work.
const MOST_INDENTED: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Roster {
    pub team_name: String,
    pub format: u32,
    pub members: Vec<RosterEntry>,
    /// A copy of the last lead's, which counts only if the state folder is lost.
    #[serde(skip_serializing_if = "is_default")]
    pub flags: Option<Flags>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl Default for Roster {
    fn default() -> Self {
        Self {
            team_name: "default".into(),
            format: FORMAT,
            members: Vec::new(),
            flags: None,
            other: Map::new(),
        }
    }
}

/// A teammate's entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RosterEntry {
    pub name: Name,
    #[serde(default)]
    pub role: String,
    /// A copy for people and scripts, which may lag.
    #[serde(default)]
    pub status: RosterStatus,
    #[serde(default)]
    pub want: Want,
    /// Goes up each time somebody asks for the member, which overrides an earlier stop or failure.
    #[serde(default)]
    pub generation: u64,
    /// A process that started before this generation must make way for a new one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart_generation: u64,
    /// The first process of this generation or later starts a new conversation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fresh_generation: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spawn_id: Option<ActionId>,
    /// It has the role that reviews, and so is handed only the tasks that are meant for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only_reviews: bool,
    /// A small number of its own, for `TEAM_SLOT`. The lead's is 0.
    #[serde(default)]
    pub slot: u32,
    /// A copy of those in the state folder, which counts only if they are lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub terms: Option<Terms>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Want {
    #[default]
    Running,
    /// Until the next lead starts.
    Paused,
    Stopped,
}

/// The three words that the learn-claude-code course knows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RosterStatus {
    Working,
    #[default]
    Idle,
    Shutdown,
    #[serde(untagged)]
    Other(String),
}

impl RosterEntry {
    pub fn new(name: Name, role: &str) -> Self {
        Self {
            name,
            role: role.into(),
            status: RosterStatus::Idle,
            terms: None,
            only_reviews: false,
            slot: 0,
            want: Want::Running,
            generation: 0,
            restart_generation: 0,
            fresh_generation: 0,
            spawn_id: None,
            other: Map::new(),
        }
    }

    pub fn ask_for(&mut self) {
        self.want = Want::Running;
        self.generation = self.generation.saturating_add(1);
    }

    pub fn ask_for_restart(&mut self) {
        self.ask_for();
        self.restart_generation = self.generation;
    }

    /// Whether a task with this assignee is for this member.
    pub fn answers_to(&self, assignee: &str) -> bool {
        let folded = |text| str::chars(text).flat_map(char::to_lowercase);
        self.name.as_str().eq_ignore_ascii_case(assignee) || folded(&self.role).eq(folded(assignee))
    }
}

impl Roster {
    pub fn read(team: &Team) -> Result<Self> {
        match Self::read_text(team)? {
            Some(text) => Self::parse(team, &text),
            None => Ok(Self { team_name: team.name().to_string(), ..Self::default() }),
        }
    }

    /// Quick in a large team. It has at least the first `count` entries, whose slots may be wrong.
    pub fn read_start(team: &Team, count: usize) -> Result<Self> {
        Self::read_part(team, &|place, _| place < count).map_or_else(|| Self::read(team), Ok)
    }

    /// Quick in a large team. Its slot may be wrong.
    pub fn read_entry(team: &Team, name: &Name) -> Result<Option<RosterEntry>> {
        let quoted = format!("\"{name}\"");
        let part = Self::read_part(team, &|_, json| json.contains(&quoted));
        match part.as_ref().and_then(|part| part.find(name)) {
            Some(entry) => Ok(Some(entry.clone())),
            // A person may have written the name in capitals.
            None => Ok(Self::read(team)?.find(name).cloned()),
        }
    }

    /// With the entries that `is_wanted` picks by their place and their JSON.
    /// `None` leaves it to [`read`](Self::read) to say what is amiss.
    fn read_part(team: &Team, is_wanted: &dyn Fn(usize, &str) -> bool) -> Option<Self> {
        #[derive(Deserialize)]
        struct Outline<'a> {
            team_name: String,
            format: u32,
            #[serde(borrow)]
            members: Vec<&'a RawValue>,
        }
        let text = Self::read_text(team).ok()??;
        let Outline { team_name, format, members } = serde_json::from_str(&text).ok()?;
        let mut part = Self { team_name, format, ..Self::default() };
        for (place, entry) in members.iter().enumerate() {
            if is_wanted(place, entry.get()) {
                part.members.push(serde_json::from_str(entry.get()).ok()?);
            }
        }
        (format <= FORMAT).then_some(part)
    }

    pub fn read_text(team: &Team) -> Result<Option<String>> {
        fs::read_text(&team.roster(), 16 * MIB)
    }

    pub fn parse(team: &Team, text: &str) -> Result<Self> {
        let path = team.roster();
        let mut roster: Self = serde_json::from_str(text).map_err(|error| {
            anyhow!("cannot read the roster {}: {error}. Correct it, or move it away", path.display())
        })?;
        ensure!(
            roster.format <= FORMAT,
            "{} is in format {}, which is newer than this team-lead; upgrade it",
            path.display(),
            roster.format
        );
        if let Some(entry) = roster.members.iter().find(|entry| entry.name.is_reserved()) {
            anyhow::bail!(
                "{} lists a member '{}', but that name is reserved; remove the entry",
                path.display(),
                entry.name
            );
        }
        roster.give_out_slots();
        Ok(roster)
    }

    /// An entry that is new, or that a person has written or copied, gets the lowest that is free.
    fn give_out_slots(&mut self) {
        let mut taken = HashSet::from([0]);
        let lacking: Vec<&mut RosterEntry> =
            self.members.iter_mut().filter(|entry| !taken.insert(entry.slot)).collect();
        for (entry, slot) in lacking.into_iter().zip((1..).filter(|slot| !taken.contains(slot))) {
            entry.slot = slot;
        }
    }

    /// Changes the roster under its lock. It is on disk when this returns.
    pub fn update<T>(team: &Team, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        lock::with(&team.dir().join("config.lock"), || {
            let before = Self::read(team)?;
            let mut roster = before.clone();
            let answer = change(&mut roster)?;
            roster.give_out_slots();
            if roster != before || !team.roster().exists() {
                fs::replace(&team.roster(), &roster.encode()?, Durability::Synced)?;
            }
            Ok(answer)
        })
    }

    fn encode(&self) -> serde_json::Result<Vec<u8>> {
        if self.members.len() <= MOST_INDENTED {
            serde_json::to_vec_pretty(self)
        } else {
            serde_json::to_vec(self)
        }
    }

    /// Makes the team's folders, and the roster that records their format.
    pub fn create(team: &Team) -> Result<()> {
        Self::create_with(team, None)
    }

    /// A lead gives its flags at once, which spares a new team a second sync.
    pub fn create_with(team: &Team, flags: Option<&Flags>) -> Result<()> {
        team.create()?;
        if team.roster().exists() {
            return Ok(());
        }
        Self::update(team, |roster| {
            roster.flags = roster.flags.take().or(flags.cloned());
            Ok(())
        })
    }

    /// Before a member of this version writes anything: from then on, older versions refuse the team.
    pub fn upgrade(&mut self) {
        self.format = FORMAT;
    }

    /// Until the next lead starts.
    pub fn pause_all(team: &Team) -> Result<()> {
        if !team.roster().exists() {
            return Ok(());
        }
        Self::update(team, |roster| {
            for entry in roster.members.iter_mut().filter(|entry| entry.want == Want::Running) {
                entry.want = Want::Paused;
            }
            Ok(())
        })
    }

    pub fn find(&self, name: &Name) -> Option<&RosterEntry> {
        self.members.iter().find(|entry| entry.name == *name)
    }

    pub fn entry(&self, name: &Name) -> Result<&RosterEntry> {
        self.find(name).ok_or_else(|| self.unknown(name))
    }

    pub fn entry_mut(&mut self, name: &Name) -> Result<&mut RosterEntry> {
        match self.members.iter().position(|entry| entry.name == *name) {
            Some(index) => Ok(&mut self.members[index]),
            None => Err(self.unknown(name)),
        }
    }

    /// The lead and the teammates.
    pub fn names(&self) -> impl Iterator<Item = Name> {
        [Name::lead()].into_iter().chain(self.members.iter().map(|entry| entry.name.clone()))
    }

    /// Fails unless this is the lead or a teammate.
    pub fn check_member(&self, name: &Name) -> Result<()> {
        if name.is_lead() { Ok(()) } else { self.entry(name).map(drop) }
    }

    /// Fails unless mail can go to this name.
    pub fn check_recipient(&self, name: &Name) -> Result<()> {
        if name.is_user() { Ok(()) } else { self.check_member(name) }
    }

    fn unknown(&self, name: &Name) -> anyhow::Error {
        if name.is_lead() {
            return invalid(format!(
                "that is for teammates only. `{TEAM_LEAD} down` stops the lead, and `{TEAM_LEAD} up` starts it"
            ));
        }
        let names: Vec<Name> = self.names().collect();
        let suggestion = text::suggestion(name.as_str(), names.iter().map(Name::as_str));
        invalid(format!(
            "there is no member '{name}'.{suggestion} The team is: {}",
            text::clip(&text::join(&names, ", "), 2000)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> Name {
        text.parse().unwrap()
    }

    #[test]
    fn a_part_of_the_roster_says_what_the_whole_does_at_any_size() {
        for size in [3, MOST_INDENTED, MOST_INDENTED + 1] {
            let (_dir, team) = Team::temporary();
            // Each role is another member's name.
            let entry = |n: usize| RosterEntry::new(name(&format!("m{n}")), &format!("m{}", n + 1));
            Roster::update(&team, |roster| {
                roster.members.extend((0..size).map(entry));
                Ok(())
            })
            .unwrap();
            let lines = Roster::read_text(&team).unwrap().unwrap().lines().count();
            assert_eq!(lines == 1, size > MOST_INDENTED);

            let whole = Roster::read(&team).unwrap();
            assert_eq!(Roster::read_start(&team, 2).unwrap().members, whole.members[..2]);
            for n in 0..=size {
                let read = Roster::read_entry(&team, &entry(n).name).unwrap();
                assert_eq!(read.as_ref(), whole.members.get(n));
            }
        }
    }

    #[test]
    fn an_entry_is_found_however_a_person_wrote_it() {
        let (_dir, team) = Team::temporary();
        let read = |text: &str| {
            std::fs::write(team.roster(), text).unwrap();
            Roster::read_entry(&team, &name("ann")).map(|entry| entry.map(|entry| entry.want))
        };
        for text in [
            r#"{"team_name": "t", "format": 2, "members": [{"name": "Ann", "want": "paused"}]}"#,
            r#"{"team_name": "t", "format": 2, "members": [{"name": "\u0061nn", "want": "paused"}]}"#,
            "\u{feff}{\r\n\"members\": [{\"want\": \"paused\", \"name\": \"ann\"}]}\r\n",
        ] {
            assert_eq!(read(text).unwrap(), Some(Want::Paused), "{text}");
        }
        let problem =
            read(r#"{"team_name": "t", "format": 2, "members": [{"name": "ann", "want": 1}]}"#).unwrap_err();
        assert!(problem.to_string().contains("cannot read the roster"), "{problem}");
        let problem = read(r#"{"team_name": "t", "format": 99, "members": [{"name": "ann"}]}"#).unwrap_err();
        assert!(problem.to_string().contains("newer than this team-lead"), "{problem}");
    }
}
