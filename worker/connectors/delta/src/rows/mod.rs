//! A table's rows in its files: reading them, writing them, and telling where they cannot be.
//! Rows travel as one array for each column, in the types of a [`Shape`].

mod buckets;
mod conform;
mod partition;
mod reader;
mod shape;
pub mod statistics;
pub mod vectors;
mod writer;

pub use reader::FileReader;
pub use shape::{Shape, ShapeColumn};
pub use writer::RowWriter;
