//! Cuts a scan into chunks. The first and last range are open, so sizes decide only how even they are.

use lakeferry_common::json::Opaque;
use lakeferry_common::source::{Chunk, Scan};
use lakeferry_common::{Cancel, Result};

use crate::catalog::{self, Leaf, builtin};
use crate::guard;
use crate::hold::Hold;
use crate::select::{self, Part, Range};
use crate::table::{Detail, RelationKind, find_column, quoted};
use crate::wire::{Oid, Patience, Statement};

/// Older servers read the whole table for each range of `ctid`.
const FIRST_VERSION_WITH_PAGE_RANGES: u32 = 14;
const MOST_LEAVES_IN_A_CHUNK: usize = 64;
const SAMPLED_BYTES_PER_CHUNK: u64 = 128 << 10;

pub fn cut(hold: &Hold, scan: &Scan, chunk_bytes: u64, cancel: &Cancel) -> Result<Vec<Chunk>> {
    let detail: Detail = scan.table.detail.get()?;
    detail.check_access(scan, &hold.facts.role)?;
    let chunk_bytes = chunk_bytes.max(1);
    let bytes = scan.table.bytes.unwrap_or(0);
    let count = bytes.div_ceil(chunk_bytes);
    if count <= 1 || scan.limit.is_some() || !detail.is_addressable {
        return Ok(vec![chunk(&[Part::default()], scan.table.bytes)]);
    }
    let ranges = if hold.facts.version < FIRST_VERSION_WITH_PAGE_RANGES {
        key_ranges(hold, scan, &detail, count, cancel)?
    } else if detail.relation.kind == RelationKind::Partitioned {
        let leaves =
            hold.with_holder(cancel, |holder| catalog::leaves(holder, &scan.table, Patience::until(cancel)))?;
        // Through the root, the server skips the partitions that a filter rules out, and needs no grant on them.
        if scan.filter.is_none() && leaves.iter().all(|leaf| leaf.access.is_full()) && !leaves.is_empty() {
            return Ok(by_leaf(leaves, chunk_bytes));
        }
        page_ranges(&leaves.iter().map(|leaf| leaf.pages).collect::<Vec<_>>(), count)
    } else {
        page_ranges(&[detail.pages], count)
    };
    let each = bytes / ranges.len() as u64;
    Ok(ranges.into_iter().map(|range| chunk(&[Part { leaf: None, range: Some(range) }], Some(each))).collect())
}

fn chunk(parts: &[Part], bytes: Option<u64>) -> Chunk {
    Chunk { range: Opaque::new(&parts), bytes }
}

/// Cuts large partitions, and packs small ones together. Files then keep the partitions' grouping of rows.
fn by_leaf(leaves: Vec<Leaf>, chunk_bytes: u64) -> Vec<Chunk> {
    let mut packs: Vec<(Vec<Part>, u64)> = Vec::new();
    for leaf in leaves {
        let ranges = page_ranges(&[leaf.pages], leaf.bytes.div_ceil(chunk_bytes));
        let each = leaf.bytes / ranges.len() as u64;
        for range in ranges {
            let part = Part { leaf: Some(leaf.relation.clone()), range: Some(range) };
            match packs.last_mut() {
                Some((parts, bytes)) if *bytes + each <= chunk_bytes && parts.len() < MOST_LEAVES_IN_A_CHUNK => {
                    parts.push(part);
                    *bytes += each;
                }
                _ => packs.push((vec![part], each)),
            }
        }
    }
    packs.iter().map(|(parts, bytes)| chunk(parts, Some(*bytes))).collect()
}

