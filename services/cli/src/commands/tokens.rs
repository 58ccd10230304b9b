//! `tolvo token`, which manages API tokens.

use anyhow::{Context, Result};
use tolvo_api::TokenRequest;

use crate::{
    args::{ClientArgs, TokenCommand},
    login::connect,
    output::{self, local_time, or_dash, say},
    requests::full_page,
};

pub(super) async fn run(command: TokenCommand) -> Result<()> {
    match command {
        TokenCommand::Create { name, role, expires_in, peer, exec, client } => {
            create(TokenRequest { name, role, expires_in, peer, exec }, client).await
        }
        TokenCommand::Ls { cursor, client } => list(cursor, client).await,
        TokenCommand::Revoke { name, client } => revoke(&name, client).await,
    }
}

async fn create(request: TokenRequest, args: ClientArgs) -> Result<()> {
    let created = connect(&args).await?.create_token(&request).await?;
    say(format_args!(
        "this token is valid until {}, and will not be shown again",
        local_time(created.value.expires_at)
    ));
    if args.json {
        output::json(&created.json)?;
    } else {
        output::line(created.value.token)?;
    }
    Ok(())
}

async fn list(cursor: Option<String>, args: ClientArgs) -> Result<()> {
    let page = connect(&args).await?.tokens(&full_page(cursor)).await?;
    if args.json {
        return Ok(output::json(&page.json)?);
    }

    let rows = page.value.items.into_iter().map(|token| {
        [
            token.name.to_string(),
            token.user.to_string(),
            match (token.peer, token.exec) {
                (true, _) => "peer".to_owned(),
                (_, true) => format!("{}+exec", token.role),
                _ => token.role.to_string(),
            },
            local_time(token.expires_at),
            or_dash(token.last_used_at.map(local_time)),
        ]
    });
    Ok(output::page(["NAME", "USER", "ROLE", "EXPIRES", "LAST USED"], rows, page.value.next_cursor)?)
}

async fn revoke(name: &str, args: ClientArgs) -> Result<()> {
    // The parse error is dropped, because it would print a token that was given in place of its name.
    let name = name.parse().ok().context("give the token's name, as `tolvo token ls` shows it")?;
    let revoked = connect(&args).await?.revoke_token(&name).await?;
    Ok(output::json_or_message(
        args.json.then_some(&revoked.json),
        format_args!("the token {name} is revoked"),
    )?)
}
