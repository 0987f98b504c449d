//! Prints approval requests for a terminal. No line is built with [`output::text`], so nobody's text can start a new one.

use std::io;

use serde_json::{Value, json};

use crate::cli::output::{self, BOLD, NOTE, PLAIN, SUCCESS, cell};

pub(super) fn list(requests: &Value) -> io::Result<()> {
    let row = |request: &Value| {
        json!({
            "id": request["id"], "state": request["state"], "subject": request["subject"],
            "upstream": request["upstream"], "tool": request["tool"], "expires_at": request["expiresAt"],
            "approvals": Vec::from_iter(items(&request["rules"]).map(progress)),
        })
    };
    let columns = ["id", "state", "subject", "upstream", "tool", "approvals", "expires_at"];
    output::table(&columns, &Vec::from_iter(items(requests).map(row)))
}

pub(super) fn request(request: &Value) -> io::Result<()> {
    let facts = [
        ("Id", "id"),
        ("State", "state"),
        ("Voided", "voidBecause"),
        ("Requester", "subject"),
        ("Issuer", "issuer"),
        ("Key's owner", "owner"),
        ("Upstream", "upstream"),
        ("Kind", "kind"),
        ("Name", "tool"),
        ("Asked", "createdAt"),
        ("Expires", "expiresAt"),
        ("Used", "usedAt"),
        ("Page", "url"),
    ];
    for (label, member) in facts.into_iter().filter(|(_, member)| !request[member].is_null()) {
        output::line(BOLD, &format!("{label:13}"), &cell(&request[member]))?;
    }
    if let Some(at) = request["identicalRanAt"].as_str() {
        output::line(NOTE, "An identical call has already run", &format!(", at {at}."))?;
    }

    heading("Arguments")?;
    arguments(request)?;
    if let Some(added) = request["addedByGateway"].as_object().filter(|added| !added.is_empty()) {
        heading("Added by the gateway")?;
        added.iter().try_for_each(|(name, value)| indented(&format!("{name}: {value}")))?;
    }

    if let Some(lookups) = request["lookups"].as_object().filter(|lookups| !lookups.is_empty()) {
        heading("Looked up by the gateway")?;
        for (name, value) in lookups {
            format!("{name}: {value:#}").split('\n').try_for_each(indented)?;
        }
    }
    if items(&request["labels"]).next().is_some() {
        heading("Labels on the agent's earlier calls")?;
    }
    for label in items(&request["labels"]) {
        let [label, name, upstream, at] = ["label", "name", "upstream", "setAt"].map(|member| cell(&label[member]));
        indented(&format!("{label}: set by {name} on {upstream}, at {at}"))?;
    }

    heading("Rules")?;
    for rule in items(&request["rules"]) {
        indented(&format!("{}: {}, by {}", cell(&rule["id"]), progress(rule), cell(&rule["by"])))?;
        if let Some(reason) = rule["reason"].as_str() {
            indented(&format!("  {}", reason.trim()))?;
        }
    }

    if items(&request["decisions"]).next().is_some() {
        heading("Decisions")?;
    }
    for decision in items(&request["decisions"]) {
        let [at, action, subject, issuer] = ["at", "action", "subject", "issuer"].map(|name| cell(&decision[name]));
        let void = if decision["void"] == true { ", who has been blocked since" } else { "" };
        indented(&format!("{at}  {action} by {subject} ({issuer}){void}"))?;
        if decision["note"].is_string() {
            indented(&format!("  {}", decision["note"]))?;
        }
    }
    Ok(())
}

/// Says what a decision has led to.
pub(super) fn outcome(request: &Value) -> io::Result<()> {
    let until = cell(&request["expiresAt"]);
    let (verb, rest) = match request["state"].as_str().unwrap_or_default() {
        "pending" => ("Recorded. ", "The request waits for someone else's approval.".to_owned()),
        "approved" => ("Approved. ", format!("The call runs once, when its agent next sends it, before {until}.")),
        "denied" => ("Denied. ", format!("The agent cannot ask for this call again before {until}.")),
        "revoked" => ("Revoked. ", "If the agent sends the call again, it opens a new request.".to_owned()),
        state => ("Recorded. ", format!("The request is {state}.")),
    };
    output::line(SUCCESS, verb, &rest)
}

/// Names and values are JSON, which shows their types and where each text ends. Nothing is cut.
fn arguments(request: &Value) -> io::Result<()> {
    let Some(arguments) = request["arguments"].as_object() else {
        return indented("The store has lost them, so the request cannot be approved.");
    };
    if arguments.is_empty() {
        return indented("There are none.");
    }
    for (name, value) in arguments {
        let name = Value::from(name.as_str());
        if items(&request["undeclaredArguments"]).any(|undeclared| *undeclared == name) {
            output::line(NOTE, "  The tool does not declare the next argument, or a name inside it:", "")?;
        }
        format!("{name}: {value:#}").split('\n').try_for_each(indented)?;
    }
    Ok(())
}

fn progress(rule: &Value) -> String {
    if rule["inForce"] == false {
        return "no longer in the policy".to_owned();
    }
    format!("{} of {}", rule["approvals"], rule["count"])
}

fn heading(text: &str) -> io::Result<()> {
    output::line(PLAIN, "", "")?;
    output::line(BOLD, text, "")
}

fn indented(text: &str) -> io::Result<()> {
    output::line(PLAIN, "  ", text)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
