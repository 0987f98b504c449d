//! The accounts that people connect to servers which have their own login.

mod connect;
mod list;
mod return_ticket;
mod upstream;

pub(in crate::console) use self::connect::{CALLBACK, client_document};
pub(in crate::console) use self::return_ticket::ReturnTicket;
use crate::console::route::Route;

pub(in crate::console) fn routes() -> Vec<Route> {
    list::routes().into_iter().chain(connect::routes()).collect()
}
