//! Who is calling. A token names a user and nothing more; roles come from the configuration at
//! each request, so a change there needs no new token.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, errors::ErrorKind};
use serde::{Deserialize, Serialize};
use tolvo_model::{Timespan, Timestamp, UserId};

const ISSUER: &str = "tolvo";
const AUDIENCE: &str = "tolvo";
const KEY_BYTES: usize = 32;

/// The `[auth]` section of the configuration.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Settings {
    /// Made if missing. Replicas share it.
    pub key_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("cannot use the signing key {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("the signing key {} is shorter than {KEY_BYTES} bytes; remove it to have one made", .0.display())]
    TooShort(PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub enum IssueError {
    #[error("`{0}` holds a colon, which marks the users of other issuers")]
    ForeignUser(UserId),
    #[error("cannot sign the token: {0}")]
    Signing(#[from] jsonwebtoken::errors::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("the token has expired")]
    Expired,
    #[error("the token was not issued by this gateway")]
    Invalid,
}

/// A caller whose token was checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub user: UserId,
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    iss: String,
    aud: String,
    sub: UserId,
    iat: i64,
    exp: i64,
}

/// The key with which a gateway signs its own tokens.
pub struct SigningKey {
    signing: EncodingKey,
    checking: DecodingKey,
    validation: Validation,
}

impl SigningKey {
    pub fn load_or_create(path: &Path) -> Result<Self, KeyError> {
        let io_error = |source| KeyError::Io { path: path.to_owned(), source };
        if !path.try_exists().map_err(io_error)? {
            create_key(path).map_err(io_error)?;
        }
        let contents = fs::read(path).map_err(io_error)?;
        Self::from_secret(contents.trim_ascii()).ok_or_else(|| KeyError::TooShort(path.to_owned()))
    }

    fn from_secret(secret: &[u8]) -> Option<Self> {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.set_issuer(&[ISSUER]);
        validation.set_audience(&[AUDIENCE]);
        validation.set_required_spec_claims(&["iss", "aud", "sub", "exp"]);
        validation.leeway = 0;
        let (signing, checking) =
            (EncodingKey::from_secret(secret).ok()?, DecodingKey::from_secret(secret).ok()?);
        (secret.len() >= KEY_BYTES).then_some(Self { signing, checking, validation })
    }

    pub fn issue(&self, user: &UserId, lifetime: Timespan) -> Result<String, IssueError> {
        if user.as_str().contains(':') {
            return Err(IssueError::ForeignUser(user.clone()));
        }
        let now = Timestamp::now();
        let expiry = now.checked_add(lifetime.duration()).unwrap_or(Timestamp::MAX);
        let (iss, aud) = (ISSUER.to_owned(), AUDIENCE.to_owned());
        let claims = Claims { iss, aud, sub: user.clone(), iat: now.as_second(), exp: expiry.as_second() };
        Ok(jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signing)?)
    }

    pub fn check(&self, token: &str) -> Result<Identity, TokenError> {
        let claims: Claims = match jsonwebtoken::decode(token, &self.checking, &self.validation) {
            Ok(checked) => checked.claims,
            Err(error) if matches!(error.kind(), ErrorKind::ExpiredSignature) => {
                return Err(TokenError::Expired);
            }
            Err(_) => return Err(TokenError::Invalid),
        };
        let expires_at = Timestamp::from_second(claims.exp).map_err(|_| TokenError::Invalid)?;
        Ok(Identity { user: claims.sub, expires_at })
    }
}

/// The file appears whole and private, and of two processes that race, one key wins.
fn create_key(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", hex::encode(rand::random::<[u8; KEY_BYTES]>()))?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use serde_json::{Value, json};

    use super::*;

    const SECRET: &[u8] = &[1; 64];
    const HOUR: Timespan = Timespan::from_secs(3600);

    fn check(algorithm: Algorithm, secret: &[u8], change: impl FnOnce(&mut Value)) -> Result<(), TokenError> {
        let mut claims =
            json!({"iss": "tolvo", "aud": "tolvo", "sub": "ada", "iat": 0, "exp": 4_000_000_000_u64});
        change(&mut claims);
        let token = jsonwebtoken::encode(
            &Header::new(algorithm),
            &claims,
            &EncodingKey::from_secret(secret).unwrap(),
        );
        SigningKey::from_secret(SECRET).unwrap().check(&token.unwrap()).map(drop)
    }

    #[test]
    fn the_key_is_made_once_and_kept_private() {
        let folder = tempfile::tempdir().unwrap();
        let (path, ada) = (folder.path().join("new/signing.key"), "ada".parse().unwrap());
        let token = SigningKey::load_or_create(&path).unwrap().issue(&ada, HOUR).unwrap();
        assert_eq!(SigningKey::load_or_create(&path).unwrap().check(&token).unwrap().user, ada);
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);

        fs::write(&path, "\n").unwrap();
        assert!(matches!(SigningKey::load_or_create(&path), Err(KeyError::TooShort(_))));
    }

    #[test]
    fn only_our_own_live_tokens_pass() {
        let signed = |change: fn(&mut Value)| check(Algorithm::HS256, SECRET, change);
        assert_eq!(signed(|_| ()), Ok(()));
        assert_eq!(signed(|claims| claims["exp"] = json!(1)), Err(TokenError::Expired));
        assert_eq!(signed(|claims| claims["iss"] = json!("other")), Err(TokenError::Invalid));
        assert_eq!(signed(|claims| claims["aud"] = json!("other")), Err(TokenError::Invalid));
        assert_eq!(signed(|claims| claims["aud"] = Value::Null), Err(TokenError::Invalid));
        assert_eq!(check(Algorithm::HS256, &[7; 64], |_| ()), Err(TokenError::Invalid));
        assert_eq!(check(Algorithm::HS512, SECRET, |_| ()), Err(TokenError::Invalid));
    }

    #[test]
    fn the_gateway_cannot_speak_for_another_issuer() {
        let issued = SigningKey::from_secret(SECRET).unwrap().issue(&"campus:ada".parse().unwrap(), HOUR);
        assert!(matches!(issued, Err(IssueError::ForeignUser(_))));
    }
}
