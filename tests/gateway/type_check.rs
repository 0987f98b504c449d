//! The warnings of `check` about guards that load and guard nothing.

use crate::support::tokens::Signer;
use crate::support::*;

fn lock_file() -> String {
    let options = json!({
        "type": "object", "required": ["force"],
        "properties": { "force": { "type": "boolean" }, "mode": { "enum": ["safe", "fast"], "default": "fast" } },
    });
    let properties = json!({
        "tenant": { "type": "string" }, "path": { "type": "string" }, "cents": { "type": "integer" },
        "dryRun": { "type": "boolean" }, "tier": { "enum": ["gold", "basic"] },
        "tags": { "type": "array", "items": { "type": "string" } },
        "options": { "$ref": "#/$defs/options" }, "steps": { "type": "array", "items": { "$ref": "#/$defs/options" } },
        "env": { "type": "string", "default": "production" }, "count": { "type": "integer", "default": 10 },
        "note": { "anyOf": [{ "type": "string" }, { "type": "null" }] }, "any": { "anyOf": [{}, { "type": "null" }] },
        "tuning": { "$ref": "#/$defs/options", "default": { "force": false } },
        "labels": { "type": "object", "additionalProperties": { "type": "string" } },
    });
    let required = ["tenant", "path", "cents", "dryRun", "tier", "tags", "options", "steps", "any", "labels"];
    let schema =
        json!({ "type": "object", "properties": properties, "required": required, "$defs": { "options": options } });
    let other = json!({ "type": "object", "properties": { "cents": { "type": "string" } }, "required": ["cents"] });
    let tools = json!([
        { "name": "deploy", "inputSchema": schema, "annotations": { "destructiveHint": true } },
        { "name": "other", "inputSchema": other },
    ]);
    json!({ "version": 1, "tools": tools }).to_string()
}

fn project() -> Setup {
    let setup = Setup::of(json!({ "url": "http://127.0.0.1:9/mcp" })).policy("");
    setup.write("policies/up.lock.json", &lock_file());
    setup
}

/// `expected` is part of a warning's message or help. If it is empty there must be no warning. There is never an error.
async fn assert_warns(setup: &Setup, expected: &str) {
    let ran = setup.cli("check --strict --json").await;
    let context = format!("{}\n{}", setup.read("policies/up.yaml"), ran.out);
    assert_eq!(ran.json()["errors"], 0, "{context}");
    assert_eq!(ran.status, i32::from(!expected.is_empty()), "{context}");
    let said = ["message", "help"].map(|key| each(&ran.json()["problems"], key).join("\n")).join("\n");
    assert!(said.contains(expected), "{expected:?} is not in {context}");
}

/// Each case is a policy, and what [`assert_warns`] expects of it.
async fn assert_each(cases: impl IntoIterator<Item = (String, &str)>) {
    for (policy, expected) in cases {
        assert_warns(&project().policy(&policy), expected).await;
    }
}

fn deny(condition: &str) -> String {
    format!("rules: [{{ id: a, deny: {{ tools: [deploy] }}, when: {} }}]\n", json!(condition))
}

async fn assert_conditions(cases: &[(&str, &str)]) {
    assert_each(cases.iter().map(|(condition, expected)| (deny(condition), *expected))).await;
}

