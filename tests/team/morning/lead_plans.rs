//! `run --plan`, `/plan` and `require_plan` on the lead.

use super::*;

fn planner(request: &Request) -> Reply {
    let start = || {
        call("task_create", json!({"subject": "echo a > a"}))
            .and("spawn_teammate", json!({"name": "alice"}))
            .then(write("own", "x"))
            .then(bash("touch ran"))
    };
    match request.news() {
        _ if request.member != "lead" => obedient(request),
        news if news.contains("is approved. Go") => start(),
        news if news.contains("is rejected") => call("submit_plan", json!({"plan": "second plan"})),
        news if news.contains("from=\"user\"") => {
            start().and("submit_plan", json!({"plan": "first plan\nin two lines"}))
        }
        _ => say("done"),
    }
}

#[test]
fn nothing_is_changed_or_spawned_until_the_user_approves_the_leads_split() {
    let ways =
        [("", "run --plan go", ""), ("roles.lead.require_plan = true", "run go", ""), ("", "", "/plan go\n")];
    for (workspace, (settings, command, typed)) in
        WORKSPACES.into_iter().flat_map(|workspace| ways.map(|way| (workspace, way)))
    {
        let project = project_with(workspace, settings, planner);
        let answer = |verb: &str| project.ok(&format!("{verb} {}", project.json("approvals")[0]["id"]));
        let asked = project.run_with_input(command, typed.as_bytes());
        assert_eq!(asked.code, 3, "{asked:#?}");
        has(&asked.stderr, "first plan\nin two lines");
        answer("deny");
        has(&project.fails(3, "run"), "second plan");
        assert_eq!(
            [project.json("task list"), project.json("status")["members"].clone()],
            [json!([]), json!([])]
        );
        assert_eq!([project.git("status --short"), project.result_in("own")], ["", ""]);

        answer("approve");
        project.ok("run");
        assert_eq!([project.result_in("a"), project.result_in("own")], ["a\n", "x"]);
        assert_eq!(list(&project.json("history")).len(), 1);
        // The approval was for that goal, and so was the flag.
        assert_eq!(project.run("run again").code, if settings.is_empty() { 0 } else { 3 });
    }
}

#[test]
fn a_lead_that_submits_no_plan_leaves_work() {
    let project = scripted([say("I would do this and that")]);
    has(&project.fails(3, "run --plan go"), "was to submit a plan");
    has(&project.settings("roles.lead.require_plan = true").fails(3, "run go"), "was to submit a plan");
}

#[test]
fn a_new_goal_drops_an_unanswered_plan_without_a_word() {
    let project = Project::new(|request| {
        steps(request.replies(), [call("submit_plan", json!({"plan": "p"})), say("the second answer")])
    });
    project.fails(3, "run --plan first");
    assert_eq!(project.ok("run second"), "the second answer\n");
}
