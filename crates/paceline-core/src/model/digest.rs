//! A strong hash of several parts.

use sha2::{Digest, Sha256};

/// Hashes `parts` so that no two lists give one input. Results are stored, so this never changes.
pub fn digest(parts: &[&[u8]]) -> [u8; 32] {
    let add =
        |hash: Sha256, part: &&[u8]| hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part);
    parts.iter().fold(Sha256::new(), add).finalize().into()
}
