//! A filter, rendered for either dialect or evaluated on Arrow, picks the rows that PostgreSQL picks
//! from the user's own text.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int32Type;
use lakeferry_common::Cancel;
use lakeferry_common::rows::{OnUnfit, RowRules, Rows};
use lakeferry_common::schema::{Column, ColumnType, TableName};
use lakeferry_common::source::{Filter, Scan, SourceColumn, SourceConfig};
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

/// Adds the types that SQLite lacks, each with the values that set it apart.
const MORE_COLUMNS: &str = r#"
    CREATE EXTENSION citext;
    CREATE TYPE mood AS ENUM ('sad', 'happy');
    CREATE DOMAIN address AS citext;
    CREATE FUNCTION pick(n int, list text) RETURNS text LANGUAGE sql
        RETURN (string_to_array(list, '|'))[(n + 150) % cardinality(string_to_array(list, '|')) + 1];
    CREATE TABLE wide AS SELECT (row_number() OVER ())::int AS id, t.*,
        pick(n, '0|-0|NaN|-NaN|Infinity|-Infinity|0.1|2.5|-3.5|1e30|9007199254740993')::float8 AS ratio,
        pick(n, '0.1|0.2|-0|NaN|16777216|1.5|123456.789')::real AS single,
        pick(n, '9007199254740993|-9223372036854775807|16777217|0|7')::bigint AS big,
        pick(n, '1.50|1.5|10|9|-0.000000000000000000001|NaN|12345678901234567890123456789012345678901.5')::numeric AS loose,
        pick(n, '0.0000000001|9999999999999999999999999999.9999999999|-1|3|12345.678')::numeric(38,10) AS exact,
        pick(n, '1|NaN|-2.25')::numeric(5,2) AS odd_price,
        pick(n, 'ab|a||AB|abcd')::char(4) AS padded,
        pick(n, E'a\nb|a\\b|ab |50%|x')::varchar(9) AS note,
        pick(n, 'Ann@x|ann@X|bob@x')::address AS mail,
        pick(n, 'sad|happy')::mood AS mood,
        md5((n % 9)::text)::uuid AS token,
        decode(md5((n % 4)::text), 'hex') AS bytes,
        pick(n, '00:00|09:30:00.25|24:00|12:00')::time AS clock,
        pick(n, 'infinity|-infinity|0044-03-15 BC|10000-01-01|9999-12-31|2024-01-31')::date AS odd_day,
        pick(n, '0001-12-31 23:59:59.5+00 BC|12345-06-07 08:09+00|1969-12-31 23:59:59.75+00')::timestamptz AS odd_at
    FROM t"#;

