//! Validates the options under `native.pbs`, and says where each goes on the command line of `qsub`.

use tolvo_model::{ClusterKind, OptionValue};

use super::options::{self, ALLOWED_RESOURCES, ATTRIBUTES, FLAGS, Flag, Handling, RESERVED_RESOURCES};
use crate::{parsed_job::ParsedJob, script, setting::Permission};

/// A resource whose name has this prefix goes inside the `select` chunk or the `nodes` specification.
pub(super) const CHUNK_PREFIX: &str = "chunk-";

/// Where an option under `native.pbs` goes when the job is submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination<'a> {
    /// The job's wrapper applies the option, and `qsub` does not see it.
    Wrapper,
    /// The option is the flag of `qsub` with this letter.
    Flag(char),
    /// The option is an attribute, after `-W`.
    Attribute,
    /// The value replaces the number of nodes, or is the `host` of a chunk.
    Host,
    /// The option is the resource with this name inside the `select` chunk or the `nodes` specification.
    Chunk(&'a str),
    /// The option is a resource of the whole job, after `-l`.
    Resource,
}

/// Returns where the option with this name goes.
pub fn destination(name: &str) -> Destination<'_> {
    match (options::by_native_name(name), name.strip_prefix(CHUNK_PREFIX)) {
        (Some(Flag { handling: Handling::Stream(_), .. }), _) => Destination::Wrapper,
        (Some(flag), _) => Destination::Flag(flag.letter),
        (None, Some(resource)) => Destination::Chunk(resource),
        _ if name == "host" => Destination::Host,
        _ if ATTRIBUTES.iter().any(|(attribute, _)| *attribute == name) => Destination::Attribute,
        _ => Destination::Resource,
    }
}

/// Renders arguments for `qsub` as a `#PBS` line.
pub fn directive(arguments: &[String]) -> String {
    script::render_directive(ClusterKind::Pbs, arguments)
}

/// Stores an option of a script under `native.pbs`.
pub(super) fn set_native(parsed: &mut ParsedJob, line: u32, name: &str, value: OptionValue) {
    parsed.lines.insert(format!("native.pbs.{name}"), line);
    parsed.spec.native.pbs.get_or_insert_default().insert(name.to_owned(), value);
}

/// Lists the known settings that a cluster can allow or deny.
pub(super) fn settings() -> impl Iterator<Item = (&'static str, Permission)> {
    let flags = FLAGS.iter().filter_map(|flag| match flag.handling {
        Handling::Forwarded(name, permission) => Some((name, permission)),
        Handling::Stream(name) => Some((name, Permission::Allowed)),
        _ => None,
    });
    flags.chain(ATTRIBUTES).chain(ALLOWED_RESOURCES.map(|name| (name, Permission::Allowed)))
}

/// Returns the entry of the allow list that an option with this value needs.
pub(super) fn setting_for<'a>(name: &'a str, value: &OptionValue) -> (&'a str, Permission) {
    let name = if name == "place" && value.to_string().contains("excl") { "exclusive" } else { name };
    settings().find(|(setting, _)| *setting == name).unwrap_or((name, Permission::Restricted))
}

/// Says why no cluster can allow the option, if that is so.
pub(super) fn name_error(name: &str) -> Option<String> {
    let resource = name.strip_prefix(CHUNK_PREFIX).unwrap_or(name).to_ascii_lowercase();
    let is_reserved = RESERVED_RESOURCES.contains(&resource.as_str());
    is_reserved.then(|| format!("`{name}` would override what Tolvo itself passes to qsub"))
}

/// Says what is wrong with the value of an option, if anything.
///
/// A value must not hold a separator, because that would begin another resource and bypass the cluster's allow list.
pub(super) fn value_error(name: &str, value: &OptionValue) -> Option<String> {
    let text = value.to_string();
    let is_switch = *value == OptionValue::ON;
    let takes_value = |letter| options::by_letter(letter).is_some_and(|flag| flag.takes_value);

    let message = match destination(name) {
        Destination::Resource if text.contains(',') => "must not hold a comma",
        Destination::Attribute if text.split(',').skip(1).any(|item| item.contains('=')) => {
            "must not hold a second attribute"
        }
        Destination::Chunk(_) | Destination::Host if text.contains([',', ':', '+', '#']) => {
            "must not hold `,`, `:`, `+` or `#`"
        }
        Destination::Host if is_switch || !text.starts_with(char::is_alphabetic) => "must be a host's name",
        Destination::Flag(letter) if takes_value(letter) && is_switch => "needs a value",
        Destination::Flag(letter) if !takes_value(letter) && !is_switch => "takes no value; write `true`",
        Destination::Flag('r') if !["y", "n"].contains(&text.as_str()) => "must be `y` or `n`",
        Destination::Flag('p')
            if !text.parse().is_ok_and(|priority: i32| (-1024..1024).contains(&priority)) =>
        {
            "must be a number from -1024 to 1023"
        }
        Destination::Flag('c') if text == "wd" => {
            "`-cwd` is an option of Grid Engine; under PBS, write `-d .`"
        }
        Destination::Wrapper if name == "export_all" && !is_switch => "takes no value; write `true`",
        Destination::Wrapper if name == "join" && !["oe", "eo", "n"].contains(&text.as_str()) => {
            "must be `oe`, `eo` or `n`"
        }
        _ => return None,
    };
    Some(message.to_owned())
}
