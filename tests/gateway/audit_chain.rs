//! The audit log's hash chain and checkpoints, against edits and against accidents.

use std::io::Write;

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::future::join_all;

use crate::support::*;

const LOG: &str = "audit.jsonl";
/// A line as 6aa8d4b writes it.
const UNCHAINED: &str = r#"{"time":"2026-01-02T03:04:05.016Z","request_id":"0123456789abcdef","issuer":"api-key","subject":"alice","upstream":"up","method":"tools/call","name":"read","outcome":"ok","rule":"all","policy":"0123456789abcdef","duration_ms":1.5}"#;

/// Makes NAME.key and NAME.pub as the docs say.
async fn make_key(setup: &Setup, name: &str) {
    let [private, public] = ["key", "pub"].map(|kind| setup.path(&format!("{name}.{kind}")).display().to_string());
    let openssl = [tool("openssl").display().to_string()];
    run(&openssl, &["genpkey", "-algorithm", "ed25519", "-out", &private]).await;
    run(&openssl, &["pkey", "-in", &private, "-pubout", "-out", &public]).await;
}

async fn signing(mock: &Mock) -> Setup {
    let setup = Setup::new(mock).config(json!({ "audit": { "signing_key_file": "audit.key" } }));
    make_key(&setup, "audit").await;
    setup
}

/// Starts a gateway, makes `calls` calls and stops it.
async fn serve_calls(setup: &Setup, calls: usize) {
    let mut gateway = setup.start().await;
    for _ in 0..calls {
        gateway.alice().call("read", json!({})).await.is("ok");
    }
    gateway.stop().await;
}

fn lines_of(setup: &Setup) -> Vec<String> {
    setup.read(LOG).lines().map(str::to_owned).collect()
}

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap()
}

fn append(setup: &Setup, text: &str) {
    std::fs::File::options().append(true).open(setup.path(LOG)).unwrap().write_all(text.as_bytes()).unwrap();
}

/// What a forger without the key can do: makes `line` the one that follows `before`.
fn linked(line: &str, before: &str) -> String {
    let mut line = parse(line);
    line["chain"] = parse(before)["chain"].clone();
    line["seq"] = (parse(before)["seq"].as_u64().unwrap() + 1).into();
    line["prev"] = const_hex::encode(digest(&SHA256, before.as_bytes())).into();
    line.to_string()
}

async fn verify(setup: &Setup, arguments: &str) -> Value {
    let ran = setup.cli(&format!("audit verify --json {arguments}")).await;
    assert_eq!(ran.status, i32::from(ran.json()["ok"] != true));
    ran.json()
}

async fn verify_signed(setup: &Setup, arguments: &str) -> Value {
    verify(setup, &format!("--key audit.pub {arguments}")).await
}

async fn verify_lines(setup: &Setup, lines: &[String], flags: &str) -> Value {
    setup.write("edited.jsonl", &(lines.join("\n") + "\n"));
    verify(setup, format!("edited.jsonl {flags}").trim()).await
}

#[track_caller]
fn assert_passes(verdict: &Value, counts: Value) {
    assert_eq!(verdict["ok"], true, "{verdict:#}");
    for (name, count) in counts.as_object().unwrap() {
        assert_eq!(verdict[name], *count, "{name} in {verdict:#}");
    }
}

#[track_caller]
fn assert_fails_at(verdict: &Value, line: usize, message: &str) {
    let first = &verdict["problems"]["first"][0];
    assert_eq!((&verdict["ok"], &first["line"]), (&json!(false), &json!(line)), "{verdict:#}");
    assert_has(&first["message"], message);
}

