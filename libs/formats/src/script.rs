//! What the batch scripts of all schedulers have in common: a header of comments, some of which are directives.

mod directives;
mod fields;
mod header;
mod own_record;
mod unsupported;
mod values;
mod words;

pub(crate) use self::{
    directives::{Directive, new_job, read_directives},
    fields::{
        MAIL_ADDRESS_IS_FIXED, UNSUPPORTED_MAIL_EVENT, add_notifications, export_variable, warn_of_variables,
    },
    header::{detect_scheduler, first_command},
    own_record::{RecordQuery, warn_of_own_record},
    values::{invalid_value, not_an_option, parse_count, split_list, split_name_and_value},
    words::render_directive,
};
