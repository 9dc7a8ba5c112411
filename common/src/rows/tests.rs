//! The rules for values that do not fit.

use super::*;

/// Each row as text, and the tally.
fn build(
    ty: &str,
    on_unfit: OnUnfit,
    push: impl Fn(&mut Rows<'_>, usize),
    count: usize,
) -> Result<(Vec<String>, RowTally)> {
    let columns = [Column::new("id", "int".parse()?), Column::new("v", ty.parse()?)];
    let key = ["id".to_owned()];
    let mut shown = Vec::new();
    let mut emit = |batch: RecordBatch| {
        shown.extend((0..batch.num_rows()).map(|row| array_value_to_string(batch.column(1), row).unwrap()));
        Ok(())
    };
    // Two rows to a batch, so that state is carried from one batch to the next.
    let mut rows = Rows::new(&columns, &key, RowRules { on_unfit, show_values: false, batch_bytes: 16 }, &mut emit);
    for row in 0..count {
        rows.push(0, Value::Int(row as i64));
        push(&mut rows, row);
        rows.end_row(0)?;
    }
    let tally = rows.finish()?;
    Ok((shown, tally))
}

fn from_text(ty: &str, on_unfit: OnUnfit, values: &[&str]) -> Result<(Vec<String>, RowTally)> {
    build(ty, on_unfit, |rows, row| rows.push(1, Value::Text(values[row].as_bytes())), values.len())
}

const AMOUNTS: [&str; 6] = ["1.50", "2.50", "3.50", "1234.56", "NaN", "-Infinity"];

#[test]
fn null_replaces_and_counts() {
    let (shown, tally) = from_text("decimal(5,2)", OnUnfit::Null, &AMOUNTS).unwrap();
    assert_eq!(shown, ["1.50", "2.50", "3.50", "", "", ""]);
    assert_eq!((tally.rows, tally.unfit[0].column, tally.unfit[0].count), (6, 1, 3));
}

#[test]
fn clamp_takes_the_nearer_end_or_null() {
    let clamped = |ty, values| from_text(ty, OnUnfit::Clamp, values).unwrap().0;
    assert_eq!(clamped("decimal(5,2)", &AMOUNTS)[3..], ["999.99", "", "-999.99"]);
    assert_eq!(clamped("date", &["infinity", "0044-03-15 BC", "soon"]), ["9999-12-31", "0001-01-01", ""]);
    assert_eq!(clamped("smallint", &["40000", "-40000", "1.5"]), ["32767", "-32768", ""]);
}

#[test]
fn stop_names_the_column_and_row_but_not_the_value() {
    let message = from_text("decimal(5,2)", OnUnfit::Stop, &AMOUNTS).unwrap_err().message;
    assert!(message.contains("column \"v\" in the row with id=3") && !message.contains("1234"), "{message}");
}

#[test]
fn widen_hands_on_no_replaced_value_and_reads_to_the_end() {
    let (shown, tally) = from_text("decimal(5,2)", OnUnfit::Widen, &AMOUNTS).unwrap();
    assert_eq!(shown, ["1.50", "2.50"]);
    assert_eq!((tally.rows, tally.unfit[0].count), (6, 3));
}

#[test]
fn an_unfit_element_is_replaced_alone_and_an_unfit_shape_whole() {
    let push = |rows: &mut Rows<'_>, row| {
        if row == 1 {
            return rows.push_unfit(1, Unfit::Shape, Value::Text(b"{{1}}"));
        }
        [Value::Int(1), Value::Int(1 << 20), Value::Null].into_iter().for_each(|value| rows.push_element(1, value));
        rows.end_list(1);
    };
    let (shown, tally) = build("smallint[]", OnUnfit::Clamp, push, 3).unwrap();
    assert_eq!(shown, ["[1, 32767, ]", "", "[1, 32767, ]"]);
    assert_eq!(tally.unfit[0].count, 3);
}

#[test]
fn invalid_utf8_fails_under_every_rule() {
    for on_unfit in [OnUnfit::Widen, OnUnfit::Stop, OnUnfit::Null, OnUnfit::Clamp] {
        // Each half of an "é" is invalid, though the two side by side are not.
        let push = |rows: &mut Rows<'_>, row: usize| rows.push(1, Value::Text(&"é".as_bytes()[row..=row]));
        assert!(build("text", on_unfit, push, 2).unwrap_err().message.contains("not valid UTF-8"));
    }
}

#[test]
fn rows_without_columns_are_counted() {
    let mut emitted = 0;
    let mut emit = |batch: RecordBatch| {
        emitted += batch.num_rows();
        Ok(())
    };
    let rules = RowRules { on_unfit: OnUnfit::Stop, show_values: false, batch_bytes: 1 };
    let mut rows = Rows::new(&[], &[], rules, &mut emit);
    rows.end_row(0).unwrap();
    assert_eq!(rows.finish().unwrap().rows, 1);
    assert_eq!(emitted, 1);
}
