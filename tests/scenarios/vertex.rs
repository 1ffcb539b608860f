//! Gemini and Claude on Vertex AI, with made-up credentials and a token endpoint on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::provider::{Server, reply};
use crate::world::{World, codon, done, shell};

const TOKEN: &str = "ya29.made-up-access-token";
const MODELS: &str = "/v1/projects/lab-1/locations/global/publishers";

/// Answers with these statuses, and then with the last for good. Returns its host and port.
fn token_endpoint(statuses: &'static [u16]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for (number, socket) in listener.incoming().flatten().enumerate() {
            let mut reader = BufReader::new(&socket);
            let head = reader.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty());
            let length =
                head.filter_map(|it| it.strip_prefix("content-length: ")?.parse::<usize>().ok());
            let mut request = vec![0; length.sum()];
            reader.read_exact(&mut request).unwrap();
            let status = statuses[number.min(statuses.len() - 1)];
            let body = match status {
                200 => json!({"access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600}),
                _ => json!({"error": "invalid_grant"}),
            };
            let head = "connection: close\r\nmetadata-flavor: Google\r\ncontent-length";
            let body = body.to_string();
            write!(&socket, "HTTP/1.1 {status} X\r\n{head}: {}\r\n\r\n{body}", body.len()).unwrap();
        }
    });
    address
}

fn on_vertex(server: &Server, extra: Value) -> World {
    let mut world = World::serving(server, [codon("a", extra)]);
    world.set("GOOGLE_VERTEX_BASE_URL", server.url());
    world
}

/// What `gcloud auth application-default login` leaves.
fn log_in(world: &World, statuses: &'static [u16]) {
    let login = json!({
        "type": "authorized_user", "client_id": "made-up", "client_secret": "made-up-secret",
        "refresh_token": "made-up-refresh-token", "quota_project_id": "lab-1",
        "token_uri": format!("http://{}/token", token_endpoint(statuses)),
    });
    world.write_json("../home/.config/gcloud/application_default_credentials.json", &login);
}

#[track_caller]
fn assert_all_went_to(server: &Server, paths: &[&str]) {
    let mut asked = Vec::new();
    for seen in server.requests() {
        assert_eq!(seen.header("authorization"), Some(&*format!("Bearer {TOKEN}")));
        assert_eq!((seen.header("x-api-key"), seen.header("x-goog-api-key")), (None, None));
        asked.push(seen.path.strip_prefix(MODELS).unwrap_or(&seen.path).to_owned());
    }
    asked.sort();
    asked.dedup();
    assert_eq!(asked, paths);
    assert!(server.refusals().is_empty(), "{:?}", server.refusals());
}

#[test]
fn claude_works_and_a_gemini_sentinel_watches_with_a_users_login() {
    let server = Server::start([shell("cat ~/.config/gcloud/*"), done()]);
    server.push_for("gemini-2.5-flash", [reply().text("Seen.").forever()]);
    let sentinel = json!({
        "id": "watch", "name": "Watch", "model": "google-vertex/gemini-2.5-flash",
        "trigger": {"type": "event", "on": ["tool.result"]},
        "execution": {"strategy": "immediate"}, "userPromptText": "Look.",
    });
    let extra =
        json!({"model": "google-vertex/haiku", "sentinels": [{"sentinelConfig": sentinel}]});
    let world = on_vertex(&server, extra);
    log_in(&world, &[200]);
    world.execute(&[]).exits(0).prints("key and prompts (google-vertex)");
    let claude = "/anthropic/models/claude-haiku-4-5:streamRawPredict";
    let gemini = "/google/models/gemini-2.5-flash:streamGenerateContent?alt=sse";
    assert_all_went_to(&server, &[claude, gemini]);
    assert_eq!(server.requests()[0].header("x-goog-user-project"), Some("lab-1"));
    let last = server.requests().into_iter().rfind(|seen| seen.path.ends_with(claude)).unwrap();
    assert!(last.mentions("authorized_user") && !last.mentions("made-up-refresh-token"));
    assert_eq!(world.cost(), server.ledger_of("claude-haiku-4-5").cost(1.0, 5.0, 0.0, 0.0));
}

