//! The files that people keep for other agents are used as their own tool would, or the user is told.

mod agents;
mod instructions;
mod mcp;
mod plans;
mod skills;

use crate::prelude::*;

impl Project {
    fn with_files(self, files: &[(&str, &str)]) -> Self {
        files.iter().for_each(|(path, content)| self.write(path, content));
        self
    }

    /// Returns stdout and stderr.
    #[track_caller]
    fn ok_in(&self, folder: &str, arguments: &str) -> String {
        let output = finish(self.command(arguments).current_dir(self.root.join(folder)).spawn().unwrap());
        assert_eq!(output.code, 0, "{}", output.stderr);
        output.stdout + &output.stderr
    }
}

#[track_caller]
fn has_in_order(mut text: &str, needles: &[&str]) {
    for needle in needles {
        has(text, needle);
        text = text.split_once(needle).unwrap().1;
    }
}

#[test]
fn what_is_left_out_is_said_once_and_doctor_lists_everything() {
    let settings = json!({"hooks": {"Stop": [{"command": "true"}]}, "permissions": {"deny": ["Bash(rm:*)"]}});
    let project = Project::new(worker).with_files(&[
        (".claude/settings.json", &settings.to_string()),
        (".cursorrules", "tabs"),
        (".cursor/rules/a.mdc", "imported"),
        (".cursor/rules/b.mdc", "forgotten"),
        ("AGENTS.md", "rules @.cursor/rules/a.mdc"),
        ("web/.mcp.json", "{}"),
        ("web/AGENTS.md", "web rules"),
        (".claude/commands/ship.md", "Ship it"),
        (".claude/agents/qa.md", "---\nname: qa\n---\nTest."),
        (".agents/skills/pdf/SKILL.md", "---\ndescription: PDFs\n---\nUse qpdf."),
    ]);
    let left_out =
        ["its hooks do not run", "`deny` included", ".cursorrules: it is not read", "b.mdc: it is not"];
    let (first, second, doctor) = (project.run("run a"), project.run("run b"), project.run("doctor"));
    for omission in left_out {
        assert_eq!(first.stderr.matches(omission).count(), 1, "{}", first.stderr);
        lacks(&second.stderr, omission);
        has(&doctor.stdout, omission);
    }
    has(&doctor.stdout, "web/.mcp.json: only the one");
    for loaded in ["web/AGENTS.md, with its folder", "/ship (", "qa (.claude/agents/qa.md)", "pdf (.agents"] {
        has(&doctor.stdout, loaded);
    }
}
