//! The table of every option of `sbatch`, from release 22.05 to 26.11, and what Tolvo does with each.

use tolvo_model::validation::{is_typo_of, nearest};

use self::{
    Argument::{NoValue, Optional, Required},
    Handling::{Field, Forwarded, Ignored, Rejected, Resource, ResourceForm, Stream},
};
use crate::{script::MAIL_ADDRESS_IS_FIXED, setting::Permission};

pub(super) struct OptionDefinition {
    /// The long name, without dashes in front.
    pub(super) name: &'static str,
    short_name: Option<char>,
    pub(super) argument: Argument,
    pub(super) handling: Handling,
}

/// Whether an option takes a value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Argument {
    NoValue,
    Required,
    /// The option has a value only if one is attached, as in `--nice=5`.
    Optional,
}

/// What Tolvo does with an option in a script.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Handling {
    /// The option sets one field of the spec.
    Field,
    /// The option is combined with the other resource options into `resources`.
    Resource,
    /// Like `Resource`. The option is also set to `true` under `native`, so that the resource is requested in the
    /// same form again. The script then sees the same variables, and `srun` the same bindings, as with `sbatch`.
    ResourceForm,
    /// The option is stored under `native`, and the job's wrapper applies it.
    Stream,
    /// The option is stored under `native`, and passed to `sbatch`.
    Forwarded(Permission),
    /// The option is dropped, with a warning that gives this reason.
    Ignored(&'static str),
    /// The option is an error, for this reason.
    Rejected(&'static str),
}

const ALLOWED: Handling = Forwarded(Permission::Allowed);
const OWN_ACCOUNT: Handling = Forwarded(Permission::OwnAccount);
const RESTRICTED: Handling = Forwarded(Permission::Restricted);
const DROPPABLE: Handling = Forwarded(Permission::Droppable);
const RUNS_NOTHING: Handling =
    Rejected("sbatch runs nothing with this option; to try a job out, use `tolvo plan`");

const fn option(
    name: &'static str,
    short_name: Option<char>,
    argument: Argument,
    handling: Handling,
) -> OptionDefinition {
    OptionDefinition { name, short_name, argument, handling }
}

#[rustfmt::skip]
const OPTIONS: &[OptionDefinition] = &[
    option("account", Some('A'), Required, DROPPABLE),
    option("acctg-freq", None, Required, ALLOWED),
    option("array", Some('a'), Required, Field),
    option("batch", None, Required, ALLOWED),
    option("bb", None, Required, RESTRICTED),
    option("bbf", None, Required, RESTRICTED),
    option("begin", Some('b'), Required, ALLOWED),
    option("chdir", Some('D'), Required, Field),
    option("cluster-constraint", None, Required, Ignored("choose the cluster with --cluster")),
    option("clusters", Some('M'), Required, Ignored("choose the cluster with --cluster")),
    option("comment", None, Required, Ignored("Tolvo keeps its own id there; use --label")),
    option("consolidate-segments", None, NoValue, ALLOWED),
    option("constraint", Some('C'), Required, ALLOWED),
    option("container", None, Required, RESTRICTED),
    option("container-id", None, Required, RESTRICTED),
    option("context", None, Required, RESTRICTED),
    option("contiguous", None, NoValue, ALLOWED),
    option("core-spec", Some('S'), Required, RESTRICTED),
    option("cores-per-socket", None, Required, ALLOWED),
    option("cpu-freq", None, Required, RESTRICTED),
    option("cpus-per-gpu", None, Required, ResourceForm),
    option("cpus-per-task", Some('c'), Required, Resource),
    option("deadline", None, Required, ALLOWED),
    option("delay-boot", None, Required, ALLOWED),
    option("dependency", Some('d'), Required, RESTRICTED),
    option("distribution", Some('m'), Required, ALLOWED),
    option("error", Some('e'), Required, Stream),
    option("exclude", Some('x'), Required, ALLOWED),
    option("exclusive", None, Optional, OWN_ACCOUNT),
    option("export", None, Required, Field),
    option("export-file", None, Required, Ignored("give variables with --env")),
    option("external", None, NoValue, RESTRICTED),
    option("extra", None, Required, RESTRICTED),
    option("extra-node-info", Some('B'), Required, ALLOWED),
    option("get-user-env", None, Optional, Ignored("every job gets a login environment")),
    option("gid", None, Required, Ignored("the job runs as the account that the grant names")),
    option("gpu-bind", None, Required, ALLOWED),
    option("gpu-freq", None, Required, RESTRICTED),
    option("gpus", Some('G'), Required, ResourceForm),
    option("gpus-per-node", None, Required, ResourceForm),
    option("gpus-per-socket", None, Required, Resource),
    option("gpus-per-task", None, Required, ResourceForm),
    option("gres", None, Required, Resource),
    option("gres-flags", None, Required, ALLOWED),
    option("help", Some('h'), NoValue, RUNS_NOTHING),
    option("hint", None, Required, Resource),
    option("hold", Some('H'), NoValue, RESTRICTED),
    option("ignore-pbs", None, NoValue, Ignored("#PBS lines in a Slurm script are never read")),
    option("input", Some('i'), Required, Stream),
    option("job-name", Some('J'), Required, Field),
    option("kill-on-invalid-dep", None, Required, ALLOWED),
    option("licenses", Some('L'), Required, OWN_ACCOUNT),
    option("mail-type", None, Required, Field),
    option("mail-user", None, Required, Ignored(MAIL_ADDRESS_IS_FIXED)),
    option("mcs-label", None, Required, RESTRICTED),
    option("mem", None, Required, Resource),
    option("mem-bind", None, Required, ALLOWED),
    option("mem-per-cpu", None, Required, ResourceForm),
    option("mem-per-gpu", None, Required, ResourceForm),
    option("mem-update", None, Required, ALLOWED),
    option("mincpus", None, Required, ALLOWED),
    option("network", None, Required, RESTRICTED),
    option("nice", None, Optional, ALLOWED),
    option("no-kill", Some('k'), Optional, ALLOWED),
    option("no-requeue", None, NoValue, ALLOWED),
    option("nodefile", Some('F'), Required, RESTRICTED),
    option("nodelist", Some('w'), Required, ALLOWED),
    option("nodes", Some('N'), Required, Resource),
    option("ntasks", Some('n'), Required, Resource),
    option("ntasks-per-core", None, Required, ALLOWED),
    option("ntasks-per-gpu", None, Required, Resource),
    option("ntasks-per-node", None, Required, ResourceForm),
    option("ntasks-per-socket", None, Required, ALLOWED),
    option("oom-kill-step", None, Optional, ALLOWED),
    option("open-mode", None, Required, Stream),
    option("output", Some('o'), Required, Stream),
    option("overcommit", Some('O'), NoValue, ALLOWED),
    option("oversubscribe", Some('s'), NoValue, ALLOWED),
    option("parsable", None, NoValue, Ignored("it only changes what sbatch prints")),
    option("partition", Some('p'), Required, Field),
    option("power", None, Required, RESTRICTED),
    option("prefer", None, Required, ALLOWED),
    option("priority", None, Required, RESTRICTED),
    option("profile", None, Required, RESTRICTED),
    option("propagate", None, Optional, ALLOWED),
    option("qos", Some('q'), Required, ALLOWED),
    option("quiet", Some('Q'), NoValue, Ignored("it only changes what sbatch prints")),
    option("reboot", None, NoValue, RESTRICTED),
    option("requeue", None, Optional, ALLOWED),
    option("reservation", None, Required, OWN_ACCOUNT),
    option("resources", None, Required, RESTRICTED),
    option("resv-ports", None, Optional, RESTRICTED),
    option("runtime", None, Required, RESTRICTED),
    option("segment", None, Required, ALLOWED),
    option("signal", None, Required, ALLOWED),
    option("sockets-per-node", None, Required, ALLOWED),
    option("spread-job", None, NoValue, ALLOWED),
    option("spread-segments", None, NoValue, ALLOWED),
    option("stepmgr", None, NoValue, ALLOWED),
    option("switches", None, Required, ALLOWED),
    option("test-only", None, NoValue, RUNS_NOTHING),
    option("thread-spec", None, Required, RESTRICTED),
    option("threads-per-core", None, Required, ALLOWED),
    option("time", Some('t'), Required, Resource),
    option("time-min", None, Required, ALLOWED),
    option("tmp", None, Required, ALLOWED),
    option("tres-bind", None, Required, ALLOWED),
    option("tres-per-task", None, Required, Resource),
    option("uid", None, Required, Ignored("the job runs as the account that the grant names")),
    option("usage", None, NoValue, RUNS_NOTHING),
    option("use-min-nodes", None, NoValue, ALLOWED),
    option("verbose", Some('v'), NoValue, Ignored("it only changes what sbatch prints")),
    option("version", Some('V'), NoValue, RUNS_NOTHING),
    option("wait", Some('W'), NoValue, Ignored("`tolvo run` waits, and `tolvo submit` does not")),
    option("wait-all-nodes", None, Required, ALLOWED),
    option("wckey", None, Required, DROPPABLE),
    option("wrap", None, Required, Rejected("a script cannot also wrap a command")),
];

/// Other names that `sbatch` accepts, each with the option that it stands for.
const ALIASES: [(&str, &str); 4] = [
    ("cluster", "clusters"),
    ("ntasks-per-tres", "ntasks-per-gpu"),
    ("tasks-per-node", "ntasks-per-node"),
    ("workdir", "chdir"),
];

/// Options of the Pyxis plugin, which many GPU sites run.
const PLUGIN_OPTIONS: &[OptionDefinition] = &[
    option("container-entrypoint", None, NoValue, RESTRICTED),
    option("container-env", None, Required, RESTRICTED),
    option("container-image", None, Required, RESTRICTED),
    option("container-mount-home", None, NoValue, RESTRICTED),
    option("container-mounts", None, Required, RESTRICTED),
    option("container-name", None, Required, RESTRICTED),
    option("container-readonly", None, NoValue, RESTRICTED),
    option("container-remap-root", None, NoValue, RESTRICTED),
    option("container-save", None, Required, RESTRICTED),
    option("container-workdir", None, Required, RESTRICTED),
    option("container-writable", None, NoValue, RESTRICTED),
    option("no-container-entrypoint", None, NoValue, RESTRICTED),
    option("no-container-mount-home", None, NoValue, RESTRICTED),
    option("no-container-remap-root", None, NoValue, RESTRICTED),
];

/// Resource options that are also settings, because a spec cannot express all of their values: a GRES that is not
/// an accelerator, `--mem=0`, and memory for each CPU of a whole node.
const RESOURCE_SETTINGS: [(&str, Permission); 3] =
    [("gres", Permission::OwnAccount), ("mem", Permission::Allowed), ("mem-per-cpu", Permission::Allowed)];

fn definitions() -> impl Iterator<Item = &'static OptionDefinition> {
    OPTIONS.iter().chain(PLUGIN_OPTIONS)
}

