//! Placeholders, combined logs, hints about a missing shell, reruns with a new command, and usage by label.

use serde_json::{Value, json};
use tolvo_tests::merged;

use crate::{logged_in_cli, shell, site};

#[tokio::test]
async fn placeholders_reach_each_task_and_all_logs_print_with_a_prefix() {
    let site = site();
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");
    let command = ["--matrix", "LR=0.1,$(x) y", "--", "printf", "%s\\n%s", "--lr={LR}", "{TOLVO_TASK_INDEX}"];
    tolvo.run(&[&["submit", "--substitute"], &command[..]].concat()).await.expect(0);

    let expected = ["[task 0] --lr=0.1", "[task 0] 0", "[task 1] --lr=$(x) y", "[task 1] 1"];
    let followed = tolvo.run(&["logs", "last", "-f", "--all-tasks"]).await.expect(0);
    let mut lines: Vec<_> = followed.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, expected);
    assert_eq!(
        tolvo.run(&["logs", "last", "--all-tasks"]).await.expect(0).lines().collect::<Vec<_>>(),
        expected
    );

    let literal = tolvo.run(&[&["submit"], &command[..]].concat()).await;
    assert!(literal.stderr.contains("--substitute"), "{literal:?}");
    assert_eq!(
        tolvo.run(&["logs", "last", "-f", "--all-nodes"]).await.expect(0),
        "[node 0] --lr={LR}\n[node 0] {TOLVO_TASK_INDEX}\n"
    );
}

#[tokio::test]
async fn a_command_that_needs_a_shell_gets_a_hint_and_why_quotes_its_log() {
    let site = site();
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");
    let variable = tolvo.run(&["submit", "--matrix", "LR=1", "--", "echo", "$LR"]).await;
    assert!(variable.stderr.contains("no shell expands $LR"), "{variable:?}");

    let quoted = tolvo.run(&["run", "--", "echo a | wc"]).await;
    assert!(quoted.code == Some(127) && quoted.stderr.contains("sh -c"), "{quoted:?}");
    let advice = tolvo.run(&["why", "last"]).await.expect(0);
    assert!(
        advice.contains("sh -c") && advice.contains("  | tolvo: echo a | wc: command not found"),
        "{advice}"
    );
}

#[tokio::test]
async fn a_rerun_takes_a_new_command_names_its_old_upload_and_is_refused_after_a_failed_dependency() {
    let site = site();
    let _gateway = site.start().await;
    let (api, tolvo) = (site.api("ada"), logged_in_cli(&site, "ada"));
    let failed =
        api.submit(&merged(&shell("false"), &json!({"bundle": api.upload(&[("a", "old")]).await}))).await;
    let step = api.submit(&merged(&shell("true"), &json!({"after": [failed]}))).await;
    api.wait_for_failure(&step, "dependency").await;

    let copy = tolvo.run(&["rerun", &failed, "--follow", "--", "sh", "-c", "cat a; exit 6"]).await;
    assert_eq!(copy.expect(6), "old");
    assert!(copy.stderr.contains("reuses the upload"), "{copy:?}");

    let refused = tolvo.run(&["rerun", &step]).await;
    assert!(
        refused.code == Some(1) && refused.stderr.contains(&failed) && refused.stderr.contains("--no-after"),
        "{refused:?}"
    );
    tolvo.run(&["rerun", &step, "--no-after", "-f"]).await.expect(0);
}

#[tokio::test]
async fn usage_is_grouped_by_all_labels_or_by_one() {
    let site = site();
    let _gateway = site.start().await;
    let (api, tolvo) = (site.api("ada"), logged_in_cli(&site, "ada"));
    for labels in [json!({"team": "a", "seed": "1"}), json!({"team": "a", "seed": "2"}), json!({})] {
        api.run(&merged(&shell("true"), &json!({"labels": labels}))).await;
    }
    let labels_by = async |key| {
        let usage: Value =
            serde_json::from_str(&tolvo.run(&["usage", "--json", "--by", key]).await.expect(0)).unwrap();
        usage["items"].as_array().unwrap().iter().map(|row| row["labels"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(labels_by("label:team").await, [json!({}), json!({"team": "a"})]);
    assert_eq!(labels_by("label").await.len(), 3);
    assert!(
        tolvo.run(&["usage", "--csv", "--by", "label"]).await.expect(0).ends_with(",\"seed=2,team=a\"\n")
    );
}
