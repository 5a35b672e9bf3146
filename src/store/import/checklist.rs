//! The items of a Markdown list. The parser finds the code, the comments and the headings. The items
//! are read line by line, because people also write `•`, `-[ ]` and boxes with no bullet.

use anyhow::{Result, ensure};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

use super::plan::{ItemState, Plan, id_at};
use crate::store::task::TaskStatus;
use crate::text;

pub struct Checklist {
    /// A nested box is a task that its parent waits for. Other nested text is description.
    pub plan: Plan,
    /// One for each task.
    pub items: Vec<ListItem>,
    /// The lines that are in no item, and no code.
    pub prose: Vec<String>,
    pub code_blocks: Vec<String>,
}

pub struct ListItem {
    pub parent: Option<usize>,
    /// The last one above it.
    pub heading: String,
    /// Kiro's `[ ]*`.
    pub is_optional: bool,
}

impl ListItem {
    /// With where to find the specification that the task comes from.
    pub fn describe(&self, description: &str, file: &str) -> String {
        let under =
            if self.heading.is_empty() { String::new() } else { format!(", under \"{}\"", self.heading) };
        format!("{description}\n\nIt is from {file}{under}. Its specification is beside that.")
            .trim_start()
            .to_owned()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum LineKind {
    Text,
    Heading,
    Code,
    Hidden,
}

/// A bullet or a box, and what follows it.
struct Bullet<'a> {
    state: Option<ItemState>,
    is_optional: bool,
    text: &'a str,
}

fn line_kinds(text: &str) -> (Vec<LineKind>, Vec<String>) {
    let starts: Vec<usize> = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
    let (mut kinds, mut code_blocks) = (vec![LineKind::Text; starts.len()], Vec::new());
    for (event, mut range) in
        Parser::new_ext(text, Options::ENABLE_YAML_STYLE_METADATA_BLOCKS).into_offset_iter()
    {
        let source = text[range.clone()].trim_start();
        let kind = match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => LineKind::Code,
            Event::Start(Tag::CodeBlock(_)) if source.starts_with("```") => LineKind::Code,
            Event::Start(Tag::Heading { .. }) if source.starts_with('#') => LineKind::Heading,
            // Further down, or with a box in it, that is a list between two rules.
            Event::Start(Tag::MetadataBlock(_))
                if range.start == 0
                    && !source.trim_start_matches(['-', '\n']).starts_with([' ', '*', '[']) =>
            {
                LineKind::Hidden
            }
            Event::InlineHtml(_) | Event::Start(Tag::HtmlBlock) if source.starts_with("<!--") => {
                range.end = text[range.start..].find("-->").map_or(text.len(), |end| range.start + end + 3);
                LineKind::Hidden
            }
            _ => continue,
        };
        code_blocks.extend((kind == LineKind::Code).then(|| source.to_owned()));
        let mut first = starts.partition_point(|start| *start <= range.start) - 1;
        // A comment or a fence after an item's text leaves that line as it is.
        first += usize::from(!text[starts[first]..range.start].trim_matches([' ', '\t', '>']).is_empty());
        let end = starts.partition_point(|start| *start < range.end);
        kinds.get_mut(first..end).unwrap_or_default().fill(kind);
    }
    (kinds, code_blocks)
}

pub fn read(text: &str) -> Result<Checklist> {
    let (kinds, code_blocks) = line_kinds(text);
    let bullet_of = |line, kind| match kind {
        LineKind::Text => bullet(str::trim(line).trim_start_matches(['>', ' '])),
        LineKind::Heading => {
            bullet(line.trim().trim_start_matches(['#', ' '])).filter(|bullet| bullet.state.is_some())
        }
        LineKind::Code | LineKind::Hidden => None,
    };
    let lines = || text.lines().zip(kinds.iter().copied());
    let has_boxes =
        lines().any(|(line, kind)| bullet_of(line, kind).is_some_and(|bullet| bullet.state.is_some()));
    let mut list =
        Checklist { plan: Plan::new("a Markdown list"), items: Vec::new(), prose: Vec::new(), code_blocks };
    // The indent and the index of each task that the present line may be nested in.
    let mut open: Vec<(usize, usize)> = Vec::new();
    let (mut heading, mut passed_over, mut guessed) = (String::new(), Vec::new(), Vec::new());
    for ((line, kind), number) in
        lines().zip(1..).filter(|((line, kind), _)| *kind != LineKind::Hidden && !line.trim().is_empty())
    {
        let content = line.trim();
        let indent = line[..line.len() - line.trim_start().len()].replace('\t', "    ").chars().count();
        // What stands below a heading with a box is nested in it.
        let indent = if kind == LineKind::Heading && indent == 0 {
            content.len() - content.trim_start_matches('#').len()
        } else {
            indent + 10
        };
        open.retain(|(parent_indent, _)| *parent_indent < indent);
        let parent = open.last().map(|(_, index)| *index);
        match (bullet_of(line, kind), parent) {
            (Some(Bullet { state, is_optional, text }), _)
                if state.is_some() || (!has_boxes && parent.is_none()) =>
            {
                ensure!(!text.is_empty(), "{number}: this item has no text");
                let is_open = state.is_none_or(|state| [ItemState::Open, ItemState::Begun].contains(&state));
                let in_words = state_in_words(text, state.is_none().then_some(&heading)).filter(|_| is_open);
                guessed.extend(in_words.map(|_| number));
                let subject = if is_optional { format!("{text} (optional)") } else { text.to_owned() };
                let index =
                    list.plan.add(subject, String::new(), in_words.or(state).unwrap_or(ItemState::Open));
                if let Some(parent) =
                    parent.filter(|_| !is_optional && list.plan.tasks[index].status != TaskStatus::Cancelled)
                {
                    list.plan.tasks[parent].blocked_by.push(id_at(index));
                }
                list.items.push(ListItem { parent, heading: heading.clone(), is_optional });
                open.push((indent, index));
            }
            (_, Some(parent)) => {
                let description = &mut list.plan.tasks[parent].description;
                description.extend([if description.is_empty() { "" } else { "\n" }, content]);
            }
            (None, None) if kind == LineKind::Heading => {
                heading = text::one_line(content.trim_matches(['#', ' ']), 200)
            }
            (bullet, None) => {
                passed_over.extend(bullet.map(|_| number));
                list.prose.extend((kind == LineKind::Text).then(|| content.to_owned()));
            }
        }
    }
    let on_lines = |numbers: &[usize]| {
        format!(
            "{}{}",
            text::join(numbers.iter().take(10), ", "),
            if numbers.len() > 10 { ", …" } else { "" }
        )
    };
    if !passed_over.is_empty() {
        list.plan.remarks.push(format!(
            "bullets with no box are no tasks ({}: {})",
            text::count(passed_over.len(), "line"),
            on_lines(&passed_over)
        ));
    }
    if !guessed.is_empty() {
        list.plan.remarks.push(format!(
            "items whose words or heading say that they are over come in so ({}: {})",
            text::count(guessed.len(), "line"),
            on_lines(&guessed)
        ));
    }
    Ok(list)
}

