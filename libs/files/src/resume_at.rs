//! The position from which a download is continued.

/// Asks for the rest of a download that was interrupted.
#[derive(Clone, Debug)]
pub struct ResumeAt {
    pub offset: u64,
    /// If this is given and the archive has another version now, all of the archive is sent.
    pub version: Option<String>,
}
