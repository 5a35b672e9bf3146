//! HTML in which only our own literals are markup. All other text is escaped.

use std::fmt;

use crate::text;

#[derive(Default)]
pub struct Markup(String);

/// Like `format!`, with a literal of ours. Each argument is escaped, unless it is markup already.
macro_rules! markup {
    ($literal:literal $(, $argument:expr)* $(,)?) => {
        // `concat!` keeps `{name}` from capturing a variable, which would not be escaped.
        Markup::trusted(format!(concat!($literal) $(, ($argument).to_markup())*))
    };
}
pub(super) use markup;

pub trait ToMarkup {
    fn to_markup(&self) -> String;
}

impl<T: fmt::Display + ?Sized> ToMarkup for T {
    fn to_markup(&self) -> String {
        let text = text::printable(&self.to_string());
        text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
    }
}

impl Markup {
    pub fn trusted(html: String) -> Self {
        Self(html)
    }

    pub fn to_markup(&self) -> &str {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, more: Self) {
        self.0 += &more.0;
    }
}

impl FromIterator<Markup> for Markup {
    fn from_iter<I: IntoIterator<Item = Markup>>(parts: I) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.push(part);
        }
        all
    }
}
