//! Tests of loading whole configuration files.

use std::fs;

use tempfile::TempDir;
use tolvo_model::{identity::RunAs, policy::IdentityMapping};

use super::{backends::BackendSettings, *};

const EXAMPLE: &str = include_str!("../../../../examples/tolvo.toml");
const KUBECONFIG: &str = "current-context: a\ncontexts: [{name: a, context: {cluster: a}}]\n";

/// Loads `text` with these environment variables, from a directory that has the files which the example names.
fn load(text: &str, variables: &[(&str, &str)]) -> (TempDir, Result<Config, ConfigError>) {
    let directory = tempfile::tempdir().unwrap();
    for (name, contents) in
        [("tolvo.toml", text), ("eks.kubeconfig", KUBECONFIG), ("id_ed25519", ""), ("known_hosts", "")]
    {
        fs::write(directory.path().join(name), contents).unwrap();
    }
    let variables = variables.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
    let config = Config::load_with(
        &directory.path().join("tolvo.toml"),
        Environment::with_prefix("TOLVO").source(Some(variables)),
    );
    (directory, config)
}

fn errors(text: &str) -> Vec<String> {
    load(text, &[]).1.unwrap_err().errors.iter().map(ToString::to_string).collect()
}

#[test]
fn line_endings_a_byte_order_mark_and_quoted_numbers_do_not_change_the_result() {
    let expected = load(EXAMPLE, &[]).1.unwrap().policy;
    let identity = &expected.projects["vision"].grants["eks"].identity;
    let queue = Some("vision-ns-user-queue".to_owned());
    assert_eq!(*identity, IdentityMapping::Shared(RunAs::Namespace { namespace: "vision-ns".into(), queue }));
    assert!(expected.clusters["eks"].allowed.has("capability:SYS_NICE"));
    let from_windows = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    for variant in [
        from_windows.trim_end(),
        &EXAMPLE.replace('\n', "\r"),
        &EXAMPLE.replace("cpus_per_node = 90", "cpus_per_node = '90'"),
    ] {
        assert_eq!(load(variant, &[]).1.unwrap().policy, expected);
    }
}

#[test]
fn paths_are_relative_to_the_file_and_nothing_is_required() {
    let (directory, config) = load("", &[]);
    assert_eq!(config.unwrap().key_file, directory.path().join("tolvo-data/signing.key"));
}

#[test]
fn environment_variables_override_keys_and_those_of_the_cli_are_ignored() {
    let variables = [
        ("TOLVO__SERVER__LISTEN", "127.0.0.1:9"),
        ("TOLVO__CLUSTERS__DGX__SSH__PORT", "2222"),
        ("TOLVO_URL", "x"),
    ];
    let config = load(EXAMPLE, &variables).1.unwrap();
    assert_eq!(config.listen.port(), 9);
    assert!(
        matches!(&config.clusters["dgx"].backend, BackendSettings::Slurm(slurm) if slurm.ssh.port == Some(2222))
    );
}

#[test]
fn names_keep_their_case_and_dots() {
    let config = load("[projects.Vision]\nmembers = { \"Ada.L@example.org\" = \"admin\" }", &[]).1.unwrap();
    assert!(config.policy.projects["Vision"].members.contains_key("Ada.L@example.org"));
}

