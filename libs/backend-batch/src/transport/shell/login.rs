//! Chooses how much of the account's login a call needs, and builds the commands that load it.

use super::script::without_comments;
use crate::wrapper::{LOGIN_ENVIRONMENT_FUNCTIONS, quote};

/// The environment in which a call runs. Each costs more than the one before it, and can take its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Environment {
    /// What sshd gives a command.
    #[default]
    Plain,
    /// What the account's login shell sets up when it is not interactive.
    Login,
    /// What the user has after logging in from a terminal.
    Terminal,
}

/// Builds the commands with which a script begins in order to load an environment.
pub(super) struct EnvironmentLoader {
    functions: String,
    submit_program: &'static str,
}

impl EnvironmentLoader {
    /// A login counts as usable only if it finds `submit_program`.
    pub(super) fn new(submit_program: &'static str) -> Self {
        let functions =
            without_comments(LOGIN_ENVIRONMENT_FUNCTIONS) + &without_comments(include_str!("login.sh"));
        Self { functions, submit_program }
    }

    pub(super) fn commands(&self, environment: Environment) -> String {
        let kind = match environment {
            Environment::Plain => return String::new(),
            Environment::Login => "login",
            Environment::Terminal => "terminal",
        };
        format!("{}load_login_environment {kind} {}\n", self.functions, quote(self.submit_program))
    }
}
