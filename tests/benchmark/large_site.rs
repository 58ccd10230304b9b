//! Starts the `large` test bed behind a login host of its own, and measures what a gateway costs both.

use std::{
    fs::{self, File},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    process::Command,
    task::JoinSet,
    time::sleep,
};
use tolvo_tests::{LoginHost, Site, bed, output_of};

const BED: &str = "large";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/beds/large.sh");
const CONTROLLER_PORT: u16 = 16981;
const SLURMRESTD_URL: &str = "http://127.0.0.1:16986/slurm/v0.0.38";
const OTHER_USER: &str = "bob160";
const SILENT_PIPE: &str = "silent-pipe";
/// The costs of a job's start are over after this long.
const SETTLING_TIME: Duration = Duration::from_secs(70);
const MEASURING_TIME: Duration = Duration::from_secs(120);

/// The test bed stops when this value is dropped.
pub struct LargeSite {
    pub host: LoginHost,
    pub roles: Vec<String>,
    /// The bytes that the controller has sent to the login host.
    controller_bytes: Arc<AtomicU64>,
    _relay: JoinSet<()>,
    _silent_pipe: File,
    _stop: StopBed,
}

struct StopBed;

/// What the gateway has cost in a minute.
pub struct Cost {
    pub requests: f64,
    pub sessions: f64,
    pub cpu_seconds: f64,
    pub megabytes: f64,
}

impl LargeSite {
    /// `slurm_settings` is appended to `slurm.conf`.
    pub async fn start(accounts: usize, slurm_settings: &str) -> Self {
        // A run that was interrupted may have left the test bed up, with its jobs.
        output_of(Command::new(SCRIPT).arg("down").arg(bed(BED)), "").await;
        let _ = fs::remove_dir_all(bed(BED));
        let stop = StopBed;
        output_of(Command::new(SCRIPT).arg("up").arg(bed(BED)).env("TESTBED_SLURM_CONF", slurm_settings), "")
            .await;

        // The login host reaches the controller through a relay that counts bytes.
        let listener = TcpListener::bind(("127.0.0.1", 0)).await.unwrap();
        let relay_port = listener.local_addr().unwrap().port();
        let slurm_conf = bed(BED).join("etc/login-host.conf");
        let settings = fs::read_to_string(bed(BED).join("etc/slurm.conf")).unwrap();
        let port_setting = |port| format!("SlurmctldPort={port}");
        fs::write(&slurm_conf, settings.replace(&port_setting(CONTROLLER_PORT), &port_setting(relay_port)))
            .unwrap();
        let controller_bytes = Arc::<AtomicU64>::default();
        let mut relay = JoinSet::new();
        relay.spawn(relay_to_controller(listener, controller_bytes.clone()));

        let roles: Vec<String> = (0..accounts).map(|number| format!("u{number}")).collect();
        let all_roles: Vec<&str> = roles.iter().map(String::as_str).chain(["poller"]).collect();
        let host = LoginHost::start_with_slurm_conf(BED, "cost", &all_roles, "", &slurm_conf).await;

        let pipe = bed(BED).join(SILENT_PIPE);
        admin(&format!("mkfifo -m 666 {}", pipe.display())).await;
        let silent_pipe = File::options().read(true).write(true).open(pipe).unwrap();
        Self { host, roles, controller_bytes, _relay: relay, _silent_pipe: silent_pipe, _stop: stop }
    }

    /// Returns a named pipe to which nothing is written, and which closes when this value is dropped.
    pub fn silent_pipe(&self) -> PathBuf {
        bed(BED).join(SILENT_PIPE)
    }

    /// Returns the cluster's section of a configuration.
    pub fn section(&self, settings: &str) -> String {
        format!(
            "[clusters.dgx]\nkind = 'slurm'\nallow = ['hold']\nssh = {}\n{settings}\n",
            self.host.ssh_settings()
        )
    }

