//! Validates the `[store]`, `[files]`, `[mail]` and `[telemetry]` sections, and makes their file names absolute.

use tolvo_auth::is_secure_url;
use tolvo_engine::{Encryption, MailSettings};
use tolvo_files::S3Settings;
use url::Url;

use super::reader::Reader;

pub(super) fn validate_store(settings: &mut tolvo_store::Settings, reader: &mut Reader) {
    for (key, file) in settings.files() {
        reader.require_file(&format!("store.{key}"), file);
    }
    reader.report_all("store", settings.check());
}

pub(super) fn validate_files(settings: &mut tolvo_files::Settings, reader: &mut Reader) {
    settings.folder = settings.folder.take().map(|directory| reader.resolve_path(&directory));

    if let Some(s3) = &mut settings.s3 {
        if settings.folder.is_some() {
            reader.report("files.s3", "set either `s3` or `folder`, not both");
        }
        validate_s3("files.s3", s3, reader);
    }

    for (project, buckets) in &mut settings.buckets {
        for (position, bucket) in buckets.iter_mut().enumerate() {
            let path = format!("projects.{project}.buckets[{position}]");
            let mut s3 = bucket.s3();
            validate_s3(&path, &mut s3, reader);
            // One server can have several addresses, so only the names of the buckets are compared.
            let place = s3.place();
            if settings
                .s3
                .as_ref()
                .map(S3Settings::place)
                .is_some_and(|own| own.below(&place).or(place.below(&own)).is_some())
            {
                reader.report(
                    &path,
                    "overlaps `files.s3`, which holds the files of all projects; choose another `prefix`",
                );
            }
            bucket.secret_key_file = s3.secret_key_file;
        }
    }
}

fn validate_s3(path: &str, s3: &mut S3Settings, reader: &mut Reader) {
    if s3.endpoint.as_ref().is_some_and(|url| !is_secure_url(url) && !url.starts_with("http://")) {
        reader.report(format!("{path}.endpoint"), "expected a URL such as `https://s3.example.org`");
    }
    if s3.access_key_id.is_some() != s3.secret_key_file.is_some() {
        reader.report(path, "set both `access_key_id` and `secret_key_file`, or neither");
    }
    if let Some(file) = &mut s3.secret_key_file {
        reader.require_file(&format!("{path}.secret_key_file"), file);
    }
}

pub(super) fn validate_mail(settings: &mut MailSettings, reader: &mut Reader) {
    if settings.user.is_some() != settings.password_file.is_some() {
        reader.report("mail", "set both `user` and `password_file`, or neither");
    }
    if settings.user.is_some() && settings.tls == Some(Encryption::None) {
        reader.report("mail.tls", "must not be `none` when `user` is set, because a password is then sent");
    }
    if let Some(file) = &mut settings.password_file {
        reader.require_file("mail.password_file", file);
    }
}

pub(super) fn validate_telemetry(settings: &tolvo_telemetry::Settings, reader: &mut Reader) {
    let is_http_url = |text: &str| Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    if settings.otlp_url.as_deref().is_some_and(|url| !is_http_url(url)) {
        reader.report("telemetry.otlp_url", "expected a URL, such as `http://localhost:4318`");
    }
}
