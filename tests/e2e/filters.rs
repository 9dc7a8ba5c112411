//! A filter rendered for either dialect picks the rows that PostgreSQL picks from the user's own text.

use lakeferry_common::source::{Filter, SourceColumn};
use lakeferry_sql::{Dialect, Predicate};

use crate::harness::{Database, SqliteFile};

const COLUMNS: [(&str, &str); 7] = [
    ("n", "int"),
    ("price", "decimal(10,2)"),
    ("word", "text"),
    ("flag", "boolean"),
    ("day", "date"),
    ("at", "timestamp"),
    ("zoned", "timestamptz"),
];

/// Gives one INSERT of varied rows, with times in each form that SQLite's users store.
const MAKE_ROWS: &str = r#"
    SELECT 'INSERT INTO t VALUES (NULL, NULL, NULL, NULL, NULL, NULL, NULL), ' || string_agg(format(
        '(%s, %s, %L, %s, %L, %L, %L)', n, n * 0.25, (ARRAY['', ' ab ', 'AB_c', 'a%*[b]', 'é😀ab'])[abs(n) % 5 + 1],
        (n % 2 = 0)::text, date '2023-12-31' + n * 5, replace(at::text, ' ', (ARRAY[' ', 'T'])[abs(n) % 2 + 1]),
        at || (ARRAY['Z', '+05:30', '-08:00'])[abs(n) % 3 + 1]), ', ')
    FROM generate_series(-150, 150) n,
        LATERAL (SELECT timestamp '2024-01-01' + n * interval '3 days 07:11:13.333333' AS at) times"#;

const FILTERS: &str = r#"
    n / 4 = -2 OR n % 7 = -3 OR - n = 5 OR n - -3 = 2 * 4 + 1 OR mod(n, 50) = 1
    price / 2 > 3.1 AND price % 1.5 = 0.25
    round(price) = -3 OR round(price, 1) = 0.3 OR price::int = 3 OR CAST(price AS numeric(5,1)) = 7.8
    floor(price) = -2 OR ceil(price) = -5 OR abs(price) = 9 OR n::float / 8 = 2.5
    least(n, price, 3) = 3 AND greatest(n, NULL) < 40
    nullif(n, 3) IS NULL OR coalesce(n, 0) = '7'
    n NOT IN (1, 2) AND n NOT BETWEEN 5 AND 100 AND NOT n < 0 OR n IN (-9, NULL)
    NOT flag AND n > 0 IS TRUE
    flag IS NOT FALSE AND flag::text IS DISTINCT FROM 'false' AND flag IS NOT DISTINCT FROM 'true'
    CASE n % 3 WHEN 0 THEN flag WHEN 1 THEN NULL ELSE n > 0 END
    word LIKE '%\_c' OR word LIKE '_!%*[b]' ESCAPE '!' OR word LIKE '__ab'
    word ILIKE 'ab%' OR word NOT LIKE '_%'
    trim(word) = 'ab' OR trim(leading 'a%' from word) = '*[b]' OR rtrim(word, 'c_') = 'AB'
    length(word) = 4 AND position('ab' in word) = 3 OR starts_with(word, 'AB')
    left(word, n % 5) = 'A' OR right(word, n % 4) IN ('b]', 'B_c')
    substring(word from n % 4 for 2) IN ('A', 'ab') OR substr(word, -1) = ' ab '
    concat(word, n, NULL) = '5' OR word || '-' || n = 'AB_c-2' OR lower(replace(word, '_', '')) = 'abc'
    zoned < at OR zoned = timestamptz '2024-01-01 01:00+01'
    at > day AND zoned::date <> at::date
    day BETWEEN '2024-01-05' AND timestamp '2024-02-04 00:00' OR day - n = '2024-05-05'
    extract(day from day + interval '1 year 2 months') IN (28, 29, 30)
    at - interval '1 month -3 hours' > '2024-02-29 12:00' AND interval '90 minutes' + zoned < '2024-06-01'
    date_trunc('week', zoned) = date_trunc('month', zoned) OR date_trunc('quarter', at) = date_trunc('year', day)
    date_trunc('hour', zoned) + interval '30 min' < date_trunc('minute', zoned)
    date_trunc('second', at) = at OR date_trunc('day', zoned) = '2024-01-04'
    extract(week from day) IN (1, 52) OR extract(doy from zoned) = 60 OR extract(quarter from at) = 3
    extract(dow from zoned) = 0 AND date_part('year', at) = 2023 OR extract(minute from zoned) / 2 = 5.5
    extract(second from at) > 53.3333 AND extract(epoch from zoned) > 1704067200.5
    at::text = '2024-01-01 00:00:00' OR date(zoned)::text LIKE '2024-02-%' OR at::time < '03:00:00'
    CASE WHEN flag THEN at ELSE day END > timestamp '2024-03-31 10:00' - 2 * interval '1 month' + interval '1.5 s'
    at + interval '-1 year 400 days -3 seconds' < zoned AT TIME ZONE 'UTC' + interval '34 days'"#;

#[test]
fn both_dialects_keep_the_meaning() {
    let postgres = Database::new();
    let definitions = COLUMNS.map(|(name, ty)| format!("{name} {ty}")).join(", ");
    let setup = format!("CREATE TABLE t ({definitions}); {}", postgres.value(MAKE_ROWS));
    postgres.execute(&setup);
    let sqlite = SqliteFile::new(&setup);
    let columns =
        COLUMNS.map(|(name, ty)| SourceColumn { name: name.into(), declared: ty.into(), ty: ty.parse().unwrap() });
    let picked = |condition: &str| {
        format!(
            "SELECT string_agg(coalesce(CAST(n AS text), 'null'), ' ' ORDER BY n NULLS LAST) FROM t WHERE {condition}"
        )
    };
    for text in FILTERS.trim().lines() {
        let predicate = Predicate::parse(&Filter { text: text.into(), now: Default::default() }).unwrap();
        let query = |dialect| picked(&predicate.render(dialect, &columns).unwrap());
        let expected = postgres.value(&picked(text));
        assert_eq!(postgres.value(&query(Dialect::Postgres)), expected, "PostgreSQL:{text}");
        let in_sqlite = sqlite.connect().query_row(&query(Dialect::Sqlite), [], |row| row.get(0));
        assert_eq!(in_sqlite, Ok(expected), "SQLite:{text}");
    }
}
