//! Converts between stored types and their forms in the API.
//!
//! When a stored type changes shape, replace its line here by conversions that keep the API's form as it is.

use crate::{array, cluster, identity, pool, record, software, usage, wire};

/// Implements `From` in both directions for two structs with the same fields. Both structs are destructured in full, so
/// a field that is added to only one of them is a compile error here.
macro_rules! convert_by_field {
    ($stored:path, $wire:path, [$($field:ident),+]) => {
        convert_by_field!(@from $stored, $wire, [$($field),+]);
        convert_by_field!(@from $wire, $stored, [$($field),+]);
    };
    (@from $source:path, $target:path, [$($field:ident),+]) => {
        impl From<$source> for $target {
            fn from(source: $source) -> Self {
                let $source { $($field),+ } = source;
                Self { $($field),+ }
            }
        }
    };
}

convert_by_field!(record::Allocation, wire::Allocation, [nodes, cpus, memory, accelerator, extra, time]);
convert_by_field!(
    array::StoredTaskCounts,
    wire::TaskCounts,
    [total, queued, pending, running, succeeded, failed, cancelled]
);
convert_by_field!(usage::Run, wire::Run, [from, to]);
convert_by_field!(usage::Rate, wire::Rate, [cpu_hour, accelerator_hour]);
convert_by_field!(cluster::Drain, wire::Drain, [reason, since]);
convert_by_field!(software::Software, wire::Software, [modules, conda, apptainer, pyxis]);
convert_by_field!(
    pool::SchedulerDefaults,
    wire::SchedulerDefaults,
    [memory_per_cpu, memory_per_device, memory_per_node, cpus_per_device, one_task_per_core]
);
convert_by_field!(identity::Origin, wire::Origin, [on_behalf_of, via, job_id, task, attempt]);

#[cfg(test)]
mod tests {
    use std::marker::PhantomData;

    use utoipa::ToSchema;

    use super::*;

    /// `Probe::<T>::HAS_SCHEMA` tells whether `T` implements `ToSchema`. The inherent constant exists only if it does,
    /// and then takes precedence over the trait's.
    struct Probe<T>(PhantomData<T>);

    impl<T: ToSchema> Probe<T> {
        const HAS_SCHEMA: bool = true;
    }

    trait NoSchema {
        const HAS_SCHEMA: bool = false;
    }

    impl<T> NoSchema for Probe<T> {}

    macro_rules! types_with_a_schema {
        ($($type:ty),+) => {
            [$(Probe::<$type>::HAS_SCHEMA.then_some(stringify!($type))),+].into_iter().flatten().collect::<Vec<_>>()
        };
    }

    #[test]
    fn stored_types_cannot_be_part_of_an_api_document() {
        assert_eq!(types_with_a_schema!(wire::Allocation), ["wire::Allocation"]);

        let exposed = types_with_a_schema!(
            cluster::ClusterStatus,
            cluster::Drain,
            cluster::Inventory,
            identity::Origin,
            identity::RunAs,
            pool::Pool,
            pool::PoolAddress,
            pool::SchedulerDefaults,
            record::Allocation,
            record::Assignment,
            record::Attempt,
            record::Progress,
            record::Submission,
            record::Task,
            software::Software,
            usage::Charge,
            usage::Rate,
            usage::Run
        );
        assert!(exposed.is_empty(), "{exposed:?} must not implement ToSchema; add a type to `wire` instead");
    }
}
