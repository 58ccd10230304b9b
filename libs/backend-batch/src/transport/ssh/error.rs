//! Turns the failures of `ssh` into cluster errors.
//!
//! The output of `ssh` names hosts, accounts and files of the gateway, and may include a site's banner. Users therefore
//! get one of the fixed messages in this file, and the output goes in the error's source.

use std::{error::Error, io, time::Duration};

use tolvo_backend::{ClusterError, ClusterErrorKind};
use tolvo_model::names::{HostName, UnixUser};

use super::hang::HungStep;
use crate::transport::{interface::Account, reply::last_lines};

/// Why a call as one account has failed.
#[derive(Clone)]
pub(super) enum CallError {
    /// The call timed out in a way that may affect this account alone.
    Hung(HungStep),
    Failed(ClusterError),
}

impl CallError {
    /// Whether the login host has refused the gateway's key.
    pub(super) fn is_denial(&self) -> bool {
        matches!(self, Self::Failed(error) if error.kind() == ClusterErrorKind::Authentication)
    }
}

impl From<ClusterError> for CallError {
    fn from(error: ClusterError) -> Self {
        Self::Failed(error)
    }
}

/// A phrase that `ssh` prints when a login fails, and what it means.
struct LoginFailure {
    phrase: &'static str,
    kind: ClusterErrorKind,
    /// The message for users, after a subject such as "the login host".
    predicate: &'static str,
}

/// `ssh` exits with 255 after every failure, so only its output tells them apart. The first entry that matches is used.
const LOGIN_FAILURES: [LoginFailure; 8] = {
    use ClusterErrorKind::{Authentication, HostKey, Timeout, Unreachable};
    const fn failure(phrase: &'static str, kind: ClusterErrorKind, predicate: &'static str) -> LoginFailure {
        LoginFailure { phrase, kind, predicate }
    }
    [
        failure(
            "Host key verification failed",
            HostKey,
            "is not trusted: its host key is unknown or has changed",
        ),
        failure(
            "Permission denied",
            Authentication,
            "does not accept the gateway's SSH key for this account",
        ),
        failure("Too many authentication failures", Authentication, "does not accept the gateway's SSH keys"),
        failure("Could not resolve hostname", Unreachable, "has a name that the gateway cannot resolve"),
        failure("Connection refused", Unreachable, "refused the connection"),
        failure("timed out", Timeout, "did not answer, and the connection timed out"),
        failure("No route to host", Unreachable, "is unreachable from the gateway's network"),
        failure("Network is unreachable", Unreachable, "is unreachable from the gateway's network"),
    ]
};

/// The `user@host` that a connection is for.
pub(super) struct Target(String);

impl Target {
    pub(super) fn new(user: &UnixUser, host: &HostName) -> Self {
        Self(format!("{user}@{host}"))
    }

    /// The error for a failed login. `jump_log` is the output of the `ssh` process that connects to the jump host.
    pub(super) fn login_failed(&self, error: &dyn Error, jump_log: Option<&str>) -> ClusterError {
        let output = root_cause(error);
        let jump_output = jump_log.map(last_lines);

        // When the jump fails, the outer `ssh` reports only that its connection was closed.
        let at_jump_host = jump_output.as_deref().and_then(|output| classify("the jump host", output));
        let known_failure = at_jump_host.or_else(|| classify("the login host", &output));
        let error = known_failure.unwrap_or_else(|| {
            let route = if jump_output.is_some() { " through the jump host" } else { "" };
            let message = format!("the gateway cannot connect to the login host{route}");
            ClusterError::new(ClusterErrorKind::Unreachable, message)
        });

        match jump_output {
            Some(jump_output) => {
                self.with_output(error, &format!("{output}; at the jump host: {jump_output}"))
            }
            None => self.with_output(error, &output),
        }
    }

    /// The error for a login whose configuration file or certificate could not be created.
    pub(super) fn credentials_unusable(&self, cause: &io::Error) -> ClusterError {
        let message = "the gateway cannot prepare its SSH credentials";
        self.with_output(ClusterError::new(ClusterErrorKind::Configuration, message), &cause.to_string())
    }

    pub(super) fn connection_broke(&self, cause: &dyn Error) -> ClusterError {
        let message = "the connection to the login host broke";
        self.with_output(ClusterError::new(ClusterErrorKind::Unreachable, message), &root_cause(cause))
    }

    /// The error for a `step`, such as "forwarding a port", that did not finish within `limit`.
    pub(super) fn timed_out(&self, step: &str, limit: Duration) -> ClusterError {
        let message = format!("the login host did not answer, and {step} timed out");
        let cause = format!("no reply within {} s", limit.as_secs());
        self.with_output(ClusterError::new(ClusterErrorKind::Timeout, message), &cause)
    }

