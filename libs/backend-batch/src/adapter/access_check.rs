//! Tests that a login host has everything that jobs will need, for `tolvo admin check`.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use tolvo_backend::{AccessCheck, Check, ClusterError, ClusterErrorKind, async_trait};
use tolvo_model::{Timestamp, identity::RunAs};

use super::{cluster::BatchCluster, submit::MAX_CLOCK_SKEW};
use crate::{
    accounts::AccountError,
    job_dir::USER_PLACEHOLDER,
    programs,
    time::parse_epoch,
    transport::{Account, Operation, Reply},
};

/// By default, sshd starts to drop connections when ten of them have not logged in yet.
const MAX_CONCURRENT_LOGINS: usize = 4;
/// The file systems that compute nodes are unlikely to share, as `stat` names them.
const LOCAL_FILE_SYSTEMS: [&str; 6] = ["ext2/ext3", "xfs", "btrfs", "zfs", "tmpfs", "overlayfs"];

#[async_trait]
impl AccessCheck for BatchCluster {
    async fn check_access(&self, identities: &[RunAs]) -> Vec<Check> {
        if let Err(error) = self.transport.check_login(Account::Gateway).await {
            return vec![login_failed(&error)];
        }

        let mut checks = Vec::new();
        if !self.scheduler.kind().descriptor().runs_on_gateway_host() {
            checks.push(Check::passed("the host key is known, and the polling account logs in"));
            checks.push(self.check_clock().await);
            checks.extend(self.check_polling_programs().await);
        }

        let accounts: BTreeSet<Account> = identities.iter().map(Account::of).collect();
        let account_checks: Vec<_> =
            accounts.into_iter().map(|account| self.check_account(account)).collect();
        checks.extend(stream::iter(account_checks).buffered(MAX_CONCURRENT_LOGINS).concat().await);
        checks
    }
}

impl BatchCluster {
    async fn check_clock(&self) -> Check {
        let asked_at = Timestamp::now();
        let reply = self.transport.run_one(Account::Gateway, Operation::CurrentTime).await;
        match reply.ok().and_then(|reply| parse_epoch(reply.text().trim())) {
            Some(host_time) => compare_clocks(host_time, asked_at, Timestamp::now()),
            None => Check::failed("the login host did not report its time", "install GNU `date` there"),
        }
    }

    /// Reports only a failure, because the inventory shows that the polling account's programs work.
    async fn check_polling_programs(&self) -> Option<Check> {
        let needed = [self.scheduler.inventory_programs(), &programs::FOR_EVERY_JOB].concat();
        let reply = self.transport.run_one(Account::Gateway, Operation::FindMissingPrograms(needed)).await;
        Some(check_programs("the polling account", &reply.ok()?)).filter(Check::has_failed)
    }

    async fn check_account(&self, account: Account<'_>) -> Vec<Check> {
        if let Err(error) = self.account_guard.check(&*self.transport, account).await {
            return vec![match &error {
                AccountError::SystemAccount { .. } => {
                    Check::failed(error.message(), "name a person's account in the grant")
                }
                AccountError::Unknown { .. } => {
                    Check::failed(error.message(), "correct the name in the grant")
                }
                AccountError::LookupFailed(cause) => login_failed(cause),
            }];
        }

        let needed =
            [self.scheduler.required_programs(), &programs::FOR_EVERY_JOB, &programs::FOR_FILES].concat();
        let operations = [Operation::FindMissingPrograms(needed), Operation::CheckJobDirectory];
        let mut replies = match self.transport.run(account, &operations).await {
            Ok(replies) => replies.into_iter(),
            Err(error) if error.kind() == ClusterErrorKind::Timeout => {
                let remedy = "look for a command that hangs in the account's login scripts, and check that its home \
                              directory answers";
                return vec![Check::failed(error.detail(), remedy)];
            }
            Err(error) => return vec![login_failed(&error)],
        };
        let missing_programs = replies.next().unwrap_or_default();
        let job_directory = replies.next().unwrap_or_default();

        let mut checks = vec![check_programs(account_name(account), &missing_programs)];
        checks.extend(self.check_job_directory(account, &job_directory));
        checks
    }

