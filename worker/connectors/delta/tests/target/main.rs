//! The Delta target through its public interface, on a local directory.

mod aging;
mod changes;
mod cleanup;
mod commits;
mod fixture;
mod foreign;
mod merges;
mod model;
mod statistics;
