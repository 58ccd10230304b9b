//! The subcommands of `tolvo data`.

use std::{path::PathBuf, str::FromStr};

use clap::{Args, Subcommand};
use tolvo_model::{DataSetName, DataVersion, ParseError};

use super::client::ClientArgs;

#[derive(Subcommand)]
pub(crate) enum DataCommand {
    /// Store a directory as the newest version of a data set. Only what is new is sent, so repeating an interrupted
    /// command resumes it
    #[command(after_help = "Example:\n  tolvo data put mnist ./mnist")]
    Put {
        /// The data set's name
        name: DataSetName,
        /// The directory. All its files are stored, whatever .gitignore says
        directory: PathBuf,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// List the versions of the project's data sets, newest first
    #[command(after_help = "Example:\n  tolvo data ls")]
    Ls {
        /// List only this data set
        name: Option<DataSetName>,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Download a data set. Only what the directory lacks is fetched, so repeating an interrupted command resumes it
    #[command(after_help = "Example:\n  tolvo data get mnist ./mnist")]
    Get(GetDataArgs),
    /// Remove all versions of a data set, or one
    #[command(after_help = "Examples:\n  tolvo data rm mnist\n  tolvo data rm mnist@5891b5b522d5df08")]
    Rm {
        /// The data set, or one version of it
        #[arg(value_name = "NAME[@VERSION]")]
        data_set: DataSetSelector,
        /// Do not ask for confirmation. The question is asked only on a terminal
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        client: ClientArgs,
    },
}

#[derive(Args)]
pub(crate) struct GetDataArgs {
    /// The data set. The default version is the newest
    #[arg(value_name = "NAME[@VERSION]")]
    pub(crate) data_set: DataSetSelector,
    /// The directory to download to [default: the data set's name]
    pub(crate) directory: Option<PathBuf>,
    /// Replace local files that differ from the data set's
    #[arg(long)]
    pub(crate) overwrite: bool,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

#[derive(Clone)]
pub(crate) struct DataSetSelector {
    pub(crate) name: DataSetName,
    pub(crate) version: Option<DataVersion>,
}

impl FromStr for DataSetSelector {
    type Err = ParseError;

    /// This also accepts the form in which a job names its input.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.strip_prefix("data:").unwrap_or(text);
        Ok(match text.split_once('@') {
            Some((name, version)) => Self { name: name.parse()?, version: Some(version.parse()?) },
            None => Self { name: text.parse()?, version: None },
        })
    }
}
