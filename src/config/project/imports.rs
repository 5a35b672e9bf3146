//! `@path` in a file of instructions, and the comments that its reader never sees.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag};

/// Where code is, and where comments are.
fn code_and_comments(text: &str) -> [Vec<Range<usize>>; 2] {
    let (mut code, mut comments) = (Vec::new(), Vec::new());
    for (event, range) in Parser::new(text).into_offset_iter() {
        match event {
            Event::Code(_) | Event::Start(Tag::CodeBlock(_)) => code.push(range),
            Event::InlineHtml(_) | Event::Start(Tag::HtmlBlock)
                if text[range.clone()].trim_start().starts_with("<!--") =>
            {
                comments
                    .extend(text[range.clone()].find("-->").map(|end| range.start..range.start + end + 3));
            }
            _ => {}
        }
    }
    [code, comments]
}

pub(super) fn without_comments(text: &str) -> String {
    let ([_, comments], mut kept, mut start) = (code_and_comments(text), String::new(), 0);
    for comment in comments {
        kept += text.get(start..comment.start).unwrap_or_default();
        start = comment.end;
    }
    kept + &text[start..]
}

/// Each word after an `@` that may be a path.
pub(super) fn find(text: &str) -> Vec<String> {
    let hidden = code_and_comments(text);
    let is_hidden = |at: usize| {
        hidden.iter().any(|ranges| {
            ranges
                .get(ranges.partition_point(|range| range.end <= at))
                .is_some_and(|range| range.contains(&at))
        })
    };
    let starts_word = |at: &usize| {
        text[..*at].chars().next_back().is_none_or(|c| c.is_whitespace() || "*_([>|\"：".contains(c))
    };
    let word = |at: usize| {
        let (mut word, mut rest) = (String::new(), text[at + 1..].chars().take(1000).peekable());
        while let Some(c) = rest.next().filter(|c| !c.is_whitespace() && !"#]|，。、）".contains(*c)) {
            word.push(if c == '\\' { rest.next_if(|next| " _".contains(*next)).unwrap_or(c) } else { c });
        }
        // Japanese and Korean put no space after it.
        let end =
            word.find(".md").map(|at| at + 3).filter(|end| word[*end..].starts_with(|c: char| !c.is_ascii()));
        word[..end.unwrap_or(word.len())]
            .trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '*', '_', '"'])
            .to_owned()
    };
    let starts = text.match_indices('@').map(|(at, _)| at).filter(starts_word).filter(|at| !is_hidden(*at));
    starts
        .map(word)
        .filter(|word| word.starts_with(|c: char| c.is_alphanumeric() || "./~_".contains(c)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imports_are_words_outside_code_and_comments() {
        let text = "@a.md\nSee @docs/my_long_name.md, **@b.md** and (@c\\ d.md#top).\n\nme@x.org `@no.md`\n\n```\n@no.md\n```\n<!--\n@no.md\n-->\n- @~/e.mdを参照\n";
        assert_eq!(find(text), ["a.md", "docs/my_long_name.md", "b.md", "c d.md", "~/e.md"]);
        assert_eq!(without_comments("a\n\n<!-- x\n\ny --> b\n\n`<!-- c -->`"), "a\n\n b\n\n`<!-- c -->`");
    }
}
