//! Agent files.

use crate::prelude::*;

/// Starts a member in the role of a file with these keys.
fn member_with(keys: &str) -> (std::sync::Arc<Request>, String) {
    let project = Project::new(worker);
    project.write(
        "../home/.claude/agents/qa.md",
        format!("\n---\nname: qa\n{keys}\n---\n\nBe strict.\n---\nAlways.\n"),
    );
    project.ok("spawn alice --role qa --prompt go");
    project.settle();
    (project.server.last("alice"), project.run("doctor").stdout)
}

#[test]
fn tools_are_read_as_they_are_meant() {
    let all = ["bash", "read_file", "write_file", "grep"];
    for (keys, offered, said) in [
        ("tools: *", &all[..], ""),
        ("tools: '*'\ncolor: red", &all, ""),
        ("tools: ''", &[], ""),
        ("disallowedTools: '*'", &[], ""),
        ("tools: Read Grep Bash(*)", &["bash", "read_file", "grep"], ""),
        ("tools:\n  - Read\n  - WebFetch", &["read_file"], "no tool here for WebFetch"),
        ("tools: Read, Bash(git log:*)", &["read_file"], "Bash(git log:*) is withheld"),
        ("disallowedTools: Write(*.md)\nmaxTurns: 3", &["bash", "read_file", "grep"], "`maxTurns`"),
    ] {
        let (request, doctor) = member_with(keys);
        let tools: Vec<&str> = all.into_iter().filter(|tool| request.tools().contains(tool)).collect();
        assert_eq!(tools, offered, "{keys}");
        has(&doctor, said);
    }
}

#[test]
fn the_model_the_effort_and_the_body_are_used() {
    let (request, _) = member_with("description: Use it. Example:\nuser: hi\nmodel: Opus\neffort: 90");
    assert_eq!(request.body["model"], "claude-opus-5-6");
    assert_eq!(request.body["output_config"]["effort"], "high");
    has(request.opening(), "Be strict.\n---\nAlways.");
}

#[test]
fn a_bad_file_is_a_warning_until_its_role_is_asked_for() {
    let project =
        Project::new(worker).with_files(&[(".claude/agents/qa.md", "---\nname: qa\ntools: Read\n")]);
    project.write("../home/.claude/agents/qa.md", "---\nname: qa\n---\nDo anything.");
    project.write(".claude/agents/vague.md", "---\ntools: All tools except Bash\n---\nLook.");
    has(&project.ok_in("", "run go"), "qa.md: its front matter has no closing");
    for role in ["qa", "vague"] {
        has(&project.fails(2, &format!("spawn alice --role {role}")), "until its file is corrected");
    }
}
