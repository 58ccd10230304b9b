//! Which gateway, token and project a command uses.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind},
    path::PathBuf,
};

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use tolvo_api::Me;
use tolvo_client::{Client, ProjectClient, Url};
use tolvo_model::ProjectName;

use crate::{
    args::{ClientArgs, LoginArgs},
    output,
};

/// A token is kept with its gateway, so that it is never sent to another.
#[derive(Default, Serialize, Deserialize)]
struct Logins {
    current: Option<String>,
    gateways: BTreeMap<String, Login>,
}

#[derive(Serialize, Deserialize)]
struct Login {
    token: String,
    project: Option<ProjectName>,
}

impl Logins {
    fn path() -> Option<PathBuf> {
        let configured =
            std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        Some(configured.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("tolvo/logins.json"))
    }

    fn load() -> Result<Self> {
        let Some(path) = Self::path() else { return Ok(Self::default()) };
        match fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            result => result.map_err(|error| {
                anyhow!("cannot read {}: {error}; remove it and log in again", path.display())
            }),
        }
    }

    /// The file is replaced whole, and only its owner can read it.
    fn save(&self) -> Result<()> {
        let path = Self::path().ok_or_else(|| anyhow!("there is no home folder to save the login in"))?;
        let write = || -> io::Result<()> {
            let folder = path.parent().unwrap_or(&path);
            fs::create_dir_all(folder)?;
            let file = tempfile::NamedTempFile::new_in(folder)?;
            serde_json::to_writer_pretty(&file, self)?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().map_err(|error| anyhow!("cannot write {}: {error}", path.display()))
    }
}

fn parse_url(text: &str) -> Result<Url> {
    text.trim()
        .parse()
        .map_err(|_| anyhow!("`{text}` is not a gateway's URL, such as `https://tolvo.example.org`"))
}

pub(crate) async fn connect(args: &ClientArgs) -> Result<ProjectClient> {
    // CI systems set a variable to nothing when they have no value for it.
    let given = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
    let (url, token) = (given(&args.url), given(&args.token));
    let mut logins =
        if url.is_some() && token.is_some() { Logins::load().unwrap_or_default() } else { Logins::load()? };
    let Some(url) = url.or(logins.current) else {
        bail!("no gateway is known; run `tolvo login URL --token TOKEN`, or set TOLVO_URL and TOLVO_TOKEN");
    };
    let url = parse_url(&url)?;
    let (saved_token, saved_project) =
        logins.gateways.remove(url.as_str()).map(|it| (it.token, it.project)).unzip();
    // Another token may be another person's, in other projects.
    let saved_project = saved_project.filter(|_| token.is_none());
    let Some(token) = token.or(saved_token) else {
        bail!("there is no token for {url}; run `tolvo login {url} --token TOKEN`, or set TOLVO_TOKEN");
    };
    let client = Client::new(url, &token)?;
    let project = match (given(&args.project), saved_project.flatten()) {
        (Some(name), _) => name.parse()?,
        (None, Some(saved)) => saved,
        (None, None) => only_project(&client.me().await?.value)?,
    };
    Ok(client.project(project))
}

fn only_project(me: &Me) -> Result<ProjectName> {
    match &me.projects[..] {
        [only] => Ok(only.name.clone()),
        [] => bail!("{} is in no project; an administrator can add them to one", me.user),
        several => {
            let names = several.iter().map(|project| project.name.as_str()).collect::<Vec<_>>().join(", ");
            bail!("{} is in several projects ({names}); choose one with --project or TOLVO_PROJECT", me.user)
        }
    }
}

pub(crate) async fn login(args: LoginArgs) -> Result<()> {
    let url = parse_url(&args.url)?;
    let token = if args.token == "-" { io::read_to_string(io::stdin())? } else { args.token };
    let me = Client::new(url.clone(), &token)?.me().await?;
    if let Some(project) =
        args.project.as_ref().filter(|name| me.value.projects.iter().all(|it| it.name != **name))
    {
        bail!("{} is in no project `{project}`", me.value.user);
    }
    let project = args.project.map_or_else(|| only_project(&me.value), Ok);

    let mut logins = Logins::load()?;
    let login = Login { token: token.trim().to_owned(), project: project.as_ref().ok().cloned() };
    logins.gateways.insert(url.to_string(), login);
    logins.current = Some(url.to_string());
    logins.save()?;

    output::say(format_args!(
        "logged in to {url} as {}, until {}",
        me.value.user,
        output::local_time(me.value.expires_at)
    ));
    output::say(
        project.map_or_else(
            |advice| advice.to_string(),
            |project| format!("commands use the project {project}"),
        ),
    );
    if args.json {
        output::json(&me.json)?;
    }
    Ok(())
}