#[tokio::test]
async fn comparisons_that_never_hold_are_found() {
    assert_conditions(&[
        ("args.dryRun == 'false'", "write false, without quotes"),
        ("args.cents == '5'", "`args.cents` is a number and `\"5\"` is a string"),
        ("args.cents > '5'", "`>` does not work on"),
        ("args.tenant != 5", "in quotes"),
        ("args.cents in [1, '2']", "never equal"),
        ("args.tier == 'glod'", "did you mean `gold`?"),
        ("args.tier in ['gold', 'silver']", "`args.tier` is never \"silver\""),
        ("args.tier.startsWith('plat')", "is false for every value"),
        ("args.tenant.lowerAscii() == 'Acme'", "did you mean `acme`?"),
        ("caller.roles == 'agent'", "write `\"agent\" in caller.roles`"),
        ("args.tags == 'prod'", "in args.tags"),
        ("args.tags.contains('prod')", "`contains` does not work on"),
        ("'prod' in args.tenant", "`in` needs a list"),
        ("args.?note == 'x'", "orValue"),
        ("args.steps.exists(step, step.force == 'true')", "`args.steps[].force` is a boolean"),
        ("args.steps.map(step, step.force).exists(force, force == 1)", "never equal"),
        ("args.tenant && args.dryRun", "a condition needs a boolean"),
        ("args.cents", "`when` needs a boolean"),
        ("size(args.cents) > 1", "`size` does not work on"),
        ("path_matches(args.tags, ['/a/**'])", "`path_matches` needs a string"),
        ("path_matches(args.path, [])", "matches nothing"),
        ("caller.subject == '*@example.com'", "is no wildcard"),
        ("args.path == '${caller.subject}'", "plain text"),
        ("'suport' in caller.roles", "did you mean `support`?"),
        ("caller.issuer == 'api_key'", "no issuer"),
    ])
    .await;
}

#[tokio::test]
async fn correct_conditions_get_no_warning() {
    let conditions = [
        "args.dryRun == false && args.cents > 1.5 && args.cents * 1.5 < 10 && args.tier in ['gold', 'basic']",
        "args.steps.exists(step, step.force) && args.steps[0].force && size(args.tags) > 1 && 'a' in args.tags",
        "args.steps.filter(step, step.force).size() > 1 && args.tags.exists_one(tag, tag.endsWith('a'))",
        "args.?note.orValue('') == 'x' || has(args.note) && args.note != null && args.note.contains('a')",
        "args.?env.orValue('production') == 'production' || args.options.?mode.orValue('fast') == 'fast'",
        "!has(args.env) || args.env == 'production'",
        "has(args.env)",
        "args.any == 1 || args.any == 'a' || args.any.deep == true || args.labels.anything == 'a'",
        "args.labels.exists(key, key == 'a' && args.labels[key] == 'b')",
        "caller.claims.level > 1 && caller.claims.team == args.tenant && 'auditor' in caller.roles",
        "now.getHours() > 8 && now - timestamp(args.tenant) > duration('1h') && now.getDayOfWeek('UTC') in [0, 6]",
        "int(args.cents) / 100 > 1 && args.cents / 100.0 > 1 && args.cents % 2 == 0 && type(args.any) == string",
        "(args.dryRun ? 'a' : args.tier) == 'a' && args.tenant.split(',').all(part, part.trim().size() < 3)",
        "path_matches(args.path, ['/app/[id]/**', '/**/*.pem', '/files/' + caller.claims.team + '/**'])",
        "url_matches(args.path, ['https://example.com', 'http://[::1]:*/a/**']) && args.path.matches('^a?[0-9]')",
        "args.tenant == 'https://example.com' // a comment",
    ];
    assert_each(conditions.map(|condition| (deny(condition), ""))).await;
}

