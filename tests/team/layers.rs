//! The source keeps to the layers of `docs/architecture.md`.

use std::path::Path;

const LAYERS: [&[&str]; 11] = [
    &["text", "diff"],
    &["os"],
    &["config"],
    &["model", "workspace", "store"],
    &["team"],
    &["member"],
    &["prompt"],
    &["tools"],
    &["ui", "supervisor", "agent"],
    &["lead"],
    &["cli"],
];

#[test]
fn imports_only_run_down() {
    let height = |folder: &str| LAYERS.iter().position(|layer| layer.contains(&folder));
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut imports = 0;
    for path in
        ignore::Walk::new(&source).flatten().map(ignore::DirEntry::into_path).filter(|path| path.is_file())
    {
        let own = path.strip_prefix(&source).unwrap().iter().next().unwrap().to_str().unwrap();
        let text = std::fs::read_to_string(&path).unwrap();
        for rest in text.split("crate::").skip(1) {
            let names = match rest.strip_prefix('{') {
                Some(list) => list.split('}').next().unwrap(),
                None => rest.split(|c: char| !c.is_alphabetic()).next().unwrap(),
            };
            for other in names.split(", ").filter(|other| *other != own) {
                assert!(height(other).unwrap() < height(own).unwrap(), "{} imports {other}", path.display());
                imports += 1;
            }
        }
    }
    assert!(imports > 100);
}

#[test]
fn no_two_types_share_a_name() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut places = std::collections::HashMap::new();
    for path in
        ignore::Walk::new(&source).flatten().map(ignore::DirEntry::into_path).filter(|path| path.is_file())
    {
        for line in std::fs::read_to_string(&path).unwrap().lines() {
            let line = line.trim_start_matches("pub(super) ").trim_start_matches("pub ");
            let Some(rest) =
                ["struct ", "enum ", "trait ", "type "].iter().find_map(|word| line.strip_prefix(word))
            else {
                continue;
            };
            let name: String = rest.chars().take_while(char::is_ascii_alphanumeric).collect();
            let other = places.insert(name.clone(), path.clone());
            assert_eq!(other, None, "{name} is also in {}", path.display());
        }
    }
    assert!(places.len() > 100);
}
