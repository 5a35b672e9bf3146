//! The values of the sandbox's settings: a host that may be reached, and an amount of memory.

use std::fmt;

use serde::{Deserialize, Serialize};

const WEB_PORTS: [u16; 2] = [80, 443];

/// `example.org`, `*.example.org` or either with a port. Without one it stands for 80 and 443.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Destination {
    host: String,
    port: Option<u16>,
}

impl Destination {
    /// What a command asked for. It is no pattern, or the user could be led to allow everything.
    pub fn exactly(host: &str, port: u16) -> Result<Self, String> {
        let own = Self::try_from(host.to_owned()).ok().filter(|own| !own.is_pattern());
        let port = Some(port).filter(|port| !WEB_PORTS.contains(port));
        own.map(|own| Self { port, ..own }).ok_or_else(|| "that is not the name of a host".into())
    }

    pub fn is_pattern(&self) -> bool {
        self.host.contains('*')
    }

    /// The entry that covers it: one that names it, before a pattern.
    pub fn best_of<'a>(&self, entries: &'a [Self]) -> Option<&'a Self> {
        entries.iter().filter(|entry| entry.covers(self)).min_by_key(|entry| entry.is_pattern())
    }

    fn covers(&self, wanted: &Self) -> bool {
        let is_host =
            self.host.strip_prefix('*').map_or(self.host == wanted.host, |end| wanted.host.ends_with(end));
        is_host && self.port.filter(|port| !WEB_PORTS.contains(port)) == wanted.port
    }
}

impl TryFrom<String> for Destination {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let (host, port) = match lower.rsplit_once(':').map(|(host, port)| (host, port.parse())) {
            Some((host, Ok(port))) => (host, Some(port)),
            _ => (lower.as_str(), None),
        };
        let host = host.trim_end_matches('.');
        let name = host.strip_prefix("*.").unwrap_or(host);
        let is_name = (1..=253).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let address = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if is_name
            || host == "*"
            || address.is_some_and(|address| address.parse::<std::net::Ipv6Addr>().is_ok())
        {
            Ok(Self { host: host.into(), port })
        } else {
            Err(format!(
                "'{text}' is not a host, such as \"example.org\", \"*.example.org\" or \"example.org:8080\""
            ))
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl From<Destination> for String {
    fn from(destination: Destination) -> Self {
        destination.to_string()
    }
}

/// Written as "512M" or "4G", in powers of 1,024 as systemd and Docker have it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "String")]
pub struct Memory {
    pub mebibytes: u64,
}

impl TryFrom<serde_json::Value> for Memory {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let text = value.as_str().unwrap_or_default().to_uppercase();
        let text = text.trim_end_matches(['I', 'B', ' ']);
        let amount = [('M', 1.0), ('G', 1024.0)]
            .into_iter()
            .find_map(|(unit, size)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * size));
        let amount = amount.filter(|amount| (16.0..1e9).contains(amount));
        amount.map(|amount| Self { mebibytes: amount as u64 }).ok_or_else(|| {
            format!("{value} is not an amount of memory of 16M or more, such as \"512M\" or \"4G\"")
        })
    }
}

impl From<Memory> for String {
    fn from(memory: Memory) -> Self {
        format!("{}M", memory.mebibytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_covers_only_its_own_host_and_ports() {
        let covers = |listed: &str, host, port| {
            Destination::try_from(listed.to_owned())
                .unwrap()
                .covers(&Destination::exactly(host, port).unwrap())
        };
        assert!(covers("Example.org", "example.org.", 443) && covers("example.org", "example.org", 80));
        assert!(covers("*.example.org", "a.b.example.org", 443) && covers("[::1]:81", "[::1]", 81));
        assert!(!covers("example.org", "example.org", 22) && !covers("example.org:81", "example.org", 80));
        assert!(
            !covers("example.org", "a.example.org", 443) && !covers("*.example.org", "badexample.org", 443)
        );
        assert!(Destination::exactly("*", 443).is_err());
        assert!(Destination::try_from("https://example.org/".to_owned()).is_err());
    }

    #[test]
    fn memory_needs_a_unit() {
        let read = |value: serde_json::Value| Memory::try_from(value).ok().map(|memory| memory.mebibytes);
        for (text, mebibytes) in [("512M", 512), ("1.5g", 1536), ("2 GiB", 2048), ("300MB", 300)] {
            assert_eq!(read(text.into()), Some(mebibytes));
        }
        for value in [512.into(), "512".into(), "4K".into(), "-1G".into(), "NaNG".into()] {
            assert_eq!(read(value), None);
        }
    }
}
