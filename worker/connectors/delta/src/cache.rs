//! Keeps what was used lately, within a number of bytes.

use std::collections::HashMap;
use std::hash::Hash;

/// What is used goes into the young half. Once that is full, it takes the place of the old one.
pub struct Cache<Key, Value> {
    half_bytes: usize,
    young: HashMap<Key, (Value, usize)>,
    young_bytes: usize,
    old: HashMap<Key, (Value, usize)>,
}

impl<Key: Clone + Eq + Hash, Value: Clone> Cache<Key, Value> {
    pub fn new(bytes: usize) -> Self {
        Self { half_bytes: bytes / 2, young: HashMap::new(), young_bytes: 0, old: HashMap::new() }
    }

    pub fn get(&mut self, key: &Key) -> Option<Value> {
        if let Some((value, bytes)) = self.old.remove(key) {
            self.insert(key.clone(), value, bytes);
        }
        self.young.get(key).map(|(value, _)| value.clone())
    }

    /// A value that would take more than half of the room is not kept.
    pub fn insert(&mut self, key: Key, value: Value, bytes: usize) {
        self.remove(&key);
        if bytes > self.half_bytes {
            return;
        } else if self.young_bytes + bytes > self.half_bytes {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
        self.young_bytes += bytes;
        self.young.insert(key, (value, bytes));
    }

    pub fn remove(&mut self, key: &Key) {
        self.old.remove(key);
        self.young_bytes -= self.young.remove(key).map_or(0, |(_, bytes)| bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_used_stays_and_the_rest_goes() {
        let mut cache = Cache::new(100);
        for key in 0..100 {
            cache.insert(key, (), 10);
            assert!(cache.get(&0).is_some() && cache.young.len() + cache.old.len() <= 10);
        }
        cache.insert(0, (), 51);
        assert_eq!([cache.get(&0), cache.get(&50), cache.get(&99)], [None, None, Some(())]);
    }
}
