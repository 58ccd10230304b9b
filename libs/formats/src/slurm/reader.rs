//! Builds a job from the options of an `#SBATCH` script.

use tolvo_model::{ArraySpec, ClusterKind, Occasion, OptionValue};

use super::{
    directives::{self, ScriptOption},
    options::Handling,
    resources,
};
use crate::{parsed_job::ParsedJob, script};

const RECORD_QUERY: script::RecordQuery = script::RecordQuery {
    command: "scontrol",
    fields: &[
        ("StdOut", "build the file's name as `--output` does, from `$SLURM_JOB_ID` and the like"),
        ("StdErr", "build the file's name as `--error` does, from `$SLURM_JOB_ID` and the like"),
        ("WorkDir", "use `$SLURM_SUBMIT_DIR`"),
        ("Command", "use `$0` for the script, and `$SLURM_SUBMIT_DIR` for the files that go with it"),
    ],
};

pub(super) fn read(text: &str) -> ParsedJob {
    let mut parsed = script::new_job(text, Some(ClusterKind::Slurm));
    let options = directives::read(text, &mut parsed);

    for option in options.values() {
        match option.definition.handling {
            Handling::Resource | Handling::ResourceForm => {}
            Handling::Field => set_field(option, &mut parsed),
            Handling::Forwarded(_) | Handling::Stream => add_native_option(option, &mut parsed),
            Handling::Ignored(reason) => parsed.warn_ignored(option.line, option, reason),
            Handling::Rejected(reason) => option.reject(&mut parsed, reason),
        }
    }
    resources::read(&options, &mut parsed);
    script::warn_of_own_record(text, &RECORD_QUERY, &mut parsed);
    parsed
}

fn set_field(option: &ScriptOption, parsed: &mut ParsedJob) {
    let value = option.text();
    let field = match option.definition.name {
        "job-name" => {
            parsed.spec.name = Some(value.to_owned());
            "name"
        }
        "partition" => {
            parsed.spec.placement.queue = Some(value.to_owned());
            "placement.queue"
        }
        "chdir" => {
            parsed.spec.workdir = (!matches!(value, "." | "./")).then(|| value.to_owned());
            "workdir"
        }
        "array" => {
            parsed.spec.array = option.ok_or_reject(parsed, ArraySpec::from_directive(value));
            "array"
        }
        "mail-type" => return read_mail_types(option, parsed),
        _ => return read_exports(option, parsed),
    };
    script::warn_of_variables(parsed, option.line, &option.to_string(), value);
    parsed.lines.insert(field, option.line);
}

fn read_mail_types(option: &ScriptOption, parsed: &mut ParsedJob) {
    for mail_type in script::split_list(option.text()) {
        let events: &[Occasion] = match mail_type.to_ascii_uppercase().as_str() {
            "BEGIN" => &[Occasion::Started],
            "END" => &[Occasion::Finished],
            "FAIL" => &[Occasion::Failed],
            "ALL" => &[Occasion::Started, Occasion::Finished],
            "NONE" => &[],
            _ => {
                parsed.warn_ignored(
                    option.line,
                    format_args!("--mail-type={mail_type}"),
                    script::UNSUPPORTED_MAIL_EVENT,
                );
                continue;
            }
        };
        script::add_notifications(parsed, option.line, events);
    }
}

fn read_exports(option: &ScriptOption, parsed: &mut ParsedJob) {
    for item in script::split_list(option.text()) {
        match item.to_ascii_uppercase().as_str() {
            // `NONE` asks for a login environment, which every job gets.
            "NONE" => {}
            "ALL" | "NIL" => {
                let message = format!(
                    "`--export={item}`: the job gets a login environment on the cluster; \
                     pass variables of your own with --env"
                );
                parsed.warn_changed(option.line, message);
            }
            _ => script::export_variable(parsed, option.line, "--export", &item),
        }
    }
}

fn add_native_option(option: &ScriptOption, parsed: &mut ParsedJob) {
    if option.definition.name == "dependency" && option.text() == "singleton" {
        parsed.warn_ignored(option.line, "--dependency=singleton", "each job has a name of its own in Slurm");
        return;
    }
    script::warn_of_variables(parsed, option.line, &option.to_string(), option.text());
    option.set_native(parsed, option.value.as_deref().map_or(OptionValue::ON, OptionValue::from));
}
