//! Keys, headers, proxies and CAs.

use super::*;

fn refusal(model: Model, variables: &[(&str, &str)]) -> String {
    Client::new(Arc::new(model), &env(variables)).err().unwrap().text
}

#[tokio::test]
async fn a_token_stands_in_for_anthropics_key_and_for_no_other() {
    let server = Server::start([reply()]);
    let token = [("ANTHROPIC_AUTH_TOKEN", "made-up-token\r")];
    let client = Client::new(Arc::new(model(Api::Anthropic, &server)), &env(&token)).unwrap();
    replied(hello(&client).await);
    assert_eq!(last(&server).header("authorization"), Some("Bearer made-up-token"));
    assert_eq!(last(&server).header("x-api-key"), None);

    assert_eq!(refusal(Model::sample(), &[]), "No authentication found (set ANTHROPIC_API_KEY)");
    let other = model(Api::OpenaiResponses, &server);
    assert_eq!(refusal(other, &token), "Missing API key for provider 'openai'. Set KEY.");
}

#[tokio::test]
async fn a_providers_headers_are_set_replaced_and_omitted() {
    let server = Server::start([reply()]);
    let mut model = model(Api::Anthropic, &server);
    let headers = [("X-Team", Some("blue")), ("x-api-key", Some("other")), ("User-Agent", None)];
    model.provider.headers =
        headers.map(|(name, value)| (name.into(), value.map(String::from))).into();
    replied(hello(&client(model)).await);
    let seen = last(&server);
    for (name, value) in headers {
        assert_eq!(seen.header(&name.to_lowercase()), value);
    }
}

#[tokio::test]
async fn the_proxy_variables_are_followed_except_for_loopback_and_no_proxy() {
    let (proxy, target) = (Server::start([reply().forever()]), Server::start([reply().forever()]));
    let proxy_url = proxy.url().replace("//", "//user:pass@");
    // Linux and macOS reach this machine at 0.0.0.0, which is not a loopback address.
    let afar = target.url().replace("127.0.0.1", "0.0.0.0");
    for (base_url, no_proxy, counts) in [
        (&afar, "other.test", (1, 0)),
        (&afar, "other.test, 0.0.0.0", (1, 1)),
        (&afar, "*", (1, 2)),
        (&target.url(), "", (1, 3)),
    ] {
        let mut model = model(Api::Anthropic, &target);
        model.provider.base_url = base_url.clone();
        let env = env(&[("KEY", KEY), ("HTTP_PROXY", &proxy_url), ("NO_PROXY", no_proxy)]);
        replied(hello(&Client::new(Arc::new(model), &env).unwrap()).await);
        assert_eq!((proxy.requests().len(), target.requests().len()), counts, "{no_proxy}");
    }
    assert_eq!(last(&proxy).path, format!("{afar}/v1/messages"));
    assert_eq!(last(&proxy).header("proxy-authorization"), Some("Basic dXNlcjpwYXNz"));
}

#[tokio::test]
async fn a_server_that_is_down_is_named() {
    let mut model = Model::sample();
    model.provider.key_variable = None;
    let fault = failed(hello(&client(model)).await);
    assert_eq!(fault.kind, FaultKind::Transport);
    assert!(fault.text.starts_with("Unable to connect to http://127.0.0.1:0: "), "{fault}");
}

#[test]
fn a_setting_that_cannot_be_used_is_named() {
    let at = |base_url: &str| {
        let mut model = Model::sample();
        (model.provider.base_url, model.provider.key_variable) = (base_url.into(), None);
        model
    };
    let empty = tempfile::NamedTempFile::new().unwrap();
    let bad_ca = [("NODE_EXTRA_CA_CERTS", empty.path().to_str().unwrap())];
    assert!(refusal(at("https://127.0.0.1:0"), &bad_ca).ends_with("is not a PEM certificate"));
    assert!(refusal(at("localhost:8080"), &[]).ends_with("is not an http:// or https:// URL"));
    assert!(
        refusal(at("http://0.0.0.0:0"), &[("HTTP_PROXY", "http://[")])
            .starts_with("HTTP_PROXY is not")
    );
    assert!(refusal(Model::sample(), &[("ANTHROPIC_API_KEY", "a\nb")]).contains("line break"));
    // Plain HTTP reads no certificates.
    assert!(Client::new(Arc::new(at("http://127.0.0.1:0")), &env(&bad_ca)).is_ok());
}

/// A proxy that tunnels every `CONNECT` to `server`, behind a certificate for `provider.test`.
/// Returns its URL and the PEM of the CA.
async fn tls_tunnel(server: &Server) -> (String, String) {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio_rustls::rustls::{ServerConfig, crypto};

    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "Test CA");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let mut leaf = CertificateParams::new(["provider.test".into()]).unwrap();
    // macOS refuses a certificate that lasts long or does not name its purpose.
    let now = std::time::SystemTime::now();
    (leaf.not_before, leaf.not_after) = (now.into(), (now + Duration::from_hours(1)).into());
    leaf.extended_key_usages.push(rcgen::ExtendedKeyUsagePurpose::ServerAuth);
    let chain = vec![leaf.signed_by(&key, &authority).unwrap().into()];
    let config = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(chain, key.serialize_der().try_into().unwrap()).unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, port) = (format!("http://{}", listener.local_addr().unwrap()), server.port());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let acceptor = acceptor.clone();
            tokio::spawn(async move {
                let mut head = Vec::new();
                while !head.ends_with(b"\r\n\r\n") {
                    head.push(socket.read_u8().await?);
                }
                assert!(head.starts_with(b"CONNECT provider.test:443 "));
                socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                let mut inner = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
                tokio::io::copy_bidirectional(&mut acceptor.accept(socket).await?, &mut inner).await
            });
        }
    });
    (url, authority.pem())
}

#[tokio::test]
async fn https_goes_through_the_proxy_and_trusts_only_the_named_ca() {
    let server = Server::start([reply().text("over TLS").forever()]);
    let ((proxy, right_ca), (_, wrong_ca)) = (tls_tunnel(&server).await, tls_tunnel(&server).await);
    let ask_trusting = async |variable: &str, pem: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
        let mut model = model(Api::Anthropic, &server);
        model.provider.base_url = "https://provider.test".into();
        let ca = (variable, file.path().to_str().unwrap());
        let env = env(&[("KEY", KEY), ("HTTPS_PROXY", &proxy), ca]);
        hello(&Client::new(Arc::new(model), &env).unwrap()).await
    };
    for variable in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"] {
        assert_eq!(replied(ask_trusting(variable, &right_ca).await).text(), "over TLS");
    }
    let fault = failed(ask_trusting("SSL_CERT_FILE", &wrong_ca).await);
    assert!(fault.text.contains("invalid peer certificate"), "{fault}");
    assert_eq!(server.requests().len(), 2);
}