#[tokio::test]
async fn misspelled_names_are_found_at_any_depth_and_in_mixed_rules() {
    assert_conditions(&[
        ("args.options.froce", "did you mean `force`?"),
        ("has(args.options.mdoe)", "did you mean `mode`?"),
        ("'mdoe' in args.options", "did you mean `mode`?"),
        ("args.steps.all(step, step['froce'])", "`args.steps[]` has no member `froce`"),
        ("args.?tenat.orValue('') == 'a'", "did you mean `tenant`?"),
        ("args.?options.?froce.orValue(false)", "did you mean `force`?"),
        ("args.tenant.id == 'a'", "needs an object"),
        ("args.options.mode == 'fast'", "`args.options.mode` is optional"),
    ])
    .await;
    let rule = |targets: &str, when: &str| format!("rules: [{{ id: a, deny: {{ {targets} }}, when: \"{when}\" }}]");
    assert_each([
        (rule("tools: [deploy], prompts: [p]", "has(args.tenat)"), "did you mean `tenant`?"),
        (rule("tools: [deploy], prompts: [p]", "has(args.topic)"), ""),
        (rule("tools: [deploy], resources: ['x://*']", "has(args.topic)"), "has no argument `topic`"),
        (rule("tools: [deploy], prompts: ['*']", "tool == 'delpoy'"), "did you mean `deploy`?"),
        (rule("tools: [deploy], prompts: ['*']", "tool == 'greet'"), ""),
        (rule("tools: ['*'], prompts: ['*'], except: [delpoy]", "true"), "did you mean `deploy`?"),
        (rule("tools: ['*'], prompts: ['*'], except: [greet]", "true"), ""),
        (rule("prompts: [p]", "args.draft == true"), "never equal"),
        (rule("resources: ['x://*']", "has(args.path)"), "a resource has no arguments"),
        (rule("tools: ['*']", "args.cents == 5"), "in `other`, `args.cents` is a string"),
        (rule("tools: ['*']", "tool == 'deploy' && args.cents == 5"), ""),
    ])
    .await;
}

#[tokio::test]
async fn a_guard_that_an_omission_escapes_is_found_and_the_advice_is_safe() {
    let guarded = "has(args.env) && args.env == 'production'";
    let advice = "give it `default: \"production\"`";
    let with_schema = |schema: &str| deny(guarded) + &format!("tools: {{ deploy: {{ schema: {schema} }} }}");
    let budget = "budgets: [{ id: a, tools: [deploy], sum: 'has(args.count) ? args.count : 1', max: 9, per: 1h }]";
    assert_each([
        (deny(guarded), advice),
        (deny(&format!("args.cents > 5 && {guarded}")), advice),
        (deny("args.?env.orValue('') == 'production'"), advice),
        (deny("args.steps.exists(step, has(step.mode) && step.mode == 'fast')"), "leaves out `args.steps[].mode`"),
        (deny("!has(args.env) || args.env == 'dev'").replace("deny", "require"), advice),
        (deny("has(args.count) && args.count > caller.claims.most"), "then uses 10"),
        (
            deny("has(args.tuning) && args.tuning.mode == 'fast'")
                + "tools: { deploy: { schema: { properties: { tuning: { properties: { mode: { default: fast } } } } } } }",
            "leaves out `args.tuning` ",
        ),
        (budget.to_owned(), "then uses 10"),
        (deny("args.env == 'production'"), "args.?env.orValue(\"production\")"),
        (deny("has(args.env) && args.env == 'dev'"), ""),
        (with_schema("{ properties: { env: { default: production } } }"), ""),
        (with_schema("{ required: [env] }"), ""),
    ])
    .await;
}

#[tokio::test]
async fn patterns_that_miss_what_they_name_are_found() {
    assert_conditions(&[
        ("url_matches(args.path, ['https://a.example/Shared%20Documents/**'])", "Shared Documents/**"),
        ("url_matches(args.path, ['https://admin.example.com/'])", "only the front page"),
        ("url_matches(args.path, ['http://192.0.2.0/24'])", "not a range"),
        ("path_matches(args.path, ['/data/**.pem'])", "write `/data/**/*.pem`"),
        ("path_matches(args.path, '/data/log[0-9]')", "`[0-9]` stands only for itself"),
        ("path_matches(args.path, ['/data/a?'])", "`?` stands only for itself"),
        ("path_matches(args.path, ['/home/${caller.subject}/**'])", "stands only for itself"),
        ("['/a/**.key'].exists(pattern, path_matches(args.path, pattern))", "whole segment"),
        ("path_matches(args.path, ['/' + caller.subject + '/**.key'])", "whole segment"),
        ("path_matches(args.path, ['/%s/**'.format([caller.subject])])", "build the pattern with `+`"),
    ])
    .await;
    let rule = |effect: &str, pattern: &str| {
        format!("rules: [{{ id: a, {effect}: {{ resources: ['{pattern}'] }}, to: anyone }}]")
    };
    assert_each([
        (rule("deny", "x://notes/{id}"), "`{id}` stands only"),
        (rule("deny", "file:///data/**/*.pem"), "one `*` is enough"),
        (rule("deny", "https://docs.example.com"), "only the front page"),
        (rule("deny", "/data/hr/*"), "starts with a scheme"),
        (rule("allow", "https://*.example.com/*"), "any other host"),
        (rule("allow", "https://*"), ""),
    ])
    .await;
}

