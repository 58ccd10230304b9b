//! Compares the replies of the PBS stand-ins with transcripts of real servers.

#[path = "../../libs/backend-batch/src/schedulers/pbs/transcript.rs"]
mod transcript;

use std::{collections::BTreeMap, path::Path};

use tolvo_tests::{eventually, ok_if};
use transcript::Transcript;

use crate::pbs_bed::{Login, STAND_INS};

/// Returns the exit code, stdout and stderr that a real server gave in the transcript called `name`.
fn recorded_reply(dialect: &str, name: &str) -> (i32, String, String) {
    let directory =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../libs/backend-batch/transcripts").join(dialect);
    let Transcript { code, stdout, stderr } = Transcript::read(&directory.join(format!("{name}.txt")));
    (code, String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

/// Parses the output of `qstat -f`, which wraps long values onto lines that start with a tab.
fn parse_attributes(listing: &str) -> BTreeMap<String, String> {
    let unwrapped = listing.replace("\n\t", "");
    let pairs = unwrapped.lines().filter_map(|line| line.strip_prefix("    ")?.split_once(" = "));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

#[tokio::test]
async fn fixed_replies_match_the_real_ones_byte_for_byte() {
    for server in STAND_INS {
        let login = Login::stand_in(server);
        let dialect = server.trim_end_matches("-forgets");
        let mut cases = vec![
            ("qstat --version", "version-qstat"),
            ("qstat -Bf", if server == dialect { "qstat-Bf" } else { "history-off-qstat-Bf" }),
            ("qstat -Qf", "qstat-Qf"),
            ("qstat -f 99999.head.cluster.test", "qstat-f-unknown"),
            ("qdel 99999.head.cluster.test", "qdel-unknown"),
            ("qselect -u alice -N nosuch", "qselect-no-match"),
            ("echo true | qsub -q nosuch", "qsub-unknown-queue"),
        ];
        if server == "openpbs-forgets" {
            cases.push(("qstat -x -f 0.head.cluster.test", "history-off-qstat-x"));
            cases.push(("qselect -x -u alice -N nohistory", "history-off-qselect-x"));
        }

        for (command, transcript) in cases {
            assert_eq!(login.run(command).await, recorded_reply(dialect, transcript), "{server}: {command}");
        }
    }
}

#[tokio::test]
async fn a_finished_job_has_the_same_state_and_attributes_as_on_a_real_server() {
    for (dialect, qstat, exit_status_key) in
        [("torque", "qstat -f", "exit_status"), ("openpbs", "qstat -x -f", "Exit_status")]
    {
        let login = Login::stand_in(dialect);
        for (name, script, options, next_command) in [
            ("exit3", "exit 3", "", ""),
            ("walltime", "sleep 60", "-l walltime=0:00:01", ""),
            ("deleted-running", "sleep 60", "", "qdel $id"),
            ("deleted-queued", "true", "-h", "qdel $id"),
        ] {
            let submit = format!("id=$(echo '{script}' | qsub {options}); echo $id; {next_command}");
            let (_, id, _) = login.run(&submit).await;

            let (_, recorded, _) = recorded_reply(dialect, &format!("qstat-f-{name}"));
            let expected = parse_attributes(&recorded);
            let current_attributes = async || parse_attributes(&login.run(&format!("{qstat} {id}")).await.1);
            let ended = eventually(async || {
                ok_if(current_attributes().await, |attributes| {
                    attributes["job_state"] == expected["job_state"]
                })
            })
            .await;
            assert_eq!(ended.get(exit_status_key), expected.get(exit_status_key), "{dialect} {name}");
            assert!(ended.keys().all(|key| expected.contains_key(key)), "{dialect} {name}: {ended:?}");
        }
    }
}

/// Torque goes on selecting a job that has ended, unless the states are named.
#[tokio::test]
async fn the_query_for_a_users_own_jobs_leaves_out_those_that_have_ended() {
    let functions = include_str!("../../libs/backend-batch/src/schedulers/pbs/login_host.sh");
    for dialect in ["torque", "openpbs"] {
        let login = Login::stand_in(dialect);
        let (_, id, _) = login.run("echo true | qsub -h").await;
        let is_listed = async || {
            let (code, jobs, errors) = login.run(&format!("{functions}\nscheduler_query own-jobs")).await;
            assert_eq!(code, 0, "{dialect}: {errors}");
            jobs.lines().any(|line| line == id.trim())
        };

        assert!(is_listed().await, "{dialect}");
        login.run(&format!("qdel {id}")).await;
        assert!(!is_listed().await, "{dialect}");
    }
}

#[tokio::test]
async fn the_output_file_appears_only_when_the_job_ends() {
    let login = Login::stand_in("torque");
    let submit = "rm -f held.*; echo 'echo started; touch held.up; sleep 60' | qsub -j oe -o $HOME/held.out";
    let (_, id, _) = login.run(submit).await;
    eventually(async || ok_if(login.run("ls held.*").await.1, |files| files == "held.up\n")).await;

    login.run(&format!("qdel {id}")).await;
    eventually(async || ok_if(login.run("cat held.out").await.1, |output| output.contains("started\n")))
        .await;
}
