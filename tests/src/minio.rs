//! A real S3 server on the loopback interface.

use std::{fs, path::PathBuf, process::Stdio};

use tokio::process::{Child, Command};

use crate::{Api, Site, bed, eventually, free_port};

pub struct Minio {
    pub process: Child,
    /// The directory of the bucket `tolvo`.
    pub bucket: PathBuf,
    /// The keys of a configuration section that reaches that bucket.
    pub settings: String,
}

impl Minio {
    pub const SECRET_KEY: &str = "open sesame";

    /// Starts a server with its data and the file of its secret key in the site's directory.
    pub async fn start(site: &Site) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let data = site.directory().join("minio");
        fs::create_dir_all(data.join("tolvo")).unwrap();
        fs::write(site.directory().join("s3.key"), format!("{}\r\n", Self::SECRET_KEY)).unwrap();

        let mut command = Command::new(bed("software").join("tools/bin/minio"));
        command.args(["server", "--address", &address]).arg(&data).env("HOME", &data);
        command.envs([("MINIO_ROOT_USER", "gateway"), ("MINIO_ROOT_PASSWORD", Self::SECRET_KEY)]);
        command.envs([("MINIO_BROWSER", "off"), ("MINIO_UPDATE", "off")]);
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();

        let api = Api::new(&format!("http://{address}"), None);
        eventually(async || {
            api.request(reqwest::Method::GET, "/minio/health/cluster").send().await?.error_for_status()
        })
        .await;
        let settings = format!(
            "bucket = 'tolvo'\nendpoint = '{}'\naccess_key_id = 'gateway'\nsecret_key_file = 's3.key'",
            api.url
        );
        Self { process, bucket: data.join("tolvo"), settings }
    }
}
