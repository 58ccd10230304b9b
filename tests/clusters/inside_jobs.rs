//! A user's shell in a job on Slurm and on Kubernetes, under tmux.

use serde_json::json;
use tolvo_api::ExecQuery;
use tolvo_model::exec::ExecRequest;
use tolvo_tests::{InsideJob, Program, eventually, free_port, merged, ok_if, shell};

use crate::{lab_bed::Lab, slurm_bed::admin};

/// A tmux server of the test's own, with one window.
struct Tmux {
    program: Program,
    socket: String,
}

impl Tmux {
    async fn start(lab: &Lab, command: &str) -> Self {
        let program =
            Program::new("tmux", &lab.site).logged_in(&lab.site, "ada").with_env("SHELL", "/bin/sh");
        let tmux = Self {
            program,
            socket: lab.site.directory().join(format!("tmux-{}", free_port())).display().to_string(),
        };
        let line =
            format!("{} {command}; echo left with $?; sleep 60", env!("CARGO_BIN_EXE_tolvo-under-test"));
        tmux.run(&["new-session", "-d", "-x", "100", "-y", "30", &line]).await;
        tmux
    }

    async fn run(&self, arguments: &[&str]) -> String {
        self.program.run(&[&["-S", &self.socket], arguments].concat()).await.expect(0)
    }

    async fn expect(&self, text: &str) {
        eventually(async || ok_if(self.run(&["capture-pane", "-p"]).await, |screen| screen.contains(text)))
            .await;
    }

    async fn enter(&self, line: &str, expected: &str) {
        self.run(&["send-keys", line, "Enter"]).await;
        self.expect(expected).await;
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = std::process::Command::new("tmux").args(["-S", &self.socket, "kill-server"]).status();
    }
}

#[tokio::test]
async fn a_user_edits_a_file_in_a_shell_and_leaves_the_job_running() {
    let lab = Lab::new().await;
    let _gateway = lab.site.start().await;
    let api = lab.site.api("ada");
    for cluster in ["dgx", "eks"] {
        let fields = json!({
            "placement": {"clusters": [cluster]}, "resources": {"cpus_per_task": 0.2},
            "bundle": api.upload(&[("notes", "first\n")]).await, "env": {"COLOUR": "green"},
        });
        let id = api.submit(&merged(&shell("exec sleep 612"), &fields)).await;
        let tmux = Tmux::start(&lab, &format!("shell {id}")).await;
        tmux.enter("echo $COLOUR-$(busybox ps -o args | grep -c '^sleep 612$')", "green-1").await;

        tmux.enter("busybox vi notes", "- notes 1/1").await;
        tmux.run(&["send-keys", "o", "second"]).await;
        tmux.expect("I notes").await;
        tmux.run(&["send-keys", "Escape"]).await;
        tmux.expect("- notes").await;
        tmux.run(&["send-keys", ":wq", "Enter"]).await;
        tmux.expect("green-1").await;
        tmux.run(&["resize-window", "-x", "132", "-y", "43"]).await;
        tmux.enter("until stty size | grep '43 ' | tr ' ' x | grep .; do sleep 0.2; done", "43x132").await;
        tmux.enter("exit 9", "left with 9").await;

        assert_eq!(InsideJob::run(&api, &id, "cat notes").await.expect(0), "first\nsecond\n");
        api.stop(&id).await;

        let tmux = Tmux::start(&lab, &format!("run -it --cpus 0.2 --cluster {cluster} -- sh")).await;
        tmux.enter("echo $((6 * 7))$(tty | cut -c 1-8)", "42/dev/pts").await;
        drop(tmux);
        let id = api.items("jobs").await[0]["id"].as_str().unwrap().to_owned();
        api.wait_until(&id, |job| job["finished_at"].is_string()).await;
    }
}

#[tokio::test]
async fn more_commands_than_one_connection_has_channels_leave_polling_working() {
    let lab = Lab::new().await;
    let _gateway = lab.site.start().await;
    let api = lab.site.api("ada");
    let on_slurm = |script| merged(&shell(script), &json!({"placement": {"clusters": ["dgx"]}}));
    let id = api.submit(&on_slurm("exec sleep 600")).await;
    let mut open = Vec::new();
    for _ in 0..11 {
        open.push(
            InsideJob::start(&api, &id, &ExecQuery::default(), &ExecRequest::of_command(["cat"])).await,
        );
    }
    assert_eq!(api.run(&on_slurm("echo ran")).await.1, "ran\n");

    let native_id = api.job(&id).await["native_id"].as_str().unwrap().to_owned();
    let list_steps = format!("squeue --noheader --steps --jobs={native_id} --format=%j");
    assert_eq!(admin(&list_steps).await.matches("tolvo-exec").count(), 11);
    drop(open);
    eventually(async || ok_if(admin(&list_steps).await, |steps| !steps.contains("tolvo-exec"))).await;
    assert_eq!(api.job(&id).await["state"], "running");
    api.stop(&id).await;
}
