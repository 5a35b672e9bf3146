//! Which images the member's model can be shown.

use anyhow::Result;

use super::Member;
use crate::store::images::StoredImage;
use crate::store::journal::Effect;

impl Member {
    /// Keeps an image for the conversation. Returns what to say of it, and the effect that shows it.
    pub fn show_image(&self, bytes: &[u8]) -> Result<(String, Option<Effect>)> {
        let image = StoredImage::describe(bytes)?;
        let (note, effect) = self.offer_image(image)?;
        if effect.is_some() {
            image.write(&self.team, self.name(), bytes)?;
        }
        Ok((note, effect))
    }

    /// For one that is stored already.
    pub(super) fn offer_image(&self, image: StoredImage) -> Result<(String, Option<Effect>)> {
        let Some(limit) = self.max_image_bytes.get() else {
            return Ok((format!("[This is {image}, which is not shown: your model takes no images.]"), None));
        };
        image.check_size(limit)?;
        Ok((format!("[Here is {image}.]"), Some(Effect::Show(image))))
    }
}