#[test]
fn every_error_is_reported_with_its_line_and_key() {
    let text = r#"
        server = { listne = "x" }
        store = { url = "redis://:hunter2@" }
        clusters.a = { kind = "slrum" }
        clusters.b = { kind = "slurm", ssh = { host = "-oProxyCommand=x", user = "u" }, alow = [] }
        clusters.c = { kind = "kubernetes", kubeconfig = "eks.kubeconfig", allow = ["host_netwrok"], pools.f.accelerator.kind = "fpga" }
        clusters.d = { kind = "slurm", ssh = { host = "h", user = "u" }, allow = ["uid"], deny = ["qso"], poll_interval = "0s" }
        [projects.p]
        members = { ada = "owner" }
        clusters = { b = { shared_user = "root" }, c = { account = "x" }, dd = {} }
    "#;
    assert_eq!(
        errors(text),
        [
            "line 2: server.listne: unknown key; did you mean `listen`?",
            "line 3: store.url: expected a URL such as `redis://127.0.0.1:6379`",
            "line 4: clusters.a.kind: unknown value `slrum`; did you mean `slurm`? known values: kubernetes, slurm, pbs, local, peer",
            "line 5: clusters.b.alow: unknown key; did you mean `allow`?",
            "line 5: clusters.b.ssh.host: `-oProxyCommand=x` is not a host name: use letters, digits and `-_.:`, with the user and port under their own keys",
            "line 6: clusters.c.allow[0]: unknown setting `host_netwrok`; did you mean `host_network`?",
            "line 6: clusters.c.pools.f.resource: is required for this accelerator: the name under which its device plugin offers it",
            "line 7: clusters.d.allow[0]: `uid` would override what Tolvo itself passes to sbatch",
            "line 7: clusters.d.deny[0]: `qso` is not allowed anyway; did you mean `qos`?",
            "line 7: clusters.d.poll_interval: must be at least 50ms",
            "line 9: projects.p.members.ada: unknown value `owner`; known values: viewer, member, admin",
            "line 10: projects.p.clusters.b: jobs must not run as root",
            "line 10: projects.p.clusters.c.account: does not apply to a kubernetes cluster",
            "line 10: projects.p.clusters.c.namespace: is required",
            "line 10: projects.p.clusters.dd: there is no such cluster; did you mean `d`?",
        ]
    );
}

#[test]
fn a_missing_file_and_syntax_errors_are_reported_without_quoting_the_file() {
    assert!(
        errors(&EXAMPLE.replace("\"id_ed25519\"", "\"nope\""))[0]
            .contains("clusters.dgx.ssh.key_file: cannot read")
    );
    let errors = errors("[server]\nlisten = 127.0.0.1:1\n\ndata_dir\u{a0}= 'hunter2'\n");
    assert!(
        matches!(&errors[..], [first, second] if first.starts_with("line 2: ") && second.starts_with("line 4: ") && second.contains("no-break")),
        "{errors:?}"
    );
    assert!(!errors.concat().contains("hunter2"));
}

#[test]
fn invalid_access_price_and_quota_settings_are_refused() {
    let text = r#"
        server.trusted_proxies = ["10.0.0.0/8", "proxy"]
        auth.operators = ["campsu:ada"]
        auth.issuers.campus = { url = "http://login.example.org", audience = "a", algorithms = ["HS256"] }
        clusters.d = { kind = "slurm", ssh = { host = "h", user = "u" }, rates = { cpu_hour = -1, accelerator_hour = { Gaudi = 1, "1g.10bg" = 1 } } }
        [projects.p]
        pipelines = [{ issuer = "campus", claims = { ref = "refs/heads/*" } }]
        clusters.d.users_from = "campus"
        quota = { period = "week", per_user.max_active_job = 1 }
    "#;
    assert_eq!(
        errors(text),
        [
            "line 2: server.trusted_proxies[1]: expected an address or a network, such as `10.0.0.0/8`",
            "line 3: auth.operators[0]: there is no [auth.issuers.campsu]; did you mean `campus`?",
            "line 4: auth.issuers.campus.algorithms: list some that use a public key, such as RS256 or ES256",
            "line 4: auth.issuers.campus.url: must begin with https://, unless it is on this machine",
            "line 5: clusters.d.rates: every price must be a number that is 0 or more",
            "line 5: clusters.d.rates.accelerator_hour.1g.10bg: expected a MIG profile, a model or a kind, such as `1g.10gb`, `a100` or `gaudi`",
            "line 7: projects.p.pipelines[0].claims: this rule would accept anybody's pipeline; give the claim `sub` a pattern that does not start with `*`",
            "line 8: projects.p.clusters.d.users_from: needs `auth.issuers.campus.unix_user_claim`",
            "line 9: projects.p.quota.per_user.max_active_job: unknown key; did you mean `max_active_jobs`?",
            "line 9: projects.p.quota.period: applies only with `accelerator_hours`",
        ]
    );
}

