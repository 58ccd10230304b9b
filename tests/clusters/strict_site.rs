//! Tests that set up a gateway for a site with strict rules, using nothing but what `tolvo admin` prints.

use std::fs;

use tolvo_tests::{Finished, Program, Site, SlurmBed, bed};

use crate::slurm_bed;

const BED: SlurmBed = SlurmBed::STRICT;

/// The directory of a gateway, and the CLI of its administrator.
struct Administrator {
    site: Site,
    tolvo: Program,
}

impl Administrator {
    fn of(site: Site) -> Self {
        let tolvo = Program::new(env!("CARGO_BIN_EXE_tolvo-under-test"), &site);
        Self { tolvo: tolvo.with_working_directory(site.directory()), site }
    }

    /// Runs the CLI with the arguments in `command_line`, which is split at spaces.
    async fn run(&self, command_line: &str) -> Finished {
        let finished = self.tolvo.run(&command_line.split(' ').collect::<Vec<_>>()).await;
        println!("$ tolvo {command_line}\n{}{}", String::from_utf8_lossy(&finished.stdout), finished.stderr);
        finished
    }

    /// Copies the lines that `report` proposes for the cluster's section into it, and returns them.
    fn follow(&self, report: &str, cluster: &str) -> Vec<String> {
        let header = format!("[clusters.{cluster}]");
        let mut keys = Vec::new();
        for remedy in report.split(&format!("put this in {header}:\n")).skip(1) {
            let lines = remedy.lines().map(str::trim).take_while(|line| line.contains(" = "));
            keys.extend(lines.map(String::from));
        }
        self.site.edit(&header, &format!("{header}\n{}", keys.join("\n")));
        keys
    }
}

fn failures(report: &str) -> Vec<&str> {
    report.lines().filter(|line| line.contains("FAILED")).collect()
}

#[tokio::test]
async fn add_cluster_and_check_are_enough_to_run_on_the_right_gpu_for_two_users() {
    let admin = Administrator::of(Site::with_configuration(
        "[projects.vision]\nmembers = { ada = 'admin', mel = 'member' }",
    ));
    fs::copy(BED.path("ssh/id_ed25519"), admin.site.directory().join("key")).unwrap();

    let login = format!("--ssh {}@127.0.0.1:{} --key-file key --yes", BED.polling_user, BED.ssh_port);
    let grant = "--project vision --unix-user ada=alice60 --unix-user mel=bob60";
    let added = admin.run(&format!("admin add-cluster centre {login} {grant}")).await;
    added.expect(0);
    for sites_words in ["Every job must name its type of node", "does not accept --mem"] {
        assert!(added.stderr.contains(sites_words), "{added:?}");
    }

    // Only a real job shows that the nodes have no homes.
    let report = admin.run("admin check --run").await.expect(1);
    assert_eq!(failures(&report).len(), 1, "{report}");
    let job_dir = format!(r#"job_dir = "{}/{{user}}/tolvo""#, BED.path("scratch").display());
    assert_eq!(admin.follow(&report, "centre"), [job_dir]);
    admin.run("admin check --run").await.expect(0);
    println!("{}", fs::read_to_string(admin.site.config_file()).unwrap());

    let _gateway = admin.site.start().await;
    let run_as = async |member: &str| {
        let tolvo = Program::new(env!("CARGO_BIN_EXE_tolvo-under-test"), &admin.site);
        tolvo.logged_in(&admin.site, member).run(&["run", "--accelerator", "a100", "--", "nvidia-smi"]).await
    };
    let (ada, mel) = tokio::join!(run_as("ada"), run_as("mel"));
    for (finished, account) in [(ada, "alice60"), (mel, "bob60")] {
        let output = finished.expect(0);
        println!("{}{output}", finished.stderr);
        assert_eq!(output.lines().count(), 1, "{finished:?}");
        assert!(output.ends_with("NVIDIA A100-SXM4-80GB (stand-in on gpu2)\n"), "{finished:?}");

        // The debug partition has the same node, and the preemptible one has another with an A100.
        let id = finished.stderr.split("job ").nth(1).and_then(|rest| rest.split(' ').next()).unwrap();
        let record = BED.admin(&format!("squeue -h -t all -o '%u %P %j' | grep tolvo-{id}")).await;
        assert!(record.starts_with(&format!("{account} gpu ")), "{record}");
    }
}

#[tokio::test]
async fn check_proposes_the_missing_keys_and_names_those_who_cannot_run_jobs() {
    let grant = "strict = { users = { ada = 'alice60', mel = 'dave60', eve = 'erin60' }, pools = ['compute', 'debug'] }";
    let admin = Administrator::of(Site::new(&BED.section(""), grant));
    admin.site.edit("vic = 'viewer'", "vic = 'viewer', eve = 'member', ned = 'member'");

    let report = admin.run("admin check").await.expect(1);
    assert!(report.contains("have no Unix account here: ned\n"), "{report}");
    let keys = admin.follow(&report, "strict");
    for key in
        [r#"omit = ["mem"]"#, r#"pools.compute.options.constraint = "cpu""#, "pools.debug.opt_in = true"]
    {
        assert!(keys.iter().any(|proposed| proposed == key), "{key}: {report}");
    }

    // No key helps a user who has no association, or whose allocation is spent.
    let report = admin.run("admin check").await.expect(1);
    assert!(report.contains("accepts trial jobs from alice60 in vision\n"), "{report}");
    let [spent, unknown] = failures(&report)[..] else { panic!("{report}") };
    assert!(spent.contains("erin60") && unknown.contains("dave60"), "{report}");
}

#[tokio::test]
async fn check_on_pbs_deletes_its_trial_job_and_shows_a_refusal_in_the_sites_words() {
    let _bed_guard = slurm_bed::share_the_bed().await;
    let section =
        format!("[clusters.devcloud]\nkind = 'pbs'\nssh = {}", slurm_bed::ssh_settings(slurm_bed::SSH_PORT));
    let account = format!("trial{}", rand::random::<u32>());
    let grant = format!("devcloud = {{ shared_user = 'pbs-openpbs', account = '{account}' }}");
    let admin = Administrator::of(Site::new(&section.replace("bob0", "pbs-openpbs"), &grant));
    slurm_bed::trust_host(&admin.site, slurm_bed::SSH_PORT, "host_key.pub");

    let report = admin.run("admin check").await.expect(0);
    assert!(report.contains("accepts trial jobs from pbs-openpbs in vision"), "{report}");
    let jobs = fs::read_dir(bed("pbs").join("openpbs/jobs")).unwrap().map(|entry| entry.unwrap().path());
    let is_trial = |job: &std::path::PathBuf| {
        fs::read_to_string(job.join("Submit_arguments")).is_ok_and(|arguments| arguments.contains(&account))
    };
    let trials: Vec<_> = jobs.filter(is_trial).collect();
    assert!(!trials.is_empty());
    for job in trials {
        assert_eq!(fs::read_to_string(job.join("job_state")).unwrap(), "F\n");
        assert!(!job.join(".started").exists());
    }

    admin.site.edit(&account, "spent");
    let report = admin.run("admin check").await.expect(1);
    assert!(matches!(failures(&report)[..], [failure] if failure.contains("no hours left")), "{report}");
}
