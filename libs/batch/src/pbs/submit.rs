//! What goes to `qsub`, and what its reply means.

use tolvo_backend::Launch;
use tolvo_model::{Access, Delivery, OptionValue, PbsAddress, PbsDialect, Setback, WaitReason};

use crate::{
    call::{Reply, summary},
    scheduler::{Words, clock_time, words},
};

/// Resources that Tolvo sets.
const RESERVED: [&str; 8] = ["gpus", "mem", "ncpus", "ngpus", "nodes", "procs", "select", "walltime"];

/// The server said no, but would say yes later.
const PASSING_REFUSALS: [&str; 4] = ["not enabled", "maximum number of jobs", "would exceed", "max_queuable"];

/// The request or its reply was lost, and the job may exist.
const BROKEN_EXCHANGES: [&str; 8] = [
    "connect",
    "communicat",
    "end of file",
    "timed out",
    "timeout",
    "premature end",
    "protocol",
    "system error",
];

pub(super) fn objection(setting: &str) -> Option<String> {
    RESERVED.contains(&setting).then(|| format!("`{setting}` would undo what Tolvo itself tells qsub"))
}

/// No variable goes here: `-v` corrupts values, and shows them to everybody who lists the job.
pub(super) fn options(launch: &Launch) -> Words {
    let assignment = &launch.assignment;
    let mut options = words(["-N", launch.name.as_str(), "-m", "n"]);
    let mut add = |flag: &str, value: String| options.extend([flag.to_owned(), value]);
    assignment.address.queue.iter().for_each(|queue| add("-q", queue.clone()));
    if let Access::Unix { account: Some(account), .. } = &assignment.access {
        add("-A", account.clone());
    }
    assignment
        .address
        .pbs
        .iter()
        .flat_map(|address| resources(launch, address))
        .for_each(|list| add("-l", list));
    assignment.granted.time.iter().for_each(|time| add("-l", format!("walltime={}", clock_time(*time))));
    options.extend(launch.job.spec.native.pbs.iter().flatten().flat_map(native_option));
    options
}

fn resources(launch: &Launch, PbsAddress { dialect, terms, ppn }: &PbsAddress) -> Words {
    let (asked, granted) = (&launch.job.spec.resources, &launch.assignment.granted);
    let cpus = ppn.map_or(granted.cpus.rounded_up(), u64::from);
    let devices = launch.assignment.address.resource.as_ref().zip(granted.accelerator.as_ref());
    let devices = devices.map(|(resource, accelerator)| format!("{resource}={}", accelerator.count));
    // A job with the whole node has all its memory, and asking for all might never be granted.
    let memory =
        (ppn.is_none() || asked.memory.is_some()).then(|| format!("mem={}mb", granted.memory.whole_mib()));
    let terms = terms.iter().cloned();
    match dialect {
        PbsDialect::Torque => {
            let node: Words = ["nodes=1".to_owned()]
                .into_iter()
                .chain(terms)
                .chain([format!("ppn={cpus}")])
                .chain(devices)
                .collect();
            [node.join(":")].into_iter().chain(memory).collect()
        }
        PbsDialect::OpenPbs => {
            let tasks = asked.tasks_per_node.map(|tasks| format!("mpiprocs={tasks}"));
            let chunk: Words = [format!("select=1:ncpus={cpus}")]
                .into_iter()
                .chain(tasks)
                .chain(memory)
                .chain(devices)
                .chain(terms)
                .collect();
            [chunk.join(":")].into_iter().chain(ppn.map(|_| "place=exclhost".to_owned())).collect()
        }
    }
}

fn native_option((name, value): (&String, &OptionValue)) -> Words {
    match name.as_str() {
        "hold" if *value == OptionValue::Switch(true) => words(["-h"]),
        "priority" => words(["-p", &value.to_string()]),
        "rerunnable" => words(["-r", &value.to_string()]),
        resource => words(["-l", &format!("{resource}={value}")]),
    }
}

pub(super) fn parse(reply: &Reply) -> Delivery {
    let (output, errors) = (reply.text(), reply.errors.to_ascii_lowercase());
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| errors.contains(phrase));
    // The whole id is kept: a shortened one is not accepted back. A site's own filter may talk first.
    let id = output.lines().last().map(str::trim).filter(|line| is_job_id(line));
    match (reply.code, id) {
        (0, Some(id)) => Delivery::Accepted { native_id: id.to_owned() },
        (0, None) => Delivery::Unknown(format!("qsub printed no job id: {}", summary(&output))),
        _ if says(&PASSING_REFUSALS) => {
            Delivery::NotTaken(Setback::later(WaitReason::Quota, reply.complaint()))
        }
        (_, None) if errors.contains("usage: qsub") => {
            Delivery::NotTaken(Setback::Refused(reply.errors.lines().next().unwrap_or_default().to_owned()))
        }
        (_, None) if errors.contains("qsub:") && !says(&BROKEN_EXCHANGES) && reply.code != 127 => {
            Delivery::NotTaken(Setback::Refused(reply.complaint()))
        }
        _ => Delivery::Unknown(reply.complaint()),
    }
}

/// `NUMBER` or `NUMBER.SERVER`.
fn is_job_id(text: &str) -> bool {
    let (number, server) = text.split_once('.').unwrap_or((text, ""));
    number.parse::<u64>().is_ok() && server.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:@".contains(c))
}
