//! The file tools on files as people have them.

use std::os::unix::fs::MetadataExt;

use crate::prelude::*;
use crate::tools::{edit, read};

#[test]
fn a_write_keeps_all_that_it_did_not_mean_to_change() {
    let cases: [(&[u8], Reply, &[u8]); 6] = [
        (b"\xef\xbb\xbfa\r\nb\r\n", write("f", "a\nc\n"), b"\xef\xbb\xbfa\r\nc\r\n"),
        (b"\xff\xfea\0\r\0\n\0", edit("f", "a", "é\nb"), b"\xff\xfe\xe9\0\r\0\n\0b\0\r\0\n\0"),
        (b"ma\xf1ana 1", edit("f", "1", "2"), b"ma\xf1ana 2"),
        (b"ma\xf1ana 1", edit("f", "1", "adiós"), b"ma\xf1ana 1"),
        (b"ma\xf1ana 1", write("f", "ma\u{fffd}ana 2"), b"ma\xf1ana 1"),
        (b"a long text", write("f", "short"), b"short"),
    ];
    for (before, change, after) in cases {
        let project = scripted([read("f").then(change)]);
        project.write("f", before);
        std::fs::hard_link(project.root.join("f"), project.root.join("twin")).unwrap();
        let results = project.results();
        assert_eq!(std::fs::read(project.root.join("twin")).unwrap(), after, "{results:?}");
        assert_eq!(results[1].contains("not UTF-8"), before == after, "{results:?}");
        assert!(results[0].starts_with(['a', 'm']), "{results:?}");
    }
}

#[test]
fn a_write_keeps_the_owner() {
    let project = scripted([edit("f", "a", "b")]);
    project.write("f", "a");
    let path = project.root.join("f");
    // Only root can give a file away. For others, this shows that the usual owner stays.
    let _ = std::os::unix::fs::chown(&path, Some(1234), Some(5678));
    let owner = || path.metadata().map(|meta| (meta.uid(), meta.gid())).unwrap();
    let before = owner();
    project.results();
    assert_eq!((project.read("f"), owner()), ("b".into(), before));
}

#[test]
fn a_search_takes_options_and_says_what_it_skipped() {
    let ignored = "\n[Skipped as ignored, unless you give it as the path: out";
    let cases = [
        (
            "grep",
            json!({"pattern": "TARIFF", "ignore_case": true, "glob": "*.{py,pyi}", "context": 1}),
            format!("src/a.py-1-one\nsrc/a.py:2:tariff\nsrc/a.py-3-three{ignored}, tools/b.py]"),
        ),
        (
            "grep",
            json!({"pattern": "^tariff$", "path": "src", "files_only": "true"}),
            "src/a.py\nsrc/wide.rc\n[Skipped as binary: src/data]".into(),
        ),
        ("grep", json!({"pattern": "tariff", "path": "tools"}), "tools/b.py:1:tariff".into()),
        (
            "grep",
            json!({"pattern": "tariff", "path": "out", "include": "*.js"}),
            "out/app.js:1:tariff".into(),
        ),
        (
            "grep",
            json!({"pattern": "tariff", "path": "~/notes", "colour": 1}),
            "notes:1:tariff\n[grep has no such arguments, so they were ignored: colour]".into(),
        ),
        ("glob", json!({"pattern": "*.js"}), format!("No matches.{ignored}]")),
        ("glob", json!({"pattern": "out/*.js"}), "out/app.js".into()),
        ("glob", json!({"pattern": "src"}), "src/a.py\nsrc/data\nsrc/wide.rc".into()),
        ("glob", json!({"pattern": "src/*/a.py"}), "No matches.".into()),
        ("read_file", json!({"path": "../home/picture.bmp"}), "binary file; use bash to look at it".into()),
        ("read_file", json!({"file_path": "src/wide.rc", "limit": "1"}), "tariff\n".into()),
    ];
    let project = scripted([cases
        .iter()
        .map(|(tool, arguments, _)| call(tool, arguments.clone()))
        .reduce(Reply::then)
        .unwrap()]);
    project.write(".gitignore", "tools/*\nout/\n");
    project.write("src/a.py", "one\r\ntariff\r\nthree\r\nfour\r\n");
    project.write("src/wide.rc", b"\xff\xfet\0a\0r\0i\0f\0f\0\n\0");
    project.write("../home/picture.bmp", b"BM6\x10\x0e\0\0\0\0\0");
    project.write("src/data", "\0tariff\n");
    ["tools/b.py", "out/app.js", "../home/notes"].iter().for_each(|path| project.write(path, "tariff\n"));
    let results = project.results();
    assert_eq!(results.len(), cases.len());
    for (result, (_, arguments, expected)) in results.iter().zip(&cases) {
        assert!(result.ends_with(expected), "{arguments} gave:\n{result}");
    }
}
