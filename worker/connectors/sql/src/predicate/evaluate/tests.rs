use std::sync::Arc;

use arrow::array::StringArray;
use arrow::compute::{SortOptions, cast, sort};
use arrow::datatypes::DataType;
use lakeferry_common::ErrorKind;
use lakeferry_common::source::Filter;
use lakeferry_common::testing::seeded;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::Predicate;

/// Each with its declared type, the type that it is stored in, and values close enough together to tie.
const COLUMNS: [(&str, &str, &str, &[&str]); 10] = [
    ("n", "integer", "bigint", NUMBERS.split_at(4).0),
    ("price", "numeric(6,2)", "decimal(6,2)", NUMBERS),
    ("loose", "numeric", "text", NUMBERS),
    ("ratio", "double precision", "double", &["-0.0", "0", "1.5", "NaN", "10"]),
    ("day", "date", "date", TIMES.split_at(3).0),
    ("at", "timestamp without time zone", "timestamp", TIMES),
    ("widened", "date", "text", &["2024-01-31", "10000-01-01", "-infinity"]),
    ("word", "text", "text", WORDS),
    ("padded", "character(2)", "text", &["a ", "ab", "B "]),
    ("mail", "citext", "text", WORDS),
];
const NUMBERS: &[&str] = &["-2", "0", "2", "10", "1.5", "1.50", "9.99"];
const TIMES: &[&str] = &["2024-01-31", "2024-02-01", "2024-02-05", "2024-01-31 23:59:59.999999", "2024-02-01 10:30:00"];
const WORDS: &[&str] = &["", "a", "A", "ab", "b", "😀"];

fn columns() -> Vec<SourceColumn> {
    let column = |(name, declared, ty, _): (&str, &str, &str, _)| SourceColumn {
        name: name.into(),
        declared: declared.into(),
        ty: ty.parse().unwrap(),
    };
    COLUMNS.map(column).into()
}

fn predicate(text: &str) -> Predicate {
    Predicate::parse(&Filter { text: text.into(), now: Default::default() }).unwrap()
}

fn conditions() -> impl Strategy<Value = String> {
    let of_column = |(name, declared, _, values): (&'static str, &str, &str, &'static [&str])| {
        let forms: &[&str] = match declared {
            "date" | "timestamp without time zone" => {
                &["@", "@::date", "date_trunc('week', @)", "@ + interval '1 month'"]
            }
            "text" | "citext" | "character(2)" => &["@"],
            _ => &["@", "@", "- @"],
        };
        let value = select(forms).prop_map(move |form| form.replace('@', name));
        let constant =
            || prop_oneof![9 => select(values).prop_map(|text| format!("'{text}'")), 1 => Just("NULL".into())];
        let operator = select(&["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM"][..]);
        (value, operator, constant(), constant(), 0..5).prop_map(|(value, operator, one, other, form)| match form {
            0 => format!("{value} BETWEEN {one} AND {other}"),
            1 => format!("{value} IN ({one}, {other})"),
            2 => format!("{one} {operator} {value}"),
            _ => format!("{value} {operator} {one}"),
        })
    };
    let evaluable = |text: &String| predicate(text).check_evaluable(&columns()).is_ok();
    select(&COLUMNS[..]).prop_flat_map(of_column).prop_filter("refused", evaluable).prop_recursive(3, 6, 2, |inner| {
        let joined = (inner.clone(), select(&["AND", "OR"][..]), inner.clone());
        let tested = (inner.clone(), select(&["TRUE", "FALSE", "NOT TRUE", "NULL"][..]));
        prop_oneof![
            joined.prop_map(|(left, joiner, right)| format!("({left}) {joiner} ({right})")),
            tested.prop_map(|(value, test)| format!("({value}) IS {test}")),
            inner.prop_map(|value| format!("NOT ({value})")),
        ]
    })
}

fn files() -> impl Strategy<Value = Vec<Vec<Option<&'static str>>>> {
    (1..4_usize).prop_flat_map(|rows| {
        Vec::from(COLUMNS.map(|(.., values)| prop::collection::vec(prop::option::weighted(0.8, select(values)), rows)))
    })
}