#[tokio::test]
async fn a_comment_that_swallows_lines_is_found() {
    let rule = |style: &str| {
        let lines = "      args.path != 'https://a' // the limit\n      && args.cents <= 100\n";
        format!("rules:\n  - id: a\n    require: {{ tools: [deploy] }}\n    when: {style}\n{lines}")
    };
    let with_crlf = rule("|-").replace('\n', "\r\n");
    assert_each([
        (rule(">-"), "part of the comment"),
        (rule(""), "part of the comment"),
        (rule("|-"), ""),
        (with_crlf, ""),
    ])
    .await;
}

#[tokio::test]
async fn tool_settings_are_held_against_the_servers_schema() {
    let cases = [
        ("inject: { tenant_id: '${caller.claims.tenant}' }", "did you mean `tenant`?"),
        ("inject: { api_key: a }", "has no argument `api_key`"),
        ("inject: { api_key: a }, schema: { properties: { api_key: {} } }", ""),
        ("inject: { dryRun: 'yes' }", "is a boolean"),
        ("inject: { dryRun: 'true', tier: gold, cents: '5' }", ""),
        ("schema: { properties: { tags: { maxLength: 3 } } }", "did you mean `maxItems`?"),
        ("schema: { properties: { tags: { pattern: a } } }", "under `items`"),
        ("schema: { properties: { tenant: { maximum: 3 } } }", "did you mean `maxLength`?"),
        ("schema: { properties: { cents: { type: string } } }", "no value fits both"),
        ("schema: { properties: { tier: { not: { const: glod } } } }", "did you mean `gold`?"),
        ("schema: { properties: { dryRun: { not: { enum: ['false'] } } } }", "is a boolean"),
        ("schema: { properties: { count: { maximum: 5, default: 6 } } }", "this default breaks"),
        ("schema: { properties: { steps: { items: { properties: { froce: { const: false } } } } } }", "`force`?"),
        ("schema: { not: { required: [ntoe] } }", "did you mean `note`?"),
        ("schema: { properties: { tags: { maxItems: 3, items: { pattern: a } }, any: { maximum: 1 } } }", ""),
        ("inject: { tenant: '{caller.claims.tenant}' }", "sent as it is written"),
        ("idempotency: { by: caller.claims.jti }", "when a token is renewed"),
        ("effect: read", "marks `deploy` as destructive"),
        ("idempotency: { key: { from: [path, env] } }", "two keys"),
        ("idempotency: { by: caller.roles }", "`by` needs"),
    ];
    assert_each(cases.map(|(settings, expected)| (format!("tools: {{ deploy: {{ {settings} }} }}"), expected))).await;
}

#[tokio::test]
async fn limits_and_audiences_are_checked() {
    let budget = |keys: &str| format!("budgets: [{{ id: b, tools: [deploy], max: 9, per: 1h, {keys} }}]");
    let allow = |to: &str| format!("rules: [{{ id: a, allow: {{ prompts: [p] }}, to: {to} }}]\n");
    assert_each([
        (budget("sum: args.cents / 100"), "divide by 100.0"),
        (budget("sum: (args.cents + 99) / 100"), ""),
        (budget("except: [deploy]"), "takes out all"),
        (budget("to: { roles: ['agent, admin'] }"), "is one name"),
        (budget("sum: args.tenant"), "`sum` needs a number"),
        (budget("by: args.options"), "`by` needs"),
        (budget("to: { roles: [suport] }"), "did you mean `support`?"),
        (budget("to: { subjects: ['*@contractor.example'] }"), ""),
        (allow("{ roles: ['*'] }"), "`*` is no wildcard"),
        (allow("{ claims: { email: '*@example.com' } }"), "`*` is no wildcard"),
    ])
    .await;

    let signer = Signer::new("EdDSA", "k");
    for (role, expected) in
        [("buyer-east", ""), ("byuer-west", "did you mean `buyer-west`?"), ("Buyer_West", "`buyer-west`?")]
    {
        let policy = allow("{ roles: [buyer-west] }") + &budget(&format!("to: {{ roles: [{role}] }}"));
        assert_warns(&project().trusting(&signer).policy(&policy), expected).await;
    }
}

