//! Parses times, amounts of memory and devices in Slurm's notation.

use tolvo_model::{AcceleratorKind, AcceleratorRequest, ByteSize, Timespan};

use crate::script::invalid_value;

pub(super) const SEVERAL_ACCELERATOR_TYPES: &str =
    "asks for several types of accelerator; a job can have only one";

/// Parses `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
///
/// Zero and words such as `infinite` mean that there is no limit, and give `None`.
pub fn time_limit(text: &str) -> Result<Option<Timespan>, String> {
    if ["-1", "infinite", "unlimited"].contains(&text.to_ascii_lowercase().as_str()) {
        return Ok(None);
    }
    let seconds = parse_seconds(text).ok_or_else(|| {
        invalid_value(text, "a time such as `90` (minutes), `1:30:00` or `2-12` (days and hours)")
    })?;
    Ok((seconds > 0).then(|| Timespan::from_secs(seconds)))
}

fn parse_seconds(text: &str) -> Option<u64> {
    let number = |digits: &str| digits.parse::<u32>().ok().map(u64::from);
    let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let parts: Vec<&str> = clock.split(':').collect();
    let units: &[u64] = if days.is_some() || parts.len() == 3 { &[3600, 60, 1] } else { &[60, 1] };

    let mut seconds = days.map_or(Some(0), number)? * 86_400;
    for (index, part) in parts.iter().enumerate() {
        seconds += number(part)? * units.get(index)?;
    }
    Some(seconds)
}

/// Parses a whole number with an optional suffix. The default unit is MiB, and suffixes are powers of 1024.
pub(super) fn memory(text: &str) -> Result<ByteSize, String> {
    let invalid = || invalid_value(text, "a whole amount such as `500M` or `16G`");
    let (number, suffix) =
        text.split_at(text.find(|character: char| !character.is_ascii_digit()).unwrap_or(text.len()));
    let unit: u64 = match suffix.to_ascii_uppercase().as_str() {
        "K" | "KB" => 1 << 10,
        "" | "M" | "MB" => 1 << 20,
        "G" | "GB" => 1 << 30,
        "T" | "TB" => 1 << 40,
        _ => return Err(invalid()),
    };
    let bytes = number.parse::<u64>().ok().and_then(|number| number.checked_mul(unit));
    bytes.map(ByteSize::from_bytes).ok_or_else(invalid)
}

/// Counts the hosts in a list such as `a,b[01-04,07]`. Returns `None` if the text is not such a list.
pub(super) fn host_count(list: &str) -> Option<u32> {
    let range_size = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
    };

    let mut total: u32 = 0;
    // The number of hosts that the name which is being read stands for.
    let mut current: u32 = 1;
    for (index, part) in list.split(['[', ']']).enumerate() {
        let is_in_brackets = index % 2 == 1;
        if is_in_brackets {
            let size = part.split(',').try_fold(0_u32, |size, range| size.checked_add(range_size(range)?))?;
            current = current.checked_mul(size)?;
        } else {
            for _ in part.matches(',') {
                total = total.checked_add(std::mem::replace(&mut current, 1))?;
            }
        }
    }
    total.checked_add(current)
}

/// Removes the `gres/` or `gres:` that Slurm writes before a GRES in some places.
pub(super) fn strip_gres_prefix(gres: &str) -> &str {
    gres.trim_start_matches("gres/").trim_start_matches("gres:")
}

/// Returns the kind of accelerator that a GRES such as `gpu:a100:2` counts, or `None` for any other GRES.
pub fn accelerator_kind(gres: &str) -> Option<AcceleratorKind> {
    let gres = strip_gres_prefix(gres.trim());
    let name = gres.split([':', '=']).next()?;
    if matches!(name, "hpu" | "habana") || gres.to_ascii_lowercase().contains("gaudi") {
        return Some(AcceleratorKind::Gaudi);
    }
    name.parse().ok()
}

/// Parses `[TYPE:]COUNT`, or a type alone. The count may be 0.
pub(super) fn devices(kind: AcceleratorKind, text: &str) -> Result<AcceleratorRequest, String> {
    if text.contains(',') {
        return Err(SEVERAL_ACCELERATOR_TYPES.to_owned());
    }

    let invalid = || invalid_value(text, "a number of devices such as `2` or `a100:2`");
    let (type_name, count) = match text.split_once(':') {
        Some((type_name, count)) => (type_name, count.parse().map_err(|_| invalid())?),
        None if text.parse::<f64>().is_ok() => ("", text.parse().map_err(|_| invalid())?),
        None => (text, 1),
    };
    if !type_name.chars().all(|character| character.is_ascii_alphanumeric() || "-_.+".contains(character)) {
        return Err(invalid());
    }

    let kind = accelerator_kind(&format!("{kind}:{type_name}")).unwrap_or(kind);
    let request = if type_name.is_empty() {
        AcceleratorRequest { kind: Some(kind), ..AcceleratorRequest::default() }
    } else {
        AcceleratorRequest {
            site_name: Some(type_name.to_owned()),
            ..AcceleratorRequest::from_site_name(kind, type_name)
        }
    };
    Ok(AcceleratorRequest { count: Some(count), ..request })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_six_forms() {
        let seconds = |text| time_limit(text).map(|time| time.map_or(0, Timespan::whole_secs)).ok();
        let forms = ["90", "2:30", "1:00:05", "1-12", "1-0:30", "1-0:0:1", "0", "UNLIMITED"];
        assert_eq!(forms.map(seconds), [5400, 150, 3605, 129_600, 88_200, 86_401, 0, 0].map(Some));
        assert_eq!(["1h", "1:2:3:4", "", "1-", "1.5", "-5"].map(seconds), [None; 6]);
    }

    #[test]
    fn memory_is_a_whole_number_with_a_binary_suffix() {
        let mib = |text| memory(text).map(ByteSize::whole_mib).ok();
        assert_eq!(["4000", "12gb", "1T", "100K", "0"].map(mib), [4000, 12_288, 1 << 20, 1, 0].map(Some));
        assert_eq!(["1.5G", "1Gi", "G", "99999999999T"].map(mib), [None; 4]);
    }
}
