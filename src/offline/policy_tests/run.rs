//! Finds and runs the policy tests.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Deserialize;

use super::file::{TestCase, TestFile};
use super::report::{TestReport, TestResult, UnexercisedRule};
use super::texts;
use crate::gateway::Code;
use crate::offline::decision::{
    ALLOW, GivenResult, OfflineCall, OfflineDecision, Resolution, check_given, decide_call, explain_rules,
    filter_result, given_facts, resolve_call,
};
use crate::offline::project::Project;
use crate::policy::{Policy, TargetKind, policy_files};
use crate::schema::ToolSignature;
use crate::text::quoted;
use crate::yaml::{Document, Location, Problem, Problems, Shape};

/// Mistakes in the test files go to `problems`.
pub(crate) fn run_tests(project: &Project, problems: &mut Problems) -> TestReport {
    let shape = Shape::of::<TestFile>();
    let mut report = TestReport::default();
    // The source and the id of each rule and filter that took effect in some test.
    let mut exercised = BTreeSet::new();
    for path in problems.ok_or_record(test_files(project)).unwrap_or_default() {
        let Some(document) = problems.ok_or_record(Document::read(&path)) else { continue };
        let Some(TestFile { upstream, tests, .. }) = parse(&document, &shape, problems) else { continue };
        if let Err(message) = project.endpoint(&upstream) {
            problems.push(document.at("/upstream").error(message));
            continue;
        }
        for (index, case) in tests.into_iter().enumerate() {
            let at = document.at("/tests").key(index);
            let actual = decide_case(project, &case, &upstream, &at, &mut exercised);
            let Some(actual) = problems.ok_or_record(actual) else { continue };
            let mismatches = texts::mismatches(&case, &actual);
            let expected = case.expect.unwrap_or_else(|| ALLOW.to_owned());
            report.tests.push(TestResult {
                passed: actual.admits(&expected, case.rule.as_deref()) && mismatches.is_empty(),
                name: case.name,
                upstream: upstream.clone(),
                source: at.key("name").origin(),
                expected,
                mismatches,
                expected_rule: case.rule,
                actual,
            });
        }
    }
    for policy in project.policies.by_upstream.values() {
        let rules = policy.rules.iter().map(|rule| (&rule.id, &rule.source));
        for (id, source) in rules.chain(policy.filters.iter().map(|filter| (&filter.id, &filter.source))) {
            let source = source.at().origin();
            // Inserting also keeps a rule that several upstreams share from being reported twice.
            if exercised.insert((source.clone(), id.clone())) {
                report.unexercised.push(UnexercisedRule { rule: id.clone(), source });
            }
        }
    }
    report
}

/// Where the policy is one file, its tests are those beside it.
fn test_files(project: &Project) -> Result<Vec<PathBuf>, Problem> {
    let root = project.config.policy_path();
    if root.is_file() {
        let candidates = ["test.yaml", "test.yml"].map(|extension| root.with_extension(extension));
        return Ok(candidates.into_iter().filter(|path| path.exists()).collect());
    }
    policy_files(&root, true).map_err(|error| Problem::in_file(&root, format!("cannot read it: {error}")))
}

fn parse(document: &Document, shape: &Shape, problems: &mut Problems) -> Option<TestFile> {
    let violations = shape.check(document);
    if !violations.is_empty() {
        for (_, problem) in violations {
            problems.push(problem);
        }
        return None;
    }
    let file = TestFile::deserialize(document.value());
    problems.ok_or_record(file.map_err(|error| document.at("").error(error.to_string())))
}

