//! Builds a job from the options of a `#PBS` script.

use tolvo_model::{ArraySpec, ClusterKind, Occasion, OptionValue};

use super::{
    native::{Destination, destination, is_standard, set_native},
    options::{self, Flag, Handling},
    resources::{self, ResourceList, ResourceValue},
    streams,
};
use crate::{
    parsed_job::ParsedJob,
    script::{self, Directive},
};

const RECORD_QUERY: script::RecordQuery = script::RecordQuery {
    command: "qstat",
    fields: &[
        ("Output_Path", "build the file's name as `-o` does, from `$PBS_JOBID` and the like"),
        ("Error_Path", "build the file's name as `-e` does, from `$PBS_JOBID` and the like"),
        ("Job_Name", "use `$PBS_JOBNAME`"),
    ],
};

pub(super) fn read(text: &str) -> ParsedJob {
    let mut parsed = script::new_job(text, Some(ClusterKind::Pbs));
    let mut resource_list = ResourceList::new();

    for Directive { line, words } in script::read_directives(text, ClusterKind::Pbs, &mut parsed) {
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            match parse_word(&word, &mut words) {
                Ok(flags) => {
                    for (flag, value) in flags {
                        apply_flag(flag, &value, line, &mut resource_list, &mut parsed);
                    }
                }
                Err(message) => {
                    parsed.error(line, "", message);
                    break;
                }
            }
        }
    }

    resources::read(resource_list, &mut parsed);
    script::warn_of_own_record(text, &RECORD_QUERY, &mut parsed);
    // `max_run_subjobs` alone does not make an array.
    parsed.spec.array.take_if(|array| array.indices.is_none());
    parsed
}

/// Parses a group of flags such as `-hV`, each with its value. A separate value is taken from `following`.
fn parse_word(
    word: &str,
    following: &mut impl Iterator<Item = String>,
) -> Result<Vec<(&'static Flag, String)>, String> {
    let letters = word
        .strip_prefix('-')
        .filter(|letters| !letters.is_empty())
        .ok_or_else(|| script::not_an_option(word))?;

    let mut flags = Vec::new();
    for (offset, letter) in letters.char_indices() {
        let option = if letter == '-' { word.to_owned() } else { format!("-{letter}") };
        let flag = options::by_letter(letter).ok_or_else(|| format!("qsub has no option `{option}`"))?;
        if !flag.takes_value {
            flags.push((flag, String::new()));
            continue;
        }
        let attached = Some(letters[offset + 1..].to_owned()).filter(|value| !value.is_empty());
        let value =
            attached.or_else(|| following.next()).ok_or_else(|| format!("`{option}` needs a value"))?;
        flags.push((flag, value));
        break;
    }
    Ok(flags)
}

fn apply_flag(flag: &Flag, value: &str, line: u32, resource_list: &mut ResourceList, parsed: &mut ParsedJob) {
    let option = format!("-{}", flag.letter);
    if matches!(flag.handling, Handling::Stream(_)) && streams::has_unknown_variables(value) {
        script::warn_of_variables(parsed, line, &option, value);
    }

    match flag.handling {
        Handling::Ignored(reason) => {
            parsed.warn_ignored(line, format!("{option} {value}").trim_end(), reason)
        }
        Handling::Rejected(reason) => parsed.error(line, option, reason),
        Handling::Forwarded(name, _) | Handling::Stream(name) => {
            set_native(parsed, line, name, if flag.takes_value { value.into() } else { OptionValue::ON });
        }
        Handling::Field => match flag.letter {
            'l' => collect_resources(value, line, resource_list, parsed),
            'L' => {
                resource_list.insert(
                    resources::TASK_REQUEST_KEY.to_owned(),
                    ResourceValue { line, text: value.to_owned() },
                );
            }
            'v' => {
                for item in script::split_list(value) {
                    script::export_variable(parsed, line, "-v", &item);
                }
            }
            'm' => read_mail_events(value, line, parsed),
            'W' => read_attributes(value, line, parsed),
            'S' => read_shell(value, line, parsed),
            _ => set_field(&option, value, line, parsed),
        },
    }
}

fn collect_resources(list: &str, line: u32, resource_list: &mut ResourceList, parsed: &mut ParsedJob) {
    for item in script::split_list(list) {
        if let Some((name, value)) = item.split_once('=') {
            resource_list.insert(name.to_owned(), ResourceValue { line, text: value.to_owned() });
        } else if item.starts_with(char::is_alphabetic) && !is_standard(&item) && !item.contains(':') {
            // A site's boolean resource may be written without its value.
            resource_list.insert(item, ResourceValue { line, text: "true".to_owned() });
        } else {
            parsed.error(
                line,
                "-l",
                script::invalid_value(&item, "a resource with its value, such as `walltime=1:00:00`"),
            );
        }
    }
}

