//! Validates the options under `native.pbs`, and says where each goes on the command line of `qsub`.

use tolvo_model::{ClusterKind, OptionValue, validation::is_typo_of};

use super::options::{
    self, ALLOWED_RESOURCES, ATTRIBUTES, FLAGS, Flag, Handling, RESERVED_RESOURCES, UNCOUNTED_RESOURCES,
};
use crate::{
    parsed_job::ParsedJob,
    script,
    setting::{Permission, SITE_RESOURCES},
};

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
    let resources = ALLOWED_RESOURCES.map(|name| (name, Permission::Allowed));
    flags.chain(ATTRIBUTES).chain(resources).chain([(SITE_RESOURCES, Permission::OwnAccount)])
}

/// Returns the entry of the allow list that an option with this value needs.
pub(super) fn setting_for<'a>(name: &'a str, value: &OptionValue) -> (&'a str, Permission) {
    let name = if name == "place" && value.to_string().to_ascii_lowercase().contains("excl") {
        "exclusive"
    } else {
        name
    };
    if let Some(known) = settings().find(|(setting, _)| *setting == name) {
        return known;
    }

    // OpenPBS ignores the case of a resource's name, so `Place` must not pass as a resource of the site.
    let resource = name.strip_prefix(CHUNK_PREFIX).unwrap_or(name).to_ascii_lowercase();
    let is_respelt = resource != name && resource == "place";
    let is_sites_own = !is_respelt && !UNCOUNTED_RESOURCES.contains(&resource.as_str());
    (name, if is_sites_own { Permission::SiteResource } else { Permission::Restricted })
}

/// Whether PBS itself defines a resource or an option with this name.
pub(super) fn is_standard(name: &str) -> bool {
    RESERVED_RESOURCES.contains(&name) || settings().any(|(setting, _)| setting == name)
}

/// Returns the standard name that `name` differs from by one letter. Short names are not compared, because a site's own
/// resource could easily be that close to one.
pub(super) fn misspelt_option(name: &str) -> Option<&'static str> {
    const COMPARED_BYTES: std::ops::Range<usize> = 6..32;

    if is_standard(name) || !COMPARED_BYTES.contains(&name.len()) {
        return None;
    }
    settings()
        .map(|(setting, _)| setting)
        .chain(RESERVED_RESOURCES)
        .find(|standard| is_typo_of(name, standard))
}

pub(super) fn omit_error(name: &str) -> Option<String> {
    const FOREIGN_NAMES: [(&str, &str); 3] =
        [("memory", "mem"), ("time", "walltime"), ("partition", "queue")];

    if matches!(name, "nodes" | "procs" | "rerunnable") || destination(name) == Destination::Wrapper {
        return Some(format!("Tolvo needs `{name}` to run and follow a job"));
    }
    let foreign_name = FOREIGN_NAMES.into_iter().find(|(foreign, _)| *foreign == name).map(|(_, own)| own);
    let intended = foreign_name.or_else(|| misspelt_option(name))?;
    Some(format!("Tolvo sends no such option; did you mean `{intended}`?"))
}

/// Says why no cluster can allow the option, if that is so.
pub(super) fn name_error(name: &str) -> Option<String> {
    let resource = name.strip_prefix(CHUNK_PREFIX).unwrap_or(name).to_ascii_lowercase();
    let is_reserved = RESERVED_RESOURCES.contains(&resource.as_str()) || name == "queue";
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
