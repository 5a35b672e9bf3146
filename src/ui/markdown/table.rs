//! A Markdown table, drawn by `comfy-table`.

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use pulldown_cmark::{Alignment, Event, Options, Parser, Tag, TagEnd};
use ratatui::text::Line;

use super::inline;
use crate::text;
use crate::ui::style::{BOLD, DIM, PLAIN, span};

/// Narrower ones would break most words.
const MIN_COLUMN_WIDTH: usize = 8;

pub fn begins(source: &str) -> bool {
    matches!(Parser::new_ext(source, Options::ENABLE_TABLES).next(), Some(Event::Start(Tag::Table(_))))
}

/// `None` unless all of it can be drawn.
pub fn draw(source: &str, columns: usize) -> Option<Vec<Line<'static>>> {
    let (mut alignments, mut rows, mut row, mut read_to) = (Vec::new(), Vec::new(), Vec::new(), 0);
    let is_only_rules = |rest: &str| rest.chars().all(|c| c == '|' || c.is_whitespace());
    for (event, range) in Parser::new_ext(source, Options::ENABLE_TABLES).into_offset_iter() {
        match event {
            Event::Start(Tag::Table(given)) => alignments = given,
            Event::Start(Tag::TableCell) => {
                let cell = inline::line(&source.get(range.clone())?.replace("\\|", "|")).to_string();
                row.push(text::one_line(&cell, usize::MAX).replace("<br>", "\n"));
                read_to = range.end;
            }
            Event::End(TagEnd::TableHead | TagEnd::TableRow) => {
                // Markdown drops the cells that a row has too many.
                source.get(read_to.min(range.end)..range.end).filter(|rest| is_only_rules(rest))?;
                rows.push(std::mem::take(&mut row));
            }
            _ => {}
        }
    }
    if rows.len() + 1 != source.lines().count() || alignments.len() * MIN_COLUMN_WIDTH > columns {
        return None;
    }
    let (mut table, mut rows) = (Table::new(), rows.into_iter());
    table.load_style(presets::UTF8_FULL_CONDENSED).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_width(columns.min(1000) as u16).set_header(rows.next()?).add_rows(rows);
    for (column, alignment) in table.column_iter_mut().zip(alignments) {
        column.set_cell_alignment(match alignment {
            Alignment::Right => CellAlignment::Right,
            Alignment::Center => CellAlignment::Center,
            Alignment::Left | Alignment::None => CellAlignment::Left,
        });
    }
    let mut words = BOLD;
    let styled = |row: String| {
        if row.starts_with('╞') {
            words = PLAIN;
        }
        let is_rule = |c: &char| ('\u{2500}'..='\u{257f}').contains(c);
        let letters: Vec<char> = row.replace('┆', "│").chars().collect();
        let runs = letters.chunk_by(|a, b| is_rule(a) == is_rule(b));
        runs.map(|run| span(String::from_iter(run), if run.iter().all(is_rule) { DIM } else { words }))
            .collect()
    };
    Some(table.lines().map(styled).collect())
}
