//! Finds and runs the policy tests.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Deserialize;

use super::file::{TestCase, TestFile};
use super::report::{TestReport, TestResult, UnexercisedRule};
use crate::gateway::Code;
use crate::offline::decision::{OfflineCall, decide_call, explain_rules};
use crate::offline::project::Project;
use crate::policy::{Policy, TargetKind, policy_files};
use crate::yaml::{Document, Location, Problem, Problems, Shape};

/// Mistakes in the test files go to `problems`.
pub(crate) fn run_tests(project: &Project, problems: &mut Problems) -> TestReport {
    let shape = Shape::of::<TestFile>();
    let mut report = TestReport::default();
    // The source and the id of each rule that took effect in some test.
    let mut exercised = BTreeSet::new();
    for path in problems.ok_or_record(test_files(project)).unwrap_or_default() {
        let Some(document) = problems.ok_or_record(Document::read(&path)) else { continue };
        let Some(TestFile { upstream, tests, .. }) = parse(&document, &shape, problems) else { continue };
        let policy = project.policy(&upstream).map_err(|message| document.at("/upstream").error(message));
        let Some(policy) = problems.ok_or_record(policy) else { continue };
        for (index, case) in tests.into_iter().enumerate() {
            let at = document.at("/tests").key(index);
            let Some(call) = problems.ok_or_record(call_of(project, &case, &upstream, policy, &at)) else { continue };
            let actual = decide_call(project, policy, &call);
            for explained in explain_rules(policy, &call, &actual) {
                if explained.takes_effect || actual.rule.as_ref() == Some(&explained.rule) {
                    exercised.insert((explained.source, explained.rule));
                }
            }
            report.tests.push(TestResult {
                passed: actual.admits(&case.expect, case.rule.as_deref()),
                name: case.name,
                upstream: upstream.clone(),
                source: at.key("name").origin(),
                expected: case.expect,
                expected_rule: case.rule,
                actual,
            });
        }
    }
    for rule in project.policies.by_upstream.values().flat_map(|policy| &policy.rules) {
        let source = rule.source.at().origin();
        // Inserting also keeps a rule that several upstreams share from being reported twice.
        if exercised.insert((source.clone(), rule.id.clone())) {
            report.unexercised.push(UnexercisedRule { rule: rule.id.clone(), source });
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
    let file = TestFile::deserialize(&document.value);
    problems.ok_or_record(file.map_err(|error| document.at("").error(error.to_string())))
}

fn call_of(
    project: &Project,
    case: &TestCase,
    upstream: &str,
    policy: &Policy,
    at: &Location,
) -> Result<OfflineCall, Problem> {
    let (kind, name) = match (&case.tool, &case.prompt, &case.resource) {
        (Some(name), None, None) => (TargetKind::Tool, name),
        (None, Some(name), None) => (TargetKind::Prompt, name),
        (None, None, Some(uri)) => (TargetKind::Resource, uri),
        _ => return Err(at.key("name").error("a test needs exactly one of `tool`, `prompt` and `resource`")),
    };
    // A misspelled tool is refused just like a forbidden one, so its test would pass.
    if let Some(tools) = project.pinned.get(upstream).filter(|_| kind == TargetKind::Tool)
        && !tools.contains_key(name)
        && case.expect != Code::ToolUnavailable.as_str()
    {
        let problem = at.key("tool").error(format!("the lock file has no tool `{name}`"));
        return Err(problem.suggest(name, tools.keys().map(String::as_str)));
    }
    let budgets = || policy.budgets.iter().map(|budget| budget.limit.id.as_str());
    if let Some(id) = case.spent.keys().find(|id| !budgets().any(|known| known == *id)) {
        let problem = at.key("spent").key(id).key_error(format!("no budget has the id `{id}`"));
        return Err(problem.suggest(id, budgets()));
    }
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
    })
}
