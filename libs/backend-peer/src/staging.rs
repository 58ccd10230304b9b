//! Sends a job's upload, inputs and checkpoint to the lender, which keeps each of them as an upload.

use std::sync::Arc;

use tolvo_api::ProblemCode;
use tolvo_backend::{ClusterError, EarlyStaging, Launch, Layer, LayerKind, StagedLayer, async_trait};
use tolvo_client::{Error, TreeDestination};
use tolvo_files::{OutgoingTree, TransferProgress};
use tolvo_model::{BundleId, observation::SubmitError, record::Assignment};

use crate::{cluster::PeerCluster, connection::Session};

const MAX_REMEMBERED_LAYERS: usize = 1000;

#[async_trait]
impl EarlyStaging for PeerCluster {
    fn has_cache(&self, _: &Assignment) -> bool {
        true
    }

    async fn stage_layer(
        &self,
        launch: &Launch,
        layer: &Layer,
        progress: &Arc<TransferProgress>,
    ) -> Result<StagedLayer, SubmitError> {
        let session =
            self.lender.session_for(&launch.assignment).await.map_err(ClusterError::into_submit_error)?;
        let entry = layer.entry();
        let remembered =
            self.sent_layers.lock().iter().find(|(sent, _)| *sent == entry).map(|(_, id)| id.clone());
        if let Some(id) = remembered
            && session.client.has_bundle(&id).await.map_err(|error| self.staging_error(layer, error))?
        {
            return Ok(StagedLayer::Uploaded(id));
        }

        let id = self.send(&session, layer, progress).await?;
        let mut sent = self.sent_layers.lock();
        sent.push_front((entry, id.clone()));
        sent.truncate(MAX_REMEMBERED_LAYERS);
        Ok(StagedLayer::Uploaded(id))
    }

    async fn build_environment(&self, _: &Launch) -> Result<Option<String>, SubmitError> {
        Ok(None)
    }
}

impl PeerCluster {
    async fn send(
        &self,
        session: &Session,
        layer: &Layer,
        progress: &TransferProgress,
    ) -> Result<BundleId, SubmitError> {
        let tree = OutgoingTree::of(&layer.files).await;
        let tree = tree.map_err(|error| ClusterError::from(error).into_staging_error(&layer.label))?;
        let destination =
            if layer.kind == LayerKind::Upload { TreeDestination::Upload } else { TreeDestination::Input };
        let on_progress = |sent, total| {
            progress.start(layer.files.size.saturating_sub(total));
            progress.add_sent(sent);
        };

        let sent = session
            .client
            .send_tree(destination, &tree.index, |wanted| tree.read_blobs(wanted), on_progress)
            .await;
        let bundle = match sent {
            // Partner sites do not upgrade together, and a lender without the route for trees takes only archives.
            Err(error) if error.code() == Some(ProblemCode::NotFound) => {
                session.client.upload(|| layer.files.archive()).await.map(|bundle| Some(bundle.value))
            }
            sent => sent.map(|sent| sent.reply.value.bundle),
        };
        let bundle = bundle.map_err(|error| self.staging_error(layer, error))?;
        bundle.map(|bundle| bundle.id).ok_or_else(|| {
            SubmitError::Refused(format!("{} has not stored {}", self.lender.name, layer.label))
        })
    }

    fn staging_error(&self, layer: &Layer, error: Error) -> SubmitError {
        match error {
            Error::Read(error) => ClusterError::from(error.downcast().unwrap_or_else(tolvo_files::Error::Io))
                .into_staging_error(&layer.label),
            _ => self
                .definite_submit_error(&error)
                .unwrap_or_else(|| self.lender.cluster_error(&error).into_submit_error()),
        }
    }
}
