//! Which servers are believed: those that the system or the user's certificates vouch for.

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use rustls_platform_verifier::Verifier;

use super::Unusable;
use crate::support::process::Environment;

pub fn named_certificates(env: &Environment) -> Result<Vec<CertificateDer<'static>>, Unusable> {
    let mut certificates = Vec::new();
    for name in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"] {
        let Some(path) = env.get(name) else { continue };
        let pem = std::fs::read(path).map_err(|error| {
            Unusable(format!("Cannot read {path}, which {name} names: {error}"))
        })?;
        let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
        let found: Vec<_> =
            CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().unwrap_or_default();
        if found.is_empty() {
            return Err(Unusable(format!("{path}, which {name} names, is not a PEM certificate")));
        }
        certificates.extend(found);
    }
    Ok(certificates)
}

/// Every codon makes a client, and the system's certificates are slow to read, so the last
/// configuration is kept.
pub fn trusting(named: Vec<CertificateDer<'static>>) -> Result<ClientConfig, Error> {
    static LAST: Mutex<Option<(Vec<CertificateDer<'static>>, ClientConfig)>> = Mutex::new(None);
    let mut last = LAST.lock();
    if let Some((_, config)) = last.as_ref().filter(|(trusted, _)| *trusted == named) {
        return Ok(config.clone());
    }
    Ok(last.insert((named.clone(), new_config(named)?)).1.clone())
}

fn new_config(named: Vec<CertificateDer<'static>>) -> Result<ClientConfig, Error> {
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let usual = Verifier::new_with_extra_roots(named.clone(), crypto.clone())?;
    let mut config = ClientConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Trust { usual, named }))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}

/// `openssl req -x509` marks a self-signed certificate as an authority, which rustls refuses as a
/// server's own. Like curl and Node, we take it if the user has named that very certificate.
#[derive(Debug)]
struct Trust {
    usual: Verifier,
    named: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The dates are checked before this fault is found, and the name after.
            Err(Error::InvalidCertificate(CertificateError::Other(why)))
                if why.to_string() == "CaUsedAsEndEntity" && self.named.contains(certificate) =>
            {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