fn bullet(line: &str) -> Option<Bullet<'_>> {
    let after_number = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let numbered = after_number.strip_prefix(['.', ')']).filter(|_| after_number.len() < line.len());
    let is_rule = line.len() >= 3 && line.chars().all(|c| matches!(c, '-' | '*' | ' '));
    let rest = line.strip_prefix(['-', '*', '+', '•', '–']).or(numbered);
    let rest = rest.filter(|rest| rest.starts_with(|c: char| c.is_whitespace() || c == '[') && !is_rule);
    let text = rest.unwrap_or(line).trim_start();
    let boxed = text
        .strip_prefix('[')
        .and_then(|text| text.split_once(']'))
        .filter(|(_, after)| !after.starts_with(['(', ':']));
    let state = boxed.and_then(|(mark, _)| match mark.trim().trim_end_matches('\u{fe0f}') {
        "" => Some(ItemState::Open),
        "x" | "X" | "✓" | "✔" | "✅" | "√" | "☑" => Some(ItemState::Done),
        "-" | "~" | "/" | ">" | "!" | "?" | "🔄" | "🚧" | "⏳" if rest.is_some() => {
            Some(ItemState::Begun)
        }
        _ => None,
    });
    match (state, boxed) {
        (Some(_), Some((_, after))) => {
            let optional = after.strip_prefix("* ").or_else(|| after.strip_prefix("\\* "));
            Some(Bullet { state, is_optional: optional.is_some(), text: optional.unwrap_or(after).trim() })
        }
        _ => rest.map(|_| Bullet { state: None, is_optional: false, text }),
    }
}

/// For an item whose box is not ticked. One with no box may also stand under a heading such as "Done".
fn state_in_words(text: &str, heading: Option<&String>) -> Option<ItemState> {
    let is_over = |state: &ItemState| [ItemState::Done, ItemState::Dropped].contains(state);
    let bare = |text: &str| text.trim_matches(|c: char| !c.is_alphabetic()).to_owned();
    let named = |words: &str| ItemState::named(&bare(words)).filter(is_over);
    let bracketed = text
        .trim_end_matches(['*', '.', ' '])
        .strip_suffix([')', ']'])
        .and_then(|text| text.rsplit_once(['(', '[']));
    let leading = text.strip_prefix('[').and_then(|text| text.split_once(']'));
    let after_tick = text.rsplit_once('✅').map(|(_, after)| after);
    let is_ticked =
        after_tick.is_some_and(|after| bare(after).is_empty() || named(after) == Some(ItemState::Done));
    let is_struck =
        text.ends_with("~~") && text.split_whitespace().take(3).any(|word| word.starts_with("~~"));
    if is_ticked || (heading.is_some() && text.starts_with(['✅', '✓', '✔'])) {
        return Some(ItemState::Done);
    }
    let shouted = text
        .rsplit_once([':', '-', '–', '—'])
        .map(|(_, last)| last)
        .filter(|last| !last.contains(char::is_lowercase));
    let words = [
        bracketed.map(|(_, inside)| inside),
        leading.map(|(inside, _)| inside),
        shouted,
        heading.map(String::as_str),
    ];
    let said = words
        .into_iter()
        .flatten()
        .filter(|words| !bare(words).eq_ignore_ascii_case("blocked"))
        .find_map(named);
    said.or(is_struck.then_some(ItemState::Dropped))
}