    fn check_job_directory(&self, account: Account<'_>, reply: &Reply) -> Vec<Check> {
        let name = account_name(account);
        let job_dir = match account {
            Account::Gateway => self.job_dir.clone(),
            Account::User(user) => self.job_dir.replace(USER_PLACEHOLDER, user.as_str()),
        };
        if let Err(error) = reply.require_success() {
            let message = format!("{name} cannot write to {job_dir}: {error}");
            return vec![Check::failed(message, "free some space there, or set `job_dir`")];
        }

        let mut checks = vec![Check::passed(format!("{name} can write to {job_dir}"))];
        let output = reply.text();
        let file_system = output.trim();
        if account != Account::Gateway && LOCAL_FILE_SYSTEMS.contains(&file_system) {
            checks.push(Check::advice(
                format!(
                    "{job_dir} of {name} is on the login host's own disk ({file_system}), and compute nodes must share it"
                ),
                "if they do not share it, set `job_dir`; --run shows whether a job finds the directory",
            ));
        }
        checks
    }
}

fn account_name(account: Account<'_>) -> &str {
    match account {
        Account::Gateway => "the gateway's user",
        Account::User(user) => user.as_str(),
    }
}

fn check_programs(name: &str, reply: &Reply) -> Check {
    let output = reply.text();
    let missing: Vec<&str> = output.split_whitespace().collect();
    if missing.is_empty() {
        Check::passed(format!("{name} logs in, and has the programs that Tolvo uses"))
    } else {
        Check::failed(
            format!("{name} has no {}", missing.join(", ")),
            "put them on the PATH of its login shell",
        )
    }
}

fn login_failed(error: &ClusterError) -> Check {
    let remedy = match error.kind() {
        ClusterErrorKind::HostKey => {
            "the host key is unknown or has changed. Confirm its fingerprint with the site, and put it in \
             `ssh.known_hosts_file`"
        }
        ClusterErrorKind::Authentication => {
            "the account does not take this key. Add the public half of `ssh.key_file` to its authorized_keys, or \
             have sshd trust `ssh.ca_key_file`. The key needs mode 600, and no passphrase"
        }
        ClusterErrorKind::Configuration => "check that `ssh.ca_key_file` is a private key with no passphrase",
        _ => "check `ssh.host` and `ssh.port`, and that no firewall is in the way",
    };
    Check::failed(error.detail(), remedy)
}

/// The host read its clock at some moment during the call, so only the distance from that interval counts as skew.
fn compare_clocks(host_time: Timestamp, asked_at: Timestamp, answered_at: Timestamp) -> Check {
    let closest_gateway_time = host_time.clamp(asked_at, answered_at.max(asked_at));
    let skew = host_time.duration_since(closest_gateway_time).unsigned_abs();

    let message = format!("the login host's clock differs from the gateway's by {} s", skew.as_secs());
    let remedy = "run NTP on both machines";
    if skew < MAX_CLOCK_SKEW / 10 {
        Check::passed("the clocks agree")
    } else if skew < MAX_CLOCK_SKEW {
        Check::advice(message, remedy)
    } else {
        Check::failed(format!("{message}, so submissions can expire on their way"), remedy)
    }
}

#[cfg(test)]
mod tests {
    use tolvo_backend::CheckResult::{Advice, Failed, Passed};

    use super::*;

    #[test]
    fn a_slow_call_is_not_mistaken_for_a_wrong_clock() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let results = [1030, 1061, 980, 1200, 800]
            .map(|host_time| compare_clocks(at(host_time), at(1000), at(1060)).result);
        assert_eq!(results, [Passed, Passed, Advice, Failed, Failed]);
    }
}
