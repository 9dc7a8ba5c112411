//! End-to-end tests: the real binary against real servers, checked by independent readers.
//! Run them with `tests/run`.

mod cdc;
mod cluster;
mod commands;
mod conformance;
mod cursors;
mod databricks;
mod delta;
mod evolution;
mod filters;
mod harness;
mod merge;
mod postgres;
mod resume;
mod schedules;
mod security;
mod sqlite;
mod upkeep;
