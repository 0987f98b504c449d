//! Approval requests as approvers meet them: in the API, on the pages, and with `toolgate approvals`.

use regex::Regex;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::*;

const POLICY: &str = "
rules:
  - { id: all, allow: { tools: ['*'] }, to: anyone }
  - { id: large, approve: { tools: [plain, read], by: { roles: [manager] } }, reason: Large ones need a manager. }
  - { id: two-people, approve: { tools: [read], by: { roles: [manager] }, count: 2 } }
";

/// `plain` needs one manager, and `read` needs two. Alice has the console key `alice-console`.
fn setup(mock: &Mock) -> Setup {
    let setup = Setup::new(mock).console().policy(POLICY);
    let mut keys = setup.config["console"]["api_keys"].as_array().unwrap().clone();
    for (key, subject, role) in [("alice-console", "alice", "manager"), ("stranger", "stranger", "sales")] {
        let mut entry = console::console_key(key, role);
        entry["subject"] = subject.into();
        keys.push(entry);
    }
    setup.config(json!({ "approvals": { "hold": "0s" }, "console": { "api_keys": keys } }))
}

/// Sends a call as Alice, and gives the id of its request.
async fn ask(gateway: &Gateway, tool: &str, arguments: Value) -> String {
    let answer = gateway.alice().call(tool, arguments).await;
    answer.is("APPROVAL_PENDING").refusal()["approvalId"].as_str().unwrap().to_owned()
}

/// What a person reads on a page, with one space in place of each run of tags and white space.
fn words(page: &Answer) -> String {
    let text = Regex::new(r"(<[^>]*>|[ \n])+").unwrap().replace_all(&page.text, " ");
    text.replace("&#60;", "<").replace("&#62;", ">").replace("&#34;", "\"")
}

#[tokio::test]
async fn the_api_shows_a_request_and_takes_it_from_pending_to_used() {
    for store in STORES {
        let mock = Mock::start().await;
        let gateway = setup(&mock).store(store).start().await;
        let arguments = json!({ "amount": 5, "to": { "name": "5" } });
        let id = ask(&gateway, "read", arguments.clone()).await;
        let (path, manager) = (format!("/approvals/{id}"), gateway.api("manager"));

        let shown = manager.get(&path).await.with_status(200).body.clone();
        assert_eq!(manager.get("/approvals?state=pending").await.body, json!({ "approvals": [shown], "next": null }));
        let rule = json!({
            "id": "large", "reason": "Large ones need a manager.", "by": "role manager", "count": 1, "approvals": 0,
            "inForce": true,
        });
        assert_eq!(shown["rules"][0], rule);
        let expected = json!({
            "id": id, "state": "pending", "issuer": "api-key", "subject": "alice", "upstream": "up", "kind": "tool",
            "tool": "read", "arguments": arguments, "decisions": [], "actions": ["approve", "deny", "revoke"],
            "url": format!("{}/console{path}", gateway.base),
        });
        for (name, value) in expected.as_object().unwrap() {
            assert_eq!(shown[name], *value, "{name}");
        }

        let first = manager.post(&format!("{path}/approve"), json!({ "note": "Checked." })).await.body;
        assert_eq!([&first["state"], &first["actions"]], [&json!("pending"), &json!(["deny", "revoke"])]);
        assert_eq!([&first["rules"][1]["approvals"], &first["rules"][1]["count"]], [1, 2]);
        manager.post(&format!("{path}/approve"), json!({})).await.with_status(409);
        let second = gateway.api("manager-2").at(&format!("{path}/approve")).raw("").await.body;
        assert_eq!(second["state"], "approved");
        assert_eq!(each(&second["decisions"], "subject"), ["manager", "manager-2"]);
        assert_eq!(each(&second["decisions"], "note"), ["Checked.", ""]);
        assert_eq!(mock.calls(), 0);

        gateway.alice().call("read", arguments).await.is("ok");
        let used = manager.get(&path).await.body;
        assert!(used["state"] == "used" && used["usedAt"].is_string() && used["actions"] == json!([]), "{used}");
        manager.post(&format!("{path}/revoke"), json!({})).await.with_status(409);
        gateway.audited(json!({ "method": "tools/call", "outcome": "ok", "call_digest": shown["callDigest"] })).await;
    }
}

