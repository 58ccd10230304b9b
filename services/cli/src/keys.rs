//! The commands that use the signing key.

use anyhow::Result;
use tolvo_auth::SigningKey;
use tolvo_gateway::Config;

use crate::{
    args::{ConfigArgs, TokenArgs},
    output,
};

pub(crate) fn rotate_key(drop_old: bool, args: ConfigArgs) -> Result<()> {
    let key_file = Config::load(&args.config)?.key_file;
    SigningKey::rotate(&key_file, !drop_old)?;
    let old = if drop_old {
        "every earlier one from `tolvo admin token` is then void. Pipelines' and peers' tokens hold until `tolvo token revoke`"
    } else {
        "earlier tokens hold until they expire"
    };
    output::say(format_args!("{} has a new key. Send each gateway SIGHUP; {old}", key_file.display()));
    Ok(())
}

pub(crate) fn issue_token(args: TokenArgs) -> Result<()> {
    let config = Config::load(&args.config.config)?;
    let token = SigningKey::load_or_create(&config.key_file)?.issue(&args.user, args.expires_in)?;
    if !config.lists(&args.user) {
        output::say(format_args!("warning: no project lists {} among its members", args.user));
    }
    Ok(output::line(token)?)
}