pub(super) fn by_name(name: &str) -> Option<&'static OptionDefinition> {
    definitions().find(|definition| definition.name == name)
}

pub(super) fn by_short_name(letter: char) -> Option<&'static OptionDefinition> {
    OPTIONS.iter().find(|definition| definition.short_name == Some(letter))
}

/// Lists the canonical name of each of `sbatch`'s own options whose name or alias begins with `prefix`.
fn completions(prefix: &str) -> impl Iterator<Item = &'static str> {
    let names = OPTIONS.iter().map(|definition| (definition.name, definition.name)).chain(ALIASES);
    names.filter(move |(name, _)| name.starts_with(prefix)).map(|(_, canonical)| canonical)
}

/// Finds a long option as `sbatch` does: by its whole name, or by a prefix that only one option has.
///
/// Returns `None` for a name that may be an option of one of the site's plugins.
pub(super) fn resolve_long_name(typed: &str) -> Result<Option<&'static OptionDefinition>, String> {
    let canonical =
        ALIASES.into_iter().find(|(alias, _)| *alias == typed).map_or(typed, |(_, canonical)| canonical);
    if let Some(definition) = by_name(canonical) {
        return Ok(Some(definition));
    }

    let mut candidates: Vec<&str> = completions(typed).collect();
    candidates.sort_unstable();
    candidates.dedup();
    match (&candidates[..], misspelt_option(typed)) {
        ([name], _) => Ok(by_name(name)),
        ([], Some(name)) => Err(format!("sbatch has no such option; did you mean `--{name}`?")),
        ([], None) => Ok(None),
        _ => Err(format!("could be any of --{}", candidates.join(", --"))),
    }
}

