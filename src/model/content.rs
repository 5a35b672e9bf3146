//! What a user message or a tool result holds: text and images.

use std::borrow::Cow;

use serde::Serialize;

/// What an image counts as where sizes are estimated, at four bytes a token. Providers scale an
/// image down and bill it by its area, so the length of its data says little.
const IMAGE_WEIGHT_BYTES: usize = 20_000;

#[derive(Clone)]
pub struct Content(Vec<ContentPart>);

#[derive(Clone)]
pub enum ContentPart {
    Text(String),
    #[cfg_attr(not(test), expect(dead_code, reason = "no tool produces images yet"))]
    Image(Image),
}

#[derive(Clone)]
pub struct Image {
    pub media_type: MediaType,
    pub base64: String,
}

/// The formats that every wire takes.
#[derive(Clone, Copy)]
#[cfg_attr(not(test), expect(dead_code, reason = "no tool produces images yet"))]
pub enum MediaType {
    Png,
    Jpeg,
    Gif,
    Webp,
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
        self.text().len() + self.images().count() * IMAGE_WEIGHT_BYTES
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
    pub(super) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type.as_str(), self.base64)
    }
}

impl MediaType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Png => "image/png",
            Self::Jpeg => "image/jpeg",
            Self::Gif => "image/gif",
            Self::Webp => "image/webp",
        }
    }
}
