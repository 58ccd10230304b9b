//! The registry of schedulers, with one constructor of [`BatchCluster`] for each.
//!
//! A scheduler's directory holds all of its code:
//!
//! - `mod.rs` implements [`Scheduler`].
//! - `login_host.sh` has the commands that run on the login host.
//! - `wrapper_hooks.sh` has the parts of the job wrapper that differ between schedulers.

pub(crate) mod local;
pub(crate) mod pbs;
#[cfg(test)]
mod round_trip_tests;
pub(crate) mod slurm;

use std::path::Path;

use crate::{
    adapter::BatchCluster,
    scheduler::Scheduler,
    settings::{AdapterSettings, LocalSettings, RemoteSettings},
    transport::{LocalShell, ShellTransport, SshShell, probe_script},
};

impl BatchCluster {
    /// Creates the adapter for a Slurm cluster. It connects only when it is first used.
    pub fn slurm(settings: RemoteSettings) -> Self {
        Self::over_ssh(slurm::Slurm::new(settings.pools.clone()), settings)
    }

    /// Creates the adapter for a Torque or OpenPBS cluster. It connects only when it is first used.
    pub fn pbs(settings: RemoteSettings) -> Self {
        Self::over_ssh(pbs::Pbs::new(settings.pools.clone()), settings)
    }

    /// Creates the adapter that runs jobs on this machine. `job_dir` holds the jobs' files, and must be absolute.
    pub fn local(settings: LocalSettings, job_dir: &Path) -> Self {
        let scheduler = local::Local::new(settings.pools);
        let job_dir = job_dir.to_string_lossy().into_owned();
        let transport =
            ShellTransport::new(LocalShell::new(settings.home), scheduler.scripts(), job_dir.clone());
        Self::new(
            Box::new(scheduler),
            Box::new(transport),
            AdapterSettings::local(job_dir, settings.cache_size),
        )
    }

    fn over_ssh(scheduler: impl Scheduler + 'static, settings: RemoteSettings) -> Self {
        let adapter_settings = settings.adapter_settings();
        let job_dir = adapter_settings.job_dir.clone();
        let shell = SshShell::new(settings.ssh, probe_script(scheduler.scripts(), &job_dir));
        let transport = ShellTransport::new(shell, scheduler.scripts(), job_dir);
        Self::new(Box::new(scheduler), Box::new(transport), adapter_settings)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// Returns the names that start with `prefix` in the list at the top of a shared shell file.
    fn documented_names<'a>(source: &'a str, prefix: &str) -> Vec<&'a str> {
        let entries = source.lines().filter_map(|line| line.strip_prefix("#   ")?.split(' ').next());
        entries.filter(|name| name.starts_with(prefix)).collect()
    }

    #[test]
    fn every_scheduler_defines_all_that_the_shared_shell_code_needs() {
        let login_host_names = documented_names(include_str!("transport/shell/operations.sh"), "scheduler_");
        let wrapper_names = documented_names(include_str!("wrapper/main.sh"), "tolvo_");
        assert!(!login_host_names.is_empty() && !wrapper_names.is_empty());

        let schedulers: [&dyn Scheduler; 3] =
            [&slurm::Slurm::default(), &pbs::Pbs::default(), &local::Local::new(BTreeMap::new())];
        for scheduler in schedulers {
            let scripts = scheduler.scripts();
            for (source, names) in
                [(scripts.login_host, &login_host_names), (scripts.wrapper_hooks, &wrapper_names)]
            {
                for name in names {
                    let is_defined =
                        source.contains(&format!("{name}() {{")) || source.contains(&format!("{name}="));
                    assert!(is_defined, "{} does not define {name}", scheduler.kind());
                }
            }
        }
    }
}
