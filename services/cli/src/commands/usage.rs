//! `tolvo usage`.

use anyhow::Result;
use tolvo_api::{Consumption, Efficiency, Storage, Usage, UsageQuery, UsageRow};
use tolvo_client::Document;
use tolvo_model::ByteSize;

use crate::{
    args::UsageArgs,
    job_usage::percent,
    login::{connect, resolve_user},
    output::{self, MAX_NAME_CHARS, or_dash, say, truncate},
    requests::MAX_PAGE_SIZE,
};

/// The columns that say what a row is about.
const KEY_COLUMNS: [&str; 8] =
    ["DAY", "USER", "ON BEHALF OF", "CLUSTER", "HARDWARE", "LABELS", "JOB", "NAME"];
/// The columns that say how much was used.
const AMOUNT_COLUMNS: [&str; 6] =
    ["CPU HOURS", "ACCELERATOR HOURS", "SLICE HOURS", "COST", "CPUS BUSY", "ACCELERATORS BUSY"];

pub(super) async fn usage(args: UsageArgs) -> Result<()> {
    let UsageArgs { from, to, by, user, cluster, csv, cursor, client: args } = args;
    let client = connect(&args).await?;
    let query = UsageQuery {
        from,
        to,
        by: by.iter().map(|group| group.key).collect(),
        label_key: by.into_iter().filter_map(|group| group.label_key).collect(),
        user: resolve_user(client.gateway(), user).await?,
        cluster,
        format: None,
        limit: Some(MAX_PAGE_SIZE),
        cursor,
    };
    if csv {
        return Ok(output::write(&client.usage_as_csv(query).await?)?);
    }

    let Document { value: usage, json } = client.usage(&query).await?;
    if args.json {
        return Ok(output::json(&json)?);
    }

    let storage = usage.storage;
    let period = format!("from {} to {}, in UTC", usage.from, usage.to);
    if usage.items.is_empty() {
        say(format_args!("nothing was used {period}"));
    } else {
        print_table(usage)?;
        say(format_args!("this is the usage {period}"));
    }
    if let Some(Storage { quota, used, uploads, outputs }) = storage {
        let [quota, used, uploads, outputs] = [quota, used, uploads, outputs].map(ByteSize::roughly);
        output::line(format_args!("storage: {used} of {quota} (uploads {uploads}, outputs {outputs})"))?;
    }
    Ok(())
}

/// Prints the rows and their total. A column that is empty in every row is left out.
fn print_table(usage: Usage) -> Result<()> {
    let header: Vec<&str> = KEY_COLUMNS.into_iter().chain(AMOUNT_COLUMNS).collect();
    let mut rows: Vec<_> = usage.items.into_iter().map(cells).collect();
    let columns: Vec<usize> =
        (0..header.len()).filter(|column| rows.iter().any(|row| row[*column].is_some())).collect();

    let mut total = vec![Some(String::new()); KEY_COLUMNS.len()];
    total.extend(amount_cells(usage.total));
    if let Some(first) = columns.first() {
        total[*first] = Some("total".to_owned());
    }
    rows.push(total);

    let rows = rows.iter().map(|row| columns.iter().map(|column| or_dash(row[*column].as_ref())));
    Ok(output::page(columns.iter().map(|column| header[*column]), rows, usage.next_cursor)?)
}

fn cells(row: UsageRow) -> Vec<Option<String>> {
    let labels = row.label_list().map(|list| or_dash(Some(list).filter(|list| !list.is_empty())));
    let keys = [
        row.day.map(|day| day.to_string()),
        row.user.map(|user| user.to_string()),
        row.on_behalf_of.map(|person| person.to_string()),
        row.cluster.map(|cluster| cluster.to_string()),
        row.hardware,
        labels,
        row.job_id.map(|id| id.to_string()),
        row.job_name.map(|name| truncate(&name, MAX_NAME_CHARS)),
    ];
    keys.into_iter().chain(amount_cells(row.used)).collect()
}

fn amount_cells(used: Consumption) -> [Option<String>; AMOUNT_COLUMNS.len()] {
    [
        Some(format!("{:.3}", used.cpu_hours)),
        Some(format!("{:.3}", used.accelerator_hours)),
        Some(format!("{:.3}", used.slice_hours)),
        used.cost.map(|cost| format!("{cost:.2}")),
        used.cpu_efficiency.and_then(busy_share),
        used.accelerator_efficiency.and_then(busy_share),
    ]
}

fn busy_share(efficiency: Efficiency) -> Option<String> {
    (efficiency.measured_hours > 0.0).then(|| percent(efficiency.busy_hours / efficiency.measured_hours))
}
