//! A gateway that uses a real OpenID Connect provider and the campus Slurm test bed. That cluster has
//! accounting, and its SSH server accepts only certificates.

use std::process::Stdio;

use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
};
use tolvo_tests::{Program, Site, eventually, free_port, node_script};

use crate::{bed, output_of};

pub const SSH_PORT: u16 = 16840;

pub struct Campus {
    pub site: Site,
    pub provider: Child,
}

/// Runs a shell command as the cluster's administrator, and returns its output.
pub async fn admin(command: &str) -> String {
    output_of(
        Command::new("bash").args(["-ec", command]).env("SLURM_CONF", bed("campus").join("etc/slurm.conf")),
        "",
    )
    .await
}

/// Returns the cluster's section of the configuration. `extra_ssh_settings` is appended to its `ssh`
/// table.
pub fn cluster_section(extra_ssh_settings: &str) -> String {
    let key_directory = bed("campus").join("ssh");
    format!(
        "[clusters.dgx]
         kind = 'slurm'
         poll_interval = '500ms'
         max_poll_interval = '4s'
         scheduler_requests_per_minute = 6000
         ssh = {{ host = '127.0.0.1', port = {SSH_PORT}, user = 'bob20', ca_key_file = '{0}/ca', known_hosts_file = '{0}/known_hosts' {extra_ssh_settings} }}",
        key_directory.display()
    )
}

/// Returns the value of an attribute of the HTML tag that `tag` starts in.
fn html_attribute<'a>(tag: &'a str, name: &str) -> Option<&'a str> {
    let attributes = tag.split('>').next()?;
    let (_, from_value) = attributes.split_once(&format!(" {name}=\""))?;
    from_value.split('"').next()
}

/// Submits each form on the provider's pages in order, as a person with a browser would.
async fn approve_login(verification_url: &str, user: &str) {
    let cookies = tempfile::NamedTempFile::new().unwrap();
    let visit = async |url: &str, fields: Vec<String>| {
        let mut curl = Command::new("curl");
        curl.args(["-sSL", "--noproxy", "*", "-b"]).arg(cookies.path()).arg("-c").arg(cookies.path());
        curl.args(fields.iter().flat_map(|field| ["--data-urlencode", field])).arg(url);
        output_of(&mut curl, "").await
    };

    let mut html = visit(verification_url, Vec::new()).await;
    while let Some((_, form)) = html.split_once("<form") {
        let hidden_fields = form.split("<input").skip(1).filter_map(|tag| {
            let name = html_attribute(tag, "name")?;
            let value = html_attribute(tag, "value")?;
            Some(format!("{name}={value}"))
        });
        let fields = hidden_fields.chain([format!("login={user}"), "password=any".to_owned()]).collect();
        html = visit(html_attribute(form, "action").unwrap(), fields).await;
    }
    assert!(html.contains("Sign-in Success"), "{html}");
}

impl Campus {
    pub async fn new() -> Self {
        let port = free_port();
        let site = Site::with_configuration("");
        let mut command = node_script("provider.js");
        command.arg(port.to_string()).arg(&site.url);
        let provider =
            command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        eventually(async || TcpStream::connect(("127.0.0.1", port)).await).await;

        let issuer = format!(
            "[auth.issuers.campus]
             url = 'http://127.0.0.1:{port}'
             audience = 'tolvo'
             client_id = 'tolvo'
             unix_user_claim = 'posix_name'\n"
        );
        site.configure(&(issuer + &cluster_section("")), "dgx.users_from = 'campus'");
        site.edit("members = { ada", "members = { 'campus:group:vision' = 'member', ada");
        Self { site, provider }
    }

    /// Logs `user` in with `tolvo login`. Returns their CLI, and the home directory that stores the login.
    pub async fn log_in(&self, user: &str) -> (Program, TempDir) {
        let home = tempfile::tempdir().unwrap();
        let tolvo = Program::new(env!("CARGO_BIN_EXE_tolvo-under-test"), &self.site)
            .with_env("HOME", home.path().to_str().unwrap());

        let mut login = tolvo.spawn(&["login", &self.site.url]);
        let prompt = login.next_stderr_line().await;
        let verification_url = prompt.split(' ').find(|word| word.starts_with("http")).expect(&prompt);
        approve_login(verification_url, user).await;
        login.finish().await.expect(0);
        (tolvo, home)
    }
}
