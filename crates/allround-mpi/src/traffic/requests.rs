//! The calls that start, complete and free requests.

use crate::request::{self, GetStatus, Start, Startall, Test, Testall, Testany, Wait, Waitall, Waitany, Waitsome};

surface! {
    Start: Start => request::start;
    Startall: Startall => request::startall;
    Request_free: Start => request::free;
    Cancel: Start => request::cancel;
    Wait: Wait => request::wait;
    Waitall: Waitall => request::waitall;
    Waitany: Waitany => request::waitany;
    Waitsome: Waitsome => request::waitsome;
    Test: Test => request::test;
    Testall: Testall => request::testall;
    Testany: Testany => request::testany;
    Testsome: Waitsome => request::testsome;
    Request_get_status: GetStatus => request::get_status;
    Request_get_status_all: Testall => request::get_status_all;
    Request_get_status_any: Testany => request::get_status_any;
    Request_get_status_some: Waitsome => request::get_status_some;
}