/// `upstream` may be an endpoint. The rules and filters that take effect are added to `exercised`.
fn decide_case(
    project: &Project,
    case: &TestCase,
    upstream: &str,
    at: &Location,
    exercised: &mut BTreeSet<(String, String)>,
) -> Result<OfflineDecision, Problem> {
    let call = call_of(project, case, upstream, at)?;
    let (kind, listed) = (call.kind, quoted(&call.name));
    let (call, policy) = match resolve_call(project, call).map_err(|cause| at.error(cause))? {
        Resolution::Resolved(call, policy) => (call, policy),
        Resolution::Refused(mut refusal) => {
            // A test that expects a refusal also passes with a name that lacks its prefix, so that is noted.
            if kind != TargetKind::Resource {
                refusal.assumptions.push(format!("{listed}, which is no name at `{upstream}`, is not misspelled"));
            }
            return Ok(refusal);
        }
    };
    check_spent(case, policy, at)?;
    let written = call.name.clone();
    let call = call.with_named_operation(policy).map_err(|cause| at.key("tool").error(cause))?;
    if kind == TargetKind::Tool {
        check_pinned(project, case, &call, &written, policy, at)?;
    }

    check_given(project, policy, &call).map_err(|cause| at.key("name").error(cause))?;
    let mut actual = decide_call(project, policy, &call);
    if let Some(name) = &actual.missing_lookup {
        let problem = at.key("name").error(format!("this test needs the value of the lookup `{name}`"));
        return Err(problem.help(format!("add `lookups: {{ {name}: VALUE }}`; null stands for an error of its tool")));
    }
    if let Some(result) = &case.result {
        filter_result(project, policy, &call, GivenResult::new(result), &mut actual);
    }
    let has_acted = |id: &String| actual.filtered.contains(id) || actual.monitored.contains(id);
    let filters = policy.filters.iter().filter(|filter| has_acted(&filter.id));
    exercised.extend(filters.map(|filter| (filter.source.at().origin(), filter.id.clone())));
    for explained in explain_rules(policy, &call, &actual) {
        if explained.takes_effect || actual.rule.as_ref() == Some(&explained.rule) {
            exercised.insert((explained.source, explained.rule));
        }
    }
    Ok(actual)
}

fn call_of(project: &Project, case: &TestCase, upstream: &str, at: &Location) -> Result<OfflineCall, Problem> {
    let (kind, name) = match (&case.tool, &case.prompt, &case.resource) {
        (Some(name), None, None) => (TargetKind::Tool, name),
        (None, Some(name), None) => (TargetKind::Prompt, name),
        (None, None, Some(uri)) => (TargetKind::Resource, uri),
        _ => return Err(at.key("name").error("a test needs exactly one of `tool`, `prompt` and `resource`")),
    };
    texts::check(case, at)?;
    Ok(OfflineCall {
        upstream: upstream.to_owned(),
        caller: case.caller.clone().into_caller(&project.config).into(),
        kind,
        is_subscription: false,
        name: name.clone(),
        arguments: case.arguments.clone().into(),
        now: case.now.as_ref().map_or_else(|| chrono::Utc::now().fixed_offset(), |now| now.0),
        spent: case.spent.clone(),
        answer: case.confirm,
        approval: case.approve,
        given: given_facts(case.seen.clone(), case.lookups.clone(), case.write_started.as_ref().map(|time| time.0)),
    })
}

fn check_spent(case: &TestCase, policy: &Policy, at: &Location) -> Result<(), Problem> {
    let budgets = || policy.budgets.iter().map(|budget| budget.limit.id.as_str());
    if let Some(id) = case.spent.keys().find(|id| !budgets().any(|known| known == *id)) {
        let problem = at.key("spent").key(id).key_error(format!("no budget has the id `{id}`"));
        return Err(problem.suggest(id, budgets()));
    }
    Ok(())
}

/// A misspelled tool or operation is refused just like a forbidden one, so its test would pass. `written` is the
/// upstream's name for the tool, with the operation if the test gives that in the name.
fn check_pinned(
    project: &Project,
    case: &TestCase,
    call: &OfflineCall,
    written: &str,
    policy: &Policy,
    at: &Location,
) -> Result<(), Problem> {
    let tools = project.pinned.get(&call.upstream).filter(|_| !case.expects(Code::ToolUnavailable));
    let Some(tools) = tools else { return Ok(()) };
    let name = &call.name;
    let Some(tool) = tools.get(name) else {
        let problem = at.key("tool").error(format!("the lock file has no tool `{name}`"));
        return Err(problem.suggest(name, tools.keys().map(String::as_str)));
    };
    let policy = call.policy_in(policy);
    let is_in_name = written != name && !case.expects(Code::ValidationError);
    if let Some(operation) = policy.target().operation.as_deref().filter(|_| is_in_name)
        && let Some(choices) =
            (ToolSignature { server: tool.schema.as_ref().ok(), policy: &policy }).operation_choices()
        && !choices.contains(operation)
    {
        let problem = at.key("tool").error(format!("the tool `{name}` has no operation `{operation}`"));
        return Err(problem.suggest(operation, choices));
    }
    Ok(())
}
