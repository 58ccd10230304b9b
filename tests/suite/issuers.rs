//! OpenID Connect tokens, from stand-ins for two issuers that the tests can make misbehave.

use std::sync::{Arc, Mutex};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair},
};
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};
use tolvo_model::Timestamp;
use tolvo_tests::{Api, Site, eventually, merged, when};

use crate::{
    CLUSTER,
    mail::{Relay, notifying},
    shell,
};

struct Key(Header, EncodingKey);

impl Key {
    fn new(id: &str, algorithm: Algorithm) -> Self {
        let curve = if algorithm == Algorithm::ES256 {
            &ECDSA_P256_SHA256_FIXED_SIGNING
        } else {
            &ECDSA_P384_SHA384_FIXED_SIGNING
        };
        let pair = EcdsaKeyPair::generate_pkcs8(curve, &SystemRandom::new()).unwrap();
        Self(
            Header { kid: Some(id.to_owned()), ..Header::new(algorithm) },
            EncodingKey::from_ec_der(pair.as_ref()),
        )
    }
}

struct Issuer {
    url: String,
    key: Key,
    /// `None` while it is down.
    published: Arc<Mutex<Option<Value>>>,
}

impl Issuer {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let issuer =
            Self { url: url.clone(), key: Key::new("first", Algorithm::ES256), published: Arc::default() };
        issuer.publish(&[&issuer.key]);
        let published = issuer.published.clone();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut lines = BufReader::new(&mut stream).lines();
                while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
                // One document serves as both the discovery and the key set.
                let Some(keys) = published.lock().unwrap().clone() else { continue };
                let body = json!({"issuer": url, "jwks_uri": url, "keys": keys});
                stream.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{body}").as_bytes()).await.unwrap();
            }
        });
        issuer
    }

    fn publish(&self, keys: &[&Key]) {
        let public = |Key(header, key): &&Key| {
            merged(&json!(Jwk::from_encoding_key(key, header.alg).unwrap()), &json!({"kid": header.kid}))
        };
        *self.published.lock().unwrap() =
            Some(keys.iter().map(public).chain([json!({"kty": "unheard-of"})]).collect());
    }

    /// A claim that is null in `changes` is left out.
    fn token(&self, Key(header, key): &Key, changes: Value) -> String {
        let usual =
            json!({"iss": self.url, "aud": "tolvo", "sub": "ada", "exp": Timestamp::now().as_second() + 600});
        let mut claims = merged(&usual, &changes);
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        jsonwebtoken::encode(header, &claims, key).unwrap()
    }

    fn api(&self, site: &Site, changes: Value) -> Api {
        Api::new(&site.url, Some(self.token(&self.key, changes)))
    }
}

async fn site() -> (Site, Issuer, Issuer) {
    let (campus, ci) = (Issuer::start().await, Issuer::start().await);
    let issuers = format!(
        "[auth.issuers]
         campus = {{ url = '{}', audience = 'tolvo', algorithms = ['ES256'], groups_claim = '/realm/roles' }}
         ci = {{ url = '{}', audience = 'tolvo', algorithms = ['ES256'] }}",
        campus.url, ci.url
    );
    let site = Site::new(&(issuers + CLUSTER), "here = {}");
    let rule = "pipelines = [{ issuer = 'ci', claims = { sub = 'r*', repository = 'acme/vision', ref = 'refs/heads/*' } }]";
    site.edit(
        "members = { ada",
        &format!("{rule}\nmembers = {{ 'campus:ada' = 'viewer', 'campus:group:lab' = 'member', ada"),
    );
    (site, campus, ci)
}

async fn status(site: &Site, token: &str) -> u16 {
    Api::new(&site.url, Some(token.to_owned())).get("/v1/me").await.status
}

