//! Measures how fast data sets, uploads and environments reach Slurm.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::time::sleep;
use tolvo_model::Timestamp;
use tolvo_tests::{Program, Site, bed, merged, shell, write_random_file, write_wheel};

use crate::{
    gateway::Gateway,
    report::{RUNS, Report, Target, median, milliseconds_since, repeat},
    slurm_bed::{self, USER, admin},
};

const DATA_SET_GIB: usize = 5;
const UPLOAD_FILES: usize = 100_000;
const UPLOAD_FILE_BYTES: usize = 4096;

struct Bench {
    gateway: Gateway,
    tolvo: Program,
}

pub async fn measure_transfers(report: &mut Report) {
    let bench = Bench::start().await;
    bench.data_set(report).await;
    bench.upload(report).await;
    bench.stop().await;
}

pub async fn measure_builds(report: &mut Report) {
    let bench = Bench::start().await;
    bench.environment(report).await;
    bench.stop().await;
}

/// Returns the seconds that `work` takes. Earlier writes are flushed first, so that they do not slow it down.
async fn seconds_for(work: impl Future) -> f64 {
    admin("sync").await;
    let start = Instant::now();
    work.await;
    milliseconds_since(start) / 1000.0
}

impl Bench {
    async fn start() -> Self {
        let site = Site::new(&slurm_bed::section(), &format!("dgx.shared_user = '{USER}'"));
        let tolvo = Program::new(env!("CARGO_BIN_EXE_tolvo-under-test"), &site).logged_in(&site, "ada");
        Self { gateway: Gateway::start(site).await, tolvo }
    }

    async fn stop(self) {
        self.gateway.stop().await;
        admin(&format!("chmod -R u+w ~{USER}/.tolvo")).await;
        slurm_bed::clear_queue().await;
    }

    /// Waits until the job has succeeded. Returns the milliseconds until its command printed its time.
    async fn time_to_start(&self, fields: &Value) -> f64 {
        let submitted_at = Timestamp::now().as_millisecond();
        let (_, log) = self.gateway.api.run(&merged(&shell("date +%s%3N"), fields)).await;
        (log.trim().parse::<i64>().unwrap() - submitted_at) as f64
    }

    fn bytes_written_by_gateway(&self) -> f64 {
        let counters = self.gateway.process.read_proc_file("io");
        counters.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap().parse().unwrap()
    }

    async fn data_set(&self, report: &mut Report) {
        let directory = self.gateway.site.create_directory("data-set", &[("README", "")]);
        for number in 0..DATA_SET_GIB {
            write_random_file(format!("{directory}/{number}"), "1G");
        }
        let speed = |seconds: f64| (DATA_SET_GIB * 1024) as f64 / seconds;
        let ssh = format!("ssh -F {} dgx", bed("baseline").join("ssh/config").display());
        let copy = format!("tar -cf - -C {directory} . | {ssh} 'mkdir copy && tar -xf - -C copy'");
        let baseline = ("`tar` through `ssh`", speed(seconds_for(admin(&copy)).await));
        admin(&format!("{ssh} rm -r copy")).await;

        self.time_to_start(&json!({})).await;
        let memory_before = self.gateway.peak_mebibytes();
        let put =
            seconds_for(async { self.tolvo.run(&["data", "put", "large", &directory]).await.expect(0) })
                .await;
        report.compare(
            "5 GiB from the client to the gateway",
            " MiB/s",
            baseline,
            speed(put),
            Target::AtLeast(0.7),
        );

        let input = json!({"inputs": ["data:large=data"]});
        let staged = seconds_for(self.gateway.deliver("vision", &merged(&shell("true"), &input))).await;
        report.compare(
            "5 GiB from the gateway to Slurm",
            " MiB/s",
            baseline,
            speed(staged),
            Target::AtLeast(0.7),
        );
        let growth = self.gateway.peak_mebibytes() - memory_before;
        report.record(
            "Growth of the gateway's peak memory meanwhile",
            " MiB",
            growth,
            Some(Target::AtMost(50.0)),
        );

        admin("sync").await;
        let written_before = self.bytes_written_by_gateway();
        let delays =
            repeat(RUNS, async || self.time_to_start(&input).await - self.time_to_start(&json!({})).await)
                .await;
        report.record(
            "Later start of a second job with that data set",
            " ms",
            median(delays),
            Some(Target::AtMost(1000.0)),
        );
        let written = (self.bytes_written_by_gateway() - written_before) / RUNS as f64 / 1024.0;
        report.record("All that the gateway writes for such a job and one without", " KiB", written, None);
    }

    async fn upload(&self, report: &mut Report) {
        let directory = self.gateway.site.directory().join("code");
        let file = |number: usize| directory.join(format!("{}/{number}.py", number / 100));
        for number in 0..UPLOAD_FILES {
            fs::create_dir_all(file(number).parent().unwrap()).unwrap();
            let lines = std::iter::repeat_with(|| format!("x = {:<11}\n", rand::random::<u32>()));
            fs::write(file(number), lines.take(UPLOAD_FILE_BYTES / 16).collect::<String>()).unwrap();
        }
        // The client reads a file again each time until it is two seconds old.
        sleep(Duration::from_secs(2)).await;

        let first = self.upload_times(&directory).await;
        fs::write(file(UPLOAD_FILES / 2), "edited").unwrap();
        let second = self.upload_times(&directory).await;
        for (position, place) in ["the gateway", "Slurm"].into_iter().enumerate() {
            let work = format!("100,000 files after a one-file edit, until {place} has them");
            report.compare(
                &work,
                " s",
                ("the first upload", first[position]),
                second[position],
                Target::AtMost(0.1),
            );
        }
    }

    /// Returns the seconds until the gateway has the directory, and until Slurm has a job with it.
    async fn upload_times(&self, directory: &Path) -> [f64; 2] {
        let arguments = [
            "submit",
            "--json",
            "--native",
            "slurm.hold",
            "--upload",
            directory.to_str().unwrap(),
            "--",
            "true",
        ];
        let mut printed = String::new();
        let accepted = seconds_for(async { printed = self.tolvo.run(&arguments).await.expect(0) }).await;
        let start = Instant::now();
        self.gateway
            .watch("vision", serde_json::from_str(&printed).unwrap(), |job| job["native_id"].is_string())
            .await;
        [accepted, accepted + milliseconds_since(start) / 1000.0]
    }

    async fn environment(&self, report: &mut Report) {
        let directory = self.gateway.site.create_directory("package", &[("README", "")]);
        let requirements = format!("{directory}/requirements.txt");
        fs::write(&requirements, format!("--no-index\n./{}\n", write_wheel(&directory))).unwrap();
        let flags =
            ["--upload", &directory, "--requirements", &requirements, "--array", "1-50", "--memory", "512Mi"];
        let id = self
            .tolvo
            .run(&[&["submit"], &flags[..], &["--", "python", "-c", "import greeter"]].concat())
            .await
            .expect(0);
        self.tolvo.run(&["wait", id.trim()]).await.expect(0);

        let mut builds = 0.0;
        for task in 1..=50 {
            builds += self
                .gateway
                .api
                .selected_log(id.trim(), &format!("task={task}"))
                .await
                .matches("Successfully installed")
                .count() as f64;
        }
        report.record(
            "Builds for 50 tasks with one `requirements.txt`",
            "",
            builds,
            Some(Target::AtMost(1.0)),
        );
    }
}