    /// The error for an account that hangs. The gateway's own account is not named, because
    /// every project sees its errors.
    pub(super) fn hung(&self, account: Account<'_>, step: HungStep) -> ClusterError {
        let cause = step.cause();
        let message = match account {
            Account::Gateway => format!("the login host did not answer, and {cause}"),
            Account::User(user) => format!("the account {user} does not answer on the login host: {cause}"),
        };
        self.with_output(ClusterError::new(ClusterErrorKind::Timeout, message), "no reply in time")
    }

    fn with_output(&self, error: ClusterError, output: &str) -> ClusterError {
        // Some messages of `ssh` already begin with the target.
        let prefix = format!("{}: ", self.0);
        error.with_source(format!("ssh {prefix}{}", output.strip_prefix(&prefix).unwrap_or(output)))
    }
}

/// Whether a login timed out after the server had greeted the client. Before that, the account plays no part.
pub(super) fn has_hung_in_authentication(error: &dyn Error) -> bool {
    let output = root_cause(error);
    output.contains("Connection to ") && output.contains("timed out") && !output.contains("banner exchange")
}

fn classify(subject: &str, output: &str) -> Option<ClusterError> {
    let failure = LOGIN_FAILURES.iter().find(|failure| output.contains(failure.phrase))?;
    Some(ClusterError::new(failure.kind, format!("{subject} {}", failure.predicate)))
}

/// Returns the text of the innermost error, which is the one that holds the output of `ssh`.
fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| last_lines(&error.to_string()), root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login_error(output: &str, jump_log: Option<&str>) -> ClusterError {
        let target = Target::new(&"poller".parse().unwrap(), &"login.example.org".parse().unwrap());
        target.login_failed(&io::Error::other(output), jump_log)
    }

    #[test]
    fn a_failed_login_has_a_kind_and_hides_the_output_of_ssh_from_users() {
        use ClusterErrorKind::{Authentication, HostKey, Timeout, Unreachable};
        let cases = [
            ("Offending key in /etc/tolvo/known_hosts:1\nHost key verification failed.", HostKey, "host key"),
            ("poller@login.example.org: Permission denied (publickey).", Authentication, "SSH key"),
            ("connect to host login.example.org port 22: Connection refused", Unreachable, "refused"),
            (
                "Could not resolve hostname login.example.org: Name or service not known",
                Unreachable,
                "resolve",
            ),
            ("Connection to login.example.org port 22 timed out", Timeout, "timed out"),
            ("/etc/tolvo/config line 3: something unforeseen", Unreachable, "cannot connect"),
        ];
        for (output, kind, phrase) in cases {
            let error = login_error(output, None);
            let message = error.to_string();

            assert_eq!(error.kind(), kind, "{output}");
            assert!(message.contains(phrase), "{message}");
            for private in ["poller", "example.org", "/etc"] {
                assert!(!message.contains(private), "{message}");
            }
            assert!(error.detail().contains("ssh poller@login.example.org: "), "{error:#}");
            assert!(output.lines().all(|line| error.detail().contains(line)), "{error:#}");
        }
    }

    #[test]
    fn only_a_timeout_after_the_greeting_is_blamed_on_the_account() {
        let outputs = [
            "Connection to login.example.org port 22 timed out",
            "Connection timed out during banner exchange\nConnection to login.example.org port 22 timed out",
            "connect to host login.example.org port 22: Connection timed out",
        ];
        let verdicts = outputs.map(|output| has_hung_in_authentication(&io::Error::other(output)));
        assert_eq!(verdicts, [true, false, false]);
    }

    #[test]
    fn a_hang_names_a_jobs_account_but_not_the_polling_account() {
        let user = "poller".parse().unwrap();
        let target = Target::new(&user, &"login.example.org".parse().unwrap());
        let message = |account| target.hung(account, HungStep::Command).to_string();

        assert!(message(Account::User(&user)).contains("the account poller does not answer"));
        assert_eq!(message(Account::Gateway), "the login host did not answer, and a command timed out");
    }

    #[test]
    fn a_failure_at_the_jump_host_is_reported_as_such() {
        let jump_log = "ssh: connect to host jump.example.org port 22: Connection refused\n";
        let error = login_error("Connection closed by UNKNOWN port 65535", Some(jump_log));

        assert_eq!(error.to_string(), "the jump host refused the connection");
        assert!(error.detail().contains("at the jump host: ssh: connect to host jump.example.org"));
    }
}
