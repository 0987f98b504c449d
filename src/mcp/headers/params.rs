//! The `Mcp-Param-*` headers, which mirror a tool's arguments.

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::mirror::{check_header, encode, single_value};
use crate::json::{self, Object};
use crate::mcp::{Revision, RpcError};

/// An argument that a tool wants repeated in a header (`x-mcp-header`).
#[derive(Debug)]
pub(crate) struct ParamHeader {
    pub name: HeaderName,
    /// The property names that lead from the top of the arguments to the value.
    pub path: Vec<String>,
}

/// The copies of arguments that a client sent beside its request, in `Mcp-Param-*` headers. Which arguments must
/// have one is known only once the tool's schema is.
#[derive(Clone, Default)]
pub(crate) struct ParamCopies {
    headers: HeaderMap,
    are_required: bool,
}

impl ParamCopies {
    pub(crate) fn new(headers: &HeaderMap, revision: Revision) -> Self {
        let copies = headers.iter().filter(|(name, _)| name.as_str().starts_with("mcp-param-"));
        let mut headers = HeaderMap::new();
        for (name, value) in copies {
            headers.append(name, value.clone());
        }
        Self { headers, are_required: revision.is_stateless() }
    }

    /// Whether the client's revision has `x-mcp-header`, and with it the rules for where that annotation may be.
    pub(crate) fn are_required(&self) -> bool {
        self.are_required
    }

    /// Refuses a copy that differs from its argument, or is missing though the client's revision requires it.
    pub(crate) fn check(&self, wanted: &[ParamHeader], arguments: &Object) -> Result<(), RpcError> {
        for param in wanted {
            if !param.has_same_integer(&self.headers, arguments)? {
                check_header(&self.headers, &param.name, param.argument_text(arguments).as_deref(), self.are_required)?;
            }
        }
        Ok(())
    }
}

impl ParamHeader {
    /// Integers are compared by value, so that `42.0` matches `42`.
    fn has_same_integer(&self, headers: &HeaderMap, arguments: &Object) -> Result<bool, RpcError> {
        let in_header = single_value(headers, &self.name)?.and_then(|text| json::integer(&text.parse().ok()?));
        let in_body = self.argument(arguments).and_then(Value::as_number).and_then(json::integer);
        Ok(in_header.is_some() && in_header == in_body)
    }

    pub(crate) fn header(&self, arguments: &Object) -> Option<(HeaderName, HeaderValue)> {
        Some((self.name.clone(), encode(&self.argument_text(arguments)?)))
    }

    fn argument<'a>(&self, arguments: &'a Object) -> Option<&'a Value> {
        let (first, rest) = self.path.split_first()?;
        rest.iter().try_fold(arguments.get(first)?, |value, key| value.get(key))
    }

    fn argument_text(&self, arguments: &Object) -> Option<String> {
        match self.argument(arguments)? {
            Value::String(text) => Some(text.clone()),
            Value::Bool(flag) => Some(flag.to_string()),
            Value::Number(number) => Some(json::integer(number).map_or(number.to_string(), |whole| whole.to_string())),
            Value::Null | Value::Array(_) | Value::Object(_) => None,
        }
    }
}
