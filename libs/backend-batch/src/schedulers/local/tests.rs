//! Tests the queue of waiting jobs, by running the scheduler's shell functions with stand-ins for the wrapper.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    process::{Command, Output},
    thread,
    time::Duration,
};

use tempfile::TempDir;

const FUNCTIONS: &str = concat!(
    include_str!("../../transport/shell/job_directory.sh"),
    include_str!("../../transport/shell/operations.sh"),
    include_str!("../../transport/shell/native_arrays.sh"),
    include_str!("login_host.sh")
);

/// Records its start, and runs until the test removes its `task` file or its whole directory.
const STAND_IN_WRAPPER: &str = r#"
    name=${0%/job}
    ln -s "$TOLVO_NATIVE_ID" "$name/claim" || exit
    echo "$name" >>started
    while [[ -e $name/task ]]; do sleep 0.05; done"#;

/// A job directory with one group of two slots.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn run(&self, commands: &str) -> Output {
        let script = format!("{FUNCTIONS}\nbegin_call marker \"$HOME\"\n{commands}");
        let output = Command::new("bash").args(["-c", &script]).env("HOME", self.0.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output
    }

    fn text(&self, commands: &str) -> String {
        String::from_utf8(self.run(commands).stdout).unwrap().trim_end().to_owned()
    }

    /// Returns the job's native id.
    fn submit(&self, name: &str, slots: u32) -> String {
        let directory = self.0.path().join(name);
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("task"), "").unwrap();
        fs::write(directory.join("job"), STAND_IN_WRAPPER).unwrap();
        self.text(&format!("submit_attempt {name} 9999999999 card/devices 2 {slots} 300"))
    }

    fn finish(&self, name: &str) {
        fs::remove_file(self.0.path().join(name).join("task")).unwrap();
    }

    /// Polls, as two gateways at once, until `count` jobs have started. Returns their names in order.
    fn poll_until_started(&self, count: usize) -> Vec<String> {
        for _ in 0..1200 {
            self.run("scheduler_list & scheduler_list & wait");
            let started = fs::read_to_string(self.0.path().join("started")).unwrap_or_default();
            if started.lines().count() >= count {
                return started.lines().map(String::from).collect();
            }
            thread::sleep(Duration::from_millis(50));
        }
        panic!("fewer than {count} jobs have started");
    }

    fn copies(&self, name: &str) -> usize {
        let files = fs::read_dir(self.0.path().join(name)).unwrap().map(|file| file.unwrap().file_name());
        files.filter(|file| file.to_string_lossy().starts_with("copy.")).count()
    }
}

#[test]
fn jobs_start_once_and_in_order_and_a_small_one_does_not_pass_a_large_one() {
    let machine = Machine::new();
    assert!(machine.submit("first", 1).parse::<u32>().is_ok());
    assert_eq!(machine.submit("large", 2), "waiting-2");
    assert_eq!(machine.submit("small", 1), "waiting-3");
    assert_eq!(machine.submit("large", 2), "waiting-2", "a repeated submission keeps its place");
    assert_eq!(machine.poll_until_started(1), ["first"]);
    assert_eq!(machine.text("scheduler_list small"), "small waiting-3 pending");

    machine.finish("first");
    assert_eq!(machine.poll_until_started(2), ["first", "large"]);
    assert_eq!(machine.copies("small"), 0);

    machine.finish("large");
    assert_eq!(machine.poll_until_started(3), ["first", "large", "small"]);
    assert_eq!(["first", "large", "small"].map(|name| machine.copies(name)), [1, 1, 1]);
}

#[test]
fn a_job_that_was_stopped_while_it_waited_never_gets_a_process() {
    let machine = Machine::new();
    for name in ["first", "cancelled", "withdrawn", "cleaned", "last"] {
        machine.submit(name, 2);
    }
    machine.run("cancel_attempt cancelled");
    assert_eq!(machine.text("withdraw_attempt withdrawn"), "withdrawn");
    assert_eq!(machine.text("scheduler_list cancelled withdrawn"), "");
    machine.finish("cleaned");

    machine.poll_until_started(1);
    machine.finish("first");
    assert_eq!(machine.poll_until_started(2), ["first", "last"]);
    assert_eq!(["cancelled", "withdrawn", "cleaned"].map(|name| machine.copies(name)), [0, 0, 0]);
}

/// The test holds the locks as a stand-in for the processes of that version.
#[test]
fn jobs_of_the_released_version_keep_their_slots_and_their_turn() {
    let machine = Machine::new();
    let slots = machine.0.path().join("slots/card/devices");
    fs::create_dir_all(&slots).unwrap();
    let lock = |name| {
        let file = File::create(slots.join(name)).unwrap();
        file.lock().unwrap();
        file
    };
    let running_job = lock("0");
    assert_eq!(machine.submit("new", 2), "waiting-1");

    let waiting_job = lock("turn");
    running_job.unlock().unwrap();
    machine.run("scheduler_list");
    assert_eq!(machine.copies("new"), 0);

    waiting_job.unlock().unwrap();
    assert_eq!(machine.poll_until_started(1), ["new"]);
}

#[test]
fn a_poll_needs_no_more_processes_for_many_waiting_jobs_than_for_one() {
    let machine = Machine::new();
    machine.submit("running", 2);
    machine.poll_until_started(1);

    // The trace has the process id of every subshell, and `hash` says how often each program was run.
    let processes_of_a_poll = |waiting_jobs: usize| {
        let commands = "PS4='+ $BASHPID '; set -x; cd; scheduler_list job-*; read_attempt_files job-*; hash";
        let output = machine.run(commands);
        let stdout = String::from_utf8(output.stdout).unwrap();
        assert_eq!(stdout.matches(" pending\n").count(), waiting_jobs);

        let trace = String::from_utf8(output.stderr).unwrap();
        let shells: BTreeSet<_> = trace.lines().map(|line| line.split(' ').nth(1)).collect();
        (shells.len(), stdout.split_once("hits").unwrap().1.to_owned())
    };

    machine.submit("job-0", 1);
    let for_one = processes_of_a_poll(1);
    for number in 1..50 {
        machine.submit(&format!("job-{number}"), 1);
    }
    assert_eq!(processes_of_a_poll(50), for_one);
}
