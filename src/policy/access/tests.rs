//! Which callers may use an upstream at all.

use super::UpstreamAccess;
use crate::caller::Caller;
use crate::testing::compile_policy;

fn alice_has_access(rules: &[&str]) -> bool {
    alice_has_access_under("", rules)
}

fn alice_has_access_under(tools: &str, rules: &[&str]) -> bool {
    let rules: String =
        rules.iter().enumerate().map(|(index, rule)| format!("  - {{ id: r{index}, {rule} }}\n")).collect();
    UpstreamAccess::check(&compile_policy(&format!("{tools}\nrules:\n{rules}")), &Caller::new("idp", "alice")).is_some()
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

#[test]
fn access_needs_one_open_operation() {
    for (allow, deny, expected) in [
        ("tools: [tickets#list]", "tools: [other]", true),
        ("tools: [tickets#list]", "tools: [tickets]", false),
        ("tools: [tickets#list], except: [tickets]", "tools: [other]", false),
        ("tools: [tickets]", "tools: [tickets#delete]", true),
        ("tools: [tickets]", "tools: [tickets#*]", false),
        ("tools: [tickets]", "tools: [tickets], except: [tickets#list]", true),
        ("tools: [tickets#get_list], except: ['*_list']", "tools: ['*_list']", true),
        ("tools: [tickets#get_*]", "tools: ['*'], except: [tickets#*_own]", true),
        ("tools: ['*#get_list']", "tools: ['*_list']", true),
        ("tools: ['*#list']", "tools: ['*']", false),
        ("tools: ['*ets']", "tools: ['*'], except: [tickets#list]", true),
    ] {
        let rules = [&format!("allow: {{ {allow} }}, to: anyone")[..], &format!("deny: {{ {deny} }}")];
        assert_eq!(alice_has_access_under("tools: { tickets: { operation: action } }", &rules), expected, "{rules:?}");
    }
}