#[tokio::test]
async fn any_edit_fails_and_the_first_edited_line_is_named() {
    let mock = Mock::start().await;
    let setup = signing(&mock).await;
    for _ in 0..2 {
        serve_calls(&setup, 6).await;
    }
    let whole = json!({ "lines": 16, "chains": 1, "checkpoints": 2, "unsigned": 0 });
    assert_passes(&verify_signed(&setup, "audit.jsonl --strict").await, whole);
    let log = lines_of(&setup);
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..120 {
        let mut lines = log.clone();
        let (index, other) = (random.usize(..log.len()), random.usize(..log.len()));
        match round % 6 {
            0 => lines[index] = lines[index].replace(r#""outcome":"ok""#, r#""outcome":"FORBIDDEN""#),
            1 => {
                let byte = random.usize(..lines[index].len());
                lines[index].replace_range(byte..=byte, &random.alphanumeric().to_string());
            }
            // An end that is cut off has a test of its own.
            2 => _ = lines.remove(index.min(log.len() - 2)),
            3 => lines.insert(index, log[other].clone()),
            4 => lines.insert(index + 1, linked(&log[1].replace("alice", "bob"), &log[index])),
            _ => {
                let moved = lines.remove(index);
                lines.insert(other, moved);
            }
        }
        let Some(first_edit) = (0..=log.len()).find(|index| lines.get(*index) != log.get(*index)) else { continue };
        let verdict = verify_lines(&setup, &lines, "--key audit.pub --strict").await;
        assert_eq!(verdict["ok"], false, "round {round}");
        let named = verdict["problems"]["first"][0]["line"].as_u64().unwrap() as usize - 1;
        // An edit of a link, or a forged link, shows between two lines.
        let tolerance = usize::from([1, 3, 4, 5].contains(&(round % 6)));
        assert!(named.abs_diff(first_edit) <= tolerance, "round {round} edits index {first_edit}: {verdict:#}");
        if index + 1 < log.len() {
            assert_eq!(verify_lines(&setup, &lines, "").await["ok"], false, "round {round} without the key");
        }
    }
}

#[tokio::test]
async fn each_kind_of_edit_is_named_for_what_it_is() {
    let mock = Mock::start().await;
    let setup = signing(&mock).await;
    serve_calls(&setup, 4).await;
    let log = lines_of(&setup);
    let edited = async |edit: fn(&mut Vec<String>)| {
        let mut lines = log.clone();
        edit(&mut lines);
        verify_lines(&setup, &lines, "--key audit.pub").await
    };
    assert_fails_at(&edited(|lines| lines[4] = lines[4].replace("alice", "bob")).await, 5, "it was changed");
    assert_has(setup.cli("audit verify edited.jsonl").await.out, "problem: edited.jsonl, line 5: it was changed");
    assert_fails_at(&edited(|lines| lines[5] = lines[5].replace("stop", "checkpoint")).await, 6, "signature is wrong");
    assert_fails_at(&edited(|lines| _ = lines.remove(2)).await, 3, "removed");
    assert_fails_at(&edited(|lines| lines.insert(3, lines[2].clone())).await, 4, "added");
    assert_fails_at(&edited(|lines| lines.swap(2, 3)).await, 3, "moved");
    assert_fails_at(&edited(|lines| lines.insert(2, "a remark".to_owned())).await, 3, "not an audit line");
    assert_fails_at(&edited(|lines| lines.insert(2, lines[2][..40].to_owned())).await, 3, "no gateway found it so");
    assert_fails_at(&edited(|lines| _ = lines.drain(..2)).await, 1, "begins here with seq 3");
    assert_passes(&verify_signed(&setup, "edited.jsonl --allow-missing-start").await, json!({ "unsigned": 0 }));
    assert_fails_at(&edited(|lines| lines.truncate(4)).await, 1, "has no checkpoint");
    assert_has(&verify_signed(&setup, "edited.jsonl").await["problems"]["first"][0]["message"], "--allow-unsigned");
    assert_eq!(edited(Vec::clear).await["ok"], false);
}

#[tokio::test]
async fn a_rewritten_chain_passes_without_the_key_and_fails_with_it() {
    let mock = Mock::start().await;
    let setup = signing(&mock).await;
    serve_calls(&setup, 3).await;
    let log = lines_of(&setup);
    let mut rewritten = vec![log[0].clone()];
    for line in &log[1..] {
        rewritten.push(linked(&line.replace("alice", "bob"), rewritten.last().unwrap()));
    }
    assert_passes(&verify_lines(&setup, &rewritten, "").await, json!({ "unsigned": 5 }));
    assert_fails_at(&verify_lines(&setup, &rewritten, "--key audit.pub").await, 5, "signature is wrong");

    // A real checkpoint vouches for nothing in another chain, whether or not it is linked into it.
    let other = signing(&mock).await;
    serve_calls(&other.clone().config(json!({ "audit": { "signing_key_file": null } })), 4).await;
    let forged = lines_of(&other);
    assert_fails_at(&verify_lines(&setup, &forged, "--key audit.pub").await, 1, "has no checkpoint");
    for checkpoint in [log[4].clone(), linked(&log[4], &forged[3])] {
        let lines = [&forged[..], &[checkpoint]].concat();
        assert_fails_at(&verify_lines(&setup, &lines, "--key audit.pub").await, 5, "");
    }

    make_key(&setup, "other").await;
    assert_fails_at(&verify(&setup, "audit.jsonl --key other.pub").await, 1, "another key");
    assert_passes(&verify_signed(&setup, "audit.jsonl --key other.pub").await, json!({}));
}

#[tokio::test]
async fn a_restart_never_vouches_for_lines_that_it_finds() {
    for removes_stop in [false, true] {
        let mock = Mock::start().await;
        let setup = signing(&mock).await;
        serve_calls(&setup, 1).await;
        let mut lines = lines_of(&setup);
        if removes_stop {
            lines.pop();
        }
        for _ in 0..2 {
            lines.push(linked(&lines[1].replace("alice", "bob"), lines.last().unwrap()));
        }
        setup.write(LOG, &(lines.join("\n") + "\n"));
        for _ in 0..2 {
            serve_calls(&setup, 1).await;
        }
        let verdict = verify_signed(&setup, LOG).await;
        if removes_stop {
            // This is what a crash leaves too.
            assert_passes(&verdict, json!({ "chains": 1, "unsigned": 3 }));
            assert_has(&verdict["notes"], "no checkpoint vouches for the 3 lines from here to line 4");
            assert_fails_at(&verify_signed(&setup, "audit.jsonl --strict").await, 2, "no checkpoint vouches");
        } else {
            assert_fails_at(&verdict, 4, "added while no gateway with the key ran");
            assert_passes(&verify_signed(&setup, "audit.jsonl --allow-unsigned").await, json!({ "unsigned": 2 }));
        }
    }
}

#[tokio::test]
async fn a_checkpoint_follows_new_lines_and_a_chain_goes_on_after_a_crash_that_tears_a_line() {
    let mock = Mock::start().await;
    let setup = signing(&mock).await;
    let mut gateway = setup.start().await;
    gateway.alice().call("read", json!({})).await;
    gateway.audited(json!({ "event": "checkpoint" })).await;
    assert_has(&verify_signed(&setup, LOG).await["notes"], "without a stop");
    for name in ["plain", "torn"] {
        gateway.alice().call(name, json!({})).await;
    }
    gateway.audited(json!({ "name": "torn" })).await;
    gateway.kill();
    setup.write(LOG, &(lines_of(&setup)[..4].join("\n") + "\n" + &lines_of(&setup)[4][..90]));
    assert_passes(&verify_signed(&setup, LOG).await, json!({ "lines": 4, "torn": 1, "unsigned": 1 }));

    serve_calls(&setup, 1).await;
    assert_passes(&verify_signed(&setup, LOG).await, json!({ "lines": 7, "chains": 1, "torn": 1, "unsigned": 1 }));
    let simulation = setup.cli("simulate audit.jsonl --json").await.json();
    assert_eq!((&simulation["unchanged"], &simulation["unreadable"]), (&json!(3), &json!(1)));
}

#[tokio::test]
async fn an_end_that_is_cut_off_passes_until_the_gateway_writes_again() {
    let mock = Mock::start().await;
    let setup = signing(&mock).await;
    serve_calls(&setup, 1).await;
    let first_run = setup.read(LOG);
    serve_calls(&setup, 1).await;
    setup.write(LOG, &first_run);
    assert_passes(&verify_signed(&setup, "audit.jsonl --strict").await, json!({}));
    serve_calls(&setup, 1).await;
    assert_fails_at(&verify_signed(&setup, LOG).await, 4, "removed");
}

#[tokio::test]
async fn a_chain_goes_on_across_rotations_and_its_files_may_come_in_any_order() {
    for mode in ["create", "copytruncate"] {
        let mock = Mock::start().await;
        let setup = signing(&mock).await;
        let [log, config, state] = [LOG, "rotate.conf", "state"].map(|name| setup.path(name).display().to_string());
        setup.write("rotate.conf", &format!("{log} {{\nrotate 5\n{mode}\n}}\n"));
        let rotate =
            async || run(&[tool("logrotate").display().to_string()], &["-f", "--state", &state, &config]).await;
        let mut gateway = setup.start().await;
        for name in ["first", "second"] {
            gateway.alice().call(name, json!({})).await;
            gateway.audited(json!({ "name": name })).await;
            rotate().await;
        }
        gateway.stop().await;
        rotate().await;
        serve_calls(&setup, 1).await;

        let verdict = verify_signed(&setup, "--strict audit.jsonl audit.jsonl.2 audit.jsonl.1 audit.jsonl.3").await;
        assert_passes(&verdict, json!({ "chains": 1 }));
        let verdict = verify_signed(&setup, "audit.jsonl audit.jsonl.1 audit.jsonl.3").await;
        assert_fails_at(&verdict, 1, "removed");
        assert_eq!(verdict["problems"]["first"][0]["file"], "audit.jsonl.1");
    }
}

#[tokio::test]
async fn replicas_that_share_a_file_or_a_pipe_each_have_a_chain() {
    for (is_file, chains) in [(true, 2), (false, 4)] {
        let mock = Mock::start().await;
        let mut setup = signing(&mock).await.store(Store::Redis);
        if !is_file {
            run(&[tool("mkfifo").display().to_string()], &[setup.path("pipe").to_str().unwrap()]).await;
            setup = setup.config(json!({ "audit": { "file": null } })).prelude("exec 1<>pipe");
        }
        for _ in 0..2 {
            let mut replicas = [setup.start().await, setup.start().await];
            let reader = (!is_file).then(|| {
                let mut pipe = std::fs::File::open(setup.path("pipe")).unwrap();
                let mut log = std::fs::File::options().append(true).create(true).open(setup.path(LOG)).unwrap();
                std::thread::spawn(move || std::io::copy(&mut pipe, &mut log).unwrap())
            });
            let clients = replicas.each_ref().map(Gateway::alice);
            join_all(clients.iter().cycle().take(200).map(|client| client.call("read", json!({})))).await;
            for replica in &mut replicas {
                replica.stop().await;
            }
            reader.map(|reader| reader.join().unwrap());
        }
        assert_passes(&verify_signed(&setup, "audit.jsonl --strict").await, json!({ "chains": chains }));
        assert_eq!(lines_of(&setup).iter().filter(|line| parse(line)["name"] == "read").count(), 400);
    }
}

#[tokio::test]
async fn a_write_that_stops_halfway_keeps_the_chain_whole_whatever_happens_to_the_file_meanwhile() {
    for (meanwhile, torn) in [("nothing", 0), ("another replica writes", 1), ("rotation", 1)] {
        let mock = Mock::start().await;
        let setup = Setup::new(&mock).store(Store::Redis);
        let mut gateway = setup.start().await;
        gateway.limit_files(Some(150));
        gateway.alice().call("read", json!({})).await;
        eventually("the failure", async || gateway.metric(&["toolgate_audit_failing"]).await == 1.0).await;
        setup.write("rotated.jsonl", "");
        match meanwhile {
            "another replica writes" => serve_calls(&setup, 1).await,
            "rotation" => std::fs::rename(setup.path(LOG), setup.path("rotated.jsonl")).unwrap(),
            _ => {}
        }
        gateway.limit_files(None);
        gateway.stop().await;
        let lines = 1 + usize::from(meanwhile == "another replica writes");
        assert_passes(&verify(&setup, "rotated.jsonl audit.jsonl").await, json!({ "lines": lines, "torn": torn }));
    }
}

#[tokio::test]
async fn an_operators_command_signs_its_lines_or_leaves_them_to_a_gateway() {
    let mock = Mock::start().await;
    let budget = "budgets: [{ id: b, tools: [write], max: 10, per: 1h }]";
    let setup = signing(&mock).await.open_policy(budget).store(Store::Redis);
    let mut gateway = setup.start().await;
    for (resets, key) in [(1, "audit.key"), (2, "absent.key")] {
        gateway.alice().write(key, json!({})).await.is("ok");
        let mut config = setup.config.clone();
        config["audit"]["signing_key_file"] = key.into();
        setup.write("operator.yaml", &config.to_string());
        let ran = setup.cli("-c operator.yaml budgets reset up b --all").await;
        assert_eq!((ran.status, ran.err.contains("left to a gateway")), (0, resets == 2), "{}", ran.err);
        eventually("the line", async || setup.read(LOG).matches("budgets/reset").count() == resets).await;
    }
    gateway.stop().await;
    assert_passes(&verify_signed(&setup, "audit.jsonl --strict").await, json!({ "chains": 2 }));
}

#[tokio::test]
async fn unchained_lines_are_counted_before_the_first_chained_one_and_fail_after_it() {
    let mock = Mock::start().await;
    let setup = signing(&mock).await;
    setup.write(LOG, &format!("{UNCHAINED}\n{UNCHAINED}\n"));
    assert_passes(&verify(&setup, LOG).await, json!({ "unchained": 2, "lines": 0 }));
    assert_eq!(verify_signed(&setup, LOG).await["ok"], false);
    serve_calls(&setup, 1).await;
    assert_passes(&verify_signed(&setup, LOG).await, json!({ "unchained": 2, "lines": 3 }));
    // Without its line ending, a whole record does not pass for a torn line.
    append(&setup, UNCHAINED);
    serve_calls(&setup, 1).await;
    assert_fails_at(&verify_signed(&setup, LOG).await, 6, "in no chain");
    assert_passes(&verify_signed(&setup, "audit.jsonl --allow-unchained").await, json!({ "unchained": 3 }));
}

#[tokio::test]
async fn crlf_and_a_byte_order_mark_change_nothing_in_a_log_or_a_key() {
    let mock = Mock::start().await;
    let setup = signing(&mock).await;
    let transfer = |name: &str| setup.write(name, &format!("\u{feff}{}\r\n", setup.read(name).replace('\n', "\r\n")));
    transfer("audit.key");
    serve_calls(&setup, 2).await;
    let results = async || (verify_signed(&setup, LOG).await, setup.cli("audit search audit.jsonl --json").await.out);
    let clean = results().await;
    assert_passes(&clean.0, json!({}));
    transfer(LOG);
    transfer("audit.pub");
    assert_eq!(results().await, clean);
}

#[tokio::test]
async fn a_key_or_a_file_of_the_wrong_kind_is_named() {
    let mock = Mock::start().await;
    let setup = signing(&mock).await.config(json!({ "audit": { "signing_key_file": "audit.pub" } }));
    std::fs::write(setup.path("log.gz"), [0x1f, 0x8b, 8]).unwrap();
    let [pem, der] = ["audit.pub", "key.der"].map(|name| setup.path(name).display().to_string());
    run(&[tool("openssl").display().to_string()], &["pkey", "-pubin", "-in", &pem, "-outform", "DER", "-out", &der])
        .await;
    for (command, cause) in [
        ("run", "not an unencrypted Ed25519 private key"),
        ("audit verify audit.jsonl --key audit.key", "not an Ed25519 public key"),
        ("audit verify audit.jsonl --key key.der", "must be PEM"),
        ("audit verify log.gz", "log.gz: it is compressed"),
        ("audit verify absent.jsonl", "absent.jsonl: No such file"),
        ("audit search audit.pub", "audit.pub, line 1: it is not an audit line"),
    ] {
        let ran = setup.cli(command).await;
        assert_eq!(ran.status, 1, "{command}");
        assert_has(ran.err, cause);
    }
}

#[tokio::test]
async fn a_reformatted_log_fails_with_any_flags() {
    let mock = Mock::start().await;
    let setup = signing(&mock).await;
    serve_calls(&setup, 2).await;
    let formats: [fn(&str) -> String; 6] = [
        |line| {
            let mut sorted = parse(line);
            sorted.sort_all_objects();
            sorted.to_string()
        },
        |line| format!("{line} "),
        |line| format!(" {}", line.replace("\":", "\": ")),
        |line| format!("gateway: {line} (shipped)"),
        |line| json!({ "log": line }).to_string(),
        |line| json!({ "entry": parse(line) }).to_string(),
    ];
    for format in formats {
        let lines = Vec::from_iter(lines_of(&setup).iter().map(|line| format(line)));
        for flags in ["", "--allow-unchained", "--key audit.pub"] {
            assert_fails_at(&verify_lines(&setup, &lines, flags).await, 1, "reformatted or changed");
        }
    }
    let mut earlier = parse(UNCHAINED);
    earlier["arguments"] = parse(&lines_of(&setup)[1]);
    assert_passes(&verify_lines(&setup, &[earlier.to_string()], "").await, json!({ "unchained": 1 }));
}

#[tokio::test]
async fn every_key_in_a_file_is_used_and_a_verdict_without_one_says_so() {
    let mock = Mock::start().await;
    let setup = signing(&mock).await;
    serve_calls(&setup, 1).await;
    make_key(&setup, "other").await;
    for joint in ["\n", "", "\r\n\u{feff}"] {
        setup.write("both.pub", &[setup.read("other.pub").trim(), &setup.read("audit.pub")].join(joint));
        let verdict = verify(&setup, "audit.jsonl --key both.pub").await;
        assert_passes(&verdict, json!({ "signatures_checked": true, "caveat": null }));
    }
    let verdict = verify(&setup, LOG).await;
    assert_passes(&verdict, json!({ "signatures_checked": false }));
    assert_has(&verdict["caveat"], "no signature is checked");

    setup.write("audit.key", &[setup.read("other.key"), setup.read("audit.key")].concat());
    assert_has(setup.cli("run").await.err, "more than one private key");
}
