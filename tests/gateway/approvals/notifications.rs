//! Webhooks and Slack messages about new requests.

use super::*;
use crate::support::mock::status;

const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

fn notifying(mock: &Mock, notify: Value) -> Setup {
    let secrets = json!({ "hook": { "env": "HOOK" } });
    setup(mock).env("HOOK", SECRET).config(json!({ "secrets": secrets, "approvals": { "notify": [notify] } }))
}

#[tokio::test]
async fn a_webhook_is_signed_retried_and_has_no_arguments() {
    let (mock, receiver) = (Mock::start().await, Mock::start().await);
    receiver.on("POST", |_| status(503));
    let gateway = notifying(&mock, json!({ "webhook": receiver.url, "secret": "${secrets.hook}" })).start().await;
    let arguments = json!({ "text": "confidential" });
    let id = pending(&gateway.alice().call("plain", arguments.clone()).await);
    let first = receiver.awaits("POST", 1).await;
    receiver.on("POST", |_| status(204));
    assert_eq!(pending(&gateway.alice().call("plain", arguments).await), id);
    let delivered = ["toolgate_approval_notifications_total", "delivered"];
    eventually("the delivery", async || gateway.metric(&delivered).await == 1.0).await;

    let last = receiver.seen("POST").pop().unwrap();
    assert!(last.number > first.number && last.header("webhook-id") == first.header("webhook-id"));
    let data = &last.body["data"];
    assert_eq!(
        [&data["id"], &data["tool"], &data["subject"], &data["reason"]],
        [&id, "plain", "alice", "A manager must agree."]
    );
    assert_eq!(data["url"], format!("{}/console/approvals/{id}", gateway.base));
    assert!(!last.text.contains("confidential"));

    // The specification's own library is the judge of the signature.
    let headers =
        Value::from_iter(["webhook-id", "webhook-timestamp", "webhook-signature"].map(|it| (it, last.header(it))));
    let verified = run(&node("verify-webhook.js"), &[SECRET, &headers.to_string(), &last.text]).await;
    assert_eq!(verified.trim(), "approval.requested");
}

#[tokio::test]
async fn a_callers_markup_stays_text_in_slack() {
    let (mock, receiver) = (Mock::start().await, Mock::start().await);
    receiver.on("POST", |_| status(200));
    let mut setup = notifying(&mock, json!({ "slack": receiver.url }));
    setup.config["auth"]["api_keys"][0]["subject"] = "<!channel> <https://a.example|*click*>\n\u{202e}".into();
    let gateway = setup.config(json!({})).start().await;
    let id = pending(&gateway.alice().call("plain", amount(1)).await);
    let message = receiver.awaits("POST", 1).await.body;
    let [summary, link] = [0, 1].map(|index| &message["blocks"][index]["text"]);
    assert_eq!(
        (&summary["type"], &summary["text"], &message["mrkdwn"]),
        (&json!("plain_text"), &message["text"], &json!(false))
    );
    assert_has(
        summary["text"].as_str().unwrap(),
        r"&lt;!channel&gt; &lt;https://a.example|*click*&gt;\u000a\u202e asks",
    );
    assert_has(&link["text"], &format!("<{}/console/approvals/{id}|", gateway.base));
}

#[tokio::test]
async fn a_notification_that_is_given_up_does_not_lose_the_request() {
    let (mock, receiver) = (Mock::start().await, Mock::start().await);
    receiver.on("POST", |_| status(410));
    let gateway = notifying(&mock, json!({ "slack": format!("{}/a-secret-path", receiver.url) })).start().await;
    let id = pending(&gateway.alice().call("plain", amount(1)).await);
    gateway.logs_line_with(&["a notification was given up", &id, "410"]).await;
    assert_eq!(gateway.metric(&["toolgate_approval_notifications_total", "failed"]).await, 1.0);
    assert!(!gateway.log().contains("a-secret-path"));
    approve(&gateway, &id).await;
    gateway.alice().call("plain", amount(1)).await.is("ok");
}

#[tokio::test]
async fn a_receiver_that_cannot_work_is_refused_at_start_up() {
    let mock = Mock::start().await;
    for (notify, cause) in [
        (json!({ "webhook": mock.url }), "needs a `secret`"),
        (json!({ "webhook": mock.url, "secret": "whsec_?" }), "must be base64"),
        (json!({ "slack": mock.url, "webhook": mock.url, "secret": "s" }), "needs either"),
        (json!({ "slack": "${secrets.hook}" }), "its URL must be a URL"),
        (json!({ "slack": "http://chat.example/hook" }), "must use https"),
    ] {
        let ran = notifying(&mock, notify).cli("run").await;
        assert!(ran.status != 0 && !ran.err.contains(SECRET), "{}", ran.err);
        assert_has(ran.err, cause);
    }
}