    /// Returns a site in which the project `vision` has the first account, and each account has a project of its name.
    pub fn site(&self, settings: &str) -> Site {
        let volume = bed(BED).join("pipes");
        let project = |name: &str, role: &str| {
            format!(
                "[projects.{name}]\nmembers.ada = 'admin'\nclusters.dgx = {{ shared_user = '{}', volumes.pipes = '{}' }}\n",
                self.host.account(role),
                volume.display()
            )
        };
        let projects: String = self.roles.iter().map(|role| project(role, role)).collect();
        Site::with_configuration(&(self.section(settings) + &project("vision", &self.roles[0]) + &projects))
    }

    /// Returns the directory that jobs have as the volume `pipes`.
    pub async fn volume(&self) -> PathBuf {
        let volume = bed(BED).join("pipes");
        admin(&format!("install -d -m 777 {}", volume.display())).await;
        volume
    }

    /// Queues held jobs of a user who does not use Tolvo.
    pub async fn add_other_jobs(&self, count: usize) {
        let job = r##"{"script": "#!/bin/sh\ntrue", "job": {"hold": true, "current_working_directory": "/tmp", "environment": {"PATH": "/bin"}}}"##;
        let queued = admin(&format!(
            "export $(scontrol token username={OTHER_USER})
             curl -s --noproxy '*' -H 'X-SLURM-USER-NAME: {OTHER_USER}' -H \"X-SLURM-USER-TOKEN: $SLURM_JWT\" \
                 -H 'Content-Type: application/json' -d '{job}' '{SLURMRESTD_URL}/job/submit#[1-{count}]' >/dev/null
             squeue -h -u {OTHER_USER} -o %i | wc -l"
        )).await;
        assert_eq!(queued, count.to_string());
    }

    /// Waits for the gateway to settle, and then measures it.
    pub async fn settled_cost(&self) -> Cost {
        sleep(SETTLING_TIME).await;
        self.cost().await
    }

    pub async fn cost(&self) -> Cost {
        let before = self.totals().await;
        let start = Instant::now();
        sleep(MEASURING_TIME).await;
        let after = self.totals().await;

        let minutes = start.elapsed().as_secs_f64() / 60.0;
        let [requests, sessions, cpu_seconds, megabytes] =
            std::array::from_fn(|position| (after[position] - before[position]) / minutes);
        Cost { requests, sessions, cpu_seconds, megabytes }
    }

    async fn totals(&self) -> [f64; 4] {
        [
            self.host.scheduler_requests().await as f64,
            self.host.sessions() as f64,
            self.host.processes().iter().map(|process| process.cpu_seconds).sum(),
            self.controller_bytes.load(Ordering::Relaxed) as f64 / 1e6,
        ]
    }
}

impl Drop for StopBed {
    fn drop(&mut self) {
        // Cancelling thousands of jobs would take Slurm many minutes. The quiet jobs end by themselves, and the other
        // user's are discarded with the controller.
        let stop = format!(
            "for _ in {{1..150}}; do [[ $(squeue -h -p many) ]] || break; sleep 2; done
             scancel --quiet --state=running
             for _ in {{1..15}}; do [[ $(squeue -h -t running,completing) ]] || break; sleep 2; done
             kill -KILL $(cut -d' ' -f1 {0}/run/slurmctld.pid); sleep 1
             {SCRIPT} down {0}; rm -rf {0}/state",
            bed(BED).display()
        );
        let mut bash = std::process::Command::new("bash");
        bash.args(["-c", &stop]).env("SLURM_CONF", bed(BED).join("etc/slurm.conf")).status().unwrap();
    }
}

/// Runs a shell command as the cluster's administrator.
pub async fn admin(line: &str) -> String {
    output_of(Command::new("bash").args(["-ec", line]).env("SLURM_CONF", bed(BED).join("etc/slurm.conf")), "")
        .await
}

async fn relay_to_controller(listener: TcpListener, total_bytes: Arc<AtomicU64>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let total_bytes = total_bytes.clone();
        tokio::spawn(async move {
            let mut controller = TcpStream::connect(("127.0.0.1", CONTROLLER_PORT)).await?;
            client.set_nodelay(true)?;
            controller.set_nodelay(true)?;
            let (_, received) = copy_bidirectional(&mut client, &mut controller).await?;
            total_bytes.fetch_add(received, Ordering::Relaxed);
            std::io::Result::Ok(())
        });
    }
}