/// Up to `count` ranges that each cover about as many pages, summed over heaps of these sizes.
fn page_ranges(heaps: &[u32], count: u64) -> Vec<Range> {
    let pages_before = |bound: u32| heaps.iter().map(|pages| u64::from(bound.min(*pages))).sum::<u64>();
    let (longest, total) = (heaps.iter().copied().max().unwrap_or(0), pages_before(u32::MAX));
    let count = count.min(longest.into());
    let bound = |index: u64| {
        let wanted = (u128::from(total) * u128::from(index) / u128::from(count)) as u64;
        let (mut low, mut high) = (0, longest);
        while low < high {
            let middle = low + (high - low) / 2;
            if pages_before(middle) < wanted { low = middle + 1 } else { high = middle }
        }
        format!("({low},0)")
    };
    ranges("ctid", (1..count).map(bound).collect())
}

/// Splits at percentiles of a sample of the key's first column, which is never NULL.
fn key_ranges(hold: &Hold, scan: &Scan, detail: &Detail, count: u64, cancel: &Cancel) -> Result<Vec<Range>> {
    use builtin::*;
    // For these, sorting and `<` surely agree, and the text form is exact.
    const ORDERED: &[Oid] =
        &[INT2, INT4, INT8, OID, NUMERIC, TEXT, VARCHAR, BPCHAR, BYTEA, UUID, DATE, TIMESTAMP, TIMESTAMPTZ];
    let is_ordered = |name: &&String| {
        find_column(&scan.table, name).is_ok_and(|(index, _)| ORDERED.contains(&detail.columns[index].ty.oid))
    };
    let Some(column) = scan.table.key.first().filter(is_ordered) else { return Ok(ranges("ctid", Vec::new())) };

    let percent = 100.0 * count as f64 * SAMPLED_BYTES_PER_CHUNK as f64 / scan.table.bytes.unwrap_or(1) as f64;
    let query = Statement::new(format!(
        "SELECT to_json(bound::text) FROM (
           SELECT unnest(percentile_disc(ARRAY(SELECT step / $1::float8 FROM generate_series(1, $2::int) step))
                         WITHIN GROUP (ORDER BY {})) AS bound
           FROM {} TABLESAMPLE SYSTEM ($3)) bounds",
        quoted(column),
        select::from(&detail.relation)
    ));
    let count = count.min(1 << 16);
    let mut bounds = Vec::new();
    guard::run(hold, &detail.relation, query.bind(count).bind(count - 1).bind(percent.min(100.0)), cancel, |reply| {
        reply.json::<Option<String>>().map(|bound| bounds.extend(bound.flatten()))
    })?;
    Ok(ranges(column, bounds))
}

/// The ranges between ascending bounds, and the two beyond them.
fn ranges(column: &str, mut bounds: Vec<String>) -> Vec<Range> {
    bounds.dedup();
    let bounds = || bounds.iter().cloned().map(Some);
    let pairs = std::iter::once(None).chain(bounds()).zip(bounds().chain([None]));
    pairs.map(|(start, end)| Range { column: column.into(), start, end }).collect()
}

#[cfg(test)]
mod tests {
    use lakeferry_common::testing::seeded;
    use proptest::prelude::*;

    use super::*;

    fn ends(ranges: &[Range]) -> Vec<u32> {
        let page = |ctid: &String| ctid.trim_start_matches('(').trim_end_matches(",0)").parse().unwrap();
        ranges.iter().filter_map(|range| range.end.as_ref().map(page)).collect()
    }

    #[test]
    fn ranges_hold_similar_numbers_of_pages() {
        assert_eq!(ends(&page_ranges(&[100], 4)), [25, 50, 75]);
        assert_eq!(ends(&page_ranges(&[10, 10, 100], 4)), [10, 40, 70]);
        assert_eq!(ends(&page_ranges(&[2], u64::MAX)), [1]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn ranges_cover_every_page_once(heaps in prop::collection::vec(0..u32::MAX, 0..4), count in 0..50_u64) {
            let ranges = page_ranges(&heaps, count);
            prop_assert!(ranges[0].start.is_none() && ranges[ranges.len() - 1].end.is_none());
            prop_assert!(ranges.windows(2).all(|pair| pair[0].end.is_some() && pair[0].end == pair[1].start));
            prop_assert!(ends(&ranges).is_sorted());
        }
    }
}
