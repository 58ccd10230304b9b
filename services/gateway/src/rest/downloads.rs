//! Builds the responses that send archives and files, whole or in part.

use std::ops::Range;

use actix_web::{
    HttpMessage, HttpResponse, HttpResponseBuilder,
    body::SizedStream,
    http::{
        StatusCode,
        header::{self, ByteRangeSpec, ContentDisposition, ETag, EntityTag, IfRange},
    },
};
use futures::TryStreamExt;
use tolvo_api::{ARCHIVE_TYPE, ProblemCode};
use tolvo_files::ByteStream;
use tolvo_operations::{ArchiveDownload, Error, OutputFile, ResumeAt, StoredPart};
use utoipa::ToSchema;

use crate::http::{ApiError, extract::Member};

pub(super) const BINARY_TYPE: &str = "application/octet-stream";

/// A `.tar.gz` archive.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub(super) struct Archive(#[expect(dead_code, reason = "it only describes a body")] Vec<u8>);

/// Any bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub(super) struct Binary(#[expect(dead_code, reason = "it only describes a body")] Vec<u8>);

/// Returns the range that the request asks for, with the version that it is meant for. HTTP lets a server send the whole
/// file instead, which it does for several ranges and for a condition on the time.
fn requested_range(member: &Member) -> Option<(ByteRangeSpec, Option<String>)> {
    let Some(header::Range::Bytes(ranges)) = member.request.get_header() else { return None };
    let [range] = ranges.try_into().ok()?;
    match member.request.get_header() {
        Some(IfRange::EntityTag(tag)) => Some((range, Some(tag.tag().to_owned()))),
        Some(IfRange::Date(_)) => None,
        None => Some((range, None)),
    }
}

pub(super) fn resume_at(member: &Member) -> Option<ResumeAt> {
    match requested_range(member)? {
        (ByteRangeSpec::From(offset), version) => Some(ResumeAt { offset, version }),
        _ => None,
    }
}

pub(super) fn archive_response(member: &Member, download: ArchiveDownload) -> Result<HttpResponse, ApiError> {
    let mut response = attachment(ARCHIVE_TYPE, download.file_name);
    let Some(StoredPart { offset, size, version }) = download.stored else {
        return send(member, response, download.bytes, None);
    };
    describe_range(&mut response, (offset > 0).then_some(offset..size), size, version);
    send(member, response, download.bytes, Some(size.saturating_sub(offset)))
}

pub(super) async fn file_response(
    member: &Member,
    path: &str,
    file: OutputFile,
) -> Result<HttpResponse, ApiError> {
    let size = file.size();
    let range = match requested_range(member)
        .filter(|(_, version)| version.as_ref().is_none_or(|version| *version == file.version()))
    {
        Some((range, _)) => {
            let outside = || ApiError::new(ProblemCode::InvalidRange, format!("the file has {size} bytes"));
            Some(range.to_satisfiable_range(size).map(|(first, last)| first..last + 1).ok_or_else(outside)?)
        }
        None => None,
    };

    let name = path.rsplit('/').next().unwrap_or(path);
    let mut response =
        attachment(BINARY_TYPE, name.replace(|character: char| !character.is_ascii_graphic(), "_"));
    describe_range(&mut response, range.clone(), size, file.version());
    let range = range.unwrap_or(0..size);
    send(member, response, file.read(range.clone()).await?, Some(range.end - range.start))
}

fn attachment(content_type: &str, file_name: String) -> HttpResponseBuilder {
    let mut response = HttpResponse::Ok();
    response.content_type(content_type).insert_header(ContentDisposition::attachment(file_name));
    response.insert_header((header::CACHE_CONTROL, "no-store"));
    response
}

fn describe_range(response: &mut HttpResponseBuilder, range: Option<Range<u64>>, size: u64, version: String) {
    response
        .insert_header(ETag(EntityTag::new_strong(version)))
        .insert_header((header::ACCEPT_RANGES, "bytes"));
    if let Some(Range { start, end }) = range {
        response.status(StatusCode::PARTIAL_CONTENT);
        response.insert_header((
            header::CONTENT_RANGE,
            format!("bytes {start}-{}/{size}", end.saturating_sub(1)),
        ));
    }
}

fn send(
    member: &Member,
    mut response: HttpResponseBuilder,
    bytes: ByteStream,
    length: Option<u64>,
) -> Result<HttpResponse, ApiError> {
    let bytes = member.stream_while_authorized(bytes.map_err(|error| Error::Files(error.into())))?;
    Ok(match length {
        Some(length) => response.body(SizedStream::new(length, bytes)),
        None => response.streaming(bytes),
    })
}
