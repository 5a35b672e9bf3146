//! Images that the user sends with a message.

use std::path::Path;

use anyhow::Result;

use super::profile;
use crate::config::Name;
use crate::model::Facts;
use crate::os::fs;
use crate::store::images::StoredImage;
use crate::store::roster::{Roster, RosterEntry};
use crate::store::terms::SettingsInForce;
use crate::store::{Team, images};

/// Copies it into the reader's folder. Also returns a note for the user, if the reader cannot see it.
pub fn store_image(team: &Team, reader: &Name, path: &Path) -> Result<(StoredImage, Option<String>)> {
    let bytes = fs::take(fs::open_regular(path)?, images::MAX_BYTES)?;
    let image = StoredImage::describe(&bytes)?;
    let mut note = None;
    match model_of(team, reader).map(|facts| facts.max_image_bytes()) {
        Some(Some(limit)) => image.check_size(limit)?,
        Some(None) => note = Some(format!("the model of {reader} takes no images, and is only told of it")),
        None => {}
    }
    Roster::create(team)?;
    image.write(team, reader, &bytes).map(|()| (image, note))
}

/// As the last lead's settings have it.
fn model_of(team: &Team, name: &Name) -> Option<Facts> {
    let SettingsInForce { settings, keys, .. } = SettingsInForce::read(team).ok()??;
    let entry = Roster::read(team)
        .ok()?
        .find(name)
        .cloned()
        .unwrap_or_else(|| RosterEntry::new(Name::lead(), "lead"));
    let profile = profile::of(team, &settings, &entry).ok()?;
    Some(Facts::of(&settings.resolve_model(profile.model.as_deref(), &keys).ok()?, &settings))
}
