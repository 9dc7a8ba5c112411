//! Keys of any type, hashed and compared by value: NULL equals NULL, NaN equals NaN, and the two
//! zeros are equal unless an index is told otherwise.

use std::hash::Hasher;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, ListArray, new_empty_array};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    TimestampMicrosecondType,
};
use arrow::row::{Row, RowConverter, Rows, SortField};
use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::schema::ColumnType;
use crate::widen::widen;
use crate::{Context, Result};

const COMPARING: &str = "comparing keys";
const NULL: u64 = 0x243F_6A88_85A3_08D3;
const MAX_SHOWN_CHARS: usize = 200;

/// Equal keys have equal hashes. Works a column at a time.
pub fn hash(columns: &[ArrayRef]) -> Vec<u64> {
    let mut hashes = vec![0x1319_8A2E_0370_7344; columns.first().map_or(0, Array::len)];
    columns.iter().for_each(|values| mix_in(&canonical(values, Zeros::Equal), &mut hashes));
    hashes
}

fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9E37_79B9_7F4A_7C15;
    (product >> 64) as u64 ^ product as u64
}

fn mix_in(values: &ArrayRef, hashes: &mut [u64]) {
    fn words(values: &ArrayRef, words: impl Iterator<Item = u64>, hashes: &mut [u64]) {
        let rows = hashes.iter_mut().zip(words);
        match values.nulls().filter(|nulls| nulls.null_count() > 0) {
            None => rows.for_each(|(hash, word)| *hash = mix(*hash, word)),
            Some(valid) => {
                rows.zip(valid).for_each(|((hash, word), valid)| *hash = mix(*hash, if valid { word } else { NULL }));
            }
        }
    }
    fn numbers<T: ArrowPrimitiveType>(values: &ArrayRef, word: impl Fn(T::Native) -> u64, hashes: &mut [u64]) {
        words(values, values.as_primitive::<T>().values().iter().map(|value| word(*value)), hashes);
    }
    fn spans<'a>(offsets: &'a [i32], word: impl Fn(usize, usize) -> u64 + 'a) -> impl Iterator<Item = u64> + 'a {
        offsets.windows(2).map(move |ends| word(ends[0] as usize, ends[1] as usize))
    }
    fn bytes<'a>(offsets: &'a [i32], data: &'a [u8]) -> impl Iterator<Item = u64> + 'a {
        spans(offsets, |start, end| {
            let mut hasher = FoldHasher::with_seed(NULL, SharedSeed::global_fixed());
            hasher.write(&data[start..end]);
            hasher.finish()
        })
    }
    match values.data_type() {
        DataType::Boolean => words(values, values.as_boolean().values().iter().map(u64::from), hashes),
        DataType::Int16 => numbers::<Int16Type>(values, |value| value as u64, hashes),
        DataType::Int32 => numbers::<Int32Type>(values, |value| value as u64, hashes),
        DataType::Int64 => numbers::<Int64Type>(values, |value| value as u64, hashes),
        DataType::Date32 => numbers::<Date32Type>(values, |value| value as u64, hashes),
        DataType::Timestamp(..) => numbers::<TimestampMicrosecondType>(values, |value| value as u64, hashes),
        DataType::Decimal128(..) => {
            numbers::<Decimal128Type>(values, |it| mix(NULL, (it >> 64) as u64) ^ it as u64, hashes)
        }
        DataType::Float32 => numbers::<Float32Type>(values, |value| value.to_bits().into(), hashes),
        DataType::Float64 => numbers::<Float64Type>(values, f64::to_bits, hashes),
        DataType::Utf8 => {
            let text = values.as_string::<i32>();
            words(values, bytes(text.value_offsets(), text.value_data()), hashes);
        }
        DataType::Binary => {
            let binary = values.as_binary::<i32>();
            words(values, bytes(binary.value_offsets(), binary.value_data()), hashes);
        }
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            let elements = hash(std::slice::from_ref(lists.values()));
            let of_list = |start, end| elements[start..end].iter().fold(1, |hash, element| mix(hash, *element));
            words(values, spans(lists.value_offsets(), of_list), hashes);
        }
        // No source has another type. Left out of the hash, it would still be compared.
        _ => {}
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Zeros {
    #[default]
    Equal,
    Distinct,
}

/// Has one NaN.
fn canonical(values: &ArrayRef, zeros: Zeros) -> ArrayRef {
    // Adding -0.0 changes no value, and adding 0.0 changes only -0.0.
    let zero = if zeros == Zeros::Equal { 0.0 } else { -0.0 };
    match values.data_type() {
        DataType::Float32 => Arc::new(
            (values.as_primitive::<Float32Type>())
                .unary::<_, Float32Type>(|it| if it.is_nan() { f32::NAN } else { it + zero as f32 }),
        ),
        DataType::Float64 => Arc::new(
            (values.as_primitive::<Float64Type>())
                .unary::<_, Float64Type>(|it| if it.is_nan() { f64::NAN } else { it + zero }),
        ),
        DataType::List(element) if element.data_type().is_floating() => {
            let (element, offsets, elements, nulls) = values.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::new(element, offsets, canonical(&elements, zeros), nulls))
        }
        _ => values.clone(),
    }
}

