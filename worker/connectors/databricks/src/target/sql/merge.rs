//! Replacing rows by key, in each strategy.

use lakeferry_common::schema::ColumnType;
use lakeferry_common::target::{ColumnIndex, Merge, Strategy};

use super::{Sides, Statements, all_of, count_if, list, of};

/// Its counts have `twice`: the keys that either side has more than once.
pub fn statements(sides: &Sides<'_>, merge: &Merge) -> Statements {
    let counts = format!(
        "SELECT {}, {}, 0 AS deleted, {} FROM {} k",
        count_if("matched = 0", "inserted"),
        count_if("replacing > 0", "updated"),
        count_if("pairs > 1", "twice"),
        keys(sides, merge),
    );
    let (own, every, files) = (sides.own(), sides.every(), [sides.files]);
    let values = list(&every, |place| format!("{}.c{place}", if own.contains(&place) { "s" } else { "t" }));
    let entering = format!(
        "(SELECT {values} FROM {} WHERE t.present IS NULL OR {})",
        pairs(sides, merge),
        replaces(sides, merge, in_relation)
    );
    let publish = match merge.strategy {
        Strategy::Merge => upsert(sides, merge),
        Strategy::DeleteInsert => sides.swap(&merge.key, &files, &entering, &entering),
        Strategy::Switch => {
            let (all, same) = (of("t", &every), sides.equal(&merge.key, &files));
            let kept = format!("SELECT {all} FROM {} t LEFT ANTI JOIN {entering} s ON {same}", sides.stored(false));
            sides.overwrite(&every, &format!("({kept} UNION ALL SELECT {all} FROM {entering} t)"))
        }
    };
    Statements { counts, publish, first_rows: newest(sides, merge) }
}

/// One key that the batch or the table has twice, as text, and then how often the batch has it.
pub fn duplicate(sides: &Sides<'_>, merge: &Merge) -> String {
    let (key, shown) =
        (of("s", &merge.key), list(&merge.key, |place| format!("CAST(s.c{place} AS STRING) AS c{place}")));
    let in_batch = format!("(SELECT {key}, count(*) AS copies FROM {} s GROUP BY {key})", newest(sides, merge));
    let same = sides.equal(&merge.key, &[sides.files]);
    format!(
        "SELECT {shown}, t.copies FROM {} s JOIN {in_batch} t ON {same} WHERE s.pairs > 1 LIMIT 1",
        keys(sides, merge)
    )
}

fn upsert(sides: &Sides<'_>, merge: &Merge) -> String {
    let own = sides.own();
    let changing: Vec<_> = own.iter().copied().filter(|place| !merge.key.contains(place)).collect();
    // An identity column cannot be set, even to what it has.
    let update = match &changing[..] {
        [] => String::new(),
        _ => format!(
            " WHEN MATCHED AND {} THEN UPDATE SET {}",
            replaces(sides, merge, |place| sides.in_table(place)),
            list(&changing, |place| format!("{} = s.c{place}", sides.in_table(place))),
        ),
    };
    format!(
        "MERGE INTO {} t USING {} s ON {}{update} WHEN NOT MATCHED THEN INSERT ({}) VALUES ({})",
        sides.name,
        newest(sides, merge),
        sides.matches(&merge.key, &[sides.files]),
        sides.names(&own),
        of("s", &own),
    )
}

/// The batch, less the rows that a newer one has the key of.
fn newest(sides: &Sides<'_>, merge: &Merge) -> String {
    let Some(cursor) = merge.newest_by else { return sides.batch() };
    let rank = format!("rank() OVER (PARTITION BY {} ORDER BY s.c{cursor} DESC NULLS LAST)", of("s", &merge.key));
    format!(
        "(SELECT {} FROM (SELECT s.*, {rank} AS place FROM {} s) s WHERE s.place = 1)",
        of("s", &sides.own()),
        sides.batch()
    )
}

fn pairs(sides: &Sides<'_>, merge: &Merge) -> String {
    let same = sides.equal(&merge.key, &[sides.files]);
    format!("{} s LEFT JOIN {} t ON {same}", newest(sides, merge), sides.stored(false))
}

fn keys(sides: &Sides<'_>, merge: &Merge) -> String {
    let replacing = count_if(&format!("t.present AND {}", replaces(sides, merge, in_relation)), "replacing");
    let key = of("s", &merge.key);
    format!(
        "(SELECT {key}, count(*) AS pairs, count(t.present) AS matched, {replacing} FROM {} GROUP BY {key})",
        pairs(sides, merge)
    )
}

/// Whether the batch's row takes the place of the table's.
fn replaces(sides: &Sides<'_>, merge: &Merge, stored: impl Fn(ColumnIndex) -> String) -> String {
    let is_newer = merge.newest_by.map(|cursor| {
        let (old, ty) = (stored(cursor), &sides.columns[cursor].ty);
        let is_time = matches!(ty, ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz);
        let is_ahead =
            if is_time { format!(" OR CAST({old} AS TIMESTAMP) > current_timestamp()") } else { String::new() };
        format!("({old} IS NULL OR s.c{cursor} >= {old}{is_ahead})")
    });
    let differs = merge.reread.as_ref().map(|reread| {
        let same: Vec<_> = reread.identity.iter().map(|place| format!("({} <=> s.c{place})", stored(*place))).collect();
        format!("(NOT {})", all_of(&same))
    });
    all_of(&Vec::from_iter(is_newer.into_iter().chain(differs)))
}

fn in_relation(place: ColumnIndex) -> String {
    format!("t.c{place}")
}
