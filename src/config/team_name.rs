//! Which of a project's teams is meant.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use super::Name;

/// `team/NAME/main` cannot stand beside the default team's branches of these names.
const RESERVED: [&str; 5] = ["main", "work", "aside", "landed", "candidate"];
const DEFAULT: &str = "default";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TeamName(Option<Name>);

impl TeamName {
    pub const VARIABLE: &str = "TEAM_LEAD_TEAM";

    /// `None` for the default team.
    pub fn own(&self) -> Option<&Name> {
        self.0.as_ref()
    }

    /// From the first words of a goal.
    pub fn suggested_by(goal: &str) -> Self {
        let is_filler = |word: &str| ["", "a", "an", "the", "please"].contains(&word);
        let goal = crate::text::one_line(goal, 200).to_lowercase();
        let words = goal.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !is_filler(word));
        let name = crate::text::join(words.take(3).map(|word| format!("{word:.12}")), "-");
        let name = name.parse().ok().filter(|name: &Self| name.own().is_some());
        name.unwrap_or_else(|| Self("goal".parse().ok()))
    }
}

impl FromStr for TeamName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name: Name = text.parse()?;
        if RESERVED.contains(&name.as_str()) {
            return Err(format!("a team cannot be called '{name}', because team/{name} is a branch of ours"));
        }
        Ok(Self(Some(name).filter(|name| name.as_str() != DEFAULT)))
    }
}

impl fmt::Display for TeamName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.own().map_or(DEFAULT, Name::as_str))
    }
}

/// How a person calls this program for the team that this process serves. A hint that left out
/// `-t` would have them stop or merge another team.
pub static TEAM_LEAD: CommandName = CommandName(OnceLock::new());

pub struct CommandName(OnceLock<TeamName>);

impl CommandName {
    pub fn serve(&self, team: &TeamName) {
        self.0.get_or_init(|| team.clone());
    }
}

impl fmt::Display for CommandName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.get().and_then(TeamName::own) {
            Some(name) => write!(f, "team-lead -t {name}"),
            None => f.write_str("team-lead"),
        }
    }
}
