//! A file's statistics bound its values exactly, or not at all.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Date32Array, Decimal128Array, Float32Array, Float64Array, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use lakeferry_common::ids::Epoch;
use lakeferry_common::target::{StageSlot, Write};
use lakeferry_common::testing::seeded;
use proptest::prelude::*;
use serde_json::Value;

use crate::fixture::{Lake, columns};

/// The statistics of one file with the column `c`, and a row group for each value.
fn statistics(column_type: &str, values: ArrayRef) -> String {
    let lake = Lake::new();
    let mut batch = lake.plan(Write::Replace, &columns(&[&format!("c {column_type}")])).unwrap();
    let slot = StageSlot { run: batch.marker.run, batch: batch.marker.batch, epoch: Epoch(1) };
    let mut stage = lake.target.stage(&batch.table, &slot, 0).unwrap();
    for row in 0..values.len() {
        stage.write(RecordBatch::try_from_iter([("any name", values.slice(row, 1))]).unwrap()).unwrap();
    }
    batch.files = stage.finish().unwrap();
    lake.commit(&batch);
    lake.actions(0, "add")[0]["stats"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_bounds(column_type: &str, values: impl arrow::array::Array + 'static, bounds: Option<(&str, &str)>) {
    let (rows, nulls) = (values.len(), values.null_count());
    let (min, max) = bounds.map(|(min, max)| (format!(r#""c":{min}"#), format!(r#""c":{max}"#))).unwrap_or_default();
    assert_eq!(
        statistics(column_type, Arc::new(values)),
        format!(r#"{{"numRecords":{rows},"minValues":{{{min}}},"maxValues":{{{max}}},"nullCount":{{"c":{nulls}}}}}"#)
    );
}

#[test]
fn integers_are_exact_and_nulls_are_counted() {
    let extremes = Int64Array::from(vec![Some(i64::MAX), None, Some(i64::MIN)]);
    assert_bounds("bigint", extremes, Some(("-9223372036854775808", "9223372036854775807")));
    assert_bounds("bigint", Int64Array::new_null(2), None);
}

#[test]
fn floats_have_no_bounds_with_nan_or_infinity() {
    assert_bounds("double", Float64Array::from(vec![1.0, f64::NAN, 2.0]), None);
    assert_bounds("double", Float64Array::from(vec![1.0, f64::INFINITY]), None);
    assert_bounds("double", Float64Array::from(vec![0.0]), Some(("-0.0", "0.0")));
    assert_bounds("float", Float32Array::from(vec![0.1, -2.0]), Some(("-2.0", "0.10000000149011612")));
}

#[test]
fn decimals_have_bounds_only_where_a_double_keeps_them() {
    let decimals = |values: &[i128], precision, scale| {
        Decimal128Array::from(values.to_vec()).with_precision_and_scale(precision, scale).unwrap()
    };
    assert_bounds("decimal(5,2)", decimals(&[-5, 12345], 5, 2), Some(("-0.05", "123.45")));
    assert_bounds("decimal(38,4)", decimals(&[7, -99_999, 300], 38, 4), Some(("-9.9999", "0.0300")));
    assert_bounds("decimal(38,4)", decimals(&[0, 10_i128.pow(20) + 1], 38, 4), None);
}

#[test]
fn dates_and_timestamps_are_exact_over_their_whole_range() {
    let days = Date32Array::from(vec![-719_162, 2_932_896]);
    assert_bounds("date", days, Some((r#""0001-01-01""#, r#""9999-12-31""#)));
    let micros = TimestampMicrosecondArray::from(vec![-1, 253_402_300_799_999_999]);
    let naive = (r#""1969-12-31T23:59:59.999999""#, r#""9999-12-31T23:59:59.999999""#);
    assert_bounds("timestamp", micros.clone(), Some(naive));
    let zoned = (r#""1969-12-31T23:59:59.999999Z""#, r#""9999-12-31T23:59:59.999999Z""#);
    assert_bounds("timestamptz", micros.with_timezone("UTC"), Some(zoned));
}

#[test]
fn text_whose_maximum_cannot_be_shortened_has_no_bounds() {
    assert_bounds("text", StringArray::from(vec!["", "a\"b"]), Some((r#""""#, r#""a\"b""#)));
    assert_bounds("text", StringArray::from(vec!["\u{10FFFF}".repeat(100)]), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn shortened_text_still_bounds_every_value(
        values in prop::collection::vec("z{58,66}[\\x00a\\x7Fé\\x{7FF}\\x{D7FF}\\x{FFFF}😀\\x{10FFFF}]{0,6}", 1..5)
    ) {
        let statistics = statistics("text", Arc::new(StringArray::from(values.clone())));
        let statistics: Value = serde_json::from_str(&statistics).unwrap();
        let bound = |kind: &str| statistics[kind]["c"].as_str().unwrap();
        for value in &values {
            prop_assert!((bound("minValues")..=bound("maxValues")).contains(&value.as_str()));
        }
        prop_assert!(bound("maxValues").len() <= 64);
    }
}
