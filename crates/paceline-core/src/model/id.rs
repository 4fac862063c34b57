//! Names reduced to numbers that stay the same across restarts, reloads and machines.
//!
//! Saved ledgers hold these numbers, so the hash functions are part of the stored format.

use derive_more::{From, Into};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A hashed name that is no secret: a route, a lane, a tenant, a path parameter.
/// Two names that collide share a budget, which errs on the safe side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id(u64);

impl Id {
    pub const NONE: Self = Self(0);

    pub const fn of(name: &str) -> Self {
        Self(0xcbf2_9ce4_8422_2325).and(name)
    }

    /// FNV-1a, continued over `name` and a terminator that text cannot hold.
    pub const fn and(self, name: &str) -> Self {
        const PRIME: u64 = 0x0100_0000_01b3;
        let (bytes, mut hash, mut index) = (name.as_bytes(), self.0, 0);
        while index < bytes.len() {
            hash = (hash ^ bytes[index] as u64).wrapping_mul(PRIME);
            index += 1;
        }
        Self((hash ^ 0xff).wrapping_mul(PRIME))
    }

    pub(crate) const fn of_number(number: f64) -> Self {
        Self(number.to_bits())
    }

    /// One id for the pair.
    pub(crate) const fn with(self, other: Self) -> Self {
        Self(self.0.rotate_left(1) ^ other.0)
    }

    pub const fn low_bits(self) -> u32 {
        self.0 as u32
    }
}

/// Whose budget a call spends. It may stand for a caller's own key, so the hash is one-way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, From, Into)]
pub struct AccountId(u64);

impl AccountId {
    /// The account of calls that name none.
    pub const DEFAULT: Self = Self(0);
    /// Holds the limits that all accounts share.
    pub const EVERYONE: Self = Self(1);
    /// Whichever account of the key pool can send soonest.
    pub const POOL: Self = Self(2);

    pub fn of(name: impl AsRef<[u8]>) -> Self {
        let digest = Sha256::digest(name);
        Self(digest.iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte)).max(3))
    }
}

impl From<AccountId> for Id {
    fn from(account: AccountId) -> Self {
        Self(account.0)
    }
}

impl std::fmt::Display for AccountId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::DEFAULT => f.write_str("default"),
            Self::EVERYONE => f.write_str("all accounts"),
            Self::POOL => f.write_str("pool"),
            Self(hash) => write!(f, "#{:08x}", hash >> 32),
        }
    }
}
