use super::*;
use crate::ui::server::outbox::QUEUE_LIMIT;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn the_handshake_has_the_newest_journaled_events() {
    let mut rig = Rig::with(Options::default(), (0..60).map(event));
    let (mut early, _) = rig.join("readonly").await;
    rig.server.publish(&event(60), Some(&padded(60, 3)));
    assert_eq!(early.next().await["data"]["message"], "xxx");

    let mut client = Client::connect(rig.port).await;
    let plain = client.shake_hands(json!({"mode": "readonly"})).await;
    assert_eq!((&plain["eventHistory"], &plain["totalEvents"]), (&json!([]), &json!(61)));
    assert_eq!(plain["mode"], "readonly");
    let full = client.shake_hands(json!({"mode": "readonly", "sendPreviousEvents": true})).await;
    let history = full["eventHistory"].as_array().unwrap();
    assert!(history.iter().map(number).eq((11..=60).rev()));
    assert_eq!(history[0]["data"]["message"], "");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_client_that_joins_during_a_burst_sees_each_event_once() {
    let Rig { server, port, inbox: _inbox, .. } = Rig::with(Options::default(), [event(0)]);
    let (running, stopped) = std::sync::mpsc::channel::<()>();
    let publisher = std::thread::spawn(move || {
        let mut next = 1;
        while stopped.recv_timeout(Duration::from_micros(50))
            == Err(std::sync::mpsc::RecvTimeoutError::Timeout)
        {
            server.publish(&event(next), None);
            next += 1;
        }
    });
    for _ in 0..20 {
        let mut client = Client::connect(port).await;
        let response =
            client.shake_hands(json!({"mode": "readonly", "sendPreviousEvents": true})).await;
        let total = response["totalEvents"].as_u64().unwrap() as usize;
        assert_eq!(number(&response["eventHistory"][0]), total - 1);
        for expected in total..total + 5 {
            assert_eq!(number(&client.next().await), expected);
        }
    }
    drop(running);
    publisher.join().unwrap();
}

#[tokio::test]
async fn an_empty_journal_syncs_as_one_empty_batch() {
    let mut rig = Rig::with(Options::default(), ["".into(), "{\"torn".into()]);
    let (mut client, _) = rig.join("readonly").await;
    let batch = client.ask(json!({"id": "a\"b", "type": "history.sync"})).await;
    assert_eq!(batch["type"], "history.batch");
    assert_eq!(batch["data"], json!({"events": [], "hasMore": false, "commandId": "a\"b"}));
}

#[tokio::test]
async fn a_sync_larger_than_the_queue_waits_for_its_client_and_lets_live_events_by() {
    let count = 2 * QUEUE_LIMIT / (64 * 1024);
    let mut rig = Rig::with(Options::default(), (0..count).map(|n| padded(n, 64 * 1024)));
    let (mut client, _) = rig.join("readonly").await;
    let mut message = client.ask(json!({"id": "s", "type": "history.sync"})).await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    rig.publish(&event(count));

    let (mut synced, mut live) = (0, Vec::new());
    loop {
        if message["type"] == "history.batch" {
            assert_eq!(number(&message["data"]["events"][0]), synced);
            synced += 1;
        } else {
            live.push(number(&message));
        }
        if message["data"]["hasMore"] == false {
            break;
        }
        message = client.next().await;
    }
    assert_eq!((synced, live), (count, vec![count]));
}

#[tokio::test]
async fn a_client_that_never_reads_is_dropped_and_others_lose_nothing() {
    let mut rig = Rig::new();
    let (mut stalled, client) = rig.join("readonly").await;
    let (mut reader, _) = rig.join("readonly").await;
    let mut sent = 0;
    while rig.inbox.is_empty() {
        assert!(sent * MIB < 8 * QUEUE_LIMIT, "the stalled client is still there");
        rig.server.publish(&padded(sent, MIB), None);
        assert_eq!(number(&reader.next().await), sent);
        sent += 1;
    }
    assert_eq!(rig.received().await, FromClient::Left { client });
    let mut expected = 0;
    while let Some(event) = stalled.next_if_open().await {
        assert_eq!(number(&event), expected);
        expected += 1;
    }
    assert!(expected < sent);
}

#[tokio::test]
async fn closing_delivers_what_is_queued_and_then_hangs_up() {
    let mut rig = Rig::new();
    let (mut client, _) = rig.join("readonly").await;
    let mut pending = Client::connect(rig.port).await;
    (0..200).for_each(|n| rig.server.publish(&event(n), None));
    soon(rig.server.close()).await;
    for expected in 0..200 {
        assert_eq!(number(&client.next().await), expected);
    }
    assert!(matches!(client.0.next().await, Some(Ok(Message::Close(None)))));
    assert_eq!(pending.next_if_open().await, None);
    assert!(rig.server.hub.tasks.is_empty());
}

#[tokio::test]
async fn closing_does_not_wait_for_a_stalled_client() {
    let mut rig = Rig::new();
    let (_stalled, _) = rig.join("readonly").await;
    (0..15).for_each(|n| rig.server.publish(&padded(n, MIB), None));
    soon(rig.server.close()).await;
    assert!(rig.server.hub.tasks.is_empty());
}

#[tokio::test]
async fn an_idle_timeout_drops_a_client_only_when_it_stops_answering_pings() {
    let idle_timeout = Some(Duration::from_secs(1));
    let mut rig = Rig::with(Options { idle_timeout, ..Options::default() }, []);
    let (mut listener, client) = rig.join("readonly").await;
    for _ in 0..3 {
        assert!(matches!(soon(listener.0.next()).await, Some(Ok(Message::Ping(_)))));
        listener.0.flush().await.unwrap();
    }
    assert_eq!(rig.received().await, FromClient::Left { client });
}