#[tokio::test]
async fn only_a_live_token_for_this_gateway_signed_as_its_issuer_signs_is_taken() {
    let (site, campus, ci) = site().await;
    let (_gateway, unpinned) = (site.start().await, Key::new("large", Algorithm::ES384));
    campus.publish(&[&campus.key, &unpinned]);
    let (with, now) = (|changes| campus.token(&campus.key, changes), Timestamp::now().as_second());
    let good = with(json!({}));
    assert_eq!(status(&site, &good).await, 200);

    let public_key = campus.published.lock().unwrap().as_ref().unwrap()[0].to_string();
    let symmetric = Key(
        Header { alg: Algorithm::HS256, ..campus.key.0.clone() },
        EncodingKey::from_secret(public_key.as_bytes()).unwrap(),
    );
    let claims = good.split('.').nth(1).unwrap();
    for (what, token) in [
        ("unsigned", format!("eyJhbGciOiJub25lIn0.{claims}.")),
        ("with its signature cut off", good.rsplit_once('.').unwrap().0.to_owned() + "."),
        ("signed with the public key as a secret", campus.token(&symmetric, json!({}))),
        ("of an algorithm that is not listed", campus.token(&unpinned, json!({}))),
        ("signed with another issuer's key", campus.token(&ci.key, json!({}))),
        ("signed with an unknown key", campus.token(&Key::new("unknown", Algorithm::ES256), json!({}))),
        ("expired", with(json!({"exp": now - 1}))),
        ("not valid yet", with(json!({"nbf": now + 3600}))),
        ("with no expiry", with(json!({"exp": null}))),
        ("for another audience", with(json!({"aud": "wiki"}))),
        ("with no audience", with(json!({"aud": null}))),
        ("from an unknown issuer", with(json!({"iss": "https://elsewhere.invalid"}))),
        ("with no issuer", with(json!({"iss": null}))),
        ("that claims to be the gateway's own", with(json!({"iss": "tolvo"}))),
        ("for a user who is named like a group", with(json!({"sub": "group:lab"}))),
    ] {
        assert_eq!(status(&site, &token).await, 401, "a token {what}");
    }
}

#[tokio::test]
async fn a_new_key_is_fetched_and_a_known_one_outlasts_an_outage_and_a_reload() {
    let (site, campus, _) = site().await;
    let (mut gateway, next) = (site.start().await, Key::new("next", Algorithm::ES256));
    let [old, new] = [&campus.key, &next].map(|key| campus.token(key, json!({})));
    assert_eq!(status(&site, &old).await, 200);
    campus.publish(&[&next]);
    assert_eq!(status(&site, &new).await, 200);
    eventually(async || when(status(&site, &old).await, |status| *status == 401)).await;

    campus.published.lock().unwrap().take();
    gateway.reload(&site.config_file()).await.unwrap();
    assert_eq!([status(&site, &old).await, status(&site, &new).await], [503, 200]);
}

#[tokio::test]
async fn a_role_comes_from_a_name_a_group_or_a_pipelines_claims_of_the_right_issuer() {
    let (site, campus, ci) = site().await;
    let _gateway = site.start().await;
    let main = json!({"sub": "run", "repository": "acme/vision", "ref": "refs/heads/main"});
    for (issuer, claims, role) in [
        (&campus, json!({}), json!("viewer")),
        (&campus, json!({"realm": {"roles": ["Domain Users", "lab"]}}), json!("member")),
        (&ci, json!({"groups": ["lab"]}), Value::Null),
        (&ci, main.clone(), json!("member")),
        (&ci, merged(&main, &json!({"ref": "refs/pull/7/merge"})), Value::Null),
        (&campus, main.clone(), Value::Null),
    ] {
        assert_eq!(
            issuer.api(&site, claims.clone()).get("/v1/me").await.expect(200)["projects"][0]["role"],
            role,
            "{claims}"
        );
    }
    let pipeline = ci.api(&site, main);
    assert_eq!(
        pipeline.until_state(&pipeline.submit(&shell("true")).await, "succeeded").await["user"],
        "ci:run"
    );
    pipeline.post("tokens", &json!({"name": "for-ever"})).await.problem(403, "forbidden");
}

#[tokio::test]
async fn mail_goes_only_to_an_address_that_the_issuer_has_verified() {
    let (site, campus, _) = site().await;
    let (mut relay, _gateway) = (Relay::for_site(&site).await, site.start().await);
    for (email, verified) in
        [("a@example.org", json!(null)), ("b@example.org", json!(false)), ("c@example.org", json!(true))]
    {
        let api = campus
            .api(&site, json!({"realm": {"roles": ["lab"]}, "email": email, "email_verified": verified}));
        let id = api.submit(&notifying("true", json!(["finished"]))).await;
        assert_eq!(api.until_state(&id, "succeeded").await["warnings"] == json!([]), verified == true);
    }
    assert!(relay.next().await.contains("RCPT TO:<c@example.org>"));
}