#[tokio::test]
async fn the_api_refuses_those_who_may_not_and_changes_nothing() {
    let mock = Mock::start().await;
    let gateway = setup(&mock).start().await;
    let path = format!("/approvals/{}", ask(&gateway, "plain", json!({})).await);
    for (key, read, decide) in
        [("alice", 401, 401), ("alice-console", 200, 403), ("stranger", 403, 403), ("auditor", 200, 403)]
    {
        let api = gateway.api(key);
        api.get(&path).await.with_status(read);
        let listed = api.get("/approvals").await.body["approvals"].as_array().map_or(0, Vec::len);
        assert_eq!(listed, usize::from(read == 200), "{key}");
        for action in ["approve", "deny"] {
            api.post(&format!("{path}/{action}"), json!({})).await.with_status(decide);
            let as_another = api.post(&format!("{path}/{action}"), json!({ "subject": "manager" })).await;
            as_another.with_status(if decide == 401 { 401 } else { 400 });
        }
    }
    let manager = gateway.api("manager");
    for id in ["0", "%C3%A9%C3%A9%C3%A9%C3%A9x", &"0".repeat(40)] {
        manager.get(&format!("/approvals/{id}")).await.with_status(404);
        manager.post(&format!("/approvals/{id}/approve"), json!({})).await.with_status(404);
    }
    for body in [json!({ "note": 5 }), json!({ "note": "x".repeat(2001) }), json!([])] {
        manager.post(&format!("{path}/approve"), body).await.with_status(400);
    }
    for query in ["state=open", "limit=0", "limit=51"] {
        manager.get(&format!("/approvals?{query}")).await.with_status(400);
    }
    assert_eq!(manager.get(&path).await.body["decisions"], json!([]));
    let revoked = gateway.api("alice-console").post(&format!("{path}/revoke"), json!({})).await;
    assert_eq!(revoked.body["state"], "revoked");
}

#[tokio::test]
async fn the_list_is_paged_and_filtered_by_state() {
    let mock = Mock::start().await;
    let gateway = setup(&mock).start().await;
    let manager = gateway.api("manager");
    let mut ids = Vec::new();
    for number in 0..5 {
        ids.push(ask(&gateway, "plain", json!({ "number": number })).await);
    }
    let denied = ids.remove(2);
    manager.post(&format!("/approvals/{denied}/deny"), json!({})).await.with_status(200);
    assert_eq!(each(&manager.get("/approvals?state=denied").await.body["approvals"], "id"), [denied]);

    let first = manager.get("/approvals?state=pending&limit=3").await.body;
    let after = first["next"].as_str().unwrap();
    let second = manager.get(&format!("/approvals?state=pending&limit=3&after={after}")).await.body;
    assert_eq!(second["next"], Value::Null);
    let mut listed = [each(&first["approvals"], "id"), each(&second["approvals"], "id")].concat();
    listed.sort();
    ids.sort();
    assert_eq!(listed, ids);
}