#[test]
fn site_options_are_read_at_each_level_and_deny_restores_the_strict_list() {
    let text = r#"
        [clusters.a]
        kind = "slurm"
        ssh = { host = "h", user = "u" }
        options = { qos = "normal", nice = 5, uenv = "base", mem-per-cpu = true }
        omit = ["mem"]
        deny = ["exclusive", "reservation", "licenses", "gres"]
        pools.gpu.options.constraint = "gpu"
        [clusters.b]
        kind = "pbs"
        ssh = { host = "h", user = "u" }
        deny = ["exclusive", "site-resources"]
        [projects.p]
        clusters.b = { shared_user = "lab", options.filesystems = "home:work", omit = ["select"] }
    "#;
    let policy = load(text, &[]).1.unwrap().policy;
    let slurm = &policy.clusters["a"];
    assert!(slurm.site_options.options.len() == 4 && slurm.site_options.omits("mem"));
    assert_eq!(slurm.pool_options["gpu"].options["constraint"], "gpu".into());
    assert!(policy.projects["p"].grants["b"].site_options.omits("select"));
    assert!(policy.clusters.values().all(|cluster| cluster.allowed_for_own_accounts.entries().count() == 0));
}

#[test]
fn site_options_that_could_not_work_are_refused() {
    let text = r#"
        clusters.a = { kind = "slurm", ssh = { host = "h", user = "u" }, omit = ["memory", "--mem", "output"] }
        clusters.b = { kind = "slurm", ssh = { host = "h", user = "u" }, options = { qso = "a", time = 5, hold = false } }
        clusters.c = { kind = "slurm", ssh = { host = "h", user = "u" }, pools.p = { options.qos = "a", omit = ["qos"] } }
        clusters.d = { kind = "pbs", ssh = { host = "h", user = "u" }, options.own = "a,ncpus=9", omit = ["time"] }
        clusters.e = { kind = "local", pools.p = {}, omit = ["mem"] }
        projects.p.clusters.a = { shared_user = "lab", account = "a", options = { account = "b", gres = "gpu:1" } }
    "#;
    assert_eq!(
        errors(text),
        [
            "line 2: clusters.a.omit[0]: sbatch has no such option; did you mean `mem`?",
            "line 2: clusters.a.omit[1]: write the option's long name without dashes in front",
            "line 2: clusters.a.omit[2]: Tolvo needs `output` to run and follow a job",
            "line 3: clusters.b.options.hold: `false` would send nothing; to keep an option from being sent, list it in `omit`",
            "line 3: clusters.b.options.qso: there is no such option; did you mean `qos`?",
            "line 3: clusters.b.options.time: `time` would override what Tolvo itself passes to sbatch",
            "line 4: clusters.c.pools.p.omit[0]: `qos` is also in `options`; keep one",
            "line 5: clusters.d.omit[0]: Tolvo sends no such option; did you mean `walltime`?",
            "line 5: clusters.d.options.own: must not hold a comma",
            "line 6: clusters.e.omit: applies only to Slurm and PBS clusters",
            "line 7: projects.p.clusters.a.options.account: the grant also has `account`; keep one",
            "line 7: projects.p.clusters.a.options.gres: must not name accelerators; give those as `resources.accelerator`",
        ]
    );
}

#[test]
fn pod_defaults_and_tolerations_that_kubernetes_would_refuse_are_reported() {
    let cluster = "[clusters.eks]\nkind = 'kubernetes'\n";
    let grant = "[projects.a.clusters.eks]\nnamespace = 'a'\n";
    for section in [cluster.to_owned(), format!("{cluster}{grant}")] {
        for (line, expected) in [
            ("labels.team = 'two words'", "pod_defaults.labels.team"),
            ("labels.'tolvo/job' = 'a'", "is set by Tolvo"),
            ("annotations.'a b' = 'c'", "is not a valid key"),
            ("service_account = 'Trainer'", "pod_defaults.service_account"),
            ("security_context.runAsUsr = 1", "runAsUser"),
            ("security_level = 'strict'", "pod_defaults.security_level"),
            ("label.a = 'b'", "labels"),
        ] {
            let errors = errors(&format!("{section}pod_defaults.{line}"));
            assert!(errors.iter().any(|error| error.contains(expected)), "{line}: {errors:?}");
        }
    }
    assert!(errors(&format!("{cluster}pools.a.tolerations = ['a:Never']"))[0].contains("NoSchedule"));
    assert!(
        errors("[clusters.a]\nkind = 'local'\npools.a.tolerations = ['a']")[0].contains("does not apply")
    );
}
