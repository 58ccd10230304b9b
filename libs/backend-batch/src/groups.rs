//! Parses the reply to `Operation::ListGroups`.

use std::collections::{BTreeMap, BTreeSet};

use tolvo_model::names::UnixUser;

pub(crate) struct GroupListing {
    /// The account that made the call.
    pub(crate) caller: Option<UnixUser>,
    /// The names of each account's groups, in lower case. An account whose lookup failed is left out.
    pub(crate) groups: BTreeMap<UnixUser, BTreeSet<String>>,
}

/// The first line names the caller. Each further line is `USER:GROUP,GROUP,`.
pub(crate) fn parse(text: &str) -> GroupListing {
    let parse_line = |line: &str| {
        let (user, groups) = line.strip_suffix(',')?.split_once(':')?;
        Some((user.parse().ok()?, groups.split(',').map(str::to_lowercase).collect()))
    };
    let mut lines = text.lines();
    let caller = lines.next().and_then(|name| name.parse().ok());
    GroupListing { caller, groups: lines.filter_map(parse_line).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_whose_lookup_failed_has_no_entry() {
        let listing = parse("tolvo\nalice:alice,Domain Users,\ngone:\n");
        assert_eq!(listing.caller, "tolvo".parse().ok());
        let groups = ["alice", "domain users"].map(String::from).into();
        assert_eq!(listing.groups, BTreeMap::from([("alice".parse().unwrap(), groups)]));
    }
}