const MORE_FILTERS: &str = r#"
    ratio = 0 OR ratio = 'NaN'
    ratio > 'Infinity' OR ratio < 0
    ratio IN (0, 0.1, 'NaN') OR - ratio = 3.5
    ratio = big OR round(ratio) IN (2, -4) OR ratio * 3 = 0.30000000000000004
    CASE WHEN abs(ratio) < 100 THEN ratio::int = 2 OR ratio::numeric = 0.1 END
    single = 0.1 OR single = '0.2' OR single = big
    single IN (0.1, 1.5) OR single IN (0.2)
    single + single = 0.2::real OR single * 2 = 0.4 OR single::numeric = 123457
    coalesce(single, 0) = 0.1::real OR nullif(single, 1.5) IS NULL OR greatest(single, 1e9) > 1e10
    big > 9007199254740992 OR big = 7.0 OR big % 2 = -1
    big / 2 = 3 OR big / 2.0 = 8388608.5 OR round(big, -1) = 10 OR ceil(n) / 2 = 1.5
    CASE WHEN n = 0 THEN NULL ELSE 100 / n END = -3 OR 7 / nullif(price, 0) = 28
    price / 3 * 3 = price
    n / 7.0 * 7 > n
    exact / 3 * 3 <> exact OR 1 / exact = 0.33333333333333333333
    exact > 9999999999999999999999999999.9999999998 OR exact * price = 0.75 OR exact - 1e-10 = 0
    exact::float8 = 12345.678 OR price::text = '-0.50' OR (price * price)::text = '0.0625' OR price = ratio
    loose = 1.5 OR loose > 1e40
    loose < 9.5 AND loose <> '1.500'
    loose IN (10, 'NaN', NULL) OR floor(loose) = -1 OR round(loose) = 2
    loose * 2 = 3 OR loose + 1 = 'NaN' OR abs(loose) % 4 = 1 OR coalesce(loose, price, -7) = -7
    odd_price > 5 OR odd_price / 2 = -1.125
    n NOT IN (1, 2, NULL) OR n IN (price * 2, 3.0, 4) OR n = ' 9'
    padded = 'ab' OR padded = ''
    padded IN ('a  ', 'abcd') OR padded::text = 'ab '
    padded LIKE 'ab' OR padded LIKE 'a ___' OR padded LIKE 'a___' AND length(padded) = 2
    padded || '|' = 'a|' OR concat(padded, '|') = 'AB  |' OR upper(padded) = 'ABCD'
    coalesce(padded, 'x') = 'a ' OR padded ILIKE 'ab  '
    note LIKE 'a_b' OR note LIKE '%\%'
    note LIKE '%\\%' OR note = 'ab' OR note LIKE '50\%' ESCAPE ''
    note LIKE '%' || right(word, 1) OR 'x' LIKE note
    mail = 'ANN@X'
    mail NOT IN ('ann@x', 'z') OR mail::text = 'Ann@x'
    mail LIKE 'a%' AND lower(word) <> 'ab_c'
    mood <> 'sad' AND mood::text LIKE 'h%' OR mood IS NULL
    token = 'CFCD208495D565EF66E7DFF9F98764DA' OR token > 'e0000000-0000-0000-0000-000000000000'::uuid
    token IN ('{c4ca4238-a0b9-2382-0dcc-509a6f75849b}', NULL) OR token::text LIKE '8f14%'
    bytes > '\xe0' OR bytes = '\xcfcd208495d565ef66e7dff9f98764da'
    clock > '9:30' AND clock <> time '12:00'
    extract(hour from clock) = 24 OR extract(second from clock) = 0.25
    odd_day > '9999-12-31' OR odd_day < date '0001-01-01'
    odd_day = 'infinity' OR odd_day + 1 = '10000-01-01' OR date_trunc('month', odd_day) = '2024-01-01'
    odd_day + interval '1 month' < '2024-03-01'
    odd_at::date = '1969-12-31' OR extract(year from odd_at) = -1
    odd_at::text IN ('0001-12-31 23:59:59.5+00 BC', '12345-06-07 08:09:00+00')
    extract(second from odd_at) = 59.75 OR odd_at > '9999-01-01 00:00+05'
    zoned - at > interval '1 hour' OR at::date - day = -5 OR at - '2023-01-01' < interval '1 month'
    extract(epoch from zoned - at) / 3600 = -5.5 OR day + n * interval '1 day' = '2024-01-06'
    flag AND flag <> 'no' OR flag::int + n = 3 OR (n > 0) < flag
    NULL OR NOT (n > 0 AND NULL)
    (n > 100 OR NULL) IS NOT TRUE AND 1 = 1 AND 'a' <> 'b'"#;

fn predicate(text: &str) -> Predicate {
    Predicate::parse(&Filter { text: text.into(), now: Default::default() }).unwrap()
}

/// The statements that make the table `t`.
fn setup(postgres: &Database) -> String {
    let definitions = COLUMNS.map(|(name, ty)| format!("{name} {ty}")).join(", ");
    format!("CREATE TABLE t ({definitions}); {}", postgres.value(MAKE_ROWS))
}

/// The table `wide` as a copy reads it, with the columns that `is_widened` names as text.
fn copied(postgres: &Database, is_widened: fn(&str) -> bool) -> (Vec<SourceColumn>, RecordBatch) {
    let (url, cancel) = (postgres.url.clone(), Cancel::default());
    let config =
        SourceConfig { location: Arc::new(move || Ok(url.clone())), replica: None, max_connections: 2, parallel: 1 };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _context = runtime.enter();
    let snapshot = lakeferry_postgres::open(config).unwrap().snapshot(&cancel).unwrap();
    let table = snapshot.describe(&[TableName::new("public", "wide")], &cancel).unwrap().remove(0).unwrap();
    let stored = |SourceColumn { name, ty, .. }: &SourceColumn| {
        Column::new(name, if is_widened(name) { ColumnType::Text } else { ty.clone() })
    };
    let scan =
        Scan { columns: table.columns.iter().map(stored).collect(), table, filter: None, since: None, limit: None };
    let mut batches = Vec::new();
    let mut keep = |batch| {
        batches.push(batch);
        Ok(())
    };
    let rules = RowRules { on_unfit: OnUnfit::Stop, show_values: true, batch_bytes: 1 << 24 };
    let mut rows = Rows::new(&scan.columns, &[], rules, &mut keep);
    for chunk in snapshot.cut(&scan, 1 << 30, &cancel).unwrap() {
        snapshot.read(&scan, &chunk, &mut rows, &cancel).unwrap();
    }
    rows.finish().unwrap();
    (scan.table.columns, arrow::compute::concat_batches(batches[0].schema_ref(), &batches).unwrap())
}

