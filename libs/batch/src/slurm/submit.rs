//! What goes to `sbatch`, and what its reply means.

use tolvo_backend::Launch;
use tolvo_model::{Access, Delivery, OptionValue, Setback, WaitReason};

use crate::{
    call::{Reply, summary},
    scheduler::{Words, clock_time},
};

/// Options that Tolvo sets, or that would put a job beyond its reach or its grant.
const RESERVED: &[&str] = &[
    "account",
    "array",
    "chdir",
    "clusters",
    "comment",
    "cpus-per-task",
    "error",
    "export",
    "export-file",
    "gid",
    "gres",
    "input",
    "job-name",
    "mem",
    "nodes",
    "ntasks",
    "open-mode",
    "output",
    "parsable",
    "partition",
    "quiet",
    "test-only",
    "time",
    "uid",
    "wait",
    "wrap",
];

/// The controller said no, but would say yes later.
const PASSING_REFUSALS: [&str; 6] = [
    "MaxSubmit",
    "temporarily unable",
    "temporarily unavailable",
    "submissions disabled",
    "partition not available",
    "in standby mode",
];

/// The request or its reply was lost, and the job may exist.
const BROKEN_EXCHANGES: [&str; 7] = [
    "timed out",
    "Unable to contact",
    "Zero Bytes",
    "Unexpected message",
    "Communication",
    "Connection",
    "authentication error",
];

pub(super) fn objection(option: &str) -> Option<String> {
    if option.starts_with('-') {
        return Some("write the option's long name without dashes in front".to_owned());
    }
    // `sbatch` takes any prefix of an option that is not itself an option's name.
    let is_reserved = RESERVED.iter().any(|reserved| reserved.starts_with(option));
    is_reserved.then(|| format!("`{option}` would undo what Tolvo itself tells sbatch"))
}

/// Everything is an argument, so no value can start a new `#SBATCH` line.
pub(super) fn options(launch: &Launch) -> Words {
    let (spec, assignment) = (&launch.job.spec, &launch.assignment);
    let (granted, address) = (&assignment.granted, &assignment.address);
    let mut options: Words = spec.native.slurm.iter().flatten().flat_map(native_option).collect();
    options.extend([
        "--parsable".to_owned(),
        format!("--job-name={}", launch.name),
        format!("--comment=tolvo:{}", launch.job.key()),
        "--open-mode=append".to_owned(),
        "--nodes=1".to_owned(),
        format!("--ntasks={}", spec.resources.tasks_per_node()),
        format!("--cpus-per-task={}", assignment.cpus_per_task.rounded_up()),
        format!("--mem={}M", granted.memory.whole_mib()),
    ]);
    options.extend(spec.resources.whole_cores.then(|| "--threads-per-core=1".to_owned()));
    options.extend(address.queue.as_ref().map(|partition| format!("--partition={partition}")));
    // Partitions do not own their devices, so the type is always sent.
    let gres = address.resource.as_ref().zip(granted.accelerator.as_ref());
    options.extend(gres.map(|(gres, accelerator)| format!("--gres={gres}:{}", accelerator.count)));
    options.extend(granted.time.map(|time| format!("--time={}", clock_time(time))));
    if let Access::Unix { account: Some(account), .. } = &assignment.access {
        options.push(format!("--account={account}"));
    }
    options
}

fn native_option((name, value): (&String, &OptionValue)) -> Words {
    match value {
        // If the option needs a value after all, it takes this spare word and not one that matters.
        OptionValue::Switch(true) => vec![format!("--{name}"), "--parsable".to_owned()],
        value => vec![format!("--{name}={value}")],
    }
}

pub(super) fn parse(reply: &Reply) -> Delivery {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| reply.errors.contains(phrase));
    let output = reply.text();
    // `--parsable` gives `ID` or `ID;CLUSTER`. A site's own `sbatch` wrapper may talk first.
    let id = output.lines().last().and_then(|line| line.split(';').next()?.parse::<u64>().ok());
    match (reply.code, id) {
        (0, Some(id)) => Delivery::Accepted { native_id: id.to_string() },
        (0, None) => Delivery::Unknown(format!("sbatch printed no job id: {}", summary(&output))),
        _ if says(&PASSING_REFUSALS) => {
            Delivery::NotTaken(Setback::later(WaitReason::Quota, reply.complaint()))
        }
        (1 | 255, None) if says(&["sbatch:"]) && !says(&BROKEN_EXCHANGES) => {
            Delivery::NotTaken(Setback::Refused(reply.complaint()))
        }
        _ => Delivery::Unknown(reply.complaint()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::tests::reply;

    fn failure(code: i32, cause: &str) -> Delivery {
        parse(&reply(code, "", &format!("sbatch: error: Batch job submission failed: {cause}")))
    }

    #[test]
    fn only_digits_are_a_job_id() {
        for output in ["42\n", "42;testbed\n", "your quota is fine\n42\n"] {
            assert_eq!(parse(&reply(0, output, "")), Delivery::Accepted { native_id: "42".into() });
        }
        for output in ["", "Submitted batch job 42 on cluster testbed\n"] {
            assert!(matches!(parse(&reply(0, output, "")), Delivery::Unknown(_)));
        }
    }

    #[test]
    fn a_broken_exchange_is_never_a_refusal() {
        assert!(matches!(failure(1, "Socket timed out on send/recv operation"), Delivery::Unknown(_)));
        assert!(matches!(
            failure(1, "Unable to contact slurm controller (connect failure)"),
            Delivery::Unknown(_)
        ));
        assert!(matches!(parse(&reply(137, "", "")), Delivery::Unknown(_)));
        assert!(matches!(parse(&reply(127, "", "bash: sbatch: command not found")), Delivery::Unknown(_)));
    }

    #[test]
    fn a_refusal_keeps_slurms_words() {
        for (code, cause) in
            [(1, "Requested node configuration is not available"), (255, "Invalid --time specification")]
        {
            assert!(
                matches!(failure(code, cause), Delivery::NotTaken(Setback::Refused(message)) if message.ends_with(cause))
            );
        }
    }

    #[test]
    fn a_submit_limit_means_later() {
        let errors = "sbatch: error: QOSMaxSubmitJobPerUserLimit\nsbatch: error: Batch job submission failed: Job violates";
        assert!(matches!(parse(&reply(1, "", errors)), Delivery::NotTaken(Setback::Later(_))));
    }

    #[test]
    fn a_short_limit_never_becomes_zero_or_minutes() {
        assert_eq!(
            [29, 89, 90_000].map(tolvo_model::Timespan::from_secs).map(clock_time),
            ["0:00:29", "0:01:29", "25:00:00"]
        );
    }

    #[test]
    fn abbreviations_of_reserved_options_are_reserved() {
        let is_reserved = |option: &str| objection(option).is_some();
        assert!(is_reserved("part") && is_reserved("uid"));
        assert!(!is_reserved("time-min") && !is_reserved("mem-bind"));
        assert!(!crate::SLURM_RULES.harmless.iter().any(|option| is_reserved(option)));
    }
}
