//! Every route that needs a credential.

use std::sync::LazyLock;

use serde_json::Value;

use super::route::Route;
use super::{openapi, pages};

pub(super) static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let mut routes = pages::account::routes();
    routes.extend(pages::approvals::routes());
    routes.extend(pages::connections::routes());
    routes.extend(pages::overview::routes());
    routes.extend(pages::activity::routes());
    routes.extend(pages::writes::routes());
    routes.extend(pages::callers::routes());
    routes.extend(pages::labels::routes());
    routes.extend(pages::budgets::routes());
    routes.extend(pages::servers::routes());
    routes.extend(pages::access::routes());
    routes.extend(pages::try_call::routes());
    routes
});

pub(crate) fn openapi_document() -> Value {
    openapi::document(&ROUTES)
}