#[test]
fn a_service_accounts_key_signs_its_own_token_and_names_the_project() {
    let server = Server::start([done()]);
    let mut world = on_vertex(&server, json!({"model": "vertex/gemini-2.5-flash"}));
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let account = json!({
        "type": "service_account", "project_id": "lab-1", "client_email": "robot@example.test",
        "private_key_id": "1", "private_key": key.serialize_pem(),
    });
    world.write_json("key.json", &account);
    let file = world.path("key.json");
    world.set("GOOGLE_APPLICATION_CREDENTIALS", file).execute(&[]).exits(0);
    let seen = server.requests().remove(0);
    assert!(seen.path.starts_with(MODELS), "{}", seen.path);
    let claims = seen.header("authorization").unwrap().split('.').nth(1).unwrap();
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).unwrap()).unwrap();
    assert_eq!(claims["iss"], "robot@example.test");
    assert_eq!(claims["scope"], "https://www.googleapis.com/auth/cloud-platform");
}

#[test]
fn a_metadata_server_is_asked_only_where_the_user_names_one() {
    let server = Server::start([done()]);
    let mut world = on_vertex(&server, json!({"model": "vertex/haiku"}));
    world.execute(&[]).exits(1).reports("set GOOGLE_CLOUD_PROJECT");
    world.set("GOOGLE_CLOUD_PROJECT", "lab-1");
    world.execute(&[]).exits(1).reports("No Google credentials found");
    assert!(!world.exists("exec"));
    world.set("GCE_METADATA_HOST", token_endpoint(&[200])).execute(&[]).exits(0);
    assert_all_went_to(&server, &["/anthropic/models/claude-haiku-4-5:streamRawPredict"]);
}

#[test]
fn a_token_endpoint_that_is_down_is_tried_again_and_bad_credentials_are_not() {
    let server = Server::start([done()]);
    let mut world = on_vertex(&server, json!({"model": "vertex/haiku"}));
    log_in(&world, &[400]);
    let output = world.execute(&[]).exits(1).reports("Could not sign in to Google Cloud");
    assert!(!output.reports("invalid_grant").stderr.contains("retry 1/"));
    log_in(&world, &[503, 200]);
    world.execute(&[]).exits(0).reports("retry 1/3");

    world.write("key.json", "{\"type\": \"service_account\"");
    let file = world.path("key.json");
    world.set("GOOGLE_CLOUD_PROJECT", "lab-1").set("GOOGLE_APPLICATION_CREDENTIALS", file);
    world.execute(&["-n", "-f"]).exits(1).reports("key.json: EOF");
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_runs_on_vertex_through_the_gateway() {
    let server = Server::start([shell("env"), done()]);
    // Claude Code has Google's library too, and would find no other metadata server than this.
    let metadata = TcpListener::bind("127.0.0.1:0").unwrap();
    metadata.set_nonblocking(true).unwrap();
    let env = json!({"GCE_METADATA_HOST": metadata.local_addr().unwrap().to_string()});
    let extra = json!({"model": "vertex/claude-sonnet-5", "env": env});
    let world = on_vertex(&server, extra).with_claude_code();
    log_in(&world, &[200]);
    world.execute(&[]).exits(0).reports("on Claude Code");
    assert_all_went_to(&server, &["/anthropic/models/claude-sonnet-5:streamRawPredict"]);
    let last = server.requests().pop().unwrap();
    assert!(last.mentions("GCE_METADATA_HOST=127.0.0.1") && !last.mentions(TOKEN));
    assert!(metadata.accept().is_err());
    assert!((world.cost() - server.ledger().cost(2.0, 10.0, 0.0, 0.0)).abs() < 1e-9);
}
