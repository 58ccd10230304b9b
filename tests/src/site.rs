//! Sets up a gateway's configuration and data in a temporary directory.

use std::{
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
};

use tempfile::TempDir;
use tolvo_auth::SigningKey;
use tolvo_gateway::{Config, Gateway};
use tolvo_model::Timespan;

use crate::{Api, Faults};

/// Returns an unused port. It is below the ephemeral range that outgoing connections use, so it is still free
/// after a gateway restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(rand::random_range(20_000..30_000)));
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Writes pairs of path and content, and creates their directories.
pub(crate) fn write_files(directory: &Path, files: &[(&str, &str)]) {
    for (path, text) in files {
        let path = directory.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

/// One gateway installation: its configuration, data directory and URL. By default the project `vision` has
/// the admin `ada`, the member `mel` and the viewer `vic`. `oz` is the admin of the project `other`, and
/// `opal` is an operator.
pub struct Site {
    directory: TempDir,
    pub url: String,
}

impl Site {
    /// Creates a site with the default projects. `sections` is TOML that defines the clusters and any other
    /// settings. `grants` is the content of the `clusters` table of the project `vision`.
    pub fn new(sections: &str, grants: &str) -> Self {
        let site = Self::with_configuration("");
        site.configure(sections, grants);
        site
    }

    /// Replaces the configuration. The arguments are those of [`Site::new`].
    pub fn configure(&self, sections: &str, grants: &str) {
        self.write_config(&format!(
            "{sections}
             [projects.vision]
             members = {{ ada = 'admin', mel = 'member', vic = 'viewer' }}
             clusters = {{ {grants} }}
             [projects.other]
             members = {{ oz = 'admin' }}"
        ));
    }

    /// Creates a site without the default projects. `sections` is appended to the `[server]` section.
    pub fn with_configuration(sections: &str) -> Self {
        let site = Self {
            directory: tempfile::tempdir().unwrap(),
            url: format!("http://127.0.0.1:{}", free_port()),
        };
        site.write_config(sections);
        site
    }

    fn write_config(&self, sections: &str) {
        let listen = self.url.trim_start_matches("http://");
        let text = format!(
            "auth.operators = ['opal']\n[server]\nlisten = '{listen}'\ndata_dir = 'data'\n{sections}"
        );
        fs::write(self.config_file(), text).unwrap();
    }

    /// Creates another site with the same configuration, signing key and peer tokens. It has its own port and
    /// directory.
    pub fn replica(&self) -> Self {
        let replica = Self::with_configuration("");
        // Issuing a token creates the signing key, which is copied below.
        self.token("ada", Timespan::from_secs(1));
        let entries = fs::read_dir(self.directory()).unwrap().map(Result::unwrap);
        for file in entries.filter(|entry| entry.path().is_file()) {
            fs::copy(file.path(), replica.directory().join(file.file_name())).unwrap();
        }
        replica.edit(self.url.trim_start_matches("http://"), replica.url.trim_start_matches("http://"));
        fs::create_dir(replica.directory().join("data")).unwrap();
        fs::copy(self.config().key_file, replica.directory().join("data/signing.key")).unwrap();
        replica
    }

    /// Replaces `old` with `new` in the configuration file.
    pub fn edit(&self, old: &str, new: &str) {
        let text = fs::read_to_string(self.config_file()).unwrap();
        assert!(text.contains(old), "{old} is not in {text}");
        fs::write(self.config_file(), text.replace(old, new)).unwrap();
    }

    /// Configures the gateway to serve notebooks at `http://JOB.localhost`.
    pub fn serve_notebooks(&self) {
        let notebooks = self.url.replace("127.0.0.1", "*.localhost");
        self.edit(
            "[server]",
            &format!("[server]\npublic_url = '{}'\nnotebook_url = '{notebooks}'", self.url),
        );
    }

    /// Creates a subdirectory from pairs of path and content, and returns its path.
    pub fn create_directory(&self, name: &str, files: &[(&str, &str)]) -> String {
        write_files(&self.directory().join(name), files);
        self.directory().join(name).display().to_string()
    }

    /// Returns the append-only files of the gateway's private Redis, which record every write.
    pub fn store_journal(&self) -> String {
        let files = fs::read_dir(self.directory().join("data/store/appendonlydir")).unwrap();
        files
            .map(|file| String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).into_owned())
            .collect()
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn config_file(&self) -> PathBuf {
        self.directory().join("tolvo.toml")
    }

    pub fn config(&self) -> Config {
        Config::load(&self.config_file()).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Starts the real gateway inside the test's process.
    pub async fn start(&self) -> Gateway {
        Gateway::start(self.config()).await.unwrap()
    }

    /// Starts the gateway with `faults` injected in front of its backends.
    pub async fn start_with(&self, faults: &Faults) -> Gateway {
        let faults = faults.clone();
        Gateway::start_with(self.config(), move |backend| faults.wrap(backend)).await.unwrap()
    }

    pub fn token(&self, user: &str, lifetime: Timespan) -> String {
        SigningKey::load_or_create(&self.config().key_file)
            .unwrap()
            .issue(&user.parse().unwrap(), lifetime)
            .unwrap()
    }

    /// Creates a peer token for `vision`, and returns a client that uses it. The gateway must be running.
    pub async fn peer(&self, name: &str) -> Api {
        let created = self.api("opal").post("tokens", &serde_json::json!({"name": name, "peer": true})).await;
        Api::new(&self.url, created.expect(201)["token"].as_str().map(String::from))
    }

    /// Saves a client's token as `NAME.token`, with the byte order mark and CRLF that a Windows editor would
    /// add.
    pub fn save_token(&self, name: &str, token: &Api) {
        let text = format!("\u{feff}{}\r\n", token.token.as_deref().unwrap_or_default());
        fs::write(self.directory().join(format!("{name}.token")), text).unwrap();
    }

    /// Returns a client that is authenticated as `user`.
    pub fn api(&self, user: &str) -> Api {
        Api::new(&self.url, Some(self.token(user, Timespan::from_secs(3600))))
    }
}
