//! The AWS credential chain, with instance metadata turned off.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

fn bedrock(server: &Server, variables: &[(&str, &str)]) -> Client {
    let mut model = model(Api::Bedrock, server);
    model.provider.region = Some("eu-west-1".into());
    Client::new(Arc::new(model), &env(variables)).unwrap()
}

fn signed_by(server: &Server) -> String {
    let seen = last(server);
    let credential =
        seen.header("authorization").unwrap().strip_prefix("AWS4-HMAC-SHA256 Credential=");
    let (key, scope) = credential.unwrap().split_once('/').unwrap();
    assert!(scope.contains("/eu-west-1/bedrock/aws4_request"), "{scope}");
    key.into()
}

#[tokio::test]
async fn a_key_pair_or_a_profile_signs_the_request() {
    let server = Server::start([reply().forever()]);
    let pair = [
        ("AWS_ACCESS_KEY_ID", "FROMVARIABLES"),
        ("AWS_SECRET_ACCESS_KEY", "made-up"),
        ("AWS_SESSION_TOKEN", "made-up-token"),
    ];
    replied(hello(&bedrock(&server, &pair)).await);
    assert_eq!(signed_by(&server), "FROMVARIABLES");
    assert_eq!(last(&server).header("x-amz-security-token"), Some("made-up-token"));
    assert_eq!(last(&server).path, "/model/us.anthropic.claude-haiku-4-5-v1%3A0/converse-stream");

    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join(".aws")).unwrap();
    let profile =
        "[work]\r\naws_access_key_id = FROMPROFILE\r\naws_secret_access_key = made-up\r\n";
    std::fs::write(home.path().join(".aws/credentials"), profile).unwrap();
    let variables = [("HOME", home.path().to_str().unwrap()), ("AWS_PROFILE", "work")];
    replied(hello(&bedrock(&server, &variables)).await);
    assert_eq!(signed_by(&server), "FROMPROFILE");
}

#[tokio::test]
async fn a_containers_credentials_are_kept_until_they_near_their_end() {
    let issued = Arc::new(AtomicUsize::new(0));
    let issue = move || {
        let number = issued.fetch_add(1, Ordering::Relaxed);
        let minutes = if number == 0 { 2 } else { 60 };
        std::future::ready(axum::Json(json!({
            "AccessKeyId": format!("KEY{number}"),
            "SecretAccessKey": "made-up",
            "Token": "made-up-token",
            "Expiration": jiff::Timestamp::now() + Duration::from_mins(minutes),
        })))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/role", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(issue)).into_future());

    let server = Server::start([reply().forever()]);
    let client = bedrock(&server, &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &url)]);
    for key in ["KEY0", "KEY1", "KEY1"] {
        replied(hello(&client).await);
        assert_eq!(signed_by(&server), key);
    }
}

#[tokio::test]
async fn no_credentials_is_final_and_a_source_that_is_down_is_not() {
    let server = Server::start([]);
    let none = failed(hello(&bedrock(&server, &[])).await);
    assert_eq!(none.kind, FaultKind::BedrockAccess);
    assert!(none.text.starts_with("No AWS credentials found for Bedrock."), "{none}");

    let down = [("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1:0/role")];
    let fault = failed(hello(&bedrock(&server, &down)).await);
    assert!(Retries::default().wait_after(&fault).is_some(), "{fault:?}");
    assert!(server.requests().is_empty());
}
