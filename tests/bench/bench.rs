//! The figures of `docs/performance.md`. `scripts/bench` runs it; arguments pick sections by name.

#[path = "../support/mod.rs"]
mod support;

mod floor;
mod footprint;
mod growth;
mod landing;
mod latency;
mod peers;
mod rig;
mod sandbox;
mod snapshots;

use std::path::Path;

use rig::Figure;

type Section = fn(&Path) -> Vec<Figure>;

/// Each runs in memory, where a sync costs nothing, and if it says so on disk as well.
const SECTIONS: [(&str, Section, bool); 14] = [
    ("sync", latency::sync, true),
    ("wake", latency::wake, true),
    ("tasks", latency::tasks, true),
    ("starts", latency::starts, true),
    ("commands", latency::commands, true),
    ("journal", latency::long_journal, true),
    ("growth", growth::history, true),
    ("sandbox", sandbox::per_command, false),
    ("snapshots", snapshots::small_change, true),
    ("landing", landing::slots, false),
    ("memory", footprint::memory, false),
    ("idle", footprint::idle, false),
    ("large", footprint::large_team, true),
    ("peers", peers::first_requests, false),
];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [verb, inbox, request, port] = &arguments[..]
        && verb == "--floor"
    {
        return floor::serve(inbox, request, port);
    }
    println!("| Figure | Without sync | On disk | Baseline | Target |\n|---|---|---|---|---|");
    // Only on its own is `peers` given its programs, and no network.
    let is_wanted = |name| match name {
        "peers" => arguments == ["peers"],
        _ => arguments.is_empty() || arguments.iter().any(|wanted| wanted == name),
    };
    for (_, section, on_disk) in SECTIONS.iter().filter(|(name, ..)| is_wanted(*name)) {
        let figures = section(Path::new("/dev/shm"));
        let synced = if *on_disk { section(&std::env::temp_dir()) } else { Vec::new() };
        for (index, Figure { name, value, baseline, target }) in figures.iter().enumerate() {
            println!(
                "| {name} | {value} | {} | {baseline} | {target} |",
                synced.get(index).map_or("", |figure| &figure.value)
            );
        }
    }
}
