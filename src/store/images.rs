//! The images that a member was shown. They lie beside its journal, which names them by their hash.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Team;
use crate::config::Name;
use crate::os::fs::{self, Durability, MIB};
use crate::text::Digest;

/// The most that any provider takes.
pub const MAX_BYTES: usize = 15 * MIB;
/// Claude's, which is the lowest.
const MAX_PIXELS_A_SIDE: u32 = 8000;
/// Providers scale a large image down, and bill no more than about this for it.
const MAX_TOKENS: u64 = 4800;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredImage {
    pub hash: Digest,
    pub format: ImageFormat,
    pub width: u32,
    pub height: u32,
    pub bytes: usize,
}

/// The formats that every wire takes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImageFormat {
    Png,
    Jpeg,
    Gif,
    Webp,
}

impl ImageFormat {
    /// From the first bytes of a file.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x89, b'P', b'N', b'G', ..] => Some(Self::Png),
            [0xff, 0xd8, 0xff, ..] => Some(Self::Jpeg),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some(Self::Gif),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(Self::Webp),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Png => "png",
            Self::Jpeg => "jpeg",
            Self::Gif => "gif",
            Self::Webp => "webp",
        }
    }
}

impl StoredImage {
    pub fn describe(bytes: &[u8]) -> Result<Self> {
        let format = ImageFormat::of(bytes).context("it is not a PNG, JPEG, GIF or WebP image")?;
        ensure!(
            bytes.len() <= MAX_BYTES,
            "the image is larger than the limit of {} MiB. Make a smaller copy",
            MAX_BYTES / MIB
        );
        let size = imagesize::blob_size(bytes).ok().filter(|size| size.width > 0 && size.height > 0);
        let size = size.context("the image is damaged")?;
        let pixels = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        Ok(Self {
            hash: Digest::of(bytes),
            format,
            width: pixels(size.width),
            height: pixels(size.height),
            bytes: bytes.len(),
        })
    }

    pub fn check_size(&self, max_bytes: usize) -> Result<()> {
        ensure!(
            self.bytes <= max_bytes && self.width.max(self.height) <= MAX_PIXELS_A_SIDE,
            "it is {self} with {} bytes, and the provider's limit is {max_bytes} bytes and {MAX_PIXELS_A_SIDE} pixels a side. Make a smaller copy",
            self.bytes
        );
        Ok(())
    }

    fn path(&self, team: &Team, member: &Name) -> PathBuf {
        team.member_dir(member).join(format!("images/{}.{}", self.hash, self.format.name()))
    }

    /// It is on disk before anything names it.
    pub fn write(&self, team: &Team, member: &Name, bytes: &[u8]) -> Result<()> {
        let path = self.path(team, member);
        if path.exists() {
            return Ok(());
        }
        fs::create_private_dir(path.parent().unwrap_or(&path))?;
        crate::os::lock::with(&team.member_dir(member).join("images/lock"), || {
            fs::replace(&path, bytes, Durability::Synced)
        })
    }

    pub fn read(&self, team: &Team, member: &Name) -> Option<Vec<u8>> {
        let bytes = fs::read_bytes(&self.path(team, member), MAX_BYTES).ok()??;
        (Digest::of(&bytes) == self.hash).then_some(bytes)
    }

    pub fn tokens(&self) -> u64 {
        (u64::from(self.width) * u64::from(self.height) / 750).clamp(100, MAX_TOKENS)
    }
}

impl std::fmt::Display for StoredImage {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "a {} image of {}×{}", self.format.name().to_uppercase(), self.width, self.height)
    }
}
