//! The interface through which the adapter reaches a cluster's login host.
//!
//! Every call names an operation and passes data. No caller passes commands for the login host, so a transport is free
//! to decide how each operation is carried out, and to refuse it. The transports in this module carry out operations
//! with a bash script, over SSH or on the gateway's own machine.

mod file_channel;
mod interface;
mod local;
mod operation;
mod reply;
mod shell;
mod ssh;

pub(crate) use file_channel::{
    FileChange, FileChangeKind, FileChannel, LastRecord, LogPosition, Scan, StatusSummary,
};
pub(crate) use interface::{Account, FileSelection, SearchRoot, Transport};
pub(crate) use local::LocalShell;
pub(crate) use operation::{
    ArrayInput, AttemptInput, InventoryPart, LongCommand, NativeJobRef, Operation, SchedulerQuery,
};
pub(crate) use reply::{Reply, last_lines};
pub(crate) use shell::{SchedulerScripts, ShellTransport, probe_script};
pub(crate) use ssh::SshShell;
pub use ssh::{JumpSettings, SshSettings};
