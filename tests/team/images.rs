//! Images from files and from the user, on every wire.

use crate::prelude::*;
use crate::providers::{MODELS, on_each, replaying};
use crate::tools::read;

/// The start of each format, up to a size of 1200 by 900.
const HEADERS: [(&str, &[u8]); 4] = [
    ("png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x04\xb0\0\0\x03\x84\x08\x02\0\0\0"),
    ("jpeg", b"\xff\xd8\xff\xc0\0\x11\x08\x03\x84\x04\xb0\x03\x01\x22\0\x02\x11\x01"),
    ("gif", b"GIF89a\xb0\x04\x84\x03\0\0\0;"),
    ("webp", b"RIFF\x16\0\0\0WEBPVP8X\n\0\0\0\0\0\0\0\xaf\x04\0\x83\x03\0"),
];
pub const PNG: &[u8] = HEADERS[0].1;

#[test]
fn each_format_is_shown_on_each_wire_and_sent_again_after_a_restart() {
    let reads = HEADERS.map(|(format, _)| read(format)).into_iter().reduce(Reply::then).unwrap();
    on_each(&[&MODELS[..], &["mistral:mistral-large-latest"]].concat(), vec![reads], |project| {
        HEADERS.iter().for_each(|(format, bytes)| project.write(format, bytes));
        project.ok("run go");
        let first = project.server.last("lead");
        assert_eq!(
            Vec::from_iter(first.images().iter().map(|image| image.0)),
            ["image/png", "image/jpeg", "image/gif", "image/webp"]
        );
        assert!(first.results().iter().all(|result| result.contains("1200×900")), "{:?}", first.results());
        lacks(&project.read(".team/members/lead/journal.jsonl"), first.images()[0].1);

        project.write("png", "overwritten");
        project.ok("run again");
        assert!(project.server.last("lead").extends(&first));
    });
}

#[test]
fn the_user_sends_one_and_it_outlasts_a_compaction_until_it_is_seen() {
    on_each(&MODELS, Vec::new(), |project| {
        project.write("shot", PNG);
        project.ok("run go");
        has(&project.fails(2, "send lead --image team.toml look"), "not a PNG");
        project.ok("compact lead");
        project.ok("send lead --image shot 'what is wrong here?'");
        project.ok("run");
        let request = project.server.last("lead");
        has(request.opening(), "<summary>");
        assert_eq!(request.images().len(), 1);
    });
}

#[test]
fn what_is_over_the_limit_is_refused_and_a_model_without_images_gets_a_note() {
    let large = [PNG, &[0; 4 << 20]].concat();
    for (model, expected) in [
        (MODELS[0], "provider's limit"),
        (MODELS[1], "Here is"),
        ("deepseek:deepseek-v4-pro", "takes no images"),
    ] {
        let project = replaying(model, vec![read("large")]);
        project.write("large", &large);
        project.ok("run go");
        has(project.server.last("lead").result(), expected);
        assert_eq!(project.run("send lead --image large look").code == 2, model == MODELS[0]);
    }
}

#[test]
fn images_that_the_provider_refuses_are_left_out() {
    on_each(
        &MODELS,
        vec![read("shot"), http_error(400, "invalid_request_error", "Could not process image", "")],
        |project| {
            project.write("shot", PNG);
            has(&project.fails(0, "run go"), "without the images");
            assert_eq!(project.server.last("lead").images(), []);
        },
    );
}

#[test]
fn their_tokens_count_towards_the_window() {
    let project = replaying(MODELS[0], vec![vec![read("shot"); 8].into_iter().reduce(Reply::then).unwrap()]);
    project.write("team.toml", "context_tokens = 16000");
    project.write("shot", PNG);
    project.ok("run go");
    assert!(project.server.requests()[1].is_compaction());
}
