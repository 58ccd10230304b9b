//! The commands `tolvo login`, `tolvo switch` and `tolvo logout`.

mod connect;
mod device;
mod job;
mod saved;

use std::{io, time::Duration};

use anyhow::{Context, Result, bail};
use tolvo_client::{Client, Error};
use tolvo_oidc::TokenSource;

pub(crate) use self::{
    connect::{connect, gateway},
    job::{connect_to_job, resolve_jobs_in, resolve_user},
};
use self::{
    connect::{non_empty, only_project, parse_url},
    saved::{LockedLogins, Login, Logins},
};
use crate::{
    args::{LoginArgs, SwitchArgs},
    output::{self, or_dash, say},
};

/// How long a login waits for the gateway to start, since it often follows `tolvo serve &` at once.
const GATEWAY_START_TIMEOUT: Duration = Duration::from_secs(15);

/// Gets a token, checks it with the gateway, and saves it as the current login.
pub(crate) async fn login(args: LoginArgs) -> Result<()> {
    let url = parse_url(&args.url)?;
    let (token, token_source) = match non_empty(&args.token) {
        Some("-") => (io::read_to_string(io::stdin())?, None),
        Some(token) => (token.to_owned(), None),
        None => {
            let (token, token_source) = device::log_in(&url, args.issuer).await?;
            (token, Some(token_source))
        }
    };

    let report_retry = |error: &Error| say(format_args!("{error}. Retrying"));
    let reply = Client::new(url.clone(), &token)?.patient(GATEWAY_START_TIMEOUT, report_retry).me().await?;
    let me = &reply.value;

    // The login is saved even if no project can be chosen for it. The error is then shown as advice.
    let project = match args.project {
        Some(name) if me.projects.iter().any(|project| project.name == name) => Ok(name),
        Some(name) => bail!("{} is in no project `{name}`", me.user),
        None => only_project(me),
    };
    let expiry_note = if token_source.as_ref().is_some_and(TokenSource::can_refresh) {
        String::new()
    } else {
        format!(", until {}", output::local_time(me.expires_at))
    };

    let login =
        Login { token: token.trim().to_owned(), project: project.as_ref().ok().cloned(), token_source };
    let mut file = LockedLogins::open().await?;
    file.logins.gateways.insert(url.to_string(), login);
    file.logins.current = Some(url.to_string());
    file.save()?;

    say(format_args!("logged in to {url} as {}{expiry_note}", me.user));
    match project {
        Ok(project) => say(format_args!("commands use the project {project}")),
        Err(advice) => say(advice),
    }
    if args.json {
        output::json(&reply.json)?;
    }
    Ok(())
}

/// Changes the current login or its project, if asked to, and lists the saved logins.
pub(crate) async fn switch(SwitchArgs { url, project }: SwitchArgs) -> Result<()> {
    if url.is_some() || project.is_some() {
        let mut file = LockedLogins::open().await?;
        let url = saved_url(&file.logins, url.as_deref())?;
        if let Some(project) = project
            && let Some(login) = file.logins.gateways.get_mut(&url)
        {
            login.project = Some(project);
        }
        file.logins.current = Some(url);
        file.save()?;
    }

    let Logins { current, gateways } = Logins::load()?;
    let rows = gateways.into_iter().map(|(url, login)| {
        let mark = if current.as_ref() == Some(&url) { "*" } else { "-" };
        [mark.to_owned(), url, or_dash(login.project)]
    });
    Ok(output::table_with_header(["IN USE", "GATEWAY", "PROJECT"], rows)?)
}

/// Removes the saved login for `url`, or the current login.
pub(crate) async fn logout(url: Option<String>) -> Result<()> {
    let mut file = LockedLogins::open().await?;
    let url = saved_url(&file.logins, url.as_deref())?;
    file.logins.gateways.remove(&url);
    file.logins.current.take_if(|current| *current == url);
    file.save()?;

    say(format_args!("the saved login for {url} is removed"));
    Ok(())
}

/// Returns the URL under which a login is saved. Without `url`, that of the current login.
fn saved_url(logins: &Logins, url: Option<&str>) -> Result<String> {
    let url = match url {
        Some(url) => Some(parse_url(url)?.to_string()),
        None => logins.current.clone(),
    };
    url.filter(|url| logins.gateways.contains_key(url))
        .context("there is no such saved login; `tolvo switch` lists them")
}
