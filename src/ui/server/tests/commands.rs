use super::*;
use crate::protocol::{CheckpointChoice, Command, Request, RollbackTarget};
use crate::ui::server::http::MESSAGE_LIMIT;

fn engine_commands() -> Vec<(&'static str, Value, Command)> {
    let rollback = |target, auto_restart| Command::Rollback { target, auto_restart };
    let start = Command::Start { codon: "a#1".into(), skip_rig: true };
    let to_codon = RollbackTarget::Codon("a".into(), CheckpointChoice::RigSetup);
    let to_sha = RollbackTarget::Checkpoint("ab12".into());
    vec![
        ("codon.start", json!({"codonId": "a#1", "skipPreCommands": true, "extra": 1}), start),
        ("codon.next", Value::Null, Command::Next),
        ("codon.redo", json!({}), Command::Redo),
        ("codon.skip", Value::Null, Command::Skip),
        (
            "codon.forceStop",
            json!({"reason": "r"}),
            Command::ForceStop { reason: Some("r".into()) },
        ),
        (
            "checkpoint.list",
            json!({"runId": "r"}),
            Command::ListCheckpoints { run: Some("r".into()) },
        ),
        ("rollback.toCheckpoint", json!({"checkpointSha": "ab12"}), rollback(to_sha, false)),
        (
            "rollback.toCodon",
            json!({"codonId": "a", "checkpointType": "rig-setup", "autoRestart": true}),
            rollback(to_codon, true),
        ),
        ("rollback.toLastSuccess", Value::Null, rollback(RollbackTarget::LastSuccess, false)),
        ("server.shutdown", Value::Null, Command::Shutdown { reason: None }),
        ("server.force_shutdown", json!({}), Command::ForceShutdown { reason: None }),
    ]
}

fn command(kind: &str, data: Value) -> Value {
    match data {
        Value::Null => json!({"id": kind, "type": kind}),
        data => json!({"id": kind, "type": kind, "data": data}),
    }
}

#[tokio::test]
async fn a_writers_commands_reach_the_engine_and_its_reply_the_sender() {
    let mut rig = Rig::new();
    assert!(!rig.server.has_clients());
    let (mut client, id) = rig.join("readandwrite").await;
    let (mut other, _) = rig.join("readonly").await;
    assert!(rig.server.has_clients());
    for (kind, data, expected) in engine_commands() {
        client.send(command(kind, data)).await;
        let request =
            Request { client: id.clone(), id: kind.into(), command: expected, if_codon: None };
        assert_eq!(rig.received().await, FromClient::Request(request));
    }
    rig.server.reply(&id, &Event::now(EventBody::info("for you")));
    assert_eq!(client.next().await["data"]["message"], "for you");
    other.answers_a_ping().await;
    drop(client);
    assert_eq!(rig.received().await, FromClient::Left { client: id });
}

#[tokio::test]
async fn a_reader_changes_nothing_until_it_shakes_hands_as_a_writer() {
    let mut rig = Rig::new();
    let (mut client, id) = rig.join("readonly").await;
    let (mut other, _) = rig.join("readonly").await;
    let commands = engine_commands().into_iter().map(|(kind, data, _)| (kind, data));
    for (kind, data) in commands.chain([("ping.broadcast", Value::Null)]) {
        client.send(command(kind, data)).await;
        if kind == "checkpoint.list" {
            assert!(matches!(rig.received().await, FromClient::Request(r) if r.id == kind));
            continue;
        }
        let refusal = json!({
            "message": "Cannot execute state-modifying commands in read-only mode",
            "fatal": false, "severity": "operation", "context": format!("Attempted command: {kind}"),
            "code": "INSUFFICIENT_PERMISSIONS", "commandId": kind,
        });
        assert_eq!(client.next().await["data"], refusal);
    }

    assert_eq!(client.shake_hands(json!({"mode": "readandwrite"})).await["clientId"], *id);
    assert_eq!(
        rig.received().await,
        FromClient::Joined { client: id.clone(), can_write: true, can_answer: false }
    );
    let pong = client.ask(command("ping.broadcast", Value::Null)).await;
    assert_eq!(pong["data"]["clientId"], *id);
    assert_eq!(other.next().await, pong);
}

#[tokio::test]
async fn bad_messages_are_refused_and_the_socket_stays_open() {
    let mut rig = Rig::new();
    let mut client = Client::connect(rig.port).await;
    for garbage in
        [Message::text("{"), Message::binary(vec![0xff]), Message::text("[".repeat(9999))]
    {
        client.0.send(garbage).await.unwrap();
        assert_eq!(client.next().await["data"]["code"], "INVALID_JSON");
    }
    for handshake in
        [json!({"type": "handshake"}), json!({"type": "handshake", "data": {"mode": "rw"}})]
    {
        assert_eq!(client.ask(handshake).await["data"]["code"], "INVALID_HANDSHAKE");
    }
    rig.publish(&event(0));
    let early = client.ask(command("ping", Value::Null)).await;
    assert_eq!(early["data"]["code"], "HANDSHAKE_REQUIRED");
    assert_eq!(early["data"]["commandId"], "ping");
    assert!(rig.inbox.is_empty() && !rig.server.has_clients());

    client.shake_hands(json!({"mode": "readonly"})).await;
    for invalid in [
        json!(null),
        json!([1]),
        json!({"type": "ping"}),
        json!({"id": 1, "type": "ping"}),
        command("codon.dance", Value::Null),
        command("codon.start", Value::Null),
        command("server.shutdown", json!({"reason": null})),
        command("server.shutdown", json!("now")),
        command("rollback.toCodon", json!({"codonId": "a", "checkpointType": "middle"})),
    ] {
        assert_eq!(
            client.ask(invalid.clone()).await["data"]["code"],
            "INVALID_COMMAND",
            "{invalid}"
        );
    }
    client.0.send(Message::binary(command("ping", Value::Null).to_string())).await.unwrap();
    assert_eq!(client.next().await["type"], "pong");
}

#[tokio::test]
async fn an_oversized_or_malformed_frame_ends_only_its_sender() {
    use tokio::io::AsyncWriteExt;

    let mut rig = Rig::new();
    let (mut bystander, _) = rig.join("readonly").await;

    let (mut sender, client) = rig.join("readandwrite").await;
    // The server may hang up before all of it is written.
    let _ = sender.0.send(Message::text(" ".repeat(MESSAGE_LIMIT + 1))).await;
    assert_eq!(sender.next_if_open().await, None);
    assert_eq!(rig.received().await, FromClient::Left { client });

    let (mut sender, client) = rig.join("readandwrite").await;
    let unmasked_frame = [0x81, 0x01, b'x'];
    sender.0.get_mut().write_all(&unmasked_frame).await.unwrap();
    assert_eq!(sender.next_if_open().await, None);
    assert_eq!(rig.received().await, FromClient::Left { client });

    bystander.answers_a_ping().await;
}
