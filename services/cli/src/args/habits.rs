//! Tips for a command line that is written as for `srun`, `sbatch` or `qsub`.

use clap::{
    Error,
    error::{ContextKind, ContextValue, ErrorKind},
};

/// Their flags, and what takes the place of each.
const FLAGS: [(&[&str], &str); 10] = [
    (&["--gpu", "--gpus", "--gres", "--gpus-per-node", "-G"], "--accelerator, as in `--accelerator gpu:2`"),
    (&["--partition", "-p", "-q"], "--queue"),
    (&["--mem"], "--memory, as in `--memory 16Gi`"),
    (&["-c"], "--cpus"),
    (&["--ntasks", "--ntasks-per-node", "-n"], "--tasks-per-node"),
    (&["--walltime", "-t"], "--time, as in `--time 1h30m`"),
    (&["--job-name", "-J"], "--name"),
    (&["--chdir", "-D"], "--workdir"),
    (&["--export", "-v"], "--env"),
    (&["--dependency"], "--after"),
];

/// In place of clap's own, which would offer `--cpus` for `--gpus`.
pub(super) fn with_a_tip(mut error: Error) -> Error {
    let (ErrorKind::UnknownArgument, Some(ContextValue::String(word))) =
        (error.kind(), error.get(ContextKind::InvalidArg))
    else {
        return error;
    };
    let tip = match FLAGS.iter().find(|(theirs, _)| theirs.contains(&word.as_str())) {
        Some((_, ours)) => format!("use {ours}. If `{word}` is for your program, put `--` before the program's name"),
        None if word.starts_with('-') => return error,
        None => "put `--` before a program, as in `-- python train.py`, or after a job file, as in `train.sbatch -- data`".to_owned(),
    };
    error.remove(ContextKind::SuggestedArg);
    error.remove(ContextKind::Usage);
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    error
}

#[cfg(test)]
mod tests {
    use crate::args::Cli;

    #[test]
    fn a_schedulers_habit_gets_a_tip_that_keeps_its_meaning() {
        let said =
            |line: &str| Cli::read(line.split(' ').map(Into::into).collect()).err().unwrap().to_string();
        for (line, tip) in [
            ("tolvo run python train.py", "put `--` before a program"),
            ("tolvo submit a.sbatch data", "after a job file"),
            ("tolvo submit --gres=gpu:1 -- a", "use --accelerator"),
            ("tolvo plan -p gpu -- a", "use --queue"),
            ("tolvo run --acelerator gpu -- a", "a similar argument exists: '--accelerator'"),
        ] {
            assert!(said(line).contains(tip), "{}", said(line));
        }
        assert!(!said("tolvo run --gpus 1 -- a").contains("--cpus"));
        assert!(!said("tolvo ls all").contains("before a program"));
    }
}