fn converter(columns: &[ArrayRef]) -> Result<RowConverter> {
    let fields = columns.iter().map(|values| SortField::new(values.data_type().clone()));
    RowConverter::new(fields.collect()).or_failed(COMPARING)
}

/// Each row as bytes that compare as its values do. NULL is the lowest, and NaN the highest.
pub fn comparable(columns: &[ArrayRef]) -> Result<Rows> {
    encode(columns, Zeros::Equal)
}

fn encode(columns: &[ArrayRef], zeros: Zeros) -> Result<Rows> {
    let columns = Vec::from_iter(columns.iter().map(|values| canonical(values, zeros)));
    converter(&columns)?.convert_columns(&columns).or_failed(COMPARING)
}

/// Numbers distinct keys from 0, in the order in which they first come.
#[derive(Default)]
pub struct KeyIndex {
    numbers: HashTable<u32>,
    keys: Keys,
    /// Empty arrays of the key's types.
    types: Vec<ArrayRef>,
    zeros: Zeros,
}

#[derive(Default)]
struct Keys {
    bytes: Vec<u8>,
    /// Each key's hash, and where its bytes end.
    entries: Vec<(u64, usize)>,
}

impl Keys {
    fn hash(&self, number: u32) -> u64 {
        self.entries[number as usize].0
    }

    fn get(&self, number: u32) -> &[u8] {
        let start = number.checked_sub(1).map_or(0, |before| self.entries[before as usize].1);
        &self.bytes[start..self.entries[number as usize].1]
    }
}

impl KeyIndex {
    /// One that tells the two zeros apart, as a change log does, with room for `keys` keys.
    pub fn exact(keys: usize) -> Self {
        Self { numbers: HashTable::with_capacity(keys), zeros: Zeros::Distinct, ..Self::default() }
    }

    /// The number of each row's key.
    pub fn insert(&mut self, columns: &[ArrayRef]) -> Result<Vec<usize>> {
        let Self { numbers, keys, types, zeros } = self;
        *types = columns.iter().map(|values| new_empty_array(values.data_type())).collect();
        let rows = encode(columns, *zeros)?;
        let number = |(hash, key): (u64, Row<'_>)| match numbers.entry(
            hash,
            |known| keys.get(*known) == key.data(),
            |known| keys.hash(*known),
        ) {
            Entry::Occupied(known) => *known.get() as usize,
            Entry::Vacant(free) => {
                free.insert(keys.entries.len() as u32);
                keys.bytes.extend_from_slice(key.data());
                keys.entries.push((hash, keys.bytes.len()));
                keys.entries.len() - 1
            }
        };
        Ok(hash(columns).into_iter().zip(&rows).map(number).collect())
    }

    /// The number of each row's key, where it has one.
    pub fn find(&self, columns: &[ArrayRef]) -> Result<Vec<Option<usize>>> {
        let rows = encode(columns, self.zeros)?;
        let found = hash(columns).into_iter().zip(&rows).map(|(hash, key)| {
            self.numbers.find(hash, |known| self.keys.get(*known) == key.data()).map(|known| *known as usize)
        });
        Ok(found.collect())
    }

    /// Such as `id = 7, kind = 'a'`.
    pub fn show<'a>(&self, number: usize, names: impl Iterator<Item = &'a str>) -> Result<String> {
        let converter = converter(&self.types)?;
        let parser = converter.parser();
        let values = converter.convert_rows([parser.parse(self.keys.get(number as u32))]).or_failed(COMPARING)?;
        let show = |(name, value): (&str, ArrayRef)| {
            let text = widen(&value, &ColumnType::Text)?;
            let shown: String = text.as_string::<i32>().value(0).chars().take(MAX_SHOWN_CHARS).collect();
            Ok(match value.data_type() {
                _ if value.is_null(0) => format!("{name} = NULL"),
                plain if plain.is_numeric() || *plain == DataType::Boolean => format!("{name} = {shown}"),
                _ => format!("{name} = '{}'", shown.escape_debug()),
            })
        };
        Ok(names.zip(values).map(show).collect::<Result<Vec<_>>>()?.join(", "))
    }
}
