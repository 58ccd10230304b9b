//! Measures how quickly a terminal inside a job answers, and what sampling costs a node.

use std::{
    fs,
    time::{Duration, Instant},
};

use serde_json::json;
use tokio::time::sleep;
use tolvo_api::ExecQuery;
use tolvo_model::exec::{ExecRequest, Terminal, TerminalSize};
use tolvo_tests::{IMAGE, InsideJob, Site, merged, new_namespace, shell};

use crate::{
    gateway::Gateway,
    report::{Report, Target, median, milliseconds_since},
    slurm_bed::{self, USER},
};

const KEYS: usize = 200;
const PAUSE_BETWEEN_KEYS: Duration = Duration::from_millis(30);
const SAMPLING_TIME: Duration = Duration::from_secs(90);
/// Prints the CPU time of the wrapper's children and of what they have waited for, in hundredths of a second.
const WRAPPER_TICKS: &str = r#"wrapper=$(ps -o ppid= -p "$(ps -o ppid= -p "$(cat pid)" | xargs)" | xargs)
    for child in $(pgrep -P "$wrapper"); do cut -d ' ' -f 14-17 "/proc/$child/stat"; done | xargs | tr ' ' + | xargs -I{} sh -c 'echo $(({}))'"#;

pub async fn measure(report: &mut Report) {
    let (namespace, kubeconfig) = new_namespace().await;
    let pods = format!(
        "[clusters.eks]\nkind = 'kubernetes'\nkubeconfig = 'kubeconfig'\nstaging_image = '{IMAGE}'\npools.cpu.default_image = '{IMAGE}'"
    );
    let site = Site::new(
        &(slurm_bed::section() + &pods),
        &format!("dgx.shared_user = '{USER}', eks.namespace = '{namespace}'"),
    );
    fs::copy(kubeconfig, site.directory().join("kubeconfig")).unwrap();
    let gateway = Gateway::start(site).await;
    let api = &gateway.api;

    for (cluster, name) in [("eks", "Kubernetes"), ("dgx", "Slurm")] {
        let fields = json!({"placement": {"clusters": [cluster]}, "outputs": ["pid"], "resources": {"cpus_per_task": 0.5}});
        let id = api.submit(&merged(&shell("echo $$ > pid; exec sleep 600"), &fields)).await;
        InsideJob::run(api, &id, "true").await.expect(0);

        let terminal = Terminal { name: "xterm".to_owned(), size: TerminalSize { columns: 80, rows: 24 } };
        let request = ExecRequest { terminal: Some(terminal), ..ExecRequest::default() };
        let start = Instant::now();
        let mut terminal = InsideJob::start(api, &id, &ExecQuery::default(), &request).await;
        terminal.type_and_expect("echo $((6 * 7))\r", "42").await;
        report.record(
            &format!("A shell on {name} has run its first command"),
            " ms",
            milliseconds_since(start),
            None,
        );

        let mut delays = Vec::new();
        for _ in 0..KEYS {
            sleep(PAUSE_BETWEEN_KEYS).await;
            let start = Instant::now();
            terminal.type_and_expect("z", "z").await;
            delays.push(milliseconds_since(start));
        }
        let slowest = delays.iter().copied().fold(0.0, f64::max);
        report.record(
            &format!("A key echoes on {name}, median"),
            " ms",
            median(delays),
            Some(Target::AtMost(50.0)),
        );
        report.record(&format!("A key echoes on {name}, slowest"), " ms", slowest, None);

        if cluster == "dgx" {
            let ticks = async || {
                InsideJob::run(api, &id, WRAPPER_TICKS).await.expect(0).trim().parse::<f64>().unwrap()
            };
            let before = ticks().await;
            sleep(SAMPLING_TIME).await;
            let percent = (ticks().await - before) / SAMPLING_TIME.as_secs_f64();
            report.record(
                "Sampling a job's first minutes, of one CPU",
                "%",
                percent,
                Some(Target::AtMost(1.0)),
            );
        }
        api.stop(&id).await;
    }
    gateway.stop().await;
    slurm_bed::clear_queue().await;
}
