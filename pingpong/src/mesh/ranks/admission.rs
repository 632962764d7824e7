//! The handshake in which a launcher's rank and its head prove that they belong to the same job.
//!
//! The rank sends its proof first, so that an unknown caller gets nothing from which to guess the
//! key.

use super::channel::{self, Claim, FromHead, FromRank, Nonce, Proof, VERSION};
use super::secret::{Secret, Statement};
use crate::diagnosis::{Finding, Kind, Result};
use crate::os;
use std::io::{BufRead, Write};

pub const OTHER_RELEASE: &str = "the head runs another release of ibv_pingpong; upgrade all hosts";
pub const OTHER_JOB: &str =
    "the head belongs to another job; give one of the two jobs another --port";
pub const OTHER_KEY: &str = "the head has another key; if the hosts share no home directory, \
    give every rank the same PINGPONG_MESH_KEY";

/// The head's side of the handshake.
pub struct Gate {
    pub job: String,
    pub size: usize,
    pub secret: Secret,
}

/// A caller that has been sent a challenge.
pub struct Applicant {
    pub claim: Claim,
    pub challenge: Nonce,
}

impl Gate {
    /// Checks a claim and makes a challenge for it. An error is the reason to send to the caller.
    pub fn challenge(&self, claim: Claim) -> Result<Applicant, &'static str> {
        if claim.version != VERSION {
            return Err(OTHER_RELEASE);
        }
        if claim.job != self.job || claim.size != self.size || claim.rank >= self.size {
            return Err(OTHER_JOB);
        }
        Ok(Applicant { claim, challenge: os::random_bytes() })
    }

    /// Returns the head's own proof, if the applicant's is right.
    pub fn verify(&self, applicant: &Applicant, proof: &Proof) -> Option<Proof> {
        let Applicant { ref claim, challenge } = *applicant;
        let is_rank = self.secret.is_proven(&Statement::IsRank { claim, challenge }, proof);
        is_rank.then(|| self.secret.prove(&Statement::IsHead { claim, challenge }))
    }
}

/// Runs the rank's side of the handshake. Returns false if the connection closes first, as it does
/// when the head has too many unidentified callers.
pub fn authenticate(
    input: &mut impl BufRead,
    mut output: impl Write,
    claim: &Claim,
    secret: &Secret,
) -> Result<bool> {
    let impostor = || Kind::Mismatch.because(Finding::HeadUnproven);
    let mut ask = |message: FromRank| {
        // A write error is ignored, because the next read shows that the head has gone.
        let _ = channel::write_line(&mut output, &message);
        match channel::recv(input) {
            Some(FromHead::Refused { reason }) => {
                Err(Kind::Mismatch.because(Finding::RankRefused { reason }))
            }
            answer => Ok(answer),
        }
    };
    let challenge = match ask(FromRank::Join(claim.clone()))? {
        Some(FromHead::Challenge { nonce }) => nonce,
        Some(_) => return Err(impostor()),
        None => return Ok(false),
    };
    let proof = secret.prove(&Statement::IsRank { claim, challenge });
    match ask(FromRank::Prove { proof })? {
        Some(FromHead::Admitted { proof })
            if secret.is_proven(&Statement::IsHead { claim, challenge }, &proof) =>
        {
            Ok(true)
        }
        Some(_) => Err(impostor()),
        None => Ok(false),
    }
}
