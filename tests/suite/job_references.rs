//! Naming jobs in short forms, filtering lists of them, and completing them in a shell.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};
use tolvo_tests::{Api, Program, merged};

use crate::{logged_in_cli, shell, site};

async fn submit_named(api: &Api, name: &str) -> String {
    api.submit(&merged(&shell("exec sleep 600"), &json!({"name": name}))).await
}

async fn ids_of(tolvo: &Program, arguments: &[&str]) -> Vec<String> {
    let page: Value =
        serde_json::from_str(&tolvo.run(&[&["ls", "--json"], arguments].concat()).await.expect(0)).unwrap();
    page["items"].as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_job_is_found_by_any_unique_reference_and_an_ambiguous_one_does_nothing() {
    let site = site();
    let _gateway = site.start().await;
    let (ada, tolvo) = (site.api("ada"), logged_in_cli(&site, "ada"));
    let twins = [submit_named(&ada, "twin").await, submit_named(&ada, "twin").await];
    let id = submit_named(&ada, "only one").await;
    let mels = submit_named(&site.api("mel"), "other").await;

    let table = tolvo.run(&["ls", "--name", "only one"]).await.expect(0);
    let short_id = table.lines().nth(1).unwrap().split(' ').next().unwrap();
    assert_eq!(short_id, &id[10..]);
    for reference in [short_id, &id[..14], &id[9..].to_uppercase(), "only one", "last"] {
        let job: Value =
            serde_json::from_str(&tolvo.run(&["show", "--json", reference]).await.expect(0)).unwrap();
        assert_eq!(job["id"], id, "{reference}");
    }

    for reference in ["twin", &id[..3]] {
        let refused = tolvo.run(&["cancel", "last", reference]).await;
        assert!(
            refused.code == Some(1) && twins.iter().all(|twin| refused.stderr.contains(twin)),
            "{refused:?}"
        );
    }
    assert!(tolvo.run(&["cancel", "nothing"]).await.stderr.contains("no job has the name"));
    tolvo.run(&["cancel", ""]).await.expect(2);
    assert_eq!(ada.job(&id).await["cancel_requested"], false);

    let after = tolvo.run(&["submit", "--after", "last:finished", "--", "true"]).await.expect(0);
    assert_eq!(ada.job(after.trim()).await["spec"]["after"], json!([{"job": id, "when": "finished"}]));

    assert!(tolvo.run(&["cancel", "--name", "twin"]).await.stderr.contains("--yes"));
    assert_eq!(ada.job(&twins[0]).await["cancel_requested"], false);
    tolvo.run_with_input(&["cancel", "--name", "twin"], b"y\n").await.expect(0);
    assert_eq!(
        [&ada.job(&twins[0]).await["cancel_requested"], &ada.job(&id).await["cancel_requested"]],
        [true, false]
    );
    tolvo.run(&["cancel", "--all", "--yes"]).await.expect(0);
    assert_eq!(
        [&ada.job(&id).await["cancel_requested"], &ada.job(&mels).await["cancel_requested"]],
        [true, false]
    );
    logged_in_cli(&site, "opal").run(&["admin", "cancel", "other"]).await.expect(0);
    ada.wait_for_state(&mels, "cancelled").await;
}

#[tokio::test]
async fn lists_are_filtered_by_name_time_and_owner() {
    let site = site();
    let _gateway = site.start().await;
    let (ada, tolvo) = (site.api("ada"), logged_in_cli(&site, "ada"));
    let named = |name| merged(&shell("true"), &json!({"name": name}));
    let old = ada.submit(&named("a")).await;
    let mels = site.api("mel").submit(&named("a")).await;
    let new = ada.submit(&named("b")).await;
    let since = ada.job(&mels).await["created_at"].as_str().unwrap().to_owned();

    for (arguments, expected) in [
        (&["--mine"][..], vec![&new, &old]),
        (&["--user", "me"], vec![&new, &old]),
        (&["--name", "a"], vec![&mels, &old]),
        (&["--since", &since], vec![&new, &mels]),
        (&["--since", &since, "--mine", "--name", "a"], vec![]),
        (&["--since", "1h", "--name", "b"], vec![&new]),
        (&["--since", "1960-01-01", "--name", "b"], vec![&new]),
        (&["--since", "9000-01-01"], vec![]),
    ] {
        assert_eq!(ids_of(&tolvo, arguments).await.iter().collect::<Vec<_>>(), expected, "{arguments:?}");
    }
}

#[tokio::test]
async fn shells_complete_jobs_clusters_pools_and_accelerators() {
    let site = site();
    let _gateway = site.start().await;
    let ada = site.api("ada");
    // No id has the letter `u`, so only these names can begin with it.
    let id = ada.submit(&merged(&shell("true"), &json!({"name": "unpack"}))).await;
    ada.submit(&merged(&shell("true"), &json!({"name": "u$(reboot)"}))).await;
    fs::create_dir(site.directory().join("bin")).unwrap();
    symlink(env!("CARGO_BIN_EXE_tolvo-under-test"), site.directory().join("bin/tolvo")).unwrap();
    let path = format!("{}/bin:{}", site.directory().display(), std::env::var("PATH").unwrap());

    // Each script prints the words that its shell would offer at the end of the line in its argument.
    let bash = r#"source <(tolvo completions bash); read -ra COMP_WORDS <<<"$0"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
                  _clap_complete_tolvo tolvo "${COMP_WORDS[-1]}" 2>/dev/null; printf '%s\n' "${COMPREPLY[@]}""#;
    let zsh = r#"compdef() { :; }; _describe() { print -l -- "${(@P)${@[(r)(other|completions)]}}"; }
                 source <(tolvo completions zsh); words=(${=0}); CURRENT=$#words; _clap_dynamic_completer_tolvo; :"#;
    let fish = "tolvo completions fish | source; complete -C $argv[1]";
    for (name, script) in [("bash", bash), ("zsh", zsh), ("fish", fish)] {
        let shell = Program::new(name, &site).logged_in(&site, "ada").with_env("PATH", &path);
        for (line, expected) in [
            ("tolvo logs u", "unpack"),
            (&format!("tolvo shell {}", &id[..15]), &id),
            ("tolvo run --cluster h", "here"),
            ("tolvo run --pool b", "board"),
            ("tolvo run --accelerator a", "arria10"),
            ("tolvo run --accelerator-m", "--accelerator-memory"),
        ] {
            let offered = shell.run(&["-c", script, line]).await.expect(0);
            assert!(
                offered.starts_with(expected) && offered.trim().lines().count() == 1,
                "{name}, {line}: {offered}"
            );
        }
    }
}
