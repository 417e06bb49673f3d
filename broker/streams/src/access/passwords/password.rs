//! Passwords as Argon2 hashes, or as Mosquitto or RabbitMQ has hashed them. No error here repeats one.

use std::num::NonZeroU32;

use argon2::password_hash::PasswordHasher;
use argon2::password_hash::phc::{Output, PasswordHash, Salt};
use argon2::{Algorithm, Argon2, Block, Params, Version};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::{digest, pbkdf2};

pub const MAX_PASSWORD_BYTES: usize = 1024;
/// In KiB, as a hash counts.
const MAX_MEMORY: u32 = 256 * 1024;
const MAX_MEMORY_TIMES_PASSES: u64 = 4 << 20;
/// glibc keeps smaller blocks for each thread that has freed one. Untouched pages cost nothing.
const RETURNED_BLOCKS: usize = 33 * 1024;

/// About a second's work.
const MAX_ROUNDS: u32 = 2_000_000;
const RABBIT_SALT_BYTES: usize = 4;

#[derive(Clone, PartialEq)]
pub enum Hash {
    Argon2(Box<Argon2Hash>),
    /// Mosquitto's `$7$`: the rounds, the salt and the output.
    Pbkdf2(NonZeroU32, Vec<u8>, Vec<u8>),
    /// Mosquitto's `$6$` and RabbitMQ's: what comes before the password and after it, and the digest.
    Salted(&'static digest::Algorithm, [Vec<u8>; 2], Vec<u8>),
}

impl Hash {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        Self::parse_imported(text).map_or_else(
            || Argon2Hash::parse(text).map(|it| Self::Argon2(it.into())),
            Ok,
        )
    }

    fn parse_imported(text: &str) -> Option<Self> {
        let bytes = |text: &str| BASE64_STANDARD.decode(text).ok();
        let output = |text: &str| bytes(text).filter(|it| it.len() == digest::SHA512_OUTPUT_LEN);
        let rabbit = |algorithm: &'static digest::Algorithm, text| {
            let both =
                bytes(text).filter(|it| it.len() == RABBIT_SALT_BYTES + algorithm.output_len())?;
            let (salt, output) = both.split_at(RABBIT_SALT_BYTES);
            Some(Self::Salted(
                algorithm,
                [salt.into(), Vec::new()],
                output.into(),
            ))
        };
        match Vec::from_iter(text.split('$'))[..] {
            ["", "7", rounds, salt, hash] => {
                let rounds = rounds
                    .parse()
                    .ok()
                    .filter(|it: &NonZeroU32| it.get() <= MAX_ROUNDS)?;
                Some(Self::Pbkdf2(rounds, bytes(salt)?, output(hash)?))
            }
            ["", "6", salt, hash] => Some(Self::Salted(
                &digest::SHA512,
                [Vec::new(), bytes(salt)?],
                output(hash)?,
            )),
            ["", "rabbitmq-sha256", both] => rabbit(&digest::SHA256, both),
            ["", "rabbitmq-sha512", both] => rabbit(&digest::SHA512, both),
            _ => None,
        }
    }

    /// It may take tens of milliseconds.
    pub fn matches(&self, password: &[u8]) -> bool {
        match self {
            Self::Argon2(hash) => hash.matches(password),
            Self::Pbkdf2(rounds, salt, output) => {
                pbkdf2::verify(pbkdf2::PBKDF2_HMAC_SHA512, *rounds, salt, password, output).is_ok()
            }
            Self::Salted(algorithm, [before, after], output) => {
                let found = digest::digest(algorithm, &[before, password, after].concat());
                // Outputs compare in constant time.
                Output::new(found.as_ref()).ok() == Output::new(output).ok()
            }
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct Argon2Hash {
    algorithm: Algorithm,
    version: Version,
    params: Params,
    salt: Salt,
    output: Output,
}

impl Argon2Hash {
    fn parse(text: &str) -> Result<Self, &'static str> {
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

    fn matches(&self, password: &[u8]) -> bool {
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
