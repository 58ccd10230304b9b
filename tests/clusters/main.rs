//! Tests on real Slurm, real Kubernetes and PBS stand-ins. `tests/run clusters` starts these test beds
//! and runs the tests. Each `*_bed` module configures a gateway for one or more of the test beds.

mod accounts;
mod arrays_and_dependencies;
mod campus_bed;
#[path = "../chaos/mod.rs"]
mod chaos;
mod console;
mod deployment;
mod environments;
mod example_config;
mod federation;
mod full_disks;
mod hung_accounts;
mod imported_manifests;
mod imported_scripts;
mod job_directories;
mod kubernetes;
mod kubernetes_bed;
mod kubernetes_files;
mod kubernetes_pools;
mod kueue;
mod lab_bed;
mod login_shells;
mod logins_bed;
mod logs_in_s3;
mod manual;
mod multi_node;
mod notebooks;
mod openapi;
mod pbs;
mod pbs_bed;
mod pbs_stand_ins;
mod pyxis_stand_in;
mod script_options;
mod secrets;
mod setup;
mod site_cost;
mod site_rules;
mod slurm;
mod slurm_access;
mod slurm_accounting;
mod slurm_bed;
mod slurm_load;
mod slurm_outages;
mod slurm_releases;
mod slurm_shapes;
mod slurm_waiting;
mod storage_quotas;
mod stored_sample;
mod strict_site;
mod two_node_bed;
mod upgrade;
mod uploads;
mod viewers;

use tolvo_tests::{bed, output_of};
