//! `toolgate demo`.

use super::output::{
    BAD, GOOD, STRONG, {self},
};
use crate::demo::{Stage, TOUR};
use crate::error::Error;

/// Start a sample orders server behind the gateway, and walk through the safeguards
#[derive(clap::Args)]
pub(crate) struct Demo {
    /// Stay up, and print how to connect a client
    #[arg(long)]
    serve: bool,
}

impl Demo {
    pub(crate) async fn run(self) -> Result<(), Error> {
        let stage = Stage::set_up().await?;
        output::line(STRONG, "The gateway is at ", &stage.url)?;
        output::text(&format!("Its config, policy and audit log are in {}", stage.folder.display()))?;
        let done = if self.serve { serve(&stage).await } else { tour(&stage).await };
        stage.strike().await;
        done
    }
}

async fn tour(stage: &Stage) -> Result<(), Error> {
    let mut surprises = 0;
    for (number, scene) in TOUR.iter().enumerate() {
        output::text("")?;
        output::line(STRONG, &format!("{}. {}", number + 1, scene.title), "")?;
        for step in scene.steps {
            let seen = stage.play(step).await?;
            output::text(&format!("   {}", seen.request))?;
            let expected = seen.outcome == step.expect;
            output::line(
                if expected { GOOD } else { BAD },
                &format!("   -> {}", seen.outcome),
                &format!("  {}", seen.detail),
            )?;
            if !expected {
                output::line(BAD, "      expected ", step.expect)?;
                surprises += 1;
            }
        }
        if let Some(expected) = scene.refunds_paid {
            let paid = stage.refunds_paid();
            output::line(
                if paid == expected { GOOD } else { BAD },
                "   The server has paid ",
                &output::count(paid, "refund"),
            )?;
            surprises += usize::from(paid != expected);
        }
    }
    match surprises {
        0 => Ok(output::text("\nEvery answer was the expected one. Next: toolgate init --help")?),
        _ => Err(format!("{} not as expected", output::count(surprises, "answer")).into()),
    }
}

async fn serve(stage: &Stage) -> Result<(), Error> {
    let (url, [reporting, support]) = (&stage.url, &stage.keys);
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
