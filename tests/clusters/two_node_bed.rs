//! A gateway in front of the Slurm test bed that has two nodes.

use tokio::{
    process::Command,
    sync::{Mutex, MutexGuard},
};
use tolvo_tests::Site;

use crate::{bed, output_of};

/// Runs a shell command as the cluster's administrator, and returns its output.
pub async fn admin(command: &str) -> String {
    output_of(
        Command::new("bash").args(["-ec", command]).env("SLURM_CONF", bed("pair").join("etc/slurm.conf")),
        "",
    )
    .await
}

/// Returns a site, and a guard that gives the test exclusive use of the cluster. Nodes that an earlier
/// test left down are resumed first.
pub async fn site() -> (Site, MutexGuard<'static, ()>) {
    static BED_LOCK: Mutex<()> = Mutex::const_new(());
    let bed_guard = BED_LOCK.lock().await;
    admin("sinfo -h -t down -o %n | xargs -r -I NODE scontrol update nodename=NODE state=resume").await;

    let cluster = format!(
        "[clusters.dgx]
         kind = 'slurm'
         poll_interval = '500ms'
         max_poll_interval = '4s'
         scheduler_requests_per_minute = 6000
         inventory_interval = '2s'
         lost_after = '5s'
         ssh = {{ host = '127.0.0.1', port = 16860, user = 'bob40', key_file = '{0}/id_ed25519', known_hosts_file = '{0}/known_hosts' }}",
        bed("pair").join("ssh").display()
    );
    (Site::new(&cluster, "dgx.shared_user = 'alice40'"), bed_guard)
}
