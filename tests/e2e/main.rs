//! End-to-end tests: the real binary against real servers, checked by independent readers.
//! Run them with `tests/run`.

mod conformance;
mod filters;
mod harness;
mod sqlite;