/// Returns the option that an unknown name differs from only in its case, its underscores or one letter.
pub(super) fn misspelt_option(typed: &str) -> Option<&'static str> {
    const MAX_COMPARED_BYTES: usize = 32;

    if by_name(typed).is_some() || typed.len() > MAX_COMPARED_BYTES {
        return None;
    }
    let normalized = typed.to_ascii_lowercase().replace('_', "-");
    let mut names = OPTIONS.iter().map(|definition| definition.name);
    by_name(&normalized)
        .map(|definition| definition.name)
        .or_else(|| names.find(|name| is_typo_of(&normalized, name)))
}

/// Returns a suggestion to append to a message about an unknown name, or nothing if no option resembles it.
pub(super) fn suggestion(typed: &str, dashes: &str) -> String {
    let similar = nearest(typed, OPTIONS.iter().map(|definition| definition.name));
    similar.map(|name| format!("; did you mean `{dashes}{name}`?")).unwrap_or_default()
}

pub(super) fn omit_error(name: &str) -> Option<String> {
    const NEEDED: [&str; 4] = ["chdir", "job-name", "no-requeue", "parsable"];

    if NEEDED.contains(&name) || is_stream(name) {
        return Some(format!("Tolvo needs `{name}` to run and follow a job"));
    }
    by_name(name).is_none().then(|| format!("sbatch has no such option{}", suggestion(name, "")))
}

