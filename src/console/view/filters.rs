//! The templates' own filters. A page's file must import this module by its name.
#![allow(unreachable_pub, reason = "`filter_fn` writes public methods")]

use std::fmt::Display;

use askama::Values;
use askama::filters::Safe;

use super::visible::{Style, to_html, unescape_invisible};

/// For every text that a caller, a model, a server or a provider chose. It gives elements, so not for an attribute.
#[askama::filter_fn]
pub(in crate::console) fn visible(text: impl Display, _: &dyn Values) -> askama::Result<Safe<String>> {
    Ok(Safe(to_html(&text.to_string(), Style::OneLine)?))
}

/// Like `visible`, for a text whose line breaks, tabs and spaces are kept.
#[askama::filter_fn]
pub(in crate::console) fn visible_lines(text: impl Display, _: &dyn Values) -> askama::Result<Safe<String>> {
    Ok(Safe(to_html(&text.to_string(), Style::Lines)?))
}

/// Like `visible`, for a name that could pass for another by a letter of another alphabet.
#[askama::filter_fn]
pub(in crate::console) fn visible_name(text: impl Display, _: &dyn Values) -> askama::Result<Safe<String>> {
    Ok(Safe(to_html(&text.to_string(), Style::Name)?))
}

/// Like `visible`, for a text whose invisible characters have already been escaped for a terminal.
#[askama::filter_fn]
pub(in crate::console) fn visible_escapes(text: impl Display, _: &dyn Values) -> askama::Result<Safe<String>> {
    Ok(Safe(to_html(&unescape_invisible(&text.to_string()), Style::OneLine)?))
}

/// A number that is not negative, with commas between its thousands and at most six decimals.
#[askama::filter_fn]
pub(in crate::console) fn amount(number: impl Display, _: &dyn Values) -> askama::Result<String> {
    let text = format!("{:.6}", number.to_string().parse::<f64>().unwrap_or_default());
    let (whole, decimals) = text.split_once('.').unwrap_or((&text, ""));
    let groups = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    let grouped = format!("{}.{}", Vec::from_iter(groups).join(","), decimals.trim_end_matches('0'));
    Ok(grouped.trim_end_matches('.').to_owned())
}
