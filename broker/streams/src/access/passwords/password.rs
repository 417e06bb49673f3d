//! Passwords as Argon2 hashes. No error here repeats one.

use argon2::password_hash::PasswordHasher;
use argon2::password_hash::phc::{Output, PasswordHash, Salt};
use argon2::{Algorithm, Argon2, Block, Params, Version};

pub const MAX_PASSWORD_BYTES: usize = 1024;
/// In KiB, as a hash counts.
const MAX_MEMORY: u32 = 256 * 1024;
const MAX_MEMORY_TIMES_PASSES: u64 = 4 << 20;
/// glibc keeps smaller blocks for each thread that has freed one. Untouched pages cost nothing.
const RETURNED_BLOCKS: usize = 33 * 1024;

#[derive(Clone, PartialEq)]
pub struct Hash {
    algorithm: Algorithm,
    version: Version,
    params: Params,
    salt: Salt,
    output: Output,
}

impl Hash {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let read = || {
            let parsed = PasswordHash::new(text).ok()?;
            let version = parsed.version.map(Version::try_from);
            Some(Self {
                algorithm: parsed.algorithm.as_str().parse().ok()?,
                version: version.unwrap_or(Ok(Version::V0x10)).ok()?,
                params: Params::try_from(&parsed).ok()?,
                salt: parsed.salt?,
                output: parsed.hash?,
            })
        };
        let hash =
            read().ok_or("the password is not an Argon2 hash; `trefoil user add` sets one")?;
        let (memory, passes) = (hash.params.m_cost(), hash.params.t_cost());
        if memory > MAX_MEMORY || u64::from(memory) * u64::from(passes) > MAX_MEMORY_TIMES_PASSES {
            return Err("the hash costs too much: m may be 262144, and m times t 4194304");
        }
        Ok(hash)
    }

    /// Takes tens of milliseconds.
    pub fn matches(&self, password: &[u8]) -> bool {
        let blocks = self.params.block_count();
        let mut memory = Vec::with_capacity(blocks.max(RETURNED_BLOCKS));
        memory.resize(blocks, Block::default());
        let mut output = vec![0; self.output.len()];
        let hashed = Argon2::new(self.algorithm, self.version, self.params.clone())
            .hash_password_into_with_memory(password, self.salt.as_ref(), &mut output, memory);
        // Outputs compare in constant time.
        hashed.is_ok() && Output::new(&output).is_ok_and(|output| output == self.output)
    }
}

/// With a new salt, in the PHC string format.
pub fn hash(password: &[u8]) -> Result<String, String> {
    if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) {
        return Err(format!("a password has 1 to {MAX_PASSWORD_BYTES} bytes"));
    }
    let hash = Argon2::default().hash_password(password);
    hash.map(|hash| hash.to_string())
        .map_err(|error| format!("the password cannot be hashed: {error}"))
}
