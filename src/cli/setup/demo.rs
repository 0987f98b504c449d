//! `toolgate demo`.

use crate::cli::output::{self, BOLD, FAILURE, SUCCESS};
use crate::demo::{DemoDeployment, SAMPLE_ACTIVITY, Sender, TOUR, WAITING_REFUND};
use crate::error::Error;

/// Start a sample orders server behind the gateway, and walk through the safeguards
#[derive(clap::Args)]
pub(crate) struct DemoCommand {
    /// Keep running, with sample activity in the console, and print how to sign in and to connect a client
    #[arg(long)]
    serve: bool,
}

impl DemoCommand {
    pub(crate) async fn run(self) -> Result<(), Error> {
        let mut deployment = DemoDeployment::start().await?;
        output::line(BOLD, "The gateway is at ", &deployment.client.url)?;
        output::text(&format!("Its config, policy and audit log are in {}", deployment.folder.display()))?;
        let result = if self.serve { serve(&mut deployment).await } else { tour(&mut deployment).await };
        deployment.stop().await;
        result
    }
}

async fn tour(deployment: &mut DemoDeployment) -> Result<(), Error> {
    let mut mismatches = 0;
    for (number, section) in TOUR.iter().enumerate() {
        output::text("")?;
        output::line(BOLD, &format!("{}. {}", number + 1, section.title), "")?;
        for step in section.steps {
            let result = deployment.client.send(step).await?;
            output::text(&format!("   {}", result.request))?;
            let as_expected = result.outcome == step.expected_outcome;
            let style = if as_expected { SUCCESS } else { FAILURE };
            output::line(style, &format!("   -> {}", result.outcome), &format!("  {}", result.detail))?;
            if !as_expected {
                output::line(FAILURE, "      expected ", step.expected_outcome)?;
                mismatches += 1;
            }
            for leaked in step.hidden.iter().filter(|text| result.detail.contains(*text)) {
                output::line(FAILURE, "      expected not to see ", leaked)?;
                mismatches += 1;
            }
        }
        if let Some(expected) = section.refunds_paid {
            let paid = deployment.refunds_paid();
            let style = if paid == expected { SUCCESS } else { FAILURE };
            output::line(style, "   The server has paid ", &output::count(paid, "refund"))?;
            mismatches += usize::from(paid != expected);
        }
    }
    if mismatches > 0 {
        return Err(format!("{} not as expected", output::count(mismatches, "answer")).into());
    }
    Ok(output::text("\nEvery answer was the expected one. Next: toolgate init --help")?)
}

async fn serve(deployment: &mut DemoDeployment) -> Result<(), Error> {
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    let client = &mut deployment.client;
    for step in SAMPLE_ACTIVITY {
        let result = client.send(step).await?;
        if result.outcome != step.expected_outcome {
            return Err(format!("the sample `{}` got {}: {}", result.request, result.outcome, result.detail).into());
        }
    }
    let (url, console, approval) = (&client.url, client.console_url(), client.approval_url());
    let [reporting, support, manager, operator] =
        [Sender::Reporting, Sender::Support, Sender::Manager, Sender::Operator].map(|sender| client.keys.of(sender));
    let curl = format!("curl {url} -H 'Authorization: Bearer {support}' -H 'Content-Type: application/json'");
    output::text(&format!(
        "\nBearer tokens:\n  reporting (may read)      {reporting}\n  support (may also refund) {support}\n\n\
         Claude Code:\n  claude mcp add --transport http orders {url} --header 'Authorization: Bearer {support}'\n\n\
         curl:\n  {curl} -d '{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/list\"}}'\n\n\
         The console is at {console}\n\
         Console keys:\n  manager-1 (approves calls)   {manager}\n  operator-1 (sees every page) {operator}\n\n\
         A refund waits for manager-1 at {approval}\n\
         Once it is approved, this sends it again, and it is paid:\n  \
         {curl} -d '{{\"jsonrpc\":\"2.0\",\"id\":2,\"method\":\"tools/call\",\
         \"params\":{{\"name\":\"refund_order\",\"arguments\":{WAITING_REFUND}}}}}'\n\n\
         Edits to the policy take effect within seconds. Ctrl-C stops."
    ))?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}