pub(super) fn is_stream(name: &str) -> bool {
    by_name(name).is_some_and(|definition| definition.handling == Stream)
}

pub(super) fn is_resource_form(name: &str) -> bool {
    by_name(name).is_some_and(|definition| definition.handling == ResourceForm)
}

/// Lists the known settings that a cluster can allow or deny.
pub(super) fn settings() -> impl Iterator<Item = (&'static str, Permission)> {
    let as_setting = |definition: &OptionDefinition| match definition.handling {
        Forwarded(permission) => Some((definition.name, permission)),
        Stream => Some((definition.name, Permission::Allowed)),
        _ => None,
    };
    definitions().filter_map(as_setting).chain(RESOURCE_SETTINGS)
}

/// Returns the permission that an option needs. A cluster must allow an unknown option explicitly.
pub(super) fn permission(name: &str) -> Permission {
    settings()
        .find(|(setting, _)| *setting == name)
        .map_or(Permission::Restricted, |(_, permission)| permission)
}

/// Says why no cluster can allow the option, if that is so.
///
/// An unknown name is accepted as a plugin's option, unless `sbatch` would read it as an abbreviation of its own.
pub(super) fn name_error(name: &str) -> Option<String> {
    if is_resource_form(name) || settings().any(|(setting, _)| setting == name) {
        return None;
    }
    if by_name(name).is_some() {
        return Some(format!("`{name}` would override what Tolvo itself passes to sbatch"));
    }
    completions(name).next().map(|canonical| format!("write the option's whole name, such as `{canonical}`"))
}

/// Lists the name of every option, and whether it needs a value.
#[cfg(test)]
pub(crate) fn all_options() -> impl Iterator<Item = (&'static str, bool)> {
    definitions().map(|definition| (definition.name, definition.argument == Required))
}
