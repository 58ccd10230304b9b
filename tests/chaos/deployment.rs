//! The deployment under test: three gateway replicas, their Redis, and proxies on every network link.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Stdio};

use futures::future::join_all;
use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
    sync::{Mutex, RwLock},
};
use tolvo_tests::{Program, Relay, Running, Sentinels, Site, eventually, free_port};

use crate::{
    bed,
    kubernetes_bed::{IMAGE, kubectl, new_namespace},
    pbs_bed::Login,
    slurm_bed::{SSH_PORT, admin, ssh_settings, trust_host},
};

pub struct Replica {
    pub site: Site,
    pub process: Mutex<Option<Running>>,
    /// The proxy between clients and this replica.
    pub client_link: Relay,
    /// The proxy between this replica and the login host of the batch clusters.
    pub ssh_link: Relay,
    /// The proxy between this replica and the Kubernetes API server.
    pub kubernetes_link: Relay,
}

/// A second sshd for the Slurm test bed. The chaos run cannot stop the first, because other tests use it.
pub struct Sshd {
    pub port: u16,
    pub process: Child,
}

impl Sshd {
    pub async fn start(port: u16) -> Self {
        let mut sshd = Command::new("/usr/sbin/sshd");
        let ssh_directory = bed("slurm").join("ssh");
        let bed_config = fs::read_to_string(ssh_directory.join("sshd_config")).unwrap();
        let config_file = ssh_directory.join(format!("sshd_{port}"));
        fs::write(&config_file, bed_config.replace(&format!(":{SSH_PORT}"), &format!(":{port}"))).unwrap();
        sshd.args(["-D", "-q", "-f"]).arg(config_file);
        let process = sshd.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        eventually(async || TcpStream::connect(("127.0.0.1", port)).await).await;
        Self { port, process }
    }
}

pub struct Deployment {
    pub sshd: Mutex<Sshd>,
    pub replicas: Vec<Replica>,
    pub redis: RwLock<Sentinels>,
    pub token: String,
    /// Every job mounts this directory and writes its witness file there.
    witness: TempDir,
    namespace: String,
}

impl Replica {
    pub fn cluster_links(&self) -> [&Relay; 2] {
        [&self.ssh_link, &self.kubernetes_link]
    }

    pub fn all_links(&self) -> [&Relay; 3] {
        [&self.ssh_link, &self.kubernetes_link, &self.client_link]
    }

    /// Starts the replica. Its log is kept in the test beds' directory, to help debug a failed run.
    pub async fn start(&self) {
        let name = format!("chaos-{}.log", self.site.url.rsplit(':').next().unwrap());
        let log = fs::File::options().create(true).append(true).open(bed(&name)).unwrap();
        let tolvo = Program::new(env!("CARGO_BIN_EXE_tolvo-under-test"), &self.site);
        *self.process.lock().await = Some(tolvo.serve_with_log(&self.site, "info", log).await);
    }
}

impl Deployment {
    pub async fn new() -> Self {
        let (redis, (namespace, kubeconfig)) = tokio::join!(Sentinels::start(), new_namespace());
        let sshd = Sshd::start(free_port()).await;
        let witness = tempfile::tempdir_in(bed("slurm")).unwrap();
        fs::set_permissions(&witness, fs::Permissions::from_mode(0o777)).unwrap();
        let ssh = ssh_settings(SSH_PORT);
        let pbs_user = Login::stand_in("torque-forgets").user;
        let volume = format!("volumes.witness = '{}'", witness.path().display());
        let template = Site::with_configuration(&format!(
            "{}
             [files]
             folder = {:?}
             [clusters]
             dgx = {{ kind = 'slurm', keep_finished = '0s', scheduler_requests_per_minute = 6000, ssh = {ssh}, pools.cpu = {{}} }}
             devcloud = {{ kind = 'pbs', keep_finished = '0s', scheduler_requests_per_minute = 6000, ssh = {}, pools.any = {{ properties = [], default_time = '10m' }} }}
             eks = {{ kind = 'kubernetes', keep_finished = '0s', kubeconfig = 'kubeconfig', staging_image = '{IMAGE}', pools.cpu.default_image = '{IMAGE}' }}
             [projects.vision]
             members.ada = 'admin'
             quota.max_active_jobs = 60
             clusters.dgx = {{ shared_user = 'alice0', {volume} }}
             clusters.devcloud = {{ shared_user = '{pbs_user}', {volume} }}
             clusters.eks = {{ namespace = '{namespace}', {volume} }}",
            redis.section(),
            witness.path().join("files"),
            ssh.replace("bob0", &pbs_user),
        ));
        let kubeconfig = fs::read_to_string(kubeconfig).unwrap();
        let server = kubeconfig.lines().find_map(|line| line.trim().strip_prefix("server: ")).unwrap();
        trust_host(&template, SSH_PORT, "host_key.pub");
        fs::write(template.directory().join("kubeconfig"), &kubeconfig).unwrap();
        let replicas = join_all([(); 3].map(|()| template.replica()).map(async |site| {
            let ssh_link = Relay::to(&sshd.port.to_string()).await;
            let kubernetes_link = Relay::to(server).await;
            let client_link = Relay::to(&site.url).await;
            site.edit(&format!("port = {SSH_PORT}"), &format!("port = {}", ssh_link.port));
            trust_host(&site, ssh_link.port, "host_key.pub");
            let proxied_kubeconfig =
                kubeconfig.replace(server, &kubernetes_link.url.replace("http:", "https:"));
            fs::write(site.directory().join("kubeconfig"), proxied_kubeconfig).unwrap();
            let replica = Replica { client_link, site, process: Mutex::default(), ssh_link, kubernetes_link };
            replica.start().await;
            replica
        }))
        .await;
        for cluster in ["dgx", "devcloud", "eks"] {
            replicas[0].site.api("ada").wait_for_health(cluster, "healthy").await;
        }
        Self {
            sshd: Mutex::new(sshd),
            replicas,
            redis: RwLock::new(redis),
            token: template.api("ada").token.unwrap(),
            witness,
            namespace,
        }
    }

    /// Returns the path of the witness file that a task of the job with this number writes.
    pub fn witness(&self, number: u32, task: u32) -> PathBuf {
        self.witness.path().join(format!("{number}-{task}"))
    }

    pub async fn redis_command(&self, command_line: &str) -> String {
        self.redis.read().await.master.run_command(command_line).await
    }

    /// Returns the replica that holds the lease for `role`, or the first replica if none does.
    pub async fn leader_of(&self, role: &str) -> &Replica {
        let port = self.redis.read().await.master.leases().await.remove(role).unwrap_or_default();
        self.replicas.iter().find(|replica| replica.site.url.ends_with(&port)).unwrap()
    }

    /// Lists the worklists that are not empty. Every job that counts against a quota is on one of them.
    pub async fn pending_worklists(&self) -> String {
        self.redis_command("keys tolvo:{vision}:work:*").await
    }

    /// Lists whatever the clusters still hold of these jobs, and any worklist that is not empty.
    pub async fn leaks(&self, ids: &[String]) -> Vec<String> {
        let objects = kubectl(&self.namespace, "get jobs,pods,configmaps,secrets -o name", "").await;
        let batch_entries =
            admin("ls -d ~alice0/.tolvo/jobs/* ~pbs-torque-forgets/.tolvo/jobs/* || true; squeue -h -o %j")
                .await;
        let leaked = objects
            .lines()
            .chain(batch_entries.lines())
            .filter(|name| ids.iter().any(|id| name.contains(id)));
        leaked.chain(self.pending_worklists().await.lines()).map(String::from).collect()
    }
}
