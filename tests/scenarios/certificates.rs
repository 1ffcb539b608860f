//! Servers whose certificate is their own authority, as `openssl req -x509` makes them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::provider::Server;
use crate::world::{World, codon, done};

const HOUR: Duration = Duration::from_hours(1);

/// Puts TLS before `server`. Returns the URL and the certificate.
fn front(runtime: &Runtime, server: &Server, name: &str, expiry: SystemTime) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let mut own = CertificateParams::new([name.into()]).unwrap();
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    (own.not_before, own.not_after) = ((expiry - 2 * HOUR).into(), expiry.into());
    own.extended_key_usages.push(rcgen::ExtendedKeyUsagePurpose::ServerAuth);
    let own = own.self_signed(&key).unwrap();
    let config = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let key = key.serialize_der().try_into().unwrap();
    let config = config.with_single_cert(vec![own.der().clone()], key).unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));

    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (url, port) = (format!("https://{}", listener.local_addr().unwrap()), server.port());
    runtime.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let accepted = acceptor.accept(socket);
            tokio::spawn(async move {
                let mut inner = TcpStream::connect(("127.0.0.1", port)).await?;
                tokio::io::copy_bidirectional(&mut accepted.await?, &mut inner).await
            });
        }
    });
    (url, own.pem())
}

fn connects_or_says_why_not_at_once(prepare: fn(World) -> World) {
    let (runtime, server) = (Runtime::new().unwrap(), Server::start([done().forever()]));
    let front = |name, expiry| front(&runtime, &server, name, expiry);
    let execute = |(url, certificate): (String, String)| {
        let mut world = prepare(World::serving(&server, [codon("a", json!({}))]));
        world.write("server.pem", certificate);
        let file = world.path("server.pem");
        world.unset("HANKWEAVE_RUNTIME_WAIT_FOR_OUTAGE_SECONDS");
        world.set("ANTHROPIC_BASE_URL", url).set("SSL_CERT_FILE", file).execute(&[])
    };
    let (soon, past) = (SystemTime::now() + HOUR, SystemTime::now() - HOUR);
    execute(front("127.0.0.1", soon)).exits(0);

    let anothers = (front("127.0.0.1", soon).0, front("127.0.0.1", soon).1);
    for refused in [anothers, front("elsewhere.test", soon), front("127.0.0.1", past)] {
        let output = execute(refused).exits(1).reports("invalid peer certificate");
        assert!(!output.stderr.contains("equest failed"), "{}", output.stderr);
    }
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_self_signed_certificate_is_trusted_if_it_is_named_in_date_and_for_that_host() {
    connects_or_says_why_not_at_once(|world| world);
}

#[test]
fn https_to_a_plain_server_is_no_outage() {
    let server = Server::start([]);
    let mut world = World::serving(&server, [codon("a", json!({}))]);
    world.set("ANTHROPIC_BASE_URL", server.url().replace("http:", "https:"));
    let output = world.execute(&[]).exits(1).reports("It may speak http, not https");
    assert!(!output.stderr.contains("equest failed"), "{}", output.stderr);
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_codes_gateway_trusts_the_same_certificates() {
    connects_or_says_why_not_at_once(World::with_claude_code);
}
