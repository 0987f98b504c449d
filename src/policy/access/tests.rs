//! Which callers may use an upstream at all.

use super::UpstreamAccess;
use crate::caller::Caller;
use crate::testing::compile_policy;

fn alice_has_access(rules: &[&str]) -> bool {
    let rules: String =
        rules.iter().enumerate().map(|(index, rule)| format!("  - {{ id: r{index}, {rule} }}\n")).collect();
    UpstreamAccess::check(&compile_policy(&format!("rules:\n{rules}")), &Caller::new("idp", "alice")).is_some()
}

#[test]
fn access_needs_an_allow_that_could_match_the_caller() {
    for (rest_of_rule, expected) in [
        ("to: { subjects: [alice] }", true),
        ("to: { subjects: [bob] }", false),
        ("to: { scopes: [write] }, step_up: true", true),
        ("to: { scopes: [write] }", false),
        ("to: anyone, when: caller.subject == 'alice'", true),
        ("to: anyone, when: caller.subject == 'bob'", false),
        ("to: anyone, when: args.amount < 5", true),
    ] {
        let rule = format!("allow: {{ tools: [refund] }}, {rest_of_rule}");
        assert_eq!(alice_has_access(&[&rule]), expected, "{rule}");
    }
    assert!(alice_has_access(&["allow: { prompts: [greet] }, to: anyone"]));
    assert!(alice_has_access(&["allow: { resources: ['file:///data/*'] }, to: anyone"]));
}

#[test]
fn a_restriction_removes_access_only_if_it_leaves_nothing() {
    for allowed in ["get_orders", "get_*"] {
        let allow = format!("allow: {{ tools: ['{allowed}'] }}, to: anyone");
        for (restriction, expected) in [
            ("deny: { tools: ['*'] }", false),
            ("deny: { tools: [get_secrets] }", true),
            ("deny: { tools: ['*'], except: [get_orders] }", true),
            ("deny: { tools: ['*'] }, mode: monitor", true),
            ("deny: { tools: ['*'] }, to: { subjects: [alice] }", false),
            ("deny: { tools: ['*'] }, to: { subjects: [bob] }", true),
            ("deny: { tools: ['*'] }, when: args.amount > 5", true),
            ("require: { tools: ['*'] }, when: caller.subject == 'bob'", false),
            ("require: { tools: ['*'] }, when: caller.subject == 'alice'", true),
        ] {
            assert_eq!(alice_has_access(&[&allow, restriction]), expected, "{allowed}, {restriction}");
        }
    }
}
