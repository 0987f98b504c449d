//! `toolgate demo`.

use crate::cli::output::{self, BOLD, FAILURE, SUCCESS};
use crate::demo::{DemoDeployment, TOUR};
use crate::error::Error;

/// Start a sample orders server behind the gateway, and walk through the safeguards
#[derive(clap::Args)]
pub(crate) struct DemoCommand {
    /// Keep running, and print how to connect a client
    #[arg(long)]
    serve: bool,
}

impl DemoCommand {
    pub(crate) async fn run(self) -> Result<(), Error> {
        let deployment = DemoDeployment::start().await?;
        output::line(BOLD, "The gateway is at ", &deployment.client.url)?;
        output::text(&format!("Its config, policy and audit log are in {}", deployment.folder.display()))?;
        let result = if self.serve { serve(&deployment).await } else { tour(&deployment).await };
        deployment.stop().await;
        result
    }
}

async fn tour(deployment: &DemoDeployment) -> Result<(), Error> {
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

async fn serve(deployment: &DemoDeployment) -> Result<(), Error> {
    let url = &deployment.client.url;
    let reporting = &deployment.client.reporting_key;
    let support = &deployment.client.support_key;
    output::text(&format!(
        "\nBearer tokens:\n  reporting (may read)      {reporting}\n  support (may also refund) {support}\n\n\
         Claude Code:\n  claude mcp add --transport http orders {url} --header 'Authorization: Bearer {support}'\n\n\
         curl:\n  curl {url} -H 'Authorization: Bearer {support}' -H 'Content-Type: application/json' \
         -d '{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/list\"}}'\n\n\
         Edits to the policy take effect within seconds. Ctrl-C stops."
    ))?;
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}
