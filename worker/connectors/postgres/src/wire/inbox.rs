//! Splits the server's bytes into messages, in place in one buffer.

use lakeferry_common::Result;

use super::fault::malformed;

const USUAL_BYTES: usize = 512 << 10;
/// A tag, and a length that counts itself.
const HEADER_BYTES: usize = 5;

pub struct Message<'a> {
    pub tag: u8,
    pub body: &'a [u8],
}

pub struct Inbox {
    buffer: Vec<u8>,
    /// The bytes between the two have arrived and are not yet handed out.
    start: usize,
    end: usize,
}

impl Inbox {
    pub fn new() -> Self {
        Self { buffer: vec![0; USUAL_BYTES], start: 0, end: 0 }
    }

    /// The next message, calling `read` only if it has not yet arrived whole.
    #[inline(always)]
    pub fn next(&mut self, mut read: impl FnMut(&mut [u8]) -> Result<usize>) -> Result<Message<'_>> {
        let size = loop {
            let size = self.next_size()?;
            if size <= self.end - self.start {
                break size;
            }
            self.fill(&mut read)?;
        };
        let message = &self.buffer[self.start..self.start + size];
        self.start += size;
        Ok(Message { tag: message[0], body: &message[HEADER_BYTES..] })
    }

    /// Whether the next message has arrived whole.
    #[inline(always)]
    pub fn has_next(&self) -> Result<bool> {
        Ok(self.next_size()? <= self.end - self.start)
    }

    /// Calls `read` once, for more of a message that has not arrived whole, and says how much it gave.
    pub fn fill(&mut self, read: impl FnOnce(&mut [u8]) -> Result<usize>) -> Result<usize> {
        self.make_room(self.next_size()?);
        let count = read(&mut self.buffer[self.end..])?;
        self.end += count;
        Ok(count)
    }

    /// The size of the next message, or of its header while that is incomplete.
    #[inline(always)]
    fn next_size(&self) -> Result<usize> {
        let Some([_, length @ ..]) = self.buffer[self.start..self.end].first_chunk::<HEADER_BYTES>() else {
            return Ok(HEADER_BYTES);
        };
        match i32::from_be_bytes(*length) {
            length @ 4.. => Ok(length as usize + 1),
            _ => Err(malformed()),
        }
    }

    /// Grows with the bytes that really arrive, whatever a header claims, and shrinks after a large message.
    #[inline(never)]
    fn make_room(&mut self, size: usize) {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.buffer.len() {
            let grown = size.min(self.end * 2);
            self.buffer.reserve_exact(grown - self.end);
            self.buffer.resize(grown, 0);
        } else if size <= USUAL_BYTES {
            self.buffer.truncate(USUAL_BYTES);
            self.buffer.shrink_to_fit();
        }
    }
}

/// Takes a message's body apart.
pub struct Body<'a>(pub &'a [u8]);

impl<'a> Body<'a> {
    #[inline(always)]
    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*bytes)
    }

    /// One value of a DataRow. `None` is NULL.
    #[inline(always)]
    pub fn value(&mut self) -> Result<Option<&'a [u8]>> {
        let Ok(length) = usize::try_from(i32::from_be_bytes(self.fixed()?)) else { return Ok(None) };
        let (value, rest) = self.0.split_at_checked(length).ok_or_else(malformed)?;
        self.0 = rest;
        Ok(Some(value))
    }

    pub fn string(&mut self) -> Result<&'a [u8]> {
        let end = self.0.iter().position(|byte| *byte == 0).ok_or_else(malformed)?;
        let string = &self.0[..end];
        self.0 = &self.0[end + 1..];
        Ok(string)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use lakeferry_common::Error;
    use lakeferry_common::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn framed(bodies: &[Vec<u8>]) -> Vec<u8> {
        bodies.iter().flat_map(|body| [b"D", &(body.len() as i32 + 4).to_be_bytes()[..], body].concat()).collect()
    }

    fn split(inbox: &mut Inbox, mut bytes: &[u8], step: u64) -> Vec<Vec<u8>> {
        let mut read = |buffer: &mut [u8]| match Read::take(&mut bytes, step).read(buffer).unwrap() {
            0 => Err(Error::passing("closed")),
            count => Ok(count),
        };
        std::iter::from_fn(|| inbox.next(&mut read).ok().map(|message| message.body.to_vec())).collect()
    }

    #[test]
    fn an_oversized_message_travels_and_the_buffer_shrinks_after() {
        let bodies = [vec![1], vec![2; USUAL_BYTES * 5], vec![3]];
        let mut inbox = Inbox::new();
        assert!(split(&mut inbox, &framed(&bodies), u64::MAX) == bodies);
        assert_eq!(inbox.buffer.capacity(), USUAL_BYTES);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn messages_survive_any_split(bodies in vec(vec(any::<u8>(), 0..20), 0..9), step in 1..40_u64) {
            prop_assert_eq!(split(&mut Inbox::new(), &framed(&bodies), step), bodies);
        }

        #[test]
        fn a_false_length_reserves_nothing(bytes in vec(any::<u8>(), 0..40)) {
            let mut inbox = Inbox::new();
            split(&mut inbox, &bytes, 7);
            prop_assert_eq!(inbox.buffer.len(), USUAL_BYTES);
        }
    }
}
