//! Validated names and ids.
//!
//! Each type accepts only characters that are safe wherever its values are used, such as in store keys and commands.

use std::{borrow::Borrow, fmt, str::FromStr};

use jiff::Timestamp;

use crate::{text_type, validation::ParseError};

/// Defines a validated string type. If `$is_valid` refuses a string, the error says that it is not `$what`, and tells
/// the user to use `$rule`.
macro_rules! name {
    ($(#[doc = $doc:literal])+ $name:ident, $what:literal, $rule:literal, $is_valid:expr) => {
        $(#[doc = $doc])+
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                let is_valid: fn(&str) -> bool = $is_valid;
                if is_valid(text) {
                    Ok(Self(text.to_owned()))
                } else {
                    Err(ParseError::new(format!("`{}` is not {}: use {}", text.escape_debug(), $what, $rule)))
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        text_type!($name, concat!($($doc),+));
    };
}

/// Whether `text` has only letters, digits and `punctuation`. It must start with a letter or digit, so that it is never
/// taken for an option or a hidden file.
fn is_identifier(text: &str, max_bytes: usize, punctuation: &str) -> bool {
    text.len() <= max_bytes
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// Whether `text` can be part of a Kubernetes name. No two such labels map to the same environment variable.
fn is_dns_label(text: &str) -> bool {
    is_identifier(text, 40, "-") && !text.ends_with('-') && !text.contains(|c: char| c.is_ascii_uppercase())
}

fn is_hexadecimal(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn variable_name(prefix: &str, label: &str) -> String {
    format!("{prefix}{}", label.to_ascii_uppercase().replace('-', "_"))
}

name!(
    /// The name of a project.
    ProjectName, "a project name", "up to 63 letters, digits, `-` and `_`",
    |text| is_identifier(text, 63, "-_")
);
name!(
    /// The name of a cluster.
    ClusterName, "a cluster name", "up to 63 letters, digits, `-` and `_`",
    |text| is_identifier(text, 63, "-_")
);
name!(
    /// The name of a pool within its cluster.
    PoolName, "a pool name", "up to 127 letters, digits and `-_.:+`",
    |text| is_identifier(text, 127, "-_.:+")
);
name!(
    /// A login name on a batch cluster.
    UnixUser, "a Unix user name", "up to 64 letters, digits and `-_.@`",
    |text| is_identifier(text, 64, "-_.@")
);
name!(
    /// A host name or an IP address.
    HostName, "a host name", "letters, digits and `-_.:`, with the user and port under their own keys",
    |text| is_identifier(text.trim_start_matches(':'), 253, "-_.:")
);
name!(
    /// A user. Users of the gateway's own tokens have a plain name, and those of an issuer are `issuer:name`.
    UserId, "a user name", "1 to 255 bytes with no spaces or control characters",
    |text| (1..=255).contains(&text.len()) && !text.contains(|c: char| c.is_whitespace() || c.is_control())
);
name!(
    /// The name of an OpenID Connect issuer in the gateway's configuration.
    IssuerName, "an issuer's name", "up to 63 letters, digits, `-` and `_`",
    |text| is_identifier(text, 63, "-_")
);
name!(
    /// The name of an API token within its project.
    TokenName, "a token's name", "up to 63 letters, digits, `-` and `_`",
    |text| is_identifier(text, 63, "-_")
);
name!(
    /// The name of a secret.
    SecretName, "a secret's name", "up to 63 letters, digits, `-` and `_`",
    |text| is_identifier(text, 63, "-_")
);
name!(
    /// The name of a profile.
    ProfileName, "a profile's name", "up to 63 letters, digits, `-` and `_`",
    |text| is_identifier(text, 63, "-_")
);
name!(
    /// The name of a project's volume, which is the same on all of its clusters.
    VolumeName, "a volume's name", "up to 40 lower-case letters, digits and `-`",
    is_dns_label
);
name!(
    /// The name of a port that a job declares.
    PortName, "a port's name", "up to 40 lower-case letters, digits and `-`",
    is_dns_label
);
name!(
    /// The id of an uploaded directory, which is a SHA-256 digest of its content.
    BundleId, "a bundle's id", "the 64 hexadecimal digits that uploading gave",
    |text| is_hexadecimal(text, 64)
);
name!(
    /// A SHA-256 digest.
    Digest, "a digest", "64 hexadecimal digits in lower case",
    |text| is_hexadecimal(text, 64)
);
name!(
    /// The name of a data set within its project.
    DataSetName, "a data set's name", "up to 63 letters, digits and `-_.`",
    |text| is_identifier(text, 63, "-_.")
);
name!(
    /// A version of a data set, which is the beginning of a digest of its content.
    DataVersion, "a data set's version", "the 16 hexadecimal digits that `tolvo data ls` shows",
    |text| is_hexadecimal(text, 16)
);
name!(
    /// The unique id of a gateway, which all its replicas share. It is generated when the store is created.
    GatewayId, "a gateway's identity", "up to 63 letters and digits",
    |text| is_identifier(text, 63, "")
);
name!(
    /// An opaque job id.
    JobId, "a job id", "the 16 letters and digits that submitting printed",
    |text| text.len() == 16 && text.bytes().all(|byte| BASE32.contains(&byte))
);
name!(
    /// The unique name of one attempt, which is its job name in the cluster.
    AttemptName, "an attempt name", "up to 63 letters, digits and `-`",
    |text| is_identifier(text, 63, "-")
);

/// Crockford's Base32 alphabet. Its digits sort in numeric order, and it has no letters that look alike.
const BASE32: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// Writes the lowest `digits` digits of `value`, padded with zeros.
fn base32(value: u128, digits: usize) -> String {
    (0..digits).rev().map(|digit| char::from(BASE32[(value >> (5 * digit)) as usize % 32])).collect()
}

impl Digest {
    pub fn of(bytes: [u8; 32]) -> Self {
        Self(BundleId::of(bytes).0)
    }

    /// Returns the id of the upload whose tree has this digest.
    pub fn to_bundle_id(&self) -> BundleId {
        BundleId(self.0.clone())
    }

    /// Returns the version of a data set whose tree has this digest.
    pub fn to_data_version(&self) -> DataVersion {
        DataVersion(self.0.chars().take(16).collect())
    }
}

impl UserId {
    /// Takes the place of an issuer's name in the user that a peer's token acts as.
    pub const PEER: &str = "peer";

    /// The user that the peer token with this name acts as.
    pub fn of_peer(token: &TokenName) -> Self {
        Self(format!("{}:{token}", Self::PEER))
    }

    pub fn is_peer(&self) -> bool {
        self.issuer() == Some(Self::PEER)
    }

    /// The name of the user's issuer, or `None` for a user of the gateway's own tokens.
    pub fn issuer(&self) -> Option<&str> {
        self.0.split_once(':').map(|(issuer, _)| issuer)
    }

    /// Whether this names a group, in the form `issuer:group:name`.
    pub fn is_group(&self) -> bool {
        self.0.split_once(':').is_some_and(|(_, name)| name.starts_with("group:"))
    }
}

impl VolumeName {
    /// The environment variable that holds the volume's path in a job.
    pub fn variable(&self) -> String {
        variable_name("TOLVO_VOLUME_", &self.0)
    }
}

impl PortName {
    /// The environment variable that holds the port's number in a job.
    pub fn variable(&self) -> String {
        variable_name("TOLVO_PORT_", &self.0)
    }
}

impl BundleId {
    pub fn of(sha256: [u8; 32]) -> Self {
        Self(sha256.iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

impl GatewayId {
    /// A placeholder for work that is done without the store, which holds the gateway's real id.
    pub fn of_nobody() -> Self {
        Self("nobody".to_owned())
    }
}

impl JobId {
    /// The low bits of an id are random, and the rest are its creation time in microseconds.
    const RANDOM_BITS: u32 = 28;

    /// Creates an id. Ids sort by creation time, because lists and queues are ordered by id.
    pub fn new(created_at: Timestamp, entropy: u32) -> Self {
        let micros = u128::from(created_at.as_microsecond().unsigned_abs());
        let random = u128::from(entropy >> (u32::BITS - Self::RANDOM_BITS));
        Self(base32(micros << Self::RANDOM_BITS | random, 16))
    }

    /// Returns the lowest id that a job can have which was created at `time` or later.
    pub fn first_at(time: Timestamp) -> Self {
        let last_encodable =
            Timestamp::from_microsecond((1 << (80 - Self::RANDOM_BITS)) - 1).unwrap_or(Timestamp::MAX);
        Self::new(time.clamp(Timestamp::UNIX_EPOCH, last_encodable), 0)
    }

    /// Returns the last characters, which hold the random bits.
    pub fn random_end(&self) -> &str {
        &self.0[self.0.len() - Self::RANDOM_BITS.div_ceil(5) as usize..]
    }

    /// The creation time that the id encodes.
    pub fn created_at(&self) -> Option<Timestamp> {
        let digit_value = |byte| BASE32.iter().position(|digit| *digit == byte).unwrap_or(0) as u128;
        let number = self.0.bytes().fold(0, |number, byte| number << 5 | digit_value(byte));
        Timestamp::from_microsecond((number >> Self::RANDOM_BITS).try_into().ok()?).ok()
    }
}

impl AttemptName {
    /// Creates a name. The `entropy` makes the names differ if two replicas prepare the same attempt at once.
    pub fn new(job: &JobId, task: u32, entropy: u32) -> Self {
        Self(format!("tolvo-{job}-{task}-{}", base32(entropy.into(), 7)))
    }

    /// Creates the name of an attempt of the same job.
    pub(crate) fn for_task(&self, task: u32, entropy: u32) -> Self {
        self.job_and_task().map_or_else(|| self.clone(), |(job, _)| Self::new(&job, task, entropy))
    }

    /// The job and the task that the attempt belongs to.
    pub fn job_and_task(&self) -> Option<(JobId, u32)> {
        let mut parts = self.0.split('-').skip(1);
        Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
    }

    /// Whether `name` starts like an attempt's name, as those of all objects that Tolvo creates in a cluster do.
    pub(crate) fn is_prefix_of(name: &str) -> bool {
        let mut parts = name.split('-');
        parts.next() == Some("tolvo") && parts.next().is_some_and(|job| job.parse::<JobId>().is_ok())
    }
}

/// A job's project and id, which together locate it in the store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobKey {
    pub project: ProjectName,
    pub id: JobId,
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.project, self.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn job_ids_sort_by_time_whatever_the_entropy() {
        let at = |micros: i64| Timestamp::from_microsecond(1_800_000_000_000_000 + micros).unwrap();
        let earlier = JobId::new(at(0), u32::MAX);
        let later = JobId::new(at(1), 0);
        assert!(earlier < later);
        assert_eq!([earlier.created_at(), later.created_at()], [Some(at(0)), Some(at(1))]);
        assert_eq!(later.as_str().parse(), Ok(later));
    }

    #[test]
    fn attempt_names_suit_every_scheduler() {
        let name = AttemptName::new(&JobId::new(Timestamp::UNIX_EPOCH, 7), 12, u32::MAX);
        assert_eq!(name.as_str(), "tolvo-0000000000000000-12-3zzzzzz");
    }

    #[test]
    fn names_refuse_what_would_change_a_key_or_a_command() {
        for text in ["", "-o", "a}b", "a b", "a:b", "../a", "a\n"] {
            assert!(text.parse::<ProjectName>().is_err(), "{text:?}");
            assert!(text.parse::<UnixUser>().is_err(), "{text:?}");
        }
    }
}