#[tokio::test]
async fn a_page_shows_every_argument_whole_with_its_type_and_as_text() {
    let mock = Mock::start().await;
    mock.declares(&["amount", "code", "memo", "long", "deep", "many"]);
    let gateway = setup(&mock).start().await;
    let long = "x".repeat(100_000) + "the end";
    let arguments = json!({
        "amount ": 1, "amount": 5, "code": "5", "memo": "<b>hi</b>\u{202e}\namount: 1", "long": long,
        "deep": [[[[[["bottom"]]]]]], "many": Vec::from_iter(0..2000),
    });
    let id = ask(&gateway, "plain", arguments).await;
    let browser = gateway.signed_in("manager").await;

    let page = browser.get(&format!("/console/approvals/{id}")).await;
    assert!(!page.text.contains("<b>") && !page.text.contains('\u{202e}'));
    let text = words(&page);
    for part in [
        "alice asks to call plain on up Large ones need a manager.",
        "Shown in full amount number 5 code text 5 memo text of 2 lines <b>hi</b> U+202E amount: 1 long",
        &format!("text of 100007 characters {long} deep list of 1 item #1"),
        r#"[["bottom"]] many list of 2000 items [0,1,2,"#,
        r#",1999] "amount " Undeclared number 1"#,
    ] {
        assert_has(&text, part);
    }

    let list = browser.get("/console/approvals").await;
    assert_has(words(&list), r#"amount 5 code "5""#);
    assert_has(words(&list), "shortened, and 3 more");
    assert!(!list.text.contains("<b>") && !list.text.contains(r#"name="decision""#));
}

#[tokio::test]
async fn a_form_decides_once_and_the_page_says_what_follows() {
    let mock = Mock::start().await;
    let gateway = setup(&mock).start().await;
    let path = format!("/console/approvals/{}", ask(&gateway, "read", json!({})).await);
    let (first, second) = (gateway.signed_in("manager").await, gateway.signed_in("manager-2").await);
    let approve = [("decision", "approve"), ("note", "<i>Fine</i>\r\nby me")];

    first.post(&path, &approve).await.with_status(403);
    first.submit(&path, &[("decision", "maybe")]).await.with_status(400);
    assert_eq!(first.submit(&path, &approve).await.with_status(303).header("location"), Some(&*path));
    let page = first.get(&path).await;
    for part in ["Your approval is recorded.", "It waits for someone else.", "two-people 1 of 2", "<i>Fine</i> by me"] {
        assert_has(words(&page), part);
    }
    assert!(!page.text.contains("<i>") && !page.text.contains(r#"value="approve""#));
    assert_has(words(first.submit(&path, &approve).await.with_status(409)), "Nothing was changed. You have approved");

    second.submit(&path, &approve).await.with_status(303);
    assert_has(words(&second.get(&path).await), "if the agent is still waiting, or else when the agent next sends it.");
    let stale = first.submit(&path, &[("decision", "deny")]).await;
    assert_has(words(stale.with_status(409)), "Nothing was changed. This request is already approved.");
    gateway.alice().call("read", json!({})).await.is("ok");
    assert_has(words(&first.get(&path).await), "This approval cannot be used again.");

    let again = format!("/console/approvals/{}", ask(&gateway, "read", json!({})).await);
    assert_has(words(&first.get(&again).await), "An identical call has already run");
    first.submit(&again, &[("decision", "deny"), ("note", "Once is enough.")]).await.with_status(303);
    assert_eq!(
        gateway.alice().call("read", json!({})).await.is("APPROVAL_DENIED").refusal()["hint"],
        "Once is enough."
    );
    assert_has(words(&first.get("/console/approvals").await), "Nothing is waiting");
    assert_has(words(&first.get("/console/approvals?state=denied").await), "denied by manager");
    assert_eq!(mock.calls(), 1);
}

#[tokio::test]
async fn a_page_says_why_a_person_cannot_decide_and_why_a_request_is_void() {
    let mock = Mock::start().await;
    let gateway = setup(&mock).start().await;
    let path = format!("/console/approvals/{}", ask(&gateway, "plain", json!({})).await);
    for (key, reason, may_revoke) in [
        ("alice-console", "It is your own", true),
        ("auditor", "does not name you", false),
        ("operator", "does not name you", true),
    ] {
        let browser = gateway.signed_in(key).await;
        let page = browser.get(&path).await;
        assert_has(words(&page), reason);
        assert!(!page.text.contains(r#"value="approve""#) && !page.text.contains(r#"value="deny""#));
        assert_eq!(page.text.contains(r#"value="revoke""#), may_revoke, "{key}");
        browser.submit(&path, &[("decision", "approve")]).await.with_status(403);
    }

    gateway.signed_in("manager").await.submit(&path, &[("decision", "approve")]).await.with_status(303);
    let auditor = gateway.signed_in("auditor").await;
    for (blocked, text) in [
        ("manager", "The approvals no longer suffice."),
        ("alice", "The gateway has voided this request. The requester was blocked."),
    ] {
        assert_eq!(gateway.setup.cli(&format!("callers block {blocked}")).await.status, 0);
        eventually(text, async || words(&auditor.get(&path).await).contains(text)).await;
    }
}

#[tokio::test]
async fn the_command_lists_shows_and_decides_and_escapes_stay_text() {
    let mock = Mock::start().await;
    mock.declares(&["amount", "memo"]);
    let gateway = setup(&mock).config(json!({ "listen": format!("127.0.0.1:{}", free_port()) })).start().await;
    let id =
        ask(&gateway, "plain", json!({ "amount": 5, "memo": "\u{1b}[2J\u{9b}\n\"amount\": 1", "extra": "5" })).await;
    let manager = gateway.setup.clone().env("TOOLGATE_CONSOLE_KEY", "manager\r\n");

    assert_has(manager.cli("approvals list").await.out, &format!("{id}  pending  alice"));
    let denied = manager.cli(&format!("approvals deny {id} --note no\u{1b}[1m")).await;
    assert!(denied.status == 0 && denied.out.starts_with("Denied."), "{}{}", denied.out, denied.err);
    let shown = manager.cli(&format!("approvals show {id}")).await.out;
    for part in [
        "\n  \"amount\": 5\n",
        r#""memo": "\u001b[2J\u009b\n\"amount\": 1""#,
        "or a name inside it:\n  \"extra\": \"5\"\n",
        "deny by manager (api-key)\n    \"no\\u001b[1m\"",
    ] {
        assert_has(&shown, part);
    }
    let late = manager.cli(&format!("approvals approve {id}")).await;
    assert_eq!((late.status, late.err.as_str()), (1, "error: This request is already denied.\n"));

    let second = ask(&gateway, "plain", json!({})).await;
    assert_eq!(manager.cli(&format!("approvals approve {second} --json")).await.json()["state"], "approved");
    assert_has(manager.cli(&format!("approvals revoke {second}")).await.out, "Revoked.");
    assert_eq!(manager.cli("approvals list --json").await.json(), json!([]));
    assert_eq!(each(&manager.cli("approvals list --state denied --json").await.json(), "id"), [id]);

    // These do not fit on one page of the API.
    for number in 0..50 {
        let id = ask(&gateway, "plain", json!({ "amount": number })).await;
        gateway.api("manager").at(&format!("/approvals/{id}/deny")).raw("").await.with_status(200);
    }
    assert_eq!(manager.cli("approvals list --all --json").await.json().as_array().unwrap().len(), 52);
    for (arguments, status) in [("show ../me", 1), ("show 0123456789", 1), ("list --state open", 2), ("approve", 2)] {
        assert_eq!(manager.cli(&format!("approvals {arguments}")).await.status, status, "{arguments}");
    }
}

#[tokio::test]
async fn the_command_sends_its_key_only_where_it_is_safe() {
    let (mock, authority) = (Mock::start().await, pki::Authority::new());
    let setup = setup(&mock).config(json!({ "tls": { "cert_file": "cert.pem", "key_file": "key.pem" } }));
    let identity = authority.issue("gateway");
    setup.write("cert.pem", &identity.certificate);
    setup.write("key.pem", &identity.key);
    setup.write("ca.pem", &format!("\u{feff}{}", authority.pem().replace('\n', "\r\n")));
    let gateway = setup.start().await;
    let list = async |key: &str, flags: &str| {
        setup.clone().env("TOOLGATE_CONSOLE_KEY", key).cli(&format!("-c none.yaml approvals list {flags}")).await
    };
    let trusted = format!("--url {}/ --ca-file ca.pem", gateway.base);
    assert_eq!(list("manager", &format!("{trusted} --json")).await.json(), json!([]));

    // This address is not loopback, yet a request to it would reach the mock.
    let exposed = mock.url.replace("127.0.0.1", "0.0.0.0");
    for (key, flags, message) in [
        ("manager", format!("--url {exposed}"), "must use https"),
        ("manager", format!("--url {}", gateway.base), "--ca-file"),
        ("manager", "--json".to_owned(), "--url"),
        ("", trusted.clone(), "set TOOLGATE_CONSOLE_KEY"),
        ("alice", trusted.clone(), "does not accept the key"),
    ] {
        let ran = list(key, &flags).await;
        assert_eq!((ran.status, ran.out.as_str()), (1, ""), "{flags}");
        assert_has(ran.err, message);
    }
    assert!(mock.seen("GET").is_empty());

    let elsewhere = format!("{}/elsewhere", mock.url);
    mock.on("GET", move |_| mock::with(mock::status(307), "location", &elsewhere));
    assert_has(list("manager", &format!("--url {}", mock.url)).await.err, "answered 307");
    assert_eq!(mock.seen("GET").len(), 1);
}

/// Its processes are killed when it is dropped.
struct ProcessGroup(Pid);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

#[tokio::test]
async fn the_served_demo_has_a_waiting_refund_that_its_printed_key_approves() {
    let folder = tempfile::tempdir().unwrap();
    let printed = folder.path().join("printed");
    let mut command = tokio::process::Command::new(binary());
    command.args(["demo", "--serve"]).env("TMPDIR", folder.path()).stdout(std::fs::File::create(&printed).unwrap());
    let mut demo = command.process_group(0).spawn().unwrap();
    // The demo's gateway is in its process group.
    let group = ProcessGroup(Pid::from_raw(demo.id().unwrap() as i32).unwrap());
    let text = until("the demo", async || Some(source(&printed)).filter(|text| text.contains("Ctrl-C"))).await;
    let find = |pattern: &str| Regex::new(pattern).unwrap().captures(&text).expect(pattern)[1].to_owned();

    let (base, page) = (find(r"The console is at (\S+)/console"), find(r"waits for manager-1 at http://[^/]+(\S+)"));
    let browser = console::Browser::new(&base);
    browser.post("/console/login", &[("key", &find(r"manager-1 \(.*\) +(\S+)"))]).await.with_status(303);
    for (state, text) in [("pending", "48000"), ("used", "approved by manager-1"), ("denied", "denied by manager-1")] {
        assert_has(words(&browser.get(&format!("/console/approvals?state={state}")).await), text);
    }
    browser.submit(&page, &[("decision", "approve")]).await.with_status(303);
    let support = Client::new(&format!("{base}/mcp/orders"), &find(r"Authorization: Bearer (\w+)"));
    let printed_call: Value = serde_json::from_str(&find(r"-d '(.*tools/call.*)'")).unwrap();
    assert_has(support.request("tools/call", printed_call["params"].clone()).await.said(), "paid 48000 cents");
    let operator = Client::new(&format!("{base}/api/me"), &find(r"operator-1 \(.*\) +(\S+)"));
    assert_eq!(operator.verb("GET").await.body["operator"], true);
    assert_eq!(toolgate(find(r"audit log are in (.+)").as_ref(), &["test"]).await.status, 0);

    kill_process(group.0, Signal::TERM).unwrap();
    assert!(demo.wait().await.unwrap().success());
}
