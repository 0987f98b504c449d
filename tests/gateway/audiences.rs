//! Whom the `to` of a rule or a limit applies to, and what a caller who lacks scopes is told.

use crate::support::tokens::Signer;
use crate::support::*;

const ALLOW_ALL: &str = "rules:\n  - { id: all, allow: { tools: ['*'] }, to: anyone }\n";

/// Whether a call goes through for a token with each of these claims.
async fn passes<const N: usize>(policy: &str, claims: [Value; N]) -> Vec<bool> {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    let gateway = Setup::new(&mock).trusting(&signer).policy(policy).start().await;
    let mut passed = Vec::new();
    for claims in claims {
        passed.push(gateway.client(&signer.token(claims)).call("read", json!({})).await.outcome() == "ok");
    }
    passed
}

/// A policy for each way to stop the callers of `to`.
fn restrictions(to: &str) -> [String; 4] {
    [
        format!("{ALLOW_ALL}  - {{ id: stop, deny: {{ tools: [read] }}, to: {to} }}"),
        format!("{ALLOW_ALL}  - {{ id: stop, require: {{ tools: [read] }}, when: 'false', to: {to} }}"),
        format!("{ALLOW_ALL}  - {{ id: stop, confirm: {{ tools: [read], with: flag }}, to: {to} }}"),
        format!("{ALLOW_ALL}budgets: [{{ id: stop, tools: [read], max: 0, per: 1h, to: {to} }}]"),
    ]
}

#[tokio::test]
async fn a_star_is_a_wildcard_wherever_it_restricts_and_a_letter_in_an_allow() {
    for (to, inside, outside) in [
        (
            "{ subjects: ['*@contractor.example'] }",
            json!({ "sub": "a@contractor.example" }),
            json!({ "sub": "a@example" }),
        ),
        ("{ roles: ['temp-*'] }", json!({ "roles": ["temp-1"] }), json!({ "roles": ["staff"] })),
        ("{ scopes: ['trial:*'] }", json!({ "scope": "trial:a" }), json!({ "scope": "paid" })),
        ("{ claims: { plan: 'free*' } }", json!({ "plan": "free-2" }), json!({ "plan": "paid" })),
    ] {
        for policy in restrictions(to) {
            assert_eq!(passes(&policy, [inside.clone(), outside.clone()]).await, [false, true], "{policy}");
        }
        assert_eq!(passes(&ALLOW_ALL.replace("anyone", to), [inside]).await, [false], "{to}");
    }
    for to in ["{ roles: ['*'] }", "{ issuers: ['https://*'] }"] {
        assert_eq!(passes(&restrictions(to)[0], [json!({ "roles": ["a"] }), json!({})]).await, [false, false]);
    }
}

#[tokio::test]
async fn roles_that_are_withheld_or_unreadable_are_in_doubt() {
    let tokens = || {
        [
            json!({ "_claim_names": { "roles": "src1" } }),
            json!({ "roles": { "contractor": true } }),
            json!({ "roles": ["staff", { "name": "contractor" }] }),
            json!({ "roles": ["staff"] }),
        ]
    };
    let by_condition =
        format!("{ALLOW_ALL}  - {{ id: stop, deny: {{ tools: [read] }}, when: '\"contractor\" in caller.roles' }}");
    let allow = ALLOW_ALL.replace("anyone", "{ roles: [staff] }");
    for policy in restrictions("{ roles: [contractor] }").into_iter().chain([by_condition, allow]) {
        assert_eq!(passes(&policy, tokens()).await, [false, false, false, true], "{policy}");
    }
    assert_eq!(passes(ALLOW_ALL, tokens()).await, [true; 4], "no rule names a role");
}

#[tokio::test]
async fn a_condition_cannot_take_a_withheld_claim_for_an_absent_one() {
    let when = "has(caller.claims.groups) && 'contractor' in caller.claims.groups";
    let policy = format!("{ALLOW_ALL}  - {{ id: stop, deny: {{ tools: [read] }}, when: \"{when}\" }}");
    let tokens = [json!({ "_claim_names": { "groups": "src1" } }), json!({ "hasgroups": true }), json!({})];
    assert_eq!(passes(&policy, tokens).await, [false, false, true]);
}

#[tokio::test]
async fn a_claim_of_another_type_is_in_doubt() {
    let tokens =
        || [json!("true"), json!(1), json!(["true"]), json!(true), json!(false)].map(|it| json!({ "guest": it }));
    for policy in restrictions("{ claims: { guest: true } }") {
        assert_eq!(passes(&policy, tokens()).await, [false, false, false, false, true], "{policy}");
    }
    let allow = ALLOW_ALL.replace("anyone", "{ claims: { guest: true } }");
    assert_eq!(passes(&allow, tokens()).await, [false, false, false, true, false]);
}

#[tokio::test]
async fn every_request_that_lacks_only_scopes_gets_a_challenge() {
    let (mock, signer) = (Mock::start().await, Signer::new("EdDSA", "k"));
    mock.declares(&["amount"]);
    let policy = r#"
rules:
  - { id: small, allow: { tools: [read] }, to: anyone, when: args.amount < 10 }
  - { id: large, allow: { tools: [read] }, to: { scopes: [wide] }, when: args.amount < 100 }
  - { id: documents, allow: { resources: ["x://*"], prompts: [greet] }, to: { scopes: [wide] } }
"#;
    let gateway = Setup::new(&mock).trusting(&signer).policy(policy).start().await;
    let stateless = gateway.client(&signer.token(json!({ "scope": "narrow" })));
    for client in [stateless.initialize().await, stateless] {
        for (method, params) in [
            ("tools/call", json!({ "name": "read", "arguments": { "amount": 50 } })),
            ("resources/read", json!({ "uri": "x://a" })),
            ("prompts/get", json!({ "name": "greet" })),
            ("completion/complete", json!({ "ref": { "type": "ref/prompt", "name": "greet" } })),
            ("completion/complete", json!({ "ref": { "type": "ref/resource", "uri": "x://{a}" } })),
        ] {
            let answer = client.request(method, params).await;
            let challenge = answer.with_status(403).header("www-authenticate").unwrap();
            assert_has(challenge, "insufficient_scope");
            assert_has(challenge, "wide");
        }
        // No scope would help here.
        client.call("read", json!({ "amount": 500 })).await.with_status(200).is("FORBIDDEN");
        client.request("resources/read", json!({ "uri": "y://a" })).await.with_status(200).is("FORBIDDEN");
    }
}
