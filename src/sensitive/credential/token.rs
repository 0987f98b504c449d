//! The tokens of well-known services, which start with a fixed prefix.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Input, MatchKind};

/// A token is judged by this many characters after its prefix, so a long word is not read again for each prefix in it.
const JUDGED_LENGTH: usize = 64;

/// The tokens of one service.
struct Format {
    prefixes: &'static [&'static str],
    /// What follows the prefix is letters, digits and these characters.
    punctuation: &'static str,
    /// The fewest characters after the prefix.
    min_length: usize,
    /// Whether what follows is exactly `min_length` characters. This keeps a short prefix from matching in Base64.
    is_exact: bool,
}

const fn at_least(min_length: usize, punctuation: &'static str, prefixes: &'static [&'static str]) -> Format {
    Format { prefixes, punctuation, min_length, is_exact: false }
}

const fn exactly(min_length: usize, punctuation: &'static str, prefixes: &'static [&'static str]) -> Format {
    Format { prefixes, punctuation, min_length, is_exact: true }
}

const FORMATS: &[Format] = &[
    // AWS access key ids.
    exactly(16, "", &["AKIA", "ASIA"]),
    // GitHub.
    at_least(30, "", &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"]),
    at_least(40, "_", &["github_pat_"]),
    // GitLab.
    at_least(20, "-_.", &["glpat-", "glptt-", "glrt-", "gldt-"]),
    // Slack.
    at_least(20, "-", &["xoxb-", "xoxp-", "xoxa-", "xoxc-", "xoxe-", "xoxr-", "xoxs-", "xapp-"]),
    at_least(30, "/", &["hooks.slack.com/services/"]),
    // Stripe.
    at_least(16, "", &["sk_live_", "sk_test_", "rk_live_", "rk_test_"]),
    at_least(24, "+/=", &["whsec_"]),
    // OpenAI, Anthropic and OpenRouter.
    at_least(32, "-_", &["sk-"]),
    // Google.
    exactly(35, "-_", &["AIza"]),
    at_least(24, "-_.", &["ya29.", "GOCSPX-"]),
    // npm, PyPI and Docker Hub.
    at_least(36, "", &["npm_"]),
    at_least(50, "-_", &["pypi-"]),
    at_least(24, "-_", &["dckr_pat_"]),
    // Hugging Face and Groq.
    at_least(30, "", &["hf_", "gsk_"]),
    // SendGrid.
    at_least(60, "-_.", &["SG."]),
    // Shopify, DigitalOcean, Linear and Notion.
    at_least(32, "", &["shpat_", "shpss_", "shpca_", "dop_v1_", "doo_v1_", "lin_api_", "ntn_"]),
    // Atlassian, HashiCorp Vault and Grafana.
    at_least(24, "-_=", &["ATATT3", "hvs.", "glsa_"]),
    // age.
    at_least(58, "", &["AGE-SECRET-KEY-1"]),
];

/// Every prefix, and the format of each.
static PREFIXES: LazyLock<(AhoCorasick, Vec<&Format>)> = LazyLock::new(|| {
    let (prefixes, formats): (Vec<&str>, Vec<&Format>) =
        FORMATS.iter().flat_map(|format| format.prefixes.iter().map(move |prefix| (*prefix, format))).unzip();
    let searcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(prefixes);
    (searcher.expect("the prefixes are few and short"), formats)
});

pub(super) fn find(text: &str, report: &mut impl FnMut(Range<usize>)) {
    let (searcher, formats) = &*PREFIXES;
    let mut position = 0;
    while let Some(prefix) = searcher.find(Input::new(text).range(position..)) {
        position = prefix.end();
        let starts_word = !text[..prefix.start()].ends_with(|it: char| it.is_ascii_alphanumeric());
        if starts_word && let Some(length) = formats[prefix.pattern()].length(&text[position..]) {
            position += length;
            report(prefix.start()..position);
        }
    }
}

impl Format {
    /// How much of the text after a prefix belongs to a token.
    fn length(&self, text: &str) -> Option<usize> {
        let body = |limit| {
            let belongs = |byte: &u8| byte.is_ascii_alphanumeric() || self.punctuation.as_bytes().contains(byte);
            text[..text.bytes().take(limit).take_while(belongs).count()].trim_end_matches('.')
        };
        let start = body(JUDGED_LENGTH);
        // An underscore at the end can be Markdown's emphasis.
        let is_too_long = self.is_exact && start.trim_end_matches('_').len() > self.min_length;
        let fits = start.len() >= self.min_length && !is_too_long;
        (fits && looks_random(start)).then(|| body(text.len()).len())
    }
}

/// Rules out a placeholder such as `xxxxxxxx`, and a name such as `sk-button-with-a-very-long-class-name`.
fn looks_random(text: &str) -> bool {
    let is_repeated = text.bytes().all(|byte| text.starts_with(char::from(byte)));
    let is_words = !text.contains(|it: char| it.is_ascii_digit() || it.is_ascii_uppercase());
    !is_repeated && !is_words
}
