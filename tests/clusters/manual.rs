//! Runs the commands that are printed in the README and the docs on the test beds.

use std::{fs, os::unix::fs::symlink, path::Path};

use tokio::{process::Command, time::timeout};
use tolvo_tests::{DEADLINE, IMAGE, Page, Site, free_port};

use crate::{
    bed,
    lab_bed::Lab,
    output_of,
    pbs_bed::Login,
    slurm_bed::{SSH_PORT, share_the_bed},
};

const PAGES_FOR_USERS: [&str; 12] = [
    "access",
    "api",
    "data",
    "inside",
    "job-files",
    "laptop",
    "migrating",
    "results",
    "store",
    "waiting",
    "workloads",
    "storage",
];

/// Code blocks that start with one of these are tested elsewhere. `tests/run` runs the first three,
/// `tests/packages.sh` runs the fourth, the fifth needs real Kueue, and the `deployment` module tests the rest as far
/// as it can.
const RUN_ELSEWHERE: [&str; 8] = [
    "deploy/quickstart",
    "for bed in",
    "export TOLVO_TEST_PBS_HOST",
    "cargo install --locked --path services/cli --no-default-features",
    "TOLVO_TEST_KUEUE=1",
    "sudo apt-get install",
    "cd deploy && sudo",
    "kubectl create secret",
];

/// Replacements that make the printed commands runnable here. The test beds have no research code, no image
/// registry and few CPUs, and nobody is there to press Ctrl-C.
const TEST_BED_SUBSTITUTIONS: [(&str, &str); 21] = [
    ("cargo install", ": cargo install"),
    ("gpu -- python train.py", "gpu -- sh -c 'mkdir results; touch results/a'"),
    ("results/ -- python train.py", "results/ -- sh -c 'mkdir results; touch results/a'"),
    ("login https://tolvo.example.org", "login $TOLVO_URL --token $TOLVO_TOKEN"),
    ("-- python", "-- echo"),
    ("-- nvidia-smi", "-- echo"),
    ("-- aocl", "-- echo"),
    ("'torchrun", "'echo"),
    ("'tensorboard", "'exec busybox httpd -f -p $TOLVO_LISTEN_HOST:$TOLVO_PORT_BOARD #"),
    ("vault.habana.ai/pytorch", IMAGE),
    ("gaudi:8 --image", "gaudi:8 --cpus 0.1 --image"),
    ("--accelerator a100:8", "--cluster devcloud"),
    ("1-1000%50", "1-3%2"),
    ("1-100000 --workers", "1-10 --workers"),
    ("1-10000 --workers", "1-10 --workers"),
    ("--conda ml", "--conda jupyter"),
    ("tolvo notebook", "until_it_prints tolvo notebook"),
    ("tolvo forward", "until_it_prints tolvo forward"),
    ("crvvs2dwbk4ns9b2", "JOB"),
    ("cry5t0mdqzhmv95x", "JOB"),
    (" JOB", " $(newest_job)"),
];

/// Applies the substitutions to `script`, runs it with `directory` as its working and home directory, and
/// returns its output.
async fn run_documented_script(
    script: &str,
    directory: &Path,
    substitutions: &[(&str, &str)],
    variables: &[(&str, &str)],
) -> String {
    let substitutions = substitutions.iter().chain(&TEST_BED_SUBSTITUTIONS);
    let script = substitutions
        .fold(script.to_owned(), |script, (printed, replacement)| script.replace(printed, replacement));

    let bin_directory = tempfile::tempdir().unwrap();
    symlink(env!("CARGO_BIN_EXE_tolvo-under-test"), bin_directory.path().join("tolvo")).unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-c", &format!("{}\n{script}", include_str!("manual.sh"))]).current_dir(directory).env_clear();
    bash.env("PATH", format!("{}:{}", bin_directory.path().display(), std::env::var("PATH").unwrap()));
    bash.env("HOME", directory).envs(variables.iter().copied()).kill_on_drop(true);
    timeout(2 * DEADLINE, output_of(&mut bash, "")).await.expect(&script)
}

/// Returns the shell code blocks of a page, except those that are tested elsewhere.
fn runnable_scripts(page: &str) -> Vec<String> {
    let mut scripts = Page::read(page).scripts();
    scripts.retain(|script| !RUN_ELSEWHERE.iter().any(|start| script.starts_with(start)));
    scripts
}

/// Runs `script` as a member of a project that can use Slurm, Kubernetes and the Torque stand-in.
async fn run_as_user(script: &str) -> String {
    let Lab { site, _bed_guard, .. } = Lab::new().await;
    let pbs = Login::stand_in("torque");
    site.edit("here = { kind", "# here = { kind");
    site.edit("here = {}", &format!("devcloud.shared_user = '{}'", pbs.user));
    let gaudi = "pools.gaudi.accelerator = { kind = 'gaudi', count_per_node = 8 }";
    site.edit(&format!("pools.cpu.default_image = '{IMAGE}'"), gaudi);
    let pbs_section = pbs.cluster("pools.arria10 = {}\npools.any = { properties = [], nodes = 2 }");
    site.edit("[projects.vision]", &format!("{pbs_section}\n[projects.vision]"));
    site.edit("['opal']", "['ada']");

    fs::create_dir_all(bed("software").join("home/repo")).unwrap();
    let files = [
        ("train.sbatch", "#!/bin/sh\n#SBATCH -c4\necho trained $*\n"),
        ("token.txt", "hf_1\n"),
        ("mnist/labels", "1\n"),
    ];
    let directory = site.create_directory("work", &files);
    let _gateway = site.start().await;
    let token = site.api("ada").token.unwrap();

    let config = format!("--config {}", site.config_file().display());
    let substitutions =
        [("--config tolvo.toml", &*config), ("release JOB", "release --all"), ("fail JOB", "fail --all")];
    let script = format!("{script}\ncancel_the_rest");
    run_documented_script(
        &script,
        directory.as_ref(),
        &substitutions,
        &[("TOLVO_URL", &site.url), ("TOLVO_TOKEN", &token)],
    )
    .await
}

