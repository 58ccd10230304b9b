//! What handlers take from a request.

use std::future::{Ready, ready};

use actix_web::{
    FromRequest, HttpRequest,
    dev::Payload,
    http::header,
    web::{self, Bytes},
};
use futures::{
    Stream, StreamExt,
    stream::{self, LocalBoxStream},
};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tolvo_api::ProblemCode;
use tolvo_auth::Identity;
use tolvo_formats::strict;
use tolvo_operations::{Error, Scope};

use super::{ApiError, Context};

pub(super) fn caller(request: &HttpRequest, context: &Context) -> Result<Identity, ApiError> {
    let credentials =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match credentials {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
            Ok(context.operations.authenticate(token.trim())?)
        }
        _ => {
            Err(ApiError::new(ProblemCode::Unauthenticated, "send a token, as `Authorization: Bearer TOKEN`"))
        }
    }
}

/// A request to a route under `/v1/projects/{project}`, by a member of that project.
pub(super) struct Member {
    pub(super) scope: Scope,
    pub(super) request: HttpRequest,
    context: web::Data<Context>,
}

impl FromRequest for Member {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let enter = || {
            let context = request.app_data::<web::Data<Context>>().cloned();
            let context =
                context.ok_or_else(|| ApiError::new(ProblemCode::Other, "the gateway is not wired up"))?;
            let scope = context
                .operations
                .enter(caller(request, &context)?, request.match_info().query("project"))?;
            Ok(Self { scope, request: request.clone(), context })
        };
        ready(enter())
    }
}

impl Member {
    pub(super) fn job_id(&self) -> &str {
        self.request.match_info().query("id")
    }

    pub(super) fn query<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let pairs = web::Query::<Vec<_>>::from_query(self.request.query_string())
            .map_err(|error| Error::invalid("", error))?;
        strict::read_pairs(pairs.into_inner()).map_err(Error::InvalidRequest)
    }

    /// Runs a read that may be held, and at shutdown answers with `at_once` instead.
    pub(super) async fn held<T>(&self, read: impl Future<Output = T>, at_once: impl Future<Output = T>) -> T {
        match self.context.shutdown.run_until_cancelled(read).await {
            Some(answer) => answer,
            None => at_once.await,
        }
    }

    /// Breaks `body` off at shutdown, or when the caller's token expires. It ends with an error, so
    /// that no client takes it for whole.
    pub(super) fn while_allowed(
        &self,
        body: impl Stream<Item = Result<Bytes, Error>> + 'static,
    ) -> LocalBoxStream<'static, Result<Bytes, ApiError>> {
        let over = timeout(self.scope.time_left(), self.context.shutdown.clone().cancelled_owned());
        let items = stream::unfold(Some((body.boxed_local(), Box::pin(over))), async |state| {
            let (mut body, mut over) = state?;
            tokio::select! {
                item = body.next() => Some((item?.map_err(ApiError::from), Some((body, over)))),
                _ = &mut over => Some((Err(ApiError::new(ProblemCode::Other, "the stream was ended")), None)),
            }
        });
        items.boxed_local()
    }
}
