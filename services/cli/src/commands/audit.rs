//! `tolvo audit` and `tolvo admin audit`.

use anyhow::Result;
use tolvo_api::{AuditPage, AuditQuery};
use tolvo_client::Document;

use crate::{
    args::AuditArgs,
    login::{connect, gateway, resolve_user},
    output::{self, local_time, or_dash, user_label},
};

pub(super) async fn project_audit(mut args: AuditArgs) -> Result<()> {
    let client = connect(&args.client).await?;
    args.user = resolve_user(client.gateway(), args.user).await?;
    print(client.audit(&query(&args)).await?, &args)
}

pub(super) async fn gateway_audit(mut args: AuditArgs) -> Result<()> {
    let (client, _) = gateway(&args.client)?;
    args.user = resolve_user(&client, args.user).await?;
    print(client.gateway_audit(&query(&args)).await?, &args)
}

fn query(args: &AuditArgs) -> AuditQuery {
    AuditQuery { user: args.user.clone(), limit: Some(args.limit), cursor: args.cursor.clone() }
}

fn print(page: Document<AuditPage>, args: &AuditArgs) -> Result<()> {
    if args.client.json {
        return Ok(output::json(&page.json)?);
    }

    let header = ["TIME", "USER", "TOKEN", "FROM", "ACTION", "TARGET", "RESULT"];
    let rows = page.value.items.into_iter().map(|record| {
        [
            local_time(record.at),
            or_dash(record.user.map(|user| user_label(&user, record.on_behalf_of.as_ref()))),
            or_dash(record.token),
            or_dash(record.address),
            record.action,
            or_dash(record.target),
            record.result,
        ]
    });
    Ok(output::page(header, rows, page.value.next_cursor)?)
}