#[test]
fn every_page_with_commands_is_tested() {
    let tested_pages = [&PAGES_FOR_USERS[..], &["README", "federation", "install", "tutorial"]].concat();
    for Page { path, .. } in Page::all() {
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert_eq!(
            tested_pages.contains(&name),
            !runnable_scripts(path.to_str().unwrap()).is_empty(),
            "{name}"
        );
    }
}

#[tokio::test]
async fn the_pages_for_users_work_as_printed() {
    let scripts = PAGES_FOR_USERS.map(|page| runnable_scripts(&format!("docs/{page}.md")).concat());
    let printed = run_as_user(&scripts.concat()).await;
    for expected in
        ["\"succeeded\"", "trained --epochs 3", "/lab?token=", "plot.py", "--nnodes 2 --node-rank 0"]
    {
        assert!(printed.contains(expected), "{expected}: {printed}");
    }
}

#[tokio::test]
async fn the_tutorial_works_as_printed() {
    let printed = run_as_user(&runnable_scripts("docs/tutorial.md").concat()).await;
    let expected_lines = [
        "Hello from the cluster",
        "Training with learning rate 0.1",
        "Training with learning rate 0.5",
        "learning rate 0.1 gave loss 0.25",
        "learning rate 0.01 gave loss 0.25",
        "learning rate 0.001 gave loss 0.25",
    ];
    for expected in expected_lines {
        assert!(printed.lines().any(|line| line == expected), "{expected}: {printed}");
    }
}

#[tokio::test]
async fn the_readmes_jobs_work_as_printed() {
    let mut scripts = runnable_scripts("README.md");
    scripts.retain(|script| !script.contains("tolvo serve"));
    let printed = run_as_user(&scripts.concat()).await;
    for expected in ["AIP 7", "diagnose", "/lab?token="] {
        assert!(printed.contains(expected), "{expected}: {printed}");
    }
}

/// Returns a site with no configuration file. Its directory has the test bed's SSH key and known hosts,
/// under the names that the docs use.
fn site_with_ssh_keys() -> Site {
    let site = Site::with_configuration("");
    fs::remove_file(site.config_file()).unwrap();
    for file in ["id_ed25519", "known_hosts"] {
        fs::copy(bed("slurm").join("ssh").join(file), site.directory().join(file)).unwrap();
    }
    site
}

#[tokio::test]
async fn a_gateway_is_set_up_as_printed() {
    let _bed_guard = share_the_bed().await;
    let (_, kubeconfig) = tolvo_tests::new_namespace().await;
    let ssh = format!("bob0@127.0.0.1:{SSH_PORT} --yes");
    let mut readme = runnable_scripts("README.md");
    readme.retain(|script| script.contains("tolvo serve"));

    for script in [readme.concat(), runnable_scripts("docs/install.md").concat()] {
        let site = site_with_ssh_keys();
        fs::copy(&kubeconfig, site.directory().join("eks.kubeconfig")).unwrap();
        let substitutions = [
            ("ada@dgx.example.org", &*format!("{ssh} --key-file id_ed25519")),
            ("gateway@dgx.example.org", &ssh),
            ("alovelace", "alice0"),
            ("http://127.0.0.1:8080", &site.url),
        ];
        let listen = [("TOLVO__SERVER__LISTEN", site.url.trim_start_matches("http://"))];
        let printed = run_documented_script(&script, site.directory(), &substitutions, &listen).await;
        assert!(printed.contains("prod10"), "{printed}");
    }
}

#[tokio::test]
async fn two_sites_share_a_job_as_printed() {
    let _bed_guard = share_the_bed().await;
    let site = site_with_ssh_keys();
    let lender_address = format!("127.0.0.1:{}", free_port());

    let page = "docs/federation.md";
    let directory = site.directory().display();
    let [lender_config, borrower_config] = Page::read(page).blocks_in("toml").try_into().unwrap();
    let [lender_setup, borrower_setup, usage_commands] = runnable_scripts(page).try_into().unwrap();
    let [borrower_usage, lender_usage] = usage_commands.lines().collect::<Vec<_>>().try_into().unwrap();

    let script = format!(
        "cat >tolvo.toml <<'END'\n{lender_config}END\n{lender_setup}
         mkdir a; cd a; HOME=$PWD; mv ../partner.token .
         cat >tolvo.toml <<'END'\nserver.listen = '{}'\n{borrower_config}END\n{borrower_setup}{borrower_usage}
         HOME={directory} {lender_usage}",
        site.url.trim_start_matches("http://")
    );
    let substitutions = [
        ("0.0.0.0:8443", &*lender_address),
        ("tls =", "# tls ="),
        ("https://b.example.org:8443", &format!("http://{lender_address}")),
        ("http://127.0.0.1:8080", &site.url),
        (r#""dgx.example.org", user = "gateway""#, &format!("'127.0.0.1', port = {SSH_PORT}, user = 'bob0'")),
        (r#""guest""#, "'alice0'"),
        ("sleep 10", "sleep 1"),
    ];

    let printed = run_documented_script(&script, site.directory(), &substitutions, &[]).await;
    assert!(printed.contains("dgx:prod10"), "{printed}");
    assert!(printed.contains("peer:uni-a"), "{printed}");
}
