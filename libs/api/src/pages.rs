//! Pagination of lists.

use serde::{Deserialize, Serialize};
use tolvo_model::Profile;
use utoipa::{IntoParams, ToSchema};

use crate::{
    audit::AuditRecord,
    clusters::Cluster,
    data::DataSet,
    jobs::Job,
    secrets::Secret,
    storage::{StoredBundle, StoredOutputs},
    tokens::Token,
};

/// Defines the page type for one kind of item. A generic type would make the OpenAPI document repeat the item's schema
/// in each page, instead of referring to it by name.
macro_rules! page {
    ($name:ident, $item:ident) => {
        /// One page of a list.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
        pub struct $name {
            pub items: Vec<$item>,
            /// The `cursor` for the next page. The list has ended only when this is null, even if a page has few items
            /// or none.
            pub next_cursor: Option<String>,
        }
    };
}

page!(JobPage, Job);
page!(ClusterPage, Cluster);
page!(DataSetPage, DataSet);
page!(TokenPage, Token);
page!(AuditPage, AuditRecord);
page!(SecretPage, Secret);
page!(ProfilePage, Profile);
page!(StoredBundlePage, StoredBundle);
page!(StoredOutputsPage, StoredOutputs);

/// Selects one page of a list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The maximum number of items in the page. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<u32>,
    /// The `next_cursor` of the previous page. Omit it for the first page.
    pub cursor: Option<String>,
}
