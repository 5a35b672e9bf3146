//! Skills, and commands as goals.

use crate::prelude::*;

fn load(name: &str) -> Reply {
    call("load_skill", json!({"name": name}))
}

#[test]
fn only_the_description_is_in_the_prompt_until_the_skill_is_loaded() {
    let project = scripted([load("pdf"), load("mine"), load("deploy"), load("../pdf")]).with_files(&[
        (
            ".claude/skills/pdf/SKILL.md",
            "---\r\nname: pdf\r\ndescription: >\r\n  For PDFs:\r\n  forms\r\n---\r\nword-body",
        ),
        (".claude/skills/pdf/scripts/fill.sh", ""),
        (
            ".agents/skills/deploy/SKILL.md",
            "---\ndescription: word-hidden\ndisable-model-invocation: true\n---\nGo.",
        ),
        ("../home/.agents/skills/mine/SKILL.md", "---\ndescription: Use when: asked # often\n---\nword-mine"),
        ("../home/.claude/skills/pdf/SKILL.md", "---\ndescription: word-shadowed\n---\nOld."),
    ]);
    let results = project.results();
    let request = project.server.last("alice");
    has(request.system(), "- mine: Use when: asked # often\n- pdf: For PDFs: forms");
    lacks(request.system(), "word-");
    has(&results[0], "my project/.claude/skills/pdf, which holds scripts/fill.sh.\n\nword-body");
    has(&results[1], "word-mine");
    for refused in &results[2..] {
        has(refused, "The skills: mine, pdf");
    }
}

#[test]
fn many_skills_keep_to_the_stated_size_and_the_user_is_told() {
    let project = Project::new(worker);
    project.ok("run go");
    let without = project.server.last("lead").system().len();
    project.ok("reset");
    for number in 0..300 {
        let text = format!("---\ndescription: {}\n---\nBody", "解析 ".repeat(200));
        project.write(&format!(".claude/skills/skill-{number}/SKILL.md"), text);
    }
    has(&project.run("run go").stderr, "300 skills: the prompt has 8 KiB");
    assert!((7500..8500).contains(&(project.server.last("lead").system().len() - without)));
}

#[test]
fn a_command_is_a_goal_and_a_path_stays_one() {
    let project = Project::new(worker).with_files(&[
        (
            ".claude/commands/fix.md",
            "---\nargument-hint: [issue] [how]\nallowed-tools: Bash(gh:*)\n---\nFix $1, $2.",
        ),
        (".claude/commands/git/sync.md", "State: !`touch ran`"),
        ("../home/.claude/commands/mine.md", "Mine: $ARGUMENTS"),
        (".claude/skills/pdf/SKILL.md", "---\ndescription: PDFs\n---\nUse qpdf."),
    ]);
    for (goal, sent, said) in [
        ("/fix 12 gently", "Fix 12, gently.", "`allowed-tools`"),
        ("/git:sync", "use its output here: `touch ran`", "left for the lead to run"),
        ("/mine a b", "Mine: a b", ""),
        ("/pdf a.pdf", "Use qpdf.\n\nARGUMENTS: a.pdf", ""),
        ("/fix/it.rs is broken", "\n/fix/it.rs is broken\n<", ""),
        ("/health gives 500", "\n/health gives 500\n<", ""),
    ] {
        has(&project.ok_in("", &format!("run '{goal}'")), said);
        has(&project.server.last("lead").news(), sent);
    }
    assert!(!project.root.join("ran").exists());
}
