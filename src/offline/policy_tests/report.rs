//! What came of the policy tests.

use indexmap::IndexMap;
use serde::Serialize;

use crate::offline::decision::OfflineDecision;
use crate::text::escape_invisible;

#[derive(Default, Serialize)]
pub(crate) struct TestReport {
    pub tests: Vec<TestResult>,
    /// The rules and filters that took effect in no test.
    pub unexercised: Vec<UnexercisedRule>,
}

#[derive(Serialize)]
pub(crate) struct TestResult {
    pub name: String,
    pub upstream: String,
    pub source: String,
    pub passed: bool,
    pub expected: String,
    pub expected_rule: Option<String>,
    pub actual: OfflineDecision,
    /// What is wrong with the filtered result, by the test's `shows` and `hides`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mismatches: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct UnexercisedRule {
    pub rule: String,
    pub source: String,
}

impl TestResult {
    pub(crate) fn expectation(&self) -> String {
        self.expected.clone() + &self.expected_rule.as_ref().map(|rule| format!(" by `{rule}`")).unwrap_or_default()
    }
}

impl TestReport {
    pub(crate) fn failures(&self) -> usize {
        self.tests.iter().filter(|test| !test.passed).count()
    }

    /// Each assumption that a decision rests on, with the number of tests that it concerns.
    pub(crate) fn assumptions(&self) -> IndexMap<&str, usize> {
        let mut counts = IndexMap::new();
        for assumption in self.tests.iter().flat_map(|test| &test.actual.assumptions) {
            *counts.entry(assumption.as_str()).or_default() += 1;
        }
        counts
    }

    pub(crate) fn junit(&self) -> String {
        let escape = |text: &str| quick_xml::escape::escape(escape_invisible(text)).into_owned();
        let counts = format!("tests=\"{}\" failures=\"{}\"", self.tests.len(), self.failures());
        let mut xml = format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n");
        xml += &format!("  <testsuite name=\"toolgate\" {counts}>\n");
        for test in &self.tests {
            xml += &format!("    <testcase classname=\"{}\" name=\"{}\">", escape(&test.upstream), escape(&test.name));
            if !test.passed {
                let outcome = format!("expected {}, got {}", test.expectation(), test.actual);
                let message = escape(&[&[outcome], &test.mismatches[..]].concat().join("; "));
                xml += &format!("<failure message=\"{message}\">{}</failure>", escape(&test.source));
            }
            xml += "</testcase>\n";
        }
        xml + "  </testsuite>\n</testsuites>\n"
    }
}
