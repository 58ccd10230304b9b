//! Uploads and files of a chosen size that do not compress.

use std::{fs, path::Path, process::Command};

use reqwest::Method;

use crate::{Api, Reply};

/// Writes a file of random bytes. `size` is in the syntax of `head -c`, such as `2M`.
pub fn write_random_file(path: impl AsRef<Path>, size: &str) {
    let file = fs::File::create(path).unwrap();
    assert!(Command::new("head").args(["-c", size, "/dev/urandom"]).stdout(file).status().unwrap().success());
}

/// Makes many different archives of about the same size.
pub struct Archives {
    noise: Vec<u8>,
}

impl Archives {
    pub fn of_size(bytes: usize) -> Self {
        Self { noise: archive_of("noise", bytes) }
    }

    /// Returns an archive that differs from all others. Two `.tar.gz` archives in a row are one valid archive.
    pub fn unique(&self) -> Vec<u8> {
        [&self.noise[..], &archive_of("unique", 16)].concat()
    }

    /// Uploads a new archive to `project`.
    pub async fn upload(&self, api: &Api, project: &str) -> Reply {
        let request = api.request(Method::POST, &format!("/v1/projects/{project}/bundles"));
        Reply::to(request.body(self.unique())).await
    }
}

fn archive_of(name: &str, bytes: usize) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let content = Command::new("head").args(["-c", &bytes.to_string(), "/dev/urandom"]).output().unwrap();
    fs::write(directory.path().join(name), content.stdout).unwrap();
    Command::new("tar").args(["-cz", name]).current_dir(&directory).output().unwrap().stdout
}