fn set_field(option: &str, value: &str, line: u32, parsed: &mut ParsedJob) {
    let field = match option {
        "-N" => {
            parsed.spec.name = Some(value.to_owned());
            "name"
        }
        "-q" => {
            let (queue, server) = value.split_once('@').unwrap_or((value, ""));
            if !server.is_empty() {
                parsed.warn_ignored(line, format_args!("@{server}"), "choose the cluster with --cluster");
            }
            parsed.spec.placement.queue = Some(queue.to_owned()).filter(|queue| !queue.is_empty());
            "placement.queue"
        }
        // These values name the directory in which the job starts anyway.
        "-d" | "-w" if matches!(value, "." | "./" | "$PWD" | "$PBS_O_WORKDIR") => return,
        "-d" | "-w" => {
            parsed.spec.workdir = Some(value.to_owned());
            "workdir"
        }
        "-F" => {
            match shlex::split(value) {
                Some(args) => parsed.spec.args = args,
                None => parsed.error(line, option, "a quote is opened and never closed"),
            }
            "args"
        }
        // The remaining options are OpenPBS's `-J` and Torque's `-t`.
        _ => {
            let earlier_limit = parsed.spec.array.take().and_then(|array| array.max_parallel);
            match ArraySpec::from_directive(value) {
                Ok(array) => {
                    parsed.spec.array =
                        Some(ArraySpec { max_parallel: array.max_parallel.or(earlier_limit), ..array });
                }
                Err(error) => parsed.error(line, option, error),
            }
            "array"
        }
    };
    script::warn_of_variables(parsed, line, option, value);
    parsed.lines.insert(field, line);
}

fn read_mail_events(letters: &str, line: u32, parsed: &mut ParsedJob) {
    for letter in letters.chars().filter(|letter| *letter != ',') {
        let events: &[Occasion] = match letter {
            'b' => &[Occasion::Started],
            'e' => &[Occasion::Finished],
            'a' | 'f' => &[Occasion::Failed],
            'n' | 'p' => &[],
            _ => {
                parsed.warn_ignored(line, format_args!("-m {letter}"), script::UNSUPPORTED_MAIL_EVENT);
                continue;
            }
        };
        script::add_notifications(parsed, line, events);
    }
}

/// Reads the list of `-W`. A value may hold commas, as in `a=1,2,b=3`, so it ends only before the next name.
fn read_attributes(list: &str, line: u32, parsed: &mut ParsedJob) {
    let mut attributes: Vec<(String, String)> = Vec::new();
    for item in script::split_list(list) {
        match (item.split_once('='), attributes.last_mut()) {
            (Some((name, value)), _) => attributes.push((name.to_owned(), value.to_owned())),
            (None, Some((_, value))) => value.extend([",", &item]),
            (None, None) => {
                parsed.error(
                    line,
                    "-W",
                    script::invalid_value(&item, "an attribute with its value, such as `umask=022`"),
                );
            }
        }
    }

    for (name, value) in attributes {
        let option = format!("-W {name}");
        match name.as_str() {
            "interactive" if value.eq_ignore_ascii_case("true") => {
                parsed.error(line, option, options::NO_TERMINAL)
            }
            "max_run_subjobs" => {
                let limit =
                    script::parse_count(&value).map_err(|message| parsed.error(line, option, message)).ok();
                parsed.spec.array.get_or_insert_default().max_parallel = limit;
            }
            _ if destination(&name) == Destination::Attribute => {
                set_native(parsed, line, &name, value.as_str().into())
            }
            _ => parsed.warn_ignored(line, option, "Tolvo does not pass this attribute on"),
        }
    }
}

/// Reads `-S`. Under PBS that shell runs a script that has no `#!` line, so it becomes the script's `#!` line.
fn read_shell(list: &str, line: u32, parsed: &mut ParsedJob) {
    let shell = list.split([',', '@']).next().unwrap_or(list);
    if shell.ends_with("/bash") {
        return;
    }
    match &mut parsed.spec.script {
        Some(script) if !script.starts_with("#!") => script.insert_str(0, &format!("#!{shell}\n")),
        _ => {
            let message = format!(
                "`-S {shell}`: the login environment is that of bash, and the `#!` line says what runs the script"
            );
            parsed.warn_changed(line, message);
        }
    }
}
