//! Which gateway, token and project a command uses.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use tolvo_api::Me;
use tolvo_auth::LoginError;
use tolvo_client::{Client, Error, ProjectClient, Url};
use tolvo_model::ProjectName;

use super::saved::Logins;
use crate::{args::ClientArgs, output::say};

pub(super) fn parse_url(text: &str) -> Result<Url> {
    text.trim()
        .parse()
        .map_err(|_| anyhow!("`{text}` is not a gateway's URL, such as `https://tolvo.example.org`"))
}

/// CI systems set a variable to nothing when they have no value for it.
pub(super) fn given(value: &Option<String>) -> Option<String> {
    value.clone().filter(|value| !value.is_empty())
}

/// With the project that was saved for it, if any.
pub(crate) fn gateway(args: &ClientArgs) -> Result<(Client, Option<ProjectName>)> {
    let (url, token) = (given(&args.url), given(&args.token));
    let mut logins = if url.is_some() && token.is_some() { Logins::default() } else { Logins::load()? };
    let url = url
        .or(logins.current)
        .context("no gateway is known; run `tolvo login URL`, or set TOLVO_URL and TOLVO_TOKEN")?;
    let url = parse_url(&url)?;
    // Another token may be another person's, in other projects.
    if let Some(token) = token {
        return Ok((Client::new(url, &token)?, None));
    }
    let login = logins.gateways.remove(url.as_str());
    let login = login.with_context(|| {
        format!("there is no token for {url}; run `tolvo login {url}`, or set TOLVO_TOKEN")
    })?;
    let client = Client::new(url.clone(), &login.token)?.renewing(Arc::new(move |refused| {
        let url = url.clone();
        Box::pin(async move {
            match renew(&url, &refused).await {
                Ok(token) => Ok(Some(token)),
                Err(why) if matches!(why.downcast_ref(), Some(LoginError::Away(_))) => {
                    Err(Error::Renewal(why.to_string()))
                }
                Err(why) => {
                    say(format_args!("your login has ended ({why}); run `tolvo login {url}`, with a new --token if you gave one"));
                    Ok(None)
                }
            }
        })
    }));
    Ok((client, login.project))
}

async fn renew(url: &Url, refused: &str) -> Result<String> {
    let mut file = Logins::edit().await?;
    let login = file.logins.gateways.get_mut(url.as_str()).context("it is no longer saved")?;
    // Otherwise another command has renewed it already.
    if login.token == refused {
        login.token = login.renewal.as_mut().context("the gateway refuses its token")?.refresh().await?;
    }
    let token = login.token.clone();
    file.save().map(|()| token)
}

pub(crate) async fn connect(args: &ClientArgs) -> Result<ProjectClient> {
    let (client, saved_project) = gateway(args)?;
    let project = match (given(&args.project), saved_project) {
        (Some(name), _) => name.parse()?,
        (None, Some(saved)) => saved,
        (None, None) => only_project(&client.me().await?.value)?,
    };
    Ok(client.project(project))
}

pub(super) fn only_project(me: &Me) -> Result<ProjectName> {
    match &me.projects[..] {
        [only] => Ok(only.name.clone()),
        [] => bail!("{} is in no project; an administrator can add them to one", me.user),
        several => {
            let names = several.iter().map(|project| project.name.as_str()).collect::<Vec<_>>().join(", ");
            bail!("{} is in several projects ({names}); choose one with --project or TOLVO_PROJECT", me.user)
        }
    }
}
