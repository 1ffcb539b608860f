//! Signs Bedrock requests with what the AWS credential chain finds.

use std::collections::HashMap;
use std::error::Error;
use std::time::{Duration, SystemTime};

use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use reqwest::header::HeaderValue;
use tokio::sync::Mutex;

use crate::model::catalog::{NoCredentials, Provider};
use crate::protocol::{Fault, FaultKind};
use crate::support::blocking::blocking;
use crate::support::clock;
use crate::support::http::{causes, http_client};
use crate::support::process::Environment;
use crate::support::secrets::{self, Secret};

/// Credentials are renewed this long before they expire.
const MARGIN: Duration = Duration::from_secs(300);

/// Credentials with no expiry are looked up again after this long, since other programs rewrite
/// AWS's files.
const REREAD: Duration = Duration::from_secs(60);

pub struct Signer {
    env: Environment,
    region: String,
    /// The credentials, and when to renew them.
    current: Mutex<Option<(Credentials, SystemTime)>>,
}

impl Signer {
    pub fn new(provider: &Provider, env: &Environment) -> Result<Self, Fault> {
        let region = provider.region.clone().unwrap_or("us-east-1".into());
        Ok(Self { env: env.clone(), region, current: Mutex::default() })
    }

    pub async fn sign(&self, request: &mut reqwest::Request) -> Result<(), Fault> {
        let credentials = self.credentials().await.map_err(fault)?;
        self.add_signature(request, credentials).map_err(|error| {
            Fault::new(FaultKind::BedrockAccess, format!("Cannot sign the request: {error}"))
        })
    }

    fn add_signature(
        &self,
        request: &mut reqwest::Request,
        credentials: Credentials,
    ) -> Result<(), BoxError> {
        let identity = credentials.into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("bedrock")
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let headers = request.headers().iter();
        let headers =
            headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default();
        let signable = SignableRequest::new(
            "POST",
            request.url().as_str(),
            headers,
            SignableBody::Bytes(body),
        )?;
        let (instructions, _) = sign(signable, &parameters.into())?.into_parts();
        for header in instructions.into_parts().0 {
            let mut value = HeaderValue::from_str(header.value())?;
            value.set_sensitive(true);
            request.headers_mut().insert(header.name(), value);
        }
        Ok(())
    }

    async fn credentials(&self) -> Result<Credentials, CredentialsError> {
        let mut current = self.current.lock().await;
        let now = SystemTime::now();
        if let Some((credentials, _)) = current.as_ref().filter(|(_, renewal)| now < *renewal) {
            return Ok(credentials.clone());
        }
        let credentials = Box::pin(self.look_up()).await?;
        let secret = Secret::key("AWS_SECRET_ACCESS_KEY", credentials.secret_access_key());
        let token = credentials.session_token().and_then(|it| Secret::key("AWS_SESSION_TOKEN", it));
        secrets::remember(secret.into_iter().chain(token));
        let renewal = credentials.expiry().map_or(now + REREAD, |expiry| expiry - MARGIN);
        *current = Some((credentials.clone(), renewal));
        Ok(credentials)
    }

    async fn look_up(&self) -> Result<Credentials, CredentialsError> {
        let variables = self.env.iter().filter_map(|(name, _)| {
            let name = name.to_str()?;
            Some((name.to_owned(), self.env.get(name)?.trim().to_owned()))
        });
        let connector = SharedHttpConnector::new(Connector(self.env.clone()));
        let config = aws_config::defaults(BehaviorVersion::latest())
            .env(variables.collect::<HashMap<_, _>>().into())
            .region(Region::new(self.region.clone()))
            .http_client(http_client_fn(move |_, _| connector.clone()))
            .load()
            .await;
        let chain = config.credentials_provider().expect("the default chain is never turned off");
        chain.provide_credentials().await
    }
}

fn fault(error: CredentialsError) -> Fault {
    if let CredentialsError::CredentialsNotLoaded(_) = error {
        return Fault::new(FaultKind::BedrockAccess, NoCredentials::Aws.to_string());
    }
    // A network failure during a renewal is worth retrying.
    let mut chain = std::iter::successors(error.source(), |&cause| cause.source());
    let kind = match error {
        CredentialsError::ProviderTimedOut(_) => FaultKind::Timeout,
        _ if chain.any(|cause| cause.is::<ConnectorError>()) => FaultKind::Transport,
        _ => FaultKind::BedrockAccess,
    };
    let why = secrets::masked_start(&causes(&error), 1000);
    Fault::new(kind, format!("Could not load credentials from AWS: {why}"))
}

/// Sends the chain's own requests through the same proxy and CAs as the model's.
#[derive(Debug, Clone)]
struct Connector(Environment);

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let this = self.clone();
        HttpConnectorFuture::new(
            async move { this.send(request).await.map_err(ConnectorError::io) },
        )
    }
}

impl Connector {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        let url: reqwest::Url = request.uri().parse()?;
        let (server, env) = (url.clone(), self.0.clone());
        let client = blocking(move || http_client(&server, &env)).await?;
        let mut outgoing = client.request(request.method().parse()?, url);
        for (name, value) in request.headers() {
            outgoing = outgoing.header(name, value);
        }
        let body = request.body().bytes().unwrap_or_default().to_vec();
        let limit = Duration::from_secs(30);
        let incoming = clock::timeout(limit, outgoing.body(body).send()).await??;
        let (status, headers) = (incoming.status().into(), incoming.headers().clone().try_into()?);
        let body = clock::timeout(limit, incoming.bytes()).await??;
        let mut response = HttpResponse::new(status, SdkBody::from(body));
        *response.headers_mut() = headers;
        Ok(response)
    }
}
