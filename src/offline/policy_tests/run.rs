//! Policy tests.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::report::{TestReport, TestResult, UnexercisedRule};
use crate::gateway::Code;
use crate::json::Object;
use crate::offline::decision::{CallerSpec, ConfirmAnswer, OfflineCall};
use crate::offline::project::Project;
use crate::policy::{Policy, TargetKind, policy_files};
use crate::yaml::{Document, Location, Problem, Problems, Shape, Time, Version};

/// Tests of a toolgate policy.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "toolgate policy tests")]
pub(crate) struct TestFile {
    #[expect(dead_code, reason = "there is one version so far")]
    version: Version,
    upstream: String,
    tests: Vec<TestCase>,
}

/// Takes one of `tool`, `prompt` and `resource`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TestCase {
    name: String,
    caller: CallerSpec,
    tool: Option<String>,
    prompt: Option<String>,
    /// A URI.
    resource: Option<String>,
    /// No idempotency key is needed.
    #[serde(default)]
    arguments: Object,
    /// Default: the time of the run.
    now: Option<Time>,
    /// What each budget has already counted, by its id.
    #[serde(default)]
    spent: BTreeMap<String, f64>,
    confirm: Option<ConfirmAnswer>,
    /// `allow`, or an error code.
    #[schemars(schema_with = "outcomes")]
    expect: String,
    /// The rule or limit that must have decided.
    rule: Option<String>,
}

fn outcomes(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "enum": Vec::from_iter(["allow"].into_iter().chain(Code::ALL.iter().map(|code| code.as_str()))) })
}

impl Project {
    /// Mistakes in the test files go to `problems`.
    pub(crate) fn run_tests(&self, problems: &mut Problems) -> TestReport {
        let (mut report, mut exercised, shape) = (TestReport::default(), BTreeSet::new(), Shape::of::<TestFile>());
        for path in problems.ok_or_record(self.test_files()).unwrap_or_default() {
            let Some(document) = problems.ok_or_record(Document::read(&path)) else { continue };
            let violations = shape.check(&document);
            if !violations.is_empty() {
                violations.into_iter().for_each(|(_, problem)| problems.push(problem));
                continue;
            }
            let file = TestFile::deserialize(&document.value).map_err(|error| document.at("").error(error.to_string()));
            let Some(TestFile { upstream, tests, .. }) = problems.ok_or_record(file) else { continue };
            let policy = self.policy(&upstream).map_err(|message| document.at("/upstream").error(message));
            let Some(policy) = problems.ok_or_record(policy) else { continue };
            for (index, case) in tests.into_iter().enumerate() {
                let at = document.at("/tests").key(index);
                let Some(call) = problems.ok_or_record(self.call(&case, &upstream, policy, &at)) else { continue };
                let actual = self.decide(policy, &call);
                let effective = call
                    .findings(policy, &actual)
                    .into_iter()
                    .filter(|found| found["takes_effect"] == true || found["rule"].as_str() == actual.rule.as_deref());
                exercised.extend(
                    effective.map(|found| [&found["source"], &found["rule"]].map(|it| it.as_str().map(str::to_owned))),
                );
                report.tests.push(TestResult {
                    passed: actual.outcome == case.expect && (case.rule.is_none() || case.rule == actual.rule),
                    name: case.name,
                    upstream: upstream.clone(),
                    source: at.key("name").origin(),
                    expected: case.expect,
                    expected_rule: case.rule,
                    actual,
                });
            }
        }
        for rule in self.policies.by_upstream.values().flat_map(|policy| &policy.rules) {
            let (source, rule) = (rule.source.at().origin(), rule.id.clone());
            if exercised.insert([Some(source.clone()), Some(rule.clone())]) {
                report.unexercised.push(UnexercisedRule { rule, source });
            }
        }
        report
    }

    /// Where the policy is one file, its tests are those beside it.
    fn test_files(&self) -> Result<Vec<PathBuf>, Problem> {
        let root = self.config.policy_path();
        if root.is_file() {
            return Ok(["test.yaml", "test.yml"]
                .map(|end| root.with_extension(end))
                .into_iter()
                .filter(|it| it.exists())
                .collect());
        }
        policy_files(&root, true)
            .map_err(|error| Problem::in_file(Path::new(&root), format!("cannot read it: {error}")))
    }

    fn call(&self, case: &TestCase, upstream: &str, policy: &Policy, at: &Location) -> Result<OfflineCall, Problem> {
        let (kind, name) = match (&case.tool, &case.prompt, &case.resource) {
            (Some(name), None, None) => (TargetKind::Tool, name),
            (None, Some(name), None) => (TargetKind::Prompt, name),
            (None, None, Some(uri)) => (TargetKind::Resource, uri),
            _ => return Err(at.key("name").error("a test needs exactly one of `tool`, `prompt` and `resource`")),
        };
        // A misspelled tool is refused as surely as a forbidden one, and its test would pass.
        if let Some(tools) = self.pinned.get(upstream).filter(|_| kind == TargetKind::Tool)
            && !tools.contains_key(name)
            && case.expect != Code::ToolUnavailable.as_str()
        {
            let problem = at.key("tool").error(format!("the lock file has no tool `{name}`"));
            return Err(problem.suggest(name, tools.keys().map(String::as_str)));
        }
        let budgets = || policy.budgets.iter().map(|budget| budget.limit.id.as_str());
        if let Some(id) = case.spent.keys().find(|id| !budgets().any(|known| known == *id)) {
            return Err(at
                .key("spent")
                .key(id)
                .key_error(format!("no budget has the id `{id}`"))
                .suggest(id, budgets()));
        }
        Ok(OfflineCall {
            upstream: upstream.to_owned(),
            caller: case.caller.clone().into_caller(&self.config).into(),
            kind,
            name: name.clone(),
            arguments: case.arguments.clone(),
            now: case.now.as_ref().map_or_else(|| chrono::Utc::now().fixed_offset(), |now| now.0),
            spent: case.spent.clone(),
            answer: case.confirm,
        })
    }
}
