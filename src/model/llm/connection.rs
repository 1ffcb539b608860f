//! A provider's address, and the fault of a request that did not reach it.

use reqwest::Url;

use crate::model::catalog::Provider;
use crate::protocol::{Fault, FaultKind};
use crate::support::http::{Unusable, causes, web_url};

pub fn base_url(Provider { id, base_url, .. }: &Provider) -> Result<Url, Unusable> {
    web_url(base_url).ok_or_else(|| {
        Unusable(format!("The base URL of provider '{id}' is not an http:// or https:// URL"))
    })
}

impl Fault {
    pub fn of_connection(url: &Url, error: &reqwest::Error) -> Self {
        let (server, why) = (url.origin().ascii_serialization(), causes(error));
        let text = format!("Unable to connect to {server}: {why}");
        // Retrying cannot fix a certificate. rustls's error is wrapped too deeply to match by type.
        if why.contains("invalid peer certificate") {
            let advice = "The certificate must be in date and have the host as a subjectAltName, \
                and a private one, or its authority, must be in the file that SSL_CERT_FILE names";
            return Self::new(FaultKind::Setup, format!("{text}. {advice}"));
        }
        if why.contains("InvalidContentType") {
            return Self::new(FaultKind::Setup, format!("{text}. It may speak http, not https"));
        }
        Self::new(FaultKind::Transport, text)
    }
}
