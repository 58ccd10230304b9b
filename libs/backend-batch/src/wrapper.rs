//! The wrapper, which is the script that a scheduler runs for every attempt, and the files that it reads.

mod pyxis_image;
mod quoting;
mod task_file;

pub(crate) use quoting::quote;
pub(crate) use task_file::{secrets_file, task_file, user_script, workdir, worker_settings};
use tolvo_backend::{ENVIRONMENT_LAUNCHER, ENVIRONMENT_SCRIPT, RUN_ONCE_FUNCTIONS, SAMPLE_FUNCTIONS};
use tolvo_files::UPLOAD_MANIFEST_FUNCTIONS;

/// The shell functions that load an account's login environment. The login host uses them, and so do the
/// hooks of a scheduler that passes no environment on to its jobs.
pub(crate) const LOGIN_ENVIRONMENT_FUNCTIONS: &str = include_str!("wrapper/login_environment.sh");
/// The shell function that defines `module`. The listing of software uses it too.
pub(crate) const MODULE_COMMAND_FUNCTION: &str = include_str!("wrapper/module_command.sh");

/// The shell functions that prepare a command's environment and run it. The login host uses them too, for builds.
pub(crate) fn environment_functions() -> String {
    let script = format!(
        "tolvo_environment_script={}\ntolvo_environment_launcher={}\n",
        quote(ENVIRONMENT_SCRIPT),
        quote(ENVIRONMENT_LAUNCHER)
    );
    [
        MODULE_COMMAND_FUNCTION,
        &script,
        include_str!("wrapper/environment.sh"),
        include_str!("wrapper/container.sh"),
    ]
    .concat()
}

/// Assembles the wrapper around one scheduler's hooks.
pub(crate) fn source(scheduler_hooks: &str) -> String {
    [
        UPLOAD_MANIFEST_FUNCTIONS,
        include_str!("wrapper/log_writer.sh"),
        RUN_ONCE_FUNCTIONS,
        include_str!("wrapper/layers.sh"),
        include_str!("wrapper/time_limit.sh"),
        SAMPLE_FUNCTIONS,
        include_str!("wrapper/sampler.sh"),
        &format!("tolvo_port_relay={}\n", quote(include_str!("wrapper/port_relay.pl"))),
        include_str!("wrapper/ports.sh"),
        &environment_functions(),
        include_str!("wrapper/worker.sh"),
        scheduler_hooks,
        include_str!("wrapper/main.sh"),
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Read, Write},
        net::{Shutdown, TcpListener, TcpStream},
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn a_port_listens_on_loopback_and_only_the_token_passes_its_relay() {
        let directory = tempfile::tempdir().unwrap();
        let script = format!(
            "tolvo_port_relay={}\n{}
             uname() {{ echo node7; }}
             tolvo_dir=. tolvo_id=$$ tolvo_ports=(WEB)
             tolvo_choose_ports && echo ${{tolvo_variables[-1]}} $(<ports) && exec cat",
            quote(include_str!("wrapper/port_relay.pl")),
            include_str!("wrapper/ports.sh")
        );
        let mut bash = Command::new("bash");
        bash.args(["-c", &script]).current_dir(directory.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut job = bash.spawn().unwrap();
        let line = BufReader::new(job.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let ["TOLVO_LISTEN_HOST=127.0.0.1", "WEB", "node7", relay, token, port] =
            line.split(' ').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };

        let ask = |request: String| {
            let mut connection = TcpStream::connect(format!("127.0.0.1:{relay}")).unwrap();
            connection.write_all(request.as_bytes()).unwrap();
            connection.shutdown(Shutdown::Write).unwrap();
            let mut reply = String::new();
            connection.read_to_string(&mut reply).unwrap();
            reply
        };
        assert_eq!(ask(format!("{token} {port}\n")), "", "nothing listens yet");

        // The server answers only after the end of its input, so the relay must pass that on.
        let server = TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
        let serving = std::thread::spawn(move || {
            let mut connection = server.accept().unwrap().0;
            let request = std::io::read_to_string(&connection).unwrap();
            connection.write_all(request.to_uppercase().as_bytes()).unwrap();
        });
        assert_eq!(ask(format!("guess {port}\n")), "");
        assert_eq!(ask(format!("{token} {relay}\n")), "");
        assert_eq!(ask(format!("{token} {port}\nhello")), "ok\nHELLO");
        serving.join().unwrap();
        drop(job.stdin.take());
        job.wait().unwrap();
    }
}
