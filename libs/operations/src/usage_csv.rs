//! Writes a usage report as CSV, in such a way that a spreadsheet reads no cell as a formula.

use tolvo_api::{UsageKey, UsageQuery, UsageRow};

use crate::{Error, Scope};

const COLUMNS: [&str; 12] = [
    "day",
    "user",
    "cluster",
    "hardware",
    "job_id",
    "job_name",
    "cpu_hours",
    "accelerator_hours",
    "slice_hours",
    "cost",
    "on_behalf_of_gateway",
    "on_behalf_of_user",
];

impl Scope {
    /// Returns every row of the usage report as CSV.
    pub async fn usage_as_csv(&self, query: &UsageQuery) -> Result<Vec<u8>, Error> {
        let rows = self.unpaged_usage(query).await?.items;

        // All text is quoted, so that a spreadsheet that splits at `;` finds no formula inside a name either.
        let mut bytes = Vec::new();
        let mut writer =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(&mut bytes);
        // Writing records of equal length to memory cannot fail.
        let _ = writer
            .write_record(COLUMNS.into_iter().chain(query.by.contains(&UsageKey::Label).then_some("labels")));
        for row in rows {
            let labels = row.label_list().map(|list| text_cell(Some(list)));
            let _ = writer.write_record(record(row).into_iter().chain(labels));
        }
        drop(writer);
        Ok(bytes)
    }
}

fn record(row: UsageRow) -> [String; COLUMNS.len()] {
    [
        text_cell(row.day),
        text_cell(row.user),
        text_cell(row.cluster),
        text_cell(row.hardware),
        text_cell(row.job_id),
        text_cell(row.job_name),
        number_cell(row.used.cpu_hours),
        number_cell(row.used.accelerator_hours),
        number_cell(row.used.slice_hours),
        row.used.cost.map(number_cell).unwrap_or_default(),
        text_cell(row.on_behalf_of.as_ref().map(|origin| &origin.gateway)),
        text_cell(row.on_behalf_of.as_ref().map(|origin| &origin.user)),
    ]
}

fn number_cell(number: f64) -> String {
    format!("{number:.6}")
}

/// Puts an apostrophe before text that a spreadsheet could take for a formula.
fn text_cell(value: Option<impl ToString>) -> String {
    let text = value.map(|value| value.to_string()).unwrap_or_default();
    let could_be_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || text.starts_with(['\t', '\r', '\n']);
    if could_be_formula { format!("'{text}") } else { text }
}