#[tokio::test]
async fn separate_records_are_suggested_where_a_tenant_goes_to_the_server() {
    let signer = Signer::new("EdDSA", "k");
    for (claim, idempotency, expected) in [
        ("tenant", "{}", "by: caller.claims.tenant"),
        ("tenant", "{ by: caller.claims.tenant }", ""),
        ("email", "{}", ""),
    ] {
        let setup = project()
            .trusting(&signer)
            .upstream(json!({ "headers": { "x-for": format!("${{caller.claims.{claim}}}") } }));
        assert_warns(&setup.policy(&format!("tools: {{ deploy: {{ idempotency: {idempotency} }} }}")), expected).await;
    }
}

#[tokio::test]
async fn each_file_that_is_not_read_is_found() {
    let policy = json!({ "version": 1, "upstream": "up", "rules": [{ "id": "no", "deny": { "tools": ["deploy"] } }] });
    let (policy, lock) = (policy.to_string(), lock_file());
    for (name, text, expected) in [
        ("policies/deny.json", &policy, "this file is not read"),
        ("policies/team/deny.yaml.txt", &policy, "this file is not read"),
        ("policies/.deny.yaml", &policy, "this file is not read"),
        ("policies/deny.test.yaml", &policy, "holds tests"),
        ("policies/notes.txt", &"anything".to_owned(), "this file is not read"),
        ("deny.yaml", &policy, "this file is not read"),
        ("policy/deny.yaml", &policy, "this file is not read"),
        ("staging/deny.yaml", &policy, ""),
        ("policies/locks/up.lock.json", &lock, "pins nothing"),
        ("policies/up.lock", &lock, "pins nothing"),
        ("policies/upp.lock.json", &lock, "did you mean `up`?"),
        ("up.lock.json", &lock, "pins nothing"),
        ("policies/README.md", &"anything".to_owned(), ""),
        ("policies/..data/deny.yaml", &policy, ""),
        ("notes.txt", &"anything".to_owned(), ""),
    ] {
        let setup = project();
        setup.write(name, text);
        assert_warns(&setup, expected).await;
    }
}

#[tokio::test]
async fn the_arguments_of_sql_reads_only_have_types() {
    assert_conditions(&[
        ("!sql_reads_only(args.path, 'sqlite', ['orders', args.tenant + '.*'])", ""),
        ("!sql_reads_only(args.path, 'mysql', 'orders', ['mine'])", ""),
        ("!sql_reads_only(args.cents, 'sqlite', ['orders'])", "a query"),
        ("!sql_reads_only(args.path, 1, ['orders'])", "a dialect"),
        ("!sql_reads_only(args.path, args.dryRun ? 'sqlite' : 'pg', ['orders'])", "no SQL dialect `pg`"),
        ("!sql_reads_only(args.path, 'sqlite', ['orders', 1])", "a pattern"),
        ("!sql_reads_only(args.path, 'sqlite', ['orders'], [true])", "a pattern"),
        ("!sql_reads_only(args.path, 'sqlite', [])", "an empty list"),
        ("!sql_reads_only(args.path, 'sqlite', [args.tenant + '_%'])", "the only wildcard"),
        ("!sql_reads_only(args.path, 'sqlite', ['%s.*'.format([args.tenant])])", "can widen it"),
        ("sql_reads_only(args.path, 'sqlite', ['orders']) == 'false'", "without quotes"),
    ])
    .await;
}
