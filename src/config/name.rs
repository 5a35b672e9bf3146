//! A member's name, checked so that it is safe in a path, a git ref and a prompt.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::Deserialize;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl Name {
    pub fn lead() -> Self {
        Self("lead".into())
    }

    pub fn user() -> Self {
        Self("user".into())
    }

    pub fn system() -> Self {
        Self("system".into())
    }

    /// The names of a folder that has an entry for each member.
    pub fn all_in(dir: &Path) -> Vec<Self> {
        let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn is_lead(&self) -> bool {
        self.0 == "lead"
    }

    pub fn is_user(&self) -> bool {
        self.0 == "user"
    }

    pub fn is_reserved(&self) -> bool {
        matches!(self.as_str(), "lead" | "user" | "system")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(mut text: String) -> Result<Self, String> {
        let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
        let bytes = text.as_bytes();
        if bytes.len() <= 64
            && bytes.first().is_some_and(u8::is_ascii_alphanumeric)
            && bytes.iter().all(allowed)
        {
            text.make_ascii_lowercase();
            return Ok(Self(text));
        }
        Err(format!(
            "'{}' is not a valid name: use up to 64 letters, digits, '_' and '-', starting with a letter or a digit",
            crate::text::one_line(&text, 80)
        ))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_folded_and_paths_are_refused() {
        assert_eq!("Alice_2".parse::<Name>().unwrap().as_str(), "alice_2");
        for bad in ["", "../x", "a/b", "-a", ".", "a b", "é", &"a".repeat(65)] {
            assert!(bad.parse::<Name>().is_err(), "{bad}");
        }
    }
}
