//! Builds the script for one round trip to a login host, and splits its output into replies.

use memchr::memmem;
use tolvo_backend::{ClusterError, ClusterErrorKind};

use crate::{transport::reply::Reply, wrapper::quote};

/// The first line of every script. If `~/.bashrc` has replaced the shell that sshd started with zsh, it starts bash.
const ENSURE_BASH: &str = "[ -n \"$BASH_VERSION\" ] || exec bash\n";

/// Drops the lines of `source` that are comments. Functions are sent with every call.
pub(super) fn without_comments(source: &str) -> String {
    source.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('#')).collect()
}

/// Returns the line of bash that runs a command.
pub(super) fn command_line<W: AsRef<str>>(words: impl IntoIterator<Item = W>) -> String {
    let mut line = String::new();
    for word in words {
        line.push_str(&quote(word.as_ref()));
        line.push(' ');
    }
    line + "\n"
}

pub(super) fn incomplete_reply() -> ClusterError {
    ClusterError::new(ClusterErrorKind::InvalidReply, "the shell ended before its reply was complete")
}

/// A bash script that defines functions and then calls them. Values enter it only as quoted words.
pub(super) struct Script {
    body: String,
    /// A random word that frames each reply, so that no other output can be mistaken for one.
    marker: String,
}

impl Script {
    /// `functions` must include `job_directory.sh` and `operations.sh`.
    pub(super) fn new(functions: &str, job_dir: &str) -> Self {
        let marker = hex::encode(rand::random::<[u8; 16]>());
        let mut script = Self { body: format!("{functions}\n"), marker: marker.clone() };
        script.add_command(["begin_call", &marker, job_dir]);
        script
    }

    /// Adds commands that run before anything else.
    pub(super) fn begin_with(&mut self, commands: &str) {
        self.body.insert_str(0, commands);
    }

    /// Adds functions that only some calls need.
    pub(super) fn define(&mut self, functions: &str) {
        self.body.push_str(functions);
    }

    /// Adds a command whose output is not framed, unless the command frames it itself.
    pub(super) fn add_command<W: AsRef<str>>(&mut self, words: impl IntoIterator<Item = W>) {
        self.body.push_str(&command_line(words));
    }

    /// Adds a command whose output and exit code come back as one reply.
    pub(super) fn add_command_with_reply<W: AsRef<str>>(&mut self, words: impl IntoIterator<Item = W>) {
        self.body.push_str("reply ");
        self.add_command(words);
    }

    /// Returns the text for bash's standard input. Commands get `/dev/null` as their input, so none can read the script.
    pub(super) fn text(&self) -> String {
        // Bash reads a script from a pipe with one system call for each byte, so let `cat` read it instead.
        format!("{ENSURE_BASH}eval \"$(exec cat)\"\n{} </dev/null\n", self.block())
    }

    /// Returns the text for commands that read the data that follows the script. Bash reads no further than the block.
    pub(super) fn text_followed_by_data(&self) -> String {
        format!("{ENSURE_BASH}{}\n", self.block())
    }

    /// The script is one block, so bash runs none of it if it was cut short on the way.
    fn block(&self) -> String {
        format!("{{\n{}echo; echo {} end\nexit 0\n}}", self.body, self.marker)
    }

    /// Returns the text with which the script's output ends, and with which `serve_requests` ends each answer.
    pub(super) fn terminator(&self) -> String {
        format!("\n{} end\n", self.marker)
    }

    /// Returns the replies in `output`, or `None` if the script did not reach its end.
    pub(super) fn parse_replies(&self, output: &[u8]) -> Option<Vec<Reply>> {
        let mut frames = self.frames(output).into_iter();
        let mut replies = Vec::new();
        loop {
            let frame = frames.next()?;
            if frame.starts_with(b"end\n") {
                return Some(replies);
            }

            let stdout = frame.strip_prefix(b"output\n")?;
            let stderr = frames.next()?.strip_prefix(b"errors\n")?;
            let exit = String::from_utf8_lossy(frames.next()?.strip_prefix(b"exit ")?);
            replies.push(Reply {
                stdout: stdout.to_vec(),
                stderr: String::from_utf8_lossy(stderr).into_owned(),
                exit_code: exit.lines().next()?.parse().ok()?,
            });
        }
    }

    /// Splits `output` at each marker. Whatever comes before the first marker is dropped.
    fn frames<'a>(&self, output: &'a [u8]) -> Vec<&'a [u8]> {
        let separator = format!("\n{} ", self.marker);
        let boundaries: Vec<usize> = memmem::find_iter(output, &separator).chain([output.len()]).collect();
        boundaries.windows(2).map(|pair| &output[pair[0] + separator.len()..pair[1]]).collect()
    }
}
