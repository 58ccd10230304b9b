//! Measures Tolvo and its baselines in one run. `docs/performance.md` describes the method.

mod active_jobs;
mod arrays;
mod data;
mod empty_server;
mod gateway;
mod inside;
mod isolation;
mod kubernetes;
mod large_site;
mod latency;
mod report;
mod scale;
mod simulator;
mod site_cost;
mod slurm;
mod slurm_bed;
mod workers;
mod wrk;

use report::Report;
// Linking `tolvo` gives the empty server the same allocator as the real program.
use tolvo as _;

const PARTS: [&str; 22] = [
    "slurm",
    "accept",
    "limit",
    "streams",
    "idle",
    "active",
    "load",
    "history",
    "isolation",
    "cost",
    "cost-delays",
    "cost-jobs",
    "cost-accounts",
    "cost-local",
    "kubernetes",
    "data",
    "builds",
    "inside",
    "arrays",
    "workers",
    "workers-kubernetes",
    "simulator",
];

#[tokio::main]
async fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    // The part `limit` starts this program again, as a server that does nothing.
    if let [empty_server::COMMAND, port] = arguments[..] {
        return empty_server::serve(port.parse().unwrap()).await;
    }
    let mut report = Report::default();
    for part in if arguments.is_empty() { &PARTS } else { &arguments[..] } {
        match *part {
            "slurm" => slurm::deliver_and_read(&mut report).await,
            "accept" => slurm::accept(&mut report).await,
            "streams" => latency::log_and_exit_latency(&mut report).await,
            "idle" => latency::idle(&mut report).await,
            "limit" => empty_server::measure(&mut report).await,
            "active" => active_jobs::measure(&mut report).await,
            "isolation" => isolation::measure(&mut report).await,
            "load" => scale::load(&mut report).await,
            "history" => scale::history(&mut report).await,
            "cost" => site_cost::one_job(&mut report).await,
            "cost-delays" => site_cost::delays(&mut report).await,
            "cost-jobs" => site_cost::many_jobs(&mut report).await,
            "cost-accounts" => site_cost::many_accounts(&mut report).await,
            "cost-local" => site_cost::local_queue(&mut report).await,
            "kubernetes" => kubernetes::measure(&mut report).await,
            "data" => data::measure_transfers(&mut report).await,
            "builds" => data::measure_builds(&mut report).await,
            "inside" => inside::measure(&mut report).await,
            "arrays" => arrays::measure(&mut report).await,
            "workers" => workers::measure_on_slurm(&mut report).await,
            "workers-kubernetes" => workers::measure_on_kubernetes(&mut report).await,
            "simulator" => simulator::compare_with_slurm(&mut report).await,
            _ => panic!("the parts are {}", PARTS.join(", ")),
        }
    }
    println!("{report}");
}
