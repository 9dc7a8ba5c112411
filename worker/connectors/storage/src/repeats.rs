//! Hands text with very few distinct values to the encoder as a dictionary array.
//!
//! The encoder hashes each value of a plain array and compares it with the minimum and the maximum.
//! Given a dictionary it does that once for each entry, and spotting repeats here costs far less.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DictionaryArray, StringArray, UInt16Array};

const MAX_VALUE_BYTES: usize = 32;
const MAX_ENTRIES: usize = 256;
const SLOT_BITS: u32 = 12;

/// A value's bytes, padded with zeros.
type Padded = [u64; MAX_VALUE_BYTES / 8];

/// Any 32 bytes in a row here are a mask that keeps a value's own bytes.
const MASKS: [u8; 2 * MAX_VALUE_BYTES] =
    *[[0xFF; MAX_VALUE_BYTES], [0; MAX_VALUE_BYTES]].as_flattened().as_array().unwrap();

/// `None` if the values are too many or too long. Entries can repeat, which the encoder allows.
pub fn as_dictionary(text: &StringArray) -> Option<ArrayRef> {
    let mut slots = [0_u16; 1 << SLOT_BITS];
    let mut entries: Vec<(Padded, usize)> = Vec::new();
    let mut values = Vec::new();
    let mut keys = Vec::with_capacity(text.len());
    for (row, ends) in text.value_offsets().windows(2).enumerate() {
        let (start, length) = (ends[0] as usize, (ends[1] - ends[0]) as usize);
        let padded = pad(&text.value_data()[start..], length)?;
        let slot = &mut slots[slot_of(&padded)];
        let is_known = entries.get(usize::from(*slot)).is_some_and(|(known, known_length)| {
            known.iter().zip(padded).fold((known_length ^ length) as u64, |differs, (a, b)| differs | (a ^ b)) == 0
        });
        if !is_known {
            if entries.len() == MAX_ENTRIES {
                return None;
            }
            *slot = entries.len() as u16;
            entries.push((padded, length));
            values.push(text.value(row));
        }
        keys.push(*slot);
    }
    let keys = UInt16Array::new(keys.into(), text.nulls().cloned());
    Some(Arc::new(DictionaryArray::try_new(keys, Arc::new(StringArray::from(values))).ok()?))
}

/// Reads past the value and masks the rest off, since a copy of varying length would cost a call.
fn pad(bytes: &[u8], length: usize) -> Option<Padded> {
    let mask = MASKS[MAX_VALUE_BYTES.checked_sub(length)?..].first_chunk()?;
    let window = bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut last = [0; MAX_VALUE_BYTES];
        last[..bytes.len()].copy_from_slice(bytes);
        last
    });
    let word = |bytes: &[u8; MAX_VALUE_BYTES], index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
    Some(std::array::from_fn(|index| word(&window, index) & word(mask, index)))
}

fn slot_of(padded: &Padded) -> usize {
    let folded = padded.iter().fold(0_u64, |folded, word| folded.rotate_left(5) ^ word);
    (folded.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - SLOT_BITS)) as usize
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;
    use arrow::compute::cast;
    use arrow::datatypes::DataType;
    use lakeferry_common::testing::seeded;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn many_or_long_values_are_left_as_they_are() {
        assert!(as_dictionary(&StringArray::from_iter_values((0..300).map(|n| n.to_string()))).is_none());
        assert!(as_dictionary(&StringArray::from(vec!["x".repeat(MAX_VALUE_BYTES + 1)])).is_none());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_dictionary_holds_the_same_values(
            values in prop::collection::vec(prop::option::of("(x{28})?[\\x00aé]{0,2}"), 1..200),
            skipped in 0..2_usize,
        ) {
            let text = StringArray::from(values.clone()).slice(skipped, values.len() - skipped);
            let unpacked = cast(&as_dictionary(&text).unwrap(), &DataType::Utf8).unwrap();
            prop_assert_eq!(unpacked.as_string::<i32>(), &text);
        }
    }
}
