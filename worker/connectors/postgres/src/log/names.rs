//! What a job's slot and publication are called.

use lakeferry_common::ids::Digest;
use lakeferry_common::log::LogOptions;

use super::server::Server;

const MOST_BYTES_OF_JOB: usize = 36;

#[derive(Clone)]
pub struct Names {
    pub slot: String,
    pub publication: String,
    pub owns_slot: bool,
    pub owns_publication: bool,
    /// The advisory lock of whoever reads for the job, which also covers the time before there is a slot.
    pub lock: u64,
}

impl Names {
    pub fn new(options: &LogOptions, server: &Server) -> Self {
        let (own, digest) = own_name(options, &server.database);
        Self {
            slot: options.slot.clone().unwrap_or_else(|| own.clone()),
            publication: options.publication.clone().unwrap_or(own),
            owns_slot: options.slot.is_none(),
            owns_publication: options.publication.is_none(),
            lock: digest.0,
        }
    }
}

/// A slot's name is at most 63 lower-case letters, digits and underscores, and is shared by all databases.
fn own_name(options: &LogOptions, database: &str) -> (String, Digest) {
    let digest = Digest::of(&(&options.job, options.target, database));
    let plain = |char: char| if char.is_ascii_alphanumeric() { char.to_ascii_lowercase() } else { '_' };
    let job: String = options.job.as_str().chars().map(plain).take(MOST_BYTES_OF_JOB).collect();
    (format!("lakeferry_{job}_{:016x}", digest.0), digest)
}

#[cfg(test)]
mod tests {
    use lakeferry_common::ids::RunId;

    use super::*;

    fn name(job: &str, target: u64, database: &str) -> String {
        let (job, target) = (job.parse().unwrap(), Digest(target));
        let options =
            LogOptions { job, target, run: RunId(1), slot: None, publication: None, batch_bytes: 1, memory: 1 };
        own_name(&options, database).0
    }

    #[test]
    fn a_name_is_valid_for_a_slot_and_belongs_to_one_job() {
        let long = "Ü.x".repeat(25);
        let names =
            [name("a-b", 1, "d"), name("a.b", 1, "d"), name("a-b", 2, "d"), name("a-b", 1, "e"), name(&long, 1, "d")];
        for (index, name) in names.iter().enumerate() {
            assert!(name.len() <= 63 && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')));
            assert!(!names[..index].contains(name));
        }
    }
}
