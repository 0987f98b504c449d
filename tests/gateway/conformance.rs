//! The official conformance suite: directly, through the gateway, and through each translation.

use crate::support::conformance::OneGenerationServer;
use crate::support::*;

/// What the suite says of the scenarios that a revision requires.
struct Report {
    passing: Vec<String>,
    /// The checks that failed or warned, each as `SCENARIO: STATUS: MESSAGE`.
    complaints: Vec<String>,
}

async fn run_suite(port: u16, revision: &str) -> Report {
    let (command, folder) = (node("conformance"), tempfile::tempdir().unwrap());
    let mut suite = tokio::process::Command::new(&command[0]);
    suite.args([&command[1], "server", "--requirements", revision, "--url", &format!("http://localhost:{port}/mcp")]);
    let ran = Ran::of(suite.args(["-o", "."]).current_dir(&folder)).await;
    let summary = ran.out.split("=== SUMMARY ===").nth(1).unwrap_or_else(|| panic!("{}\n{}", ran.out, ran.err));
    let (all, unscored) = summary.split_once("Not scored").unwrap();
    let mut report = Report { passing: Vec::new(), complaints: Vec::new() };
    for (mark, line) in all.lines().filter_map(|line| line.split_once(' ')) {
        let Some((name, _)) = line.split_once(':').filter(|_| ["✓", "✗"].contains(&mark)) else { continue };
        if unscored.contains(&format!(" {name} ")) {
            continue;
        }
        if mark == "✓" {
            report.passing.push(name.to_owned());
        }
        report.complaints.extend(complaints_of(name, folder.path()));
    }
    report
}

/// The suite saves a scenario's checks in a folder that is named after it and the time.
fn complaints_of(scenario: &str, folder: &std::path::Path) -> Vec<String> {
    let name = regex::Regex::new(&format!(r"/server-{scenario}-\d{{4}}-[^/]+$")).unwrap();
    let mut saved = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let saved = saved.find(|path| name.is_match(path.to_str().unwrap())).unwrap();
    let checks: Vec<Value> = serde_json::from_str(&source(saved.join("checks.json"))).unwrap();
    let complaint = |check: &Value| {
        let status = check["status"].as_str().filter(|status| ["FAILURE", "WARNING"].contains(status))?;
        Some(format!("{scenario}: {status}: {}", check["errorMessage"].as_str().unwrap_or_default()))
    };
    checks.iter().filter_map(complaint).collect()
}

async fn run_suite_through_gateway(upstream: Value, revision: &str) -> Report {
    let hop = free_port();
    let setup = Setup::of(upstream).upstream(json!({ "client_features": ["elicitation", "sampling", "roots"] }));
    let setup = setup.tool("'*': { effect: read }");
    let gateway = setup.config(json!({ "allowed_origins": [format!("http://localhost:{hop}")] })).start().await;
    let _hop = serve(&node("hop.js"), hop, &[&gateway.url(), "alice"]).await;
    run_suite(hop, revision).await
}

/// `CONFORMANCE_PORT` names another fixture server on this machine, whose own results are only printed.
async fn compare(revision: &str, scenarios: usize) {
    let own = free_port();
    let _server = serve(&node("conformance-server.js"), own, &[]).await;
    let port = std::env::var("CONFORMANCE_PORT").map_or(own, |port| port.parse().unwrap());
    let upstream = json!({ "url": format!("http://127.0.0.1:{port}/mcp") });
    let direct = run_suite(port, revision).await.passing;
    let through = run_suite_through_gateway(upstream, revision).await.passing;
    println!("{revision}: {} pass directly and {} through the gateway", direct.len(), through.len());
    assert_eq!(Vec::from_iter(direct.iter().filter(|name| !through.contains(name))), [""; 0]);
    assert_eq!(through.len(), scenarios, "{through:?}");
}

async fn translate(revision: &str, server_revision: &'static str) -> Report {
    let server = OneGenerationServer::start(server_revision).await;
    let upstream = json!({ "url": server.url, "translate": revision == STATELESS });
    let report = run_suite_through_gateway(upstream, revision).await;
    println!("{revision}: {} pass through translation to {server_revision}", report.passing.len());
    server.assert_served_only_its_generation().await;
    report
}

#[tokio::test]
async fn every_scenario_of_the_last_handshake_revision_passes() {
    compare(HANDSHAKE, 30).await;
}

#[tokio::test]
async fn every_scenario_of_the_stateless_revision_passes() {
    compare(STATELESS, 37).await;
}

#[tokio::test]
async fn every_scenario_of_the_last_handshake_revision_passes_with_a_stateless_server() {
    let report = translate(HANDSHAKE, STATELESS).await;
    assert_eq!(report.complaints, [""; 0]);
    assert_eq!(report.passing.len(), 30, "{:?}", report.passing);
}

/// Two scenarios count on a question being named `user_name`. A handshake server's questions have no names.
#[tokio::test]
async fn the_scenarios_of_the_stateless_revision_pass_with_a_handshake_server_unless_they_name_a_question() {
    let report = translate(STATELESS, HANDSHAKE).await;
    let [failure, warning] = report.complaints.as_slice() else { panic!("{:#?}", report.complaints) };
    assert_has(failure, r#"basic-elicitation: FAILURE: inputRequests missing expected key "user_name""#);
    assert_has(warning, "ignore-extra-params: WARNING: Server did not return complete result");
    assert_eq!(report.passing.len(), 36, "{:?}", report.passing);
}
