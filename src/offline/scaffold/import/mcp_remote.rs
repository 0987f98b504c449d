//! Recognizes a command that only runs mcp-remote, the bridge from stdio to a URL. The gateway needs no bridge.

use crate::text::quoted;

/// The words that can come before `mcp-remote` in a command that does nothing else.
const LAUNCHER_WORDS: [&str; 17] = [
    "npx",
    "npx.cmd",
    "bunx",
    "pnpx",
    "pnpm",
    "yarn",
    "dlx",
    "npm",
    "exec",
    "cmd",
    "cmd.exe",
    "c",
    "-y",
    "--yes",
    "-p",
    "--package",
    "--",
];
/// Options about the bridge itself, each with the number of its values.
const BRIDGE_OPTIONS: [(&str, usize); 8] = [
    ("--allow-http", 0),
    ("--debug", 0),
    ("--silent", 0),
    ("--enable-proxy", 0),
    ("--transport", 1),
    ("--host", 1),
    ("--callback-path", 1),
    ("--auth-timeout", 1),
];
/// Options about the login, which the gateway makes in its own way.
const LOGIN_OPTIONS: [(&str, usize); 5] = [
    ("--no-oauth", 0),
    ("--resource", 1),
    ("--disable-resource-parameter", 0),
    ("--static-oauth-client-info", 1),
    ("--static-oauth-client-metadata", 1),
];

#[derive(Debug, Default, PartialEq)]
pub(super) struct Bridge {
    pub url: String,
    pub headers: Vec<(String, String)>,
    /// The options that the upstream will lack.
    pub left_out: Vec<String>,
}

/// `None` if the command is anything else.
pub(super) fn parse(command: &[String]) -> Result<Option<Bridge>, String> {
    let is_bridge = |word: &String| word.starts_with("mcp-remote@") || last_segment(word) == "mcp-remote";
    let is_launcher = |word: &&String| is_bridge(word) || LAUNCHER_WORDS.contains(&last_segment(word));
    let (launcher, arguments) = command.split_at(command.iter().take_while(is_launcher).count());
    if !launcher.iter().any(is_bridge) {
        return Ok(None);
    }

    let mut bridge = Bridge::default();
    let mut arguments = arguments.iter().map(String::as_str);
    while let Some(argument) = arguments.next() {
        let is_option = |(option, _): &&(&str, usize)| *option == argument;
        if let Some((option, values)) = BRIDGE_OPTIONS.iter().chain(&LOGIN_OPTIONS).find(is_option) {
            arguments.by_ref().take(*values).for_each(drop);
            if LOGIN_OPTIONS.iter().any(|(known, _)| known == option) {
                bridge.left_out.push((*option).to_owned());
            }
        } else if argument == "--header" {
            let header = arguments.next().and_then(|header| header.split_once(':'));
            let (name, value) = header.ok_or("a `--header` of mcp-remote must be followed by \"Name: value\"")?;
            bridge.headers.push((name.trim().to_owned(), value.trim().to_owned()));
        } else if argument.starts_with('-') {
            let option = quoted(argument.split(['=', ' ']).next().unwrap_or_default());
            return Err(format!("an upstream has no setting like {option} of mcp-remote; take it out of the entry"));
        } else if bridge.url.is_empty() {
            bridge.url = argument.to_owned();
        } else if argument.parse::<u16>().is_err() {
            return Err("mcp-remote is given more than a URL and a port".to_owned());
        }
    }
    if bridge.url.is_empty() {
        return Err("mcp-remote is given no URL".to_owned());
    }
    Ok(Some(bridge))
}

fn last_segment(word: &str) -> &str {
    word.rsplit(['/', '\\']).next().unwrap_or(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(command: &str) -> Result<Option<Bridge>, String> {
        parse(&command.split(' ').map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn the_bridge_is_found_behind_any_launcher() {
        for launcher in ["npx -y mcp-remote@latest", "cmd /c npx mcp-remote", "/bin/mcp-remote", "pnpm dlx mcp-remote"]
        {
            let bridge = parsed(&format!("{launcher} --transport sse-only https://a/sse 9696 --header A:b:c"));
            let headers = vec![("A".to_owned(), "b:c".to_owned())];
            assert_eq!(bridge, Ok(Some(Bridge { url: "https://a/sse".to_owned(), headers, left_out: Vec::new() })));
        }
        for other in ["npx -y mcp-remote-shell", "docker run mcp-remote https://a", "npx other mcp-remote"] {
            assert_eq!(parsed(other), Ok(None));
        }
    }

    #[test]
    fn an_option_that_hides_tools_is_not_dropped() {
        assert!(parsed("npx mcp-remote https://a --ignore-tool read*").unwrap_err().contains("`--ignore-tool`"));
    }
}
