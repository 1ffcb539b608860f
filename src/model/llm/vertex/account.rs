//! Signs Vertex requests with Google's Application Default Credentials.

use std::path::Path;

use google_cloud_auth::credentials::{
    CacheableResource, Credentials, external_account, external_account_authorized_user,
    impersonated, mds, service_account, user_account,
};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::model::catalog::google::{self, Source};
use crate::protocol::{Fault, FaultKind};
use crate::support::blocking::blocking;
use crate::support::http::{causes, without_tls};
use crate::support::process::Environment;
use crate::support::secrets::{self, Secret};

const SCOPES: [&str; 1] = ["https://www.googleapis.com/auth/cloud-platform"];

pub struct Account {
    env: Environment,
    /// Kept between requests, since they renew their own token.
    credentials: Mutex<Option<Credentials>>,
    /// The last token that was registered for masking.
    masked: Mutex<String>,
}

impl Account {
    pub fn new(env: &Environment) -> Self {
        Self { env: env.clone(), credentials: Mutex::default(), masked: Mutex::default() }
    }

    pub async fn sign(&self, request: &mut reqwest::Request) -> Result<(), Fault> {
        let mut headers = self.headers().await?;
        let token = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let mut masked = self.masked.lock().await;
        if let Some(token) = token.filter(|token| *token != *masked) {
            secrets::remember(Secret::key("GOOGLE_ACCESS_TOKEN", token));
            *masked = token.into();
        }
        if let Some(Ok(payer)) =
            self.env.get("GOOGLE_CLOUD_QUOTA_PROJECT").map(HeaderValue::from_str)
        {
            headers.insert("x-goog-user-project", payer);
        }
        request.headers_mut().extend(headers);
        Ok(())
    }

    async fn headers(&self) -> Result<HeaderMap, Fault> {
        let mut kept = self.credentials.lock().await;
        // Credentials cache a failure, so only those that have worked are kept.
        let credentials = match kept.take() {
            Some(credentials) => credentials,
            None => {
                let env = self.env.clone();
                blocking(move || load(&env)).await?
            }
        };
        let headers = credentials.headers(Default::default()).await.map_err(|error| {
            let kind = if error.is_transient() { FaultKind::Transport } else { FaultKind::Auth };
            // Each layer of the library's error repeats this.
            let why = causes(&error).replace(" and future attempts will not succeed", "");
            Fault { kind, ..refused(secrets::masked_start(&why, 1000)) }
        })?;
        *kept = Some(credentials);
        match headers {
            CacheableResource::New { data, .. } => Ok(data),
            CacheableResource::NotModified => Err(refused("no token was given")),
        }
    }
}

/// The library's own search would read the process's environment, and end at the metadata server.
fn load(env: &Environment) -> Result<Credentials, Fault> {
    // Checked first, because the library panics if its HTTP client cannot be built.
    reqwest::Client::builder().build().map_err(|error| without_tls(&error))?;
    match google::source(env).ok_or_else(|| Fault::new(FaultKind::Auth, google::NO_CREDENTIALS))? {
        Source::File(path) => {
            of_file(&path).map_err(|why| refused(format!("{}: {why}", path.display())))
        }
        Source::MetadataServer(host) => {
            mds::Builder::default().with_endpoint(format!("http://{host}")).build().map_err(refused)
        }
    }
}

fn of_file(path: &Path) -> anyhow::Result<Credentials> {
    let file: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    for name in ["private_key", "refresh_token", "client_secret"] {
        secrets::remember(file[name].as_str().and_then(|value| Secret::key(name, value)));
    }
    Ok(match file["type"].as_str().unwrap_or_default() {
        "authorized_user" => user_account::Builder::new(file).build(),
        "service_account" => service_account::Builder::new(file).build(),
        "impersonated_service_account" => {
            impersonated::Builder::new(file).with_scopes(SCOPES).build()
        }
        "external_account" => external_account::Builder::new(file).with_scopes(SCOPES).build(),
        "external_account_authorized_user" => {
            external_account_authorized_user::Builder::new(file).build()
        }
        other => anyhow::bail!("credentials of type {other:?} are not supported"),
    }?)
}

fn refused(why: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::Auth, format!("Could not sign in to Google Cloud: {why}"))
}
