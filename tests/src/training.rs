//! A stand-in for a long training. Its result depends on every step, so one that is lost or repeated changes it.

use std::process::Command;

use serde_json::{Value, json};

use crate::{Api, eventually, ok_if};

/// The script takes the number of steps and the seconds for each. It saves its state when it ends or gets TERM.
const SCRIPT: &str = r#"
step=0 state=start
[ ! -f ckpt/state ] || read -r step state <ckpt/state
echo "from step $step"
trap 'stopping=yes' TERM
while [ "$step" -lt "$1" ] && [ -z "$stopping" ]; do
    next=$(echo "$state $step" | sha256sum) && [ ${#next} -gt 64 ] || continue
    state=${next%% *} step=$((step + 1))
    sleep "$2"
done
mkdir -p ckpt && echo "$step $state" >ckpt/state
[ -n "$stopping" ] || echo "result $state"
"#;

/// Returns the spec of a training that needs at least `seconds`, with a third of that as its time limit.
pub fn spec(seconds: u32) -> Value {
    json!({
        "command": ["sh", "-c", SCRIPT, "train", seconds.to_string(), "1"],
        "checkpoint": ["ckpt/"],
        "resources": {"time": format!("{}s", seconds / 3)},
    })
}

/// Waits for the training of [`spec`], and asserts that it took several attempts and has the result of an uninterrupted
/// run. Returns the attempts.
pub async fn assert_finishes(api: &Api, id: &str, seconds: u32) -> Vec<Value> {
    let mut job = api.job(id).await;
    while job["finished_at"].is_null() {
        let revision = job["revision"].clone();
        job = eventually(async || ok_if(api.job(id).await, |job| job["revision"] != revision)).await;
    }
    assert_eq!(job["state"], "succeeded", "{job:#}");
    let attempts = job["attempts"].as_array().unwrap().clone();
    assert!(attempts.len() >= 3, "{job:#}");
    assert!(
        attempts.iter().rev().skip(1).all(|attempt| attempt["failure"]["cause"] == "time_limit"),
        "{job:#}"
    );

    let directory = tempfile::tempdir().unwrap();
    let mut uninterrupted = Command::new("sh");
    uninterrupted.args(["-c", SCRIPT, "train", &seconds.to_string(), "0"]).current_dir(directory.path());
    let uninterrupted = uninterrupted.output().unwrap().stdout;
    let result = String::from_utf8(uninterrupted).unwrap().replace("from step 0\n", "");
    let log = api.full_log_text(id).await;
    assert!(
        result.starts_with("result ") && log.ends_with(&result) && !log.contains("from step 0\n"),
        "{log}"
    );
    attempts
}
