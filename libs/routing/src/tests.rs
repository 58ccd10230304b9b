//! The unit tests of routing. They share the clusters of [`world`] and the job specs of [`jobs`].

mod access;
mod admission;
mod billing;
mod borrowing;
mod diagnosis;
mod dispatch;
mod environment;
mod hung_accounts;
mod imported;
mod jobs;
mod ledger;
mod moves;
mod node_shapes;
mod own_accounts;
mod pool_checks;
mod quota;
mod reconfiguration;
mod refusal_messages;
mod site_options;
mod summaries;
mod workloads;
mod world;
