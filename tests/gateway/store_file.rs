//! The embedded store's file when its header is damaged, another program writes to it, or it cannot grow.

use crate::support::*;

/// The byte of redb's header whose lowest bit says which of the last two commits is current.
const FLAGS: usize = 9;

/// Kills a gateway whose last commit is the claim of the key `last`, and returns its file.
async fn file_after_a_kill(setup: &Setup, mock: &Mock) -> Vec<u8> {
    let mut gateway = setup.start().await;
    let alice = gateway.alice();
    alice.write("first", json!({})).await.is("ok");
    tokio::select! {
        _ = alice.write("last", json!({ "hold": true })) => panic!("it is held"),
        _ = mock.awaits("tools/call", 2) => gateway.kill(),
    }
    std::fs::read(setup.path("toolgate.db")).unwrap()
}

async fn records(setup: &Setup) -> usize {
    setup.cli("writes list --json").await.json().as_array().unwrap().len()
}

async fn is_up(gateway: &Gateway) -> bool {
    gateway.metric(&["toolgate_store_up"]).await == 1.0
}

#[tokio::test]
async fn no_damaged_flag_in_the_header_loses_the_last_commit() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock);
    let killed = file_after_a_kill(&setup, &mock).await;
    assert_eq!(records(&setup).await, 2);
    let closed = std::fs::read(setup.path("toolgate.db")).unwrap();
    for good in [killed, closed] {
        for bit in 0..8 {
            let mut damaged = good.clone();
            damaged[FLAGS] ^= 1 << bit;
            std::fs::write(setup.path("toolgate.db"), damaged).unwrap();
            assert_eq!(records(&setup).await, 2, "bit {bit}");
        }
    }
}

#[tokio::test]
async fn a_commit_that_a_crash_cut_short_is_left_out() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock);
    let mut gateway = setup.start().await;
    gateway.alice().write("first", json!({})).await.is("ok");
    gateway.kill();
    let mut file = std::fs::read(setup.path("toolgate.db")).unwrap();
    // The last commit holds the result. It is not yet current, and one of its pages is not whole.
    file[FLAGS] ^= 1;
    let result = memchr::memmem::find(&file, b"run 1").unwrap();
    file[result] = 0;
    std::fs::write(setup.path("toolgate.db"), file).unwrap();
    let listed = setup.cli("writes list --json").await.json();
    assert!(listed[0]["state"] == "running" || listed[0]["state"] == "unknown", "{listed}");
}

#[tokio::test]
async fn a_file_that_was_truncated_after_a_kill_is_left_as_it_was() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock);
    let good = file_after_a_kill(&setup, &mock).await;
    let last_record = memchr::memmem::find(&good, b"fingerprint").unwrap();
    for length in [100, 8192, last_record - last_record % 4096] {
        std::fs::write(setup.path("toolgate.db"), &good[..length]).unwrap();
        let ran = setup.cli("run").await;
        assert!(ran.status == 1 && ran.err.contains("toolgate.db: it is damaged"), "{}", ran.err);
        assert!(std::fs::read(setup.path("toolgate.db")).unwrap() == good[..length], "{length}");
    }
}

#[tokio::test]
async fn a_file_that_is_truncated_or_overwritten_refuses_writes_and_is_left_as_it_is() {
    for damage in ["empty", "half", "backup"] {
        let mock = Mock::start().await;
        let setup = Setup::new(&mock);
        let path = setup.path("toolgate.db");
        let mut gateway = setup.start().await;
        gateway.alice().write("first", json!({})).await.is("ok");
        let backup = std::fs::read(&path).unwrap();
        gateway.alice().write("second", json!({})).await.is("ok");
        let content = match damage {
            "empty" => Vec::new(),
            "half" => std::fs::read(&path).unwrap()[..backup.len() / 2].to_vec(),
            _ => backup,
        };
        std::fs::write(&path, &content).unwrap();
        gateway.alice().write("third", json!({})).await.is("STORE_UNAVAILABLE");
        gateway.logs("the store file has been truncated or overwritten").await;
        assert!(mock.calls() == 2 && !is_up(&gateway).await, "{damage}");
        gateway.stop().await;
        assert!(std::fs::read(&path).unwrap() == content, "{damage}");
        if damage == "backup" {
            setup.start().await.alice().write("first", json!({})).await.is("replayed");
        }
    }
}

#[tokio::test]
async fn a_file_that_cannot_grow_refuses_only_new_writes() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).config(json!({ "audit": { "file": "/dev/null" } }));
    let gateway = setup.start().await;
    let alice = gateway.alice();
    let arguments = json!({ "size": 3500 });
    let held = json!({ "hold": true, "size": 3500 });
    let large = json!({ "hold": true, "size": 100_000 });
    let fill = async {
        mock.awaits("tools/call", 2).await;
        gateway.limit_files(Some(setup.path("toolgate.db").metadata().unwrap().len().max(1 << 20)));
        let mut count = 0;
        while alice.write(&count.to_string(), arguments.clone()).await.outcome() == "ok" {
            count += 1;
            assert!(count < 2000, "the file does not fill up");
        }
        eventually("retries to end", async || gateway.metric(&["toolgate_store_retrying"]).await == 0.0).await;
        mock.release();
        count
    };
    let (first, second, count) =
        tokio::join!(alice.write("held", held.clone()), alice.write("large", large.clone()), fill);
    first.is("ok");
    second.is("ok");
    // These span two trials.
    for _ in 0..10 {
        alice.write("new", arguments.clone()).await.is("STORE_UNAVAILABLE");
        alice.write(&(count - 1).to_string(), arguments.clone()).await.is("replayed");
        assert!(!is_up(&gateway).await);
        sleep(250).await;
    }
    alice.write("held", held).await.is("replayed");
    alice.write("large", large).await.is("ALREADY_DONE");
    assert_eq!((records(&setup).await, mock.calls()), (count + 2, count + 2));
    assert_eq!(gateway.metric(&["toolgate_store_retrying"]).await, 0.0);
    gateway.limit_files(None);
    eventually("the store to be up", async || is_up(&gateway).await).await;
    alice.write("new", arguments).await.is("ok");
}

#[tokio::test]
async fn a_file_that_takes_no_change_is_still_read() {
    let mock = Mock::start().await;
    let setup = Setup::new(&mock).config(json!({ "audit": { "file": "/dev/null" } }));
    let gateway = setup.start().await;
    gateway.alice().write("before", json!({})).await.is("ok");
    gateway.limit_files(Some(4096));
    for _ in 0..10 {
        gateway.alice().write("during", json!({})).await.is("STORE_UNAVAILABLE");
        gateway.alice().write("before", json!({})).await.is("replayed");
        sleep(250).await;
    }
    assert_eq!((records(&setup).await, mock.calls(), is_up(&gateway).await), (1, 1, false));
    assert_eq!(gateway.metric(&["toolgate_store_retrying"]).await, 0.0);
    gateway.limit_files(None);
    eventually("the store to be up", async || is_up(&gateway).await).await;
    gateway.alice().write("during", json!({})).await.is("ok");
}
