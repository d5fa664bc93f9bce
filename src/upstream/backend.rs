//! A connector: the web service or the database behind queries and automations.

use http::StatusCode;
use tokio::sync::Semaphore;

use super::database::{DatabaseConnector, QueryFailure};
use super::query::Statement;
use super::web_service::{HttpRequest, WebService};
use super::{Behalf, Failure, Surroundings};
use crate::config::{Configuration, ConnectorFile, Placed, Problems, UpstreamSettings};
use crate::load;
use crate::telemetry::Carrier;

pub struct Backend {
    service: Result<Service, Failure>,
    configuration: Configuration,
    limits: UpstreamSettings,
    slots: Semaphore,
}

enum Service {
    Web(Box<WebService>),
    Database(DatabaseConnector),
}

/// A request with its arguments bound.
#[derive(Debug, PartialEq)]
pub enum BackendRequest {
    Http(HttpRequest),
    Sql(Statement),
}

pub struct BackendReply {
    pub status: StatusCode,
    pub text: String,
}

impl Backend {
    pub fn new(
        file: &Placed<ConnectorFile>,
        limits: UpstreamSettings,
        around: Surroundings<'_>,
        problems: &mut Problems,
    ) -> Backend {
        let place = file.place.at("configuration");
        let service = match &file.configuration {
            Configuration::Web(connection) => {
                WebService::new(connection, &place, limits, around).map(Box::new).map(Service::Web)
            }
            Configuration::Database(connection) => {
                DatabaseConnector::new(connection, &place, limits, around, problems).map(Service::Database)
            }
        };
        Backend {
            service: service.map_err(|fault| fault.report(problems)),
            configuration: file.configuration.clone(),
            limits,
            slots: Semaphore::new(limits.max_concurrency.get()),
        }
    }

    /// Whether a reload can keep this value, with its tokens and connections, in place of `other`.
    pub fn is_same_as(&self, other: &Backend) -> bool {
        let fingerprints = [self, other].map(|backend| match backend.service.as_ref().ok()? {
            Service::Web(service) => Some(&service.destination.fingerprint),
            Service::Database(database) => Some(&database.fingerprint),
        });
        matches!(fingerprints, [Some(own), Some(others)] if own == others)
            && (&self.configuration, self.limits) == (&other.configuration, other.limits)
    }

    pub fn free_slots(&self) -> usize {
        self.slots.available_permits()
    }

    pub async fn send(
        &self,
        request: BackendRequest,
        behalf: &Behalf,
        trace: Option<&Carrier>,
    ) -> Result<BackendReply, QueryFailure> {
        let service = self.service.as_ref().map_err(Failure::clone)?;
        let _slot = load::take_slot(&self.slots, self.limits.max_concurrency).ok_or(Failure::Busy)?;
        match (service, request) {
            (Service::Web(service), BackendRequest::Http(request)) => {
                Ok(service.send(request, behalf, trace).await?)
            }
            (Service::Database(database), BackendRequest::Sql(statement)) => Ok(BackendReply {
                status: StatusCode::OK,
                text: Box::pin(database.query(&statement, trace)).await?,
            }),
            _ => Err(Failure::Unreachable("it is another kind of connector".into()).into()),
        }
    }
}