fn bounds(array: &ArrayRef) -> Option<(ArrayRef, ArrayRef)> {
    let sorted = sort(array, Some(SortOptions { descending: false, nulls_first: false })).unwrap();
    let last = (array.len() - array.null_count()).checked_sub(1)?;
    Some((sorted.slice(0, 1), sorted.slice(last, 1)))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..seeded() })]

    #[test]
    fn bounds_never_hide_a_row(text in conditions(), file in files()) {
        let columns = columns();
        let stored = |(values, column): (Vec<_>, &SourceColumn)| cast(&StringArray::from(values), &column.ty.to_arrow()).unwrap();
        let arrays: Vec<_> = file.into_iter().zip(&columns).map(stored).collect();
        let predicate = predicate(&text);
        let picked = predicate.evaluate(&columns, &|index| arrays[index].clone(), arrays[0].len()).unwrap();
        prop_assert!(picked.true_count() == 0 || predicate.may_match(&columns, &|index| bounds(&arrays[index])));
    }
}

#[test]
fn bounds_rule_out_what_lies_outside_them() {
    let columns = columns();
    let bounds = |index: usize| {
        let ends = match columns[index].name.as_str() {
            "n" | "price" => ["0", "10"],
            "word" => ["b", "d"],
            _ => ["2024-01-31", "2024-02-05"],
        };
        bounds(&cast(&StringArray::from(ends.to_vec()), &columns[index].ty.to_arrow()).unwrap())
    };
    let outside = "n > 10; 0 > n; n IN (-1, 11); price BETWEEN 10.001 AND 12; NOT n <= 10; word = 'a'; n = 5 AND n = 11; \
                   at::date = '2024-02-06'; date_trunc('month', day) < '2024-01-01' OR at >= now() + interval '60 years'";
    for text in outside.split(';') {
        assert!(!predicate(text).may_match(&columns, &bounds), "{text}");
    }
}

#[test]
fn what_could_differ_is_refused_by_name_before_any_row() {
    let mut columns = columns();
    for (name, declared, ty) in [
        ("mood", "mood (enum)", "text"),
        ("doc", "jsonb", "text"),
        ("tags", "text[]", "text[]"),
        ("folded", "text COLLATE any_case", "text"),
        ("code", "text", "int"),
        ("rounded", "numeric", "double"),
    ] {
        columns.push(SourceColumn { name: name.into(), declared: declared.into(), ty: ty.parse().unwrap() });
    }
    for (text, named) in [
        ("word < 'm'", "ordering text (<)"),
        ("greatest(word, 'm') = 'm'", "collation"),
        ("mood > 'sad'", "ordering enum"),
        ("doc = '{}'", "jsonb"),
        ("doc ->> 'a' = 'b'", "->>"),
        ("tags = '{a}'", "text[]"),
        ("folded = 'a'", "any_case"),
        ("code = '007'", "storing text as integer"),
        ("rounded > 1", "storing numeric as double precision"),
        ("padded = word", "mixing char(n) with text"),
        ("loose / 3 > 1", "no fixed scale"),
        ("day = 'today'", "'today'"),
        ("day < '2024-01-31 12:00'", "as date"),
        ("at < '2024-01-31 12:00+01'", "as timestamp"),
        ("ratio::text = '1'", "turning double precision into text"),
        ("n", "mixing integer with boolean"),
    ] {
        let error = predicate(text).check_evaluable(&columns).unwrap_err();
        assert!(error.kind == ErrorKind::Usage && error.message.contains(named), "{text}: {error}");
    }
    assert_eq!(predicate("doc IS NULL OR tags IS NULL").check_evaluable(&columns), Ok(()));
    assert_eq!(predicate("doc IS NULL OR N = n").columns(&columns), Ok(vec![0, 11]));
}

#[test]
fn case_outside_ascii_is_refused_only_for_a_row_that_it_decides() {
    let words: ArrayRef = Arc::new(StringArray::from(vec!["Émile", "ANN"]));
    let picked = |text| predicate(text).evaluate(&columns(), &|_| words.clone(), 2);
    assert_eq!(picked("lower(word) = 'ann'"), Ok(vec![false, true].into()));
    assert!(picked("word ILIKE 'é%'").unwrap_err().message.contains("outside ASCII"));
}

#[test]
fn a_stored_value_that_the_sources_type_lacks_is_an_error_that_does_not_show_it() {
    let fraction = cast(&StringArray::from(vec!["77.5"]), &DataType::Decimal128(12, 1)).unwrap();
    for stored in [fraction, Arc::new(StringArray::from(vec!["77 apples"]))] {
        let error = predicate("n = 78").evaluate(&columns(), &|_| stored.clone(), 1).unwrap_err();
        assert!(error.message.contains("\"n\"") && !error.message.contains("77"), "{error}");
    }
}
