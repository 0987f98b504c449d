//! The official conformance suite's authorization scenarios, with the gateway as the client.

use crate::support::*;

/// The suite runs these too, but no revision requires them. Each is an extension that `login` does not implement.
const EXTENSIONS: [&str; 6] = [
    "client-credentials-jwt",
    "client-credentials-basic",
    "enterprise-managed-authorization",
    "dpop",
    "dpop-nonce",
    "wif-jwt-bearer",
];

/// Runs the suite with `tests/tools/conformance-client.js`. Returns the authorization scenarios that pass without a
/// warning, and those that do not.
async fn results(selection: &[&str]) -> (Vec<String>, Vec<String>) {
    let (command, folder) = (node("conformance"), tempfile::tempdir().unwrap());
    let client = format!("{} {}", node("conformance-client.js").join(" "), binary().display());
    let mut suite = tokio::process::Command::new(&command[0]);
    suite.arg("--import").arg(repository("tests/tools/loopback.js")).arg(&command[1]);
    suite.args(["client", "--timeout", "120000", "--command", &client]).args(selection);
    let ran = Ran::of(suite.current_dir(&folder)).await;
    println!("{}\n{}", ran.err, ran.out);
    let summary = ran.out.split("=== SUITE SUMMARY ===").nth(1).unwrap().split("Total:").next().unwrap();
    let marked = |mark: &str| {
        let names = summary.lines().filter_map(|line| line.strip_prefix(mark)?.strip_prefix(" auth/")?.split_once(':'));
        Vec::from_iter(names.map(|(name, _)| name.to_owned()))
    };
    (marked("✓"), marked("✗"))
}

#[tokio::test]
async fn every_required_scenario_passes() {
    for (revision, scenarios) in [(HANDSHAKE, 14), (STATELESS, 25)] {
        let (passed, failed) = results(&["--requirements", revision]).await;
        assert_eq!(failed, EXTENSIONS, "{revision}");
        assert_eq!(passed.len(), scenarios, "{passed:?}");
    }
}

/// The other scenario has the client guess the endpoints. Later revisions forbid that, since only metadata shows that
/// a provider checks PKCE.
#[tokio::test]
async fn a_server_of_2025_03_26_works_if_it_has_metadata() {
    let (passed, failed) = results(&["--suite", "backcompat"]).await;
    assert_eq!(passed, ["2025-03-26-oauth-metadata-backcompat"]);
    assert_eq!(failed, ["2025-03-26-oauth-endpoint-fallback"]);
}
