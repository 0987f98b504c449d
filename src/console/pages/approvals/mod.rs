//! Approval requests: calls that wait for a second person. The approvals service decides who may see and decide which.

mod api;
mod approval;
mod arguments;
mod list_page;
mod request_page;

use crate::console::identity::Role;
use crate::console::route::Route;

pub(in crate::console) fn routes() -> Vec<Route> {
    let mut routes = vec![
        Route::page("/approvals", Role::Member, list_page::show),
        Route::page("/approvals/{id}", Role::Member, request_page::show),
        Route::form("/approvals/{id}", Role::Member, request_page::decide),
    ];
    routes.extend(api::routes());
    routes
}
