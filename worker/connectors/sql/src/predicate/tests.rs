use lakeferry_common::ErrorKind;
use lakeferry_common::testing::seeded;
use proptest::prelude::*;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::*;

fn columns(typed: &[(&str, &str)]) -> Vec<SourceColumn> {
    let column = |(name, ty): &(&str, &str)| SourceColumn {
        name: name.to_string(),
        declared: ty.to_string(),
        ty: ty.parse().unwrap(),
    };
    typed.iter().map(column).collect()
}

fn render(text: &str, dialect: Dialect, columns: &[SourceColumn]) -> Result<String> {
    let filter = Filter { text: text.into(), now: "2024-03-31T10:20:30.5Z".parse().unwrap() };
    Predicate::parse(&filter)?.render(dialect, columns)
}

fn postgres(text: &str) -> Result<String> {
    let names = ["a", "Name", "dup", "DUP", "q\"q", "x]y", "user", "hour"];
    render(text, Dialect::Postgres, &columns(&names.map(|name| (name, "text"))))
}

/// The ids of the rows that SQLite picks.
fn picked(text: &str) -> Vec<i64> {
    let database = rusqlite::Connection::open_in_memory().unwrap();
    let setup = r#"
        CREATE TABLE t (id INTEGER, at DATETIME, day DATE, price NUMERIC(10,2), name TEXT, flag BOOLEAN, doc TEXT);
        INSERT INTO t VALUES
            (1, '2024-03-31 09:00:00', '2024-03-31', 5.00, 'Émile', 1, '{"n": 5, "ok": true}'),
            (2, '2024-03-31T08:59:59.999999', '2024-01-31', -2.5, 'a*b_c', 'false', '{"n": 12}'),
            (3, '2024-03-31 04:30:00-05:00', '2023-12-31', 7.25, 'emile', 't', '{"in": {"n": "x"}}'),
            (4, 1711879200, NULL, NULL, NULL, NULL, NULL)"#;
    database.execute_batch(setup).unwrap();
    let columns = columns(&[
        ("id", "bigint"),
        ("at", "timestamp"),
        ("day", "date"),
        ("price", "decimal(10,2)"),
        ("name", "text"),
        ("flag", "boolean"),
        ("doc", "text"),
    ]);
    let sql = format!("SELECT id FROM t WHERE {}", render(text, Dialect::Sqlite, &columns).unwrap());
    database.prepare(&sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[test]
fn columns_are_bracketed_quoted_or_bare() {
    for (text, sql) in [
        ("[Name] = 'x[a]'", r#"("Name" = 'x[a]')"#),
        (r"name = E'\'[a]'", r#"("Name" = '''[a]')"#),
        (r#""DUP" > dup -- it's [odd"#, r#"("DUP" > "dup")"#),
        ("[q%22q] = [q&quot;q]", r#"("q""q" = "q""q")"#),
        (r#"[x]]y] = [q"q]"#, r#"("x]y" = "q""q")"#),
        ("user = 'me' or hour >= - -12", r#"(("user" = 'me') OR ("hour" >= (- -12)))"#),
    ] {
        assert_eq!(postgres(text).unwrap(), sql);
    }
}

#[test]
fn time_expressions_fold_to_literals() {
    for (text, sql) in [
        ("date_trunc('hour', now()) - interval '1 hour'", "TIMESTAMPTZ '2024-03-31 09:00:00.000000+00'"),
        ("current_timestamp - interval '1' month", "TIMESTAMPTZ '2024-02-29 10:20:30.500000+00'"),
        ("now() - 2 * '1 day 01:30'::interval", "TIMESTAMPTZ '2024-03-29 07:20:30.500000+00'"),
        ("date_trunc('week', current_date)", "TIMESTAMP '2024-03-25 00:00:00.000000'"),
        ("date_trunc('quarter', now() at time zone 'utc')", "TIMESTAMP '2024-01-01 00:00:00.000000'"),
        ("now()::date - 31", "DATE '2024-02-29'"),
        ("timestamptz '2024-01-01T00:00+02'", "TIMESTAMPTZ '2023-12-31 22:00:00.000000+00'"),
    ] {
        assert_eq!(postgres(text).unwrap(), sql);
    }
}

#[test]
fn a_refusal_names_its_cause() {
    for (text, cause) in [
        ("nmae = 1", "Near names: Name"),
        ("Dup = 1", "write it exactly"),
        ("a in (select 1)", "subquery"),
        ("exists (select 1)", "subquery"),
        ("a = 1; drop table t", "second statement"),
        ("a = 1) or (true", "ends before )"),
        ("random() < 0.5", "random()"),
        ("pg_catalog.lower(a) = 'x'", "pg_catalog.lower()"),
        ("lower(a) over () = 'x'", "OVER"),
        ("lower(a, a) = 'x'", "2 arguments"),
        ("a::regclass is null", "regclass"),
        ("a = $1", "$1"),
        ("a ~ 'x'", "operator ~"),
        ("a = '\0'", "NUL"),
        ("a > date '2023-02-29'", "not a time"),
        ("a > now() - interval '1 fortnight'", "fortnight"),
        ("a > now() + interval '9000 years'", "9999"),
        ("[a = 1", "Expected: ]"),
        ("", "expression"),
    ] {
        let error = postgres(text).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Usage);
        assert!(error.message.contains(cause), "{text}: {error}");
    }
}

#[test]
fn length_and_nesting_are_limited() {
    let nested = |open: &str, close: &str, times| format!("{}a{}", open.repeat(times), close.repeat(times));
    assert!(postgres(&nested("lower(", ")", MAX_DEPTH)).is_ok());
    for (open, close) in [("(", ")"), ("- ", ""), ("", "+1"), ("", "::int"), ("abs(", ")"), ("cast(", " as int)")] {
        let text = nested(open, close, MAX_BYTES / (open.len() + close.len()) - 1);
        assert_eq!(postgres(&text).unwrap_err(), in_where(too_deep()), "{open}{close}");
    }
    assert_eq!(postgres(&nested("not ", "", MAX_BYTES / 5)).unwrap_err().kind, ErrorKind::Usage);
    assert!(postgres(&" ".repeat(MAX_BYTES + 1)).unwrap_err().message.contains("256 KiB"));
    let doubling = render(&nested("floor(", ")", 40), Dialect::Sqlite, &columns(&[("a", "double")]));
    assert!(doubling.unwrap_err().message.contains("too complex"));
}

#[test]
fn long_chains_are_not_nesting() {
    let terms: Vec<_> = (4..5000).map(|id| format!("id = {id}")).collect();
    assert_eq!(picked(&terms.join(" or ")), [4]);
    assert!(postgres(&["a"; MAX_BYTES / 6].join(" and ")).is_ok());
}

#[test]
fn sqlite_picks_the_rows_that_postgres_would() {
    let cases: &[(&str, &[i64])] = &[
        ("at >= date_trunc('hour', now()) - interval '1 hour'", &[1, 3, 4]),
        ("at > '2024-03-31 08:59:59.999998' and at < '2024-03-31T09:00Z'", &[2]),
        ("at between '2024-03-31 09:00' and '2024-03-31 09:30'", &[1, 3]),
        ("at + interval '1 second' = '2024-03-31 09:00:00.999999'", &[2]),
        ("day = current_date and at::date = day", &[1]),
        ("day + interval '1 month' = date '2024-02-29' or day + 1 in ('2024-01-01')", &[2, 3]),
        ("date_trunc('quarter', day) = '2024-01-01'", &[1, 2]),
        ("date_trunc('week', day) = '2024-03-25'", &[1]),
        ("extract(hour from at) = 9 and extract(isodow from at) = 7", &[1, 3]),
        ("extract(second from at) > 59.9 or extract(epoch from at) = 1711879200", &[2, 4]),
        ("coalesce(day, now()) > '2024-03-31 10:00'", &[4]),
        ("price / 2 = 2.5 and id / 2 = 0", &[1]),
        ("price % 2 = 1.25", &[3]),
        ("floor(price) = -3 and ceil(price) = -2 and price::int = -3", &[2]),
        ("greatest(price, id) = '4'", &[4]),
        ("name like '_mile' and name not like 'E%'", &[1, 3]),
        ("name ilike 'éMILE'", &[1]),
        (r"name like 'a*b\_%' and name not like 'a!%%' escape '!'", &[2]),
        ("left(name, -3) || right(name, 1) || substr(name, 0, 2) = 'emee'", &[3]),
        ("flag", &[1, 3]),
        ("flag is not true", &[2, 4]),
        ("flag = 'f'", &[2]),
        ("name is distinct from 'emile'", &[1, 2, 4]),
        ("doc->>'n' = '5' and doc->>'ok' = 'true'", &[1]),
        ("doc->>'n' > 6 or doc->'in'->>'n' = 'x'", &[2, 3]),
        ("case id when 1 then false when 2 then true end", &[2]),
    ];
    for (text, ids) in cases {
        assert_eq!(picked(text), *ids, "{text}");
    }
}

const AWKWARD: &str = r#"([a'"\\\]\[;%$é \n]|--|/\*|\*/){1,12}"#;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn names_and_values_stay_text(name in AWKWARD, value in AWKWARD) {
        let text = format!("[{}] = '{}'", name.replace(']', "]]"), value.replace('\'', "''"));
        let columns = columns(&[(&name, "text")]);

        let sql = render(&text, Dialect::Postgres, &columns).unwrap();
        let mut tokens = Tokenizer::new(&PostgreSqlDialect {}, &sql).tokenize().unwrap();
        tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
        let [Token::LParen, Token::Word(word), Token::Eq, literal, Token::RParen] = &tokens[..] else { panic!("{sql}") };
        prop_assert_eq!(&word.value, &name);
        prop_assert!(matches!(literal, Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) if *text == value));

        let sql = render(&text, Dialect::Sqlite, &columns).unwrap();
        let sql = format!("SELECT sum({sql}) FROM (SELECT ?1 AS {} UNION SELECT 'other')", Dialect::Sqlite.identifier(&name));
        let database = rusqlite::Connection::open_in_memory().unwrap();
        prop_assert_eq!(database.query_row(&sql, [&value], |row| row.get(0)), Ok(1));
    }

    #[test]
    fn any_text_is_refused_or_is_sql_that_sqlite_reads(
        text in r"((a|\[a\]|1|-|\+|\*|/|'1 day'|'|\(|\)|,|=|::|date|not|and|in|like|is null|interval|now\(\)|trim\(|;) ?){1,6}",
    ) {
        match render(&text, Dialect::Sqlite, &columns(&[("a", "date")])) {
            Ok(sql) => {
                let database = rusqlite::Connection::open_in_memory().unwrap();
                database.prepare(&format!("SELECT {sql} FROM (SELECT 1 AS a)")).unwrap();
            }
            Err(error) => prop_assert_eq!(error.kind, ErrorKind::Usage),
        }
    }
}

#[test]
fn databricks_gets_nothing_that_rests_on_its_session() {
    let typed = [("a`b", "text"), ("at", "timestamptz"), ("n", "int"), ("price", "decimal(10,2)"), ("tags", "text[]")];
    let databricks = |text| render(text, Dialect::Databricks, &columns(&typed));
    for (text, sql) in [
        (r"[a`b] = 'it''s \ ${x}'", r"(`a``b` = 'it\'s \\ $\u007Bx}')"),
        ("at >= '2024-01-31 12:00+01'", "(`at` >= TIMESTAMP '2024-01-31 11:00:00.000000+00:00')"),
        ("n / 2 = '3'", "((CAST(`n` AS BIGINT) DIV nullif(2, 0)) = 3)"),
        ("price / 4.0 = 1", "((`price` * 0.25) = 1)"),
        ("price IN (1.5e3, -25e-3)", "(`price` IN (1500, -0.025))"),
        ("[a`b] LIKE 'x!y!%' ESCAPE '!'", r"(`a``b` LIKE 'xy\\%')"),
    ] {
        assert_eq!(databricks(text).unwrap(), sql);
    }
    for (text, named) in [
        ("price / 3 > 1", "dividing a decimal"),
        ("[a`b] ->> 'k' = 'v'", "the operator ->>"),
        ("[a`b] = 1", "mixing text with an integer"),
        ("tags = '{}'", "anything but IS NULL"),
        ("at - at > interval '1 hour'", "a fixed interval"),
    ] {
        assert!(databricks(text).unwrap_err().to_string().contains(named), "{text}");
    }
}
