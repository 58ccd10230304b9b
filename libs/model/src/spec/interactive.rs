//! Runs the command of an interactive job through exec, so that it has the user's terminal.
//!
//! The scheduler runs a script that only holds the allocation. That script and the command meet in a directory in
//! `/dev/shm`, which even a read-only container can write to.

use super::job::JobSpec;
use crate::FieldError;

const DIRECTORY: &str = "directory=/dev/shm/tolvo-$TOLVO_JOB_ID-$TOLVO_ATTEMPT\n";

/// Waits for the command to start and to end. It waits further for the gateway, which may still be sending the output.
const HOLD: &str = r#"[ "$TOLVO_NODE_RANK" = 0 ] || exit 0
mkdir -m 700 "$directory" || exit
trap 'rm -rf "$directory"' EXIT
trap 'exit 143' TERM
# wait_for FILE TENTHS_OF_SECONDS
wait_for() {
    tries=$2
    until [ -s "$directory/$1" ]; do [ $((tries -= 1)) -gt 0 ] && sleep 0.1 || return; done
}
wait_for pid 3000 || { echo "tolvo: nobody attached to this interactive job within 5 minutes"; exit 1; }
read -r pid <"$directory/pid"
while [ ! -s "$directory/exit" ] && [ -d "/proc/$pid" ]; do sleep 0.5; done
[ -s "$directory/exit" ] || { echo "tolvo: the terminal of this interactive job is gone"; exit 129; }
wait_for released 3000
read -r code <"$directory/exit"
exit "$code""#;

/// Runs the command in its arguments, unless that has been done before.
const ATTACH: &str = r#"until [ -d "$directory" ]; do sleep 0.1; done
(set -C && echo $$ >"$directory/pid") 2>/dev/null || { echo "tolvo: the job's command has been started already" >&2; exit 125; }
trap : INT QUIT
"$@"
code=$?
echo $code >"$directory/exit"
exit $code"#;

const RELEASE: &str = r#"echo yes >"$directory/released""#;

fn script_command(script: &str) -> Vec<String> {
    vec!["sh".to_owned(), "-c".to_owned(), format!("{DIRECTORY}{script}"), "tolvo".to_owned()]
}

impl JobSpec {
    /// Replaces the command of an interactive job with the one that its scheduler runs.
    pub fn hold_if_interactive(&mut self) {
        if std::mem::take(&mut self.interactive) {
            self.command = script_command(HOLD);
        }
    }

    /// Returns what exec must run to start the command of an interactive job.
    pub fn attach_command(&self) -> Vec<String> {
        [script_command(ATTACH), self.command.clone()].concat()
    }

    /// Returns what exec must run to end an interactive job, once its command's output has been delivered.
    pub fn release_command() -> Vec<String> {
        script_command(RELEASE)
    }

    /// Refuses an interactive job that would run a command with nobody attached.
    pub fn check_interactive(&self) -> Result<(), FieldError> {
        let problem = match () {
            () if !self.interactive => return Ok(()),
            () if self.command.is_empty() || self.imported_from.is_some() => {
                "needs a command, and not a job file"
            }
            () if self.is_array() => "cannot be an array",
            () if self.is_retried() => "cannot be retried, or have a checkpoint",
            () => return Ok(()),
        };
        Err(FieldError::new("interactive", format_args!("an interactive job {problem}")))
    }
}