#[test]
fn evaluating_on_arrow_keeps_the_meaning() {
    let postgres = Database::new();
    postgres.execute(&format!("{}; {MORE_COLUMNS}", setup(&postgres)));
    let copies = [copied(&postgres, |name| name.starts_with("odd_")), copied(&postgres, |name| name != "id")];
    let mut session = postgres.connect();
    for text in FILTERS.trim().lines().chain(MORE_FILTERS.trim().lines()) {
        for text in [text.into(), format!("NOT ({text})")] {
            let rows = session.query(&format!("SELECT id FROM wide WHERE {text} ORDER BY id"), &[]).expect(&text);
            let expected: Vec<i32> = rows.iter().map(|row| row.get(0)).collect();
            for (columns, batch) in &copies {
                let picked = predicate(&text).evaluate(columns, &|index| batch.column(index).clone(), batch.num_rows());
                let ids = arrow::compute::filter(batch.column(0), &picked.expect(&text)).unwrap();
                assert_eq!(ids.as_primitive::<Int32Type>().values()[..], expected, "{text}");
                predicate(&text).check_evaluable(columns).expect(&text);
            }
        }
    }
}

#[test]
fn citext_keeps_its_meaning_without_a_search_path() {
    const FILTERS: &str = "
        ci = 'ABC' OR ci > 'X'
        nested <> ci OR nested = 'a.C'
        ci = word OR ci::text = 'x'
        ci IN ('aBc', NULL) OR 'X' IN (ci, nested)
        ci IN ('X', word)
        ci BETWEEN 'ABC' AND 'ABC' OR ci BETWEEN 'X' AND word
        ci IS DISTINCT FROM 'ABC'
        ci LIKE 'AB%' OR word LIKE ci
        CASE ci WHEN 'X' THEN true WHEN word THEN true END
        coalesce(ci, 'x') = 'X' OR coalesce(ci, word) = 'ABC'
        CASE WHEN id > 2 THEN ci END = 'A.C' OR nullif(ci, 'ABC') IS NULL
        strpos(ci, 'B') = 2 OR replace(ci, '.c', '') = 'A'";
    let postgres = Database::new();
    postgres.execute(
        "CREATE EXTENSION citext; CREATE DOMAIN base AS citext; CREATE DOMAIN derived AS base;
         CREATE TABLE wide (id serial, ci citext, nested derived, word text);
         INSERT INTO wide (ci, nested, word)
         VALUES ('Abc', 'abC', 'abc'), ('abc', 'z', 'abc'), ('A.C', 'a.c', 'a.c'), ('x', 'X', 'y'), (NULL, NULL, '')",
    );
    let (columns, _) = copied(&postgres, |_| false);
    let (mut usual, mut pathless) = (postgres.connect(), postgres.connect());
    pathless.batch_execute("SET search_path = ''").unwrap();
    for text in FILTERS.trim().lines() {
        let sql = predicate(text).render(Dialect::Postgres, &columns).unwrap();
        let [expected, found] = [(&mut usual, text), (&mut pathless, &sql)].map(|(session, condition)| {
            let query = format!("SELECT array_agg({condition} ORDER BY id)::text FROM public.wide");
            session.query_one(&query, &[]).expect(condition).get::<_, String>(0)
        });
        assert_eq!(found, expected, "{sql}");
    }
}

#[test]
fn a_collation_that_changes_equality_is_refused() {
    let postgres = Database::new();
    postgres.execute(
        "CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TABLE wide AS SELECT 'a' COLLATE any_case AS word",
    );
    let (columns, _) = copied(&postgres, |_| false);
    let error = predicate("word = 'A'").check_evaluable(&columns).unwrap_err();
    assert!(error.message.contains("COLLATE any_case"), "{error}");
}

#[test]
fn both_dialects_keep_the_meaning() {
    let postgres = Database::new();
    let setup = setup(&postgres);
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
        let predicate = predicate(text);
        let query = |dialect| picked(&predicate.render(dialect, &columns).unwrap());
        let expected = postgres.value(&picked(text));
        assert_eq!(postgres.value(&query(Dialect::Postgres)), expected, "PostgreSQL:{text}");
        let in_sqlite = sqlite.connect().query_row(&query(Dialect::Sqlite), [], |row| row.get(0));
        assert_eq!(in_sqlite, Ok(expected), "SQLite:{text}");
    }
}
