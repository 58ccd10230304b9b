//! The table of every option of `qsub` in Torque 6 and OpenPBS 23, and what Tolvo does with each.

use self::Handling::{Field, Forwarded, Ignored, Rejected, Stream};
use crate::{
    script::MAIL_ADDRESS_IS_FIXED,
    setting::Permission::{self, Allowed, Droppable, OwnAccount, Restricted},
};

/// An option of `qsub`.
pub(super) struct Flag {
    pub(super) letter: char,
    pub(super) takes_value: bool,
    pub(super) handling: Handling,
}

/// What Tolvo does with an option in a script.
#[derive(Clone, Copy)]
pub(super) enum Handling {
    /// The option sets fields of the spec.
    Field,
    /// The option is stored under `native` by this name, and the job's wrapper applies it.
    Stream(&'static str),
    /// The option is stored under `native` by this name, and passed to `qsub`.
    Forwarded(&'static str, Permission),
    /// The option is dropped, with a warning that gives this reason.
    Ignored(&'static str),
    /// The option is an error, for this reason.
    Rejected(&'static str),
}

pub(super) const NO_TERMINAL: &str = "a job has no terminal";
const AFFECTS_ONLY_QSUB: Handling = Ignored("it only changes how qsub itself behaves");

const fn with_value(letter: char, handling: Handling) -> Flag {
    Flag { letter, takes_value: true, handling }
}

const fn switch(letter: char, handling: Handling) -> Flag {
    Flag { letter, takes_value: false, handling }
}

pub(super) const FLAGS: &[Flag] = &[
    with_value('a', Forwarded("begin", Allowed)),
    with_value('A', Forwarded("account", Droppable)),
    with_value('b', AFFECTS_ONLY_QSUB),
    with_value('c', Forwarded("checkpoint", Allowed)),
    with_value('C', Ignored("directives begin with #PBS")),
    with_value('d', Field),
    with_value(
        'D',
        Ignored("Tolvo's wrapper needs the home directory, so the root directory is not changed"),
    ),
    with_value('e', Stream("error")),
    switch('E', Ignored("give variables with --env")),
    switch('f', Ignored("qsub's own mode and fault tolerance are not passed on")),
    with_value('F', Field),
    switch('G', Rejected(NO_TERMINAL)),
    switch('h', Forwarded("hold", Restricted)),
    with_value('i', Ignored("Tolvo decides how many tasks wait")),
    switch('I', Rejected(NO_TERMINAL)),
    with_value('j', Stream("join")),
    with_value('J', Field),
    with_value('k', Ignored("output is always written while the job runs")),
    with_value('K', Forwarded("kill_delay", Restricted)),
    with_value('l', Field),
    with_value('L', Field),
    with_value('m', Field),
    with_value('M', Ignored(MAIL_ADDRESS_IS_FIXED)),
    switch('n', Forwarded("exclusive", OwnAccount)),
    with_value('N', Field),
    with_value('o', Stream("output")),
    with_value('p', Forwarded("priority", Allowed)),
    with_value('P', Forwarded("project", Droppable)),
    with_value('q', Field),
    with_value('r', Forwarded("rerunnable", Allowed)),
    with_value('R', Ignored("output files are kept")),
    with_value('S', Field),
    with_value('t', Field),
    with_value('T', Forwarded("prologue_name", Restricted)),
    with_value('u', Ignored("the job runs as the account that the grant names")),
    with_value('v', Field),
    switch('V', Stream("export_all")),
    with_value('w', Field),
    with_value('W', Field),
    switch('x', Ignored(NO_TERMINAL)),
    switch('X', Ignored(NO_TERMINAL)),
    switch('z', AFFECTS_ONLY_QSUB),
];

/// The attributes of `-W` that are passed to `qsub`.
pub(super) const ATTRIBUTES: [(&str, Permission); 9] = [
    ("depend", Restricted),
    ("group_list", Droppable),
    ("job_radix", Allowed),
    ("release_nodes_on_stageout", Allowed),
    ("stagein", Restricted),
    ("stageout", Restricted),
    ("tolerate_node_failures", Allowed),
    ("umask", Allowed),
    ("x", Restricted),
];

/// Resources that only limit the job or choose among nodes, so that every job may use them.
pub(super) const ALLOWED_RESOURCES: [&str; 20] = [
    "arch",
    "chunk-arch",
    "chunk-default",
    "chunk-exclusive_process",
    "chunk-ompthreads",
    "chunk-shared",
    "chunk-vmem",
    "cput",
    "feature",
    "file",
    "host",
    "nice",
    "opsys",
    "other",
    "pcput",
    "place",
    "pmem",
    "pvmem",
    "software",
    "vmem",
];

/// Resources that Tolvo sets, or that would request devices without Tolvo counting them.
pub(super) const RESERVED_RESOURCES: [&str; 11] = [
    "gpus",
    "max_walltime",
    "mem",
    "min_walltime",
    "mpiprocs",
    "ncpus",
    "ngpus",
    "nodes",
    "procs",
    "select",
    "walltime",
];

/// Resources of PBS, Moab and Cray systems that get a job more nodes, CPUs or devices than Tolvo would count.
pub(super) const UNCOUNTED_RESOURCES: [&str; 19] = [
    "gres",
    "mics",
    "mppdepth",
    "mppnodes",
    "mppnppn",
    "mppwidth",
    "naccelerators",
    "naccesspolicy",
    "nchunk",
    "neednodes",
    "nfpgas",
    "nmics",
    "nodect",
    "ppn",
    "procct",
    "procs_bitmap",
    "size",
    "tpn",
    "trl",
];

pub(super) fn by_letter(letter: char) -> Option<&'static Flag> {
    FLAGS.iter().find(|flag| flag.letter == letter)
}

/// Finds the option that is stored under `native` by this name.
pub(super) fn by_native_name(name: &str) -> Option<&'static Flag> {
    FLAGS.iter().find(|flag| matches!(flag.handling, Forwarded(known, _) | Stream(known) if known == name))
}
