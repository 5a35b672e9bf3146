//! What a user message or a tool result holds: text and images.

use std::borrow::Cow;

use serde::Serialize;

#[derive(Clone)]
pub struct Content(Vec<ContentPart>);

#[derive(Clone)]
pub enum ContentPart {
    Text(String),
    Image(Image),
}

#[derive(Clone)]
pub struct Image {
    pub(super) media_type: String,
    pub(super) base64: String,
    /// Providers bill it by its area, so the length of its data says little.
    tokens: u64,
}

/// Content as every wire takes it: a bare string, or a list of the wire's own parts.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum EncodedContent<'a, P> {
    Text(Cow<'a, str>),
    Parts(Vec<P>),
}

impl<'a, P> EncodedContent<'a, P> {
    /// Turns text into a part, unless it is blank, which no part may be.
    pub fn as_parts(&mut self, text_part: impl Fn(Cow<'a, str>) -> P) -> &mut [P] {
        if let Self::Text(text) = self
            && !text.trim().is_empty()
        {
            *self = Self::Parts(vec![text_part(std::mem::take(text))]);
        }
        match self {
            Self::Parts(parts) => parts,
            Self::Text(_) => &mut [],
        }
    }
}

impl Content {
    /// Its text, one part a line, without its images.
    pub fn text(&self) -> Cow<'_, str> {
        if let [ContentPart::Text(text)] = &self.0[..] {
            return text.into();
        }
        let texts = self.0.iter().filter_map(|part| match part {
            ContentPart::Text(text) => Some(text),
            ContentPart::Image(_) => None,
        });
        crate::text::join(texts, "\n").into()
    }

    pub(super) fn images(&self) -> impl Iterator<Item = &Image> {
        self.0.iter().filter_map(|part| match part {
            ContentPart::Text(_) => None,
            ContentPart::Image(image) => Some(image),
        })
    }

    pub(super) fn weight_bytes(&self) -> usize {
        self.text().len() + self.images().map(|image| 4 * image.tokens as usize).sum::<usize>()
    }

    pub(super) fn remove_images(&mut self) {
        for part in self.0.iter_mut().filter(|part| matches!(part, ContentPart::Image(_))) {
            *part = ContentPart::Text("[The image is left out.]".into());
        }
    }

    /// Text alone stays a bare string, which is all that some compatible servers take.
    pub(super) fn encode<'a, P>(
        &'a self,
        text_part: impl Fn(&'a str) -> P,
        image_part: impl Fn(&'a Image) -> P,
    ) -> EncodedContent<'a, P> {
        if self.images().next().is_none() {
            return EncodedContent::Text(self.text());
        }
        let parts = self.0.iter().filter_map(|part| match part {
            // The Messages API refuses a blank text block.
            ContentPart::Text(text) if text.trim().is_empty() => None,
            ContentPart::Text(text) => Some(text_part(text)),
            ContentPart::Image(image) => Some(image_part(image)),
        });
        EncodedContent::Parts(parts.collect())
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self(vec![ContentPart::Text(text)])
    }
}

impl From<Vec<ContentPart>> for Content {
    fn from(parts: Vec<ContentPart>) -> Self {
        Self(parts)
    }
}

impl Image {
    /// `format` is "png" or the like.
    pub fn new(format: &str, bytes: &[u8], tokens: u64) -> Self {
        Self {
            media_type: format!("image/{format}"),
            base64: base64::Engine::encode(&base64::engine::general_purpose::STANDARD, bytes),
            tokens,
        }
    }

    pub(super) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}
