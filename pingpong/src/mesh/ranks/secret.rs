//! The key that the ranks of a job share. A rank proves that it has the key, and never sends it.

use super::channel::{Claim, Nonce, Proof};
use crate::diagnosis::{Finding, Kind, Result};
use crate::os;
use hmac::{Hmac, Mac};
use serde::Serialize;
use sha2::Sha256;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use tempfile::NamedTempFile;

const VARIABLE: &str = "PINGPONG_MESH_KEY";
const FOLDER_IN_HOME: &str = ".config/pingpong";
const FILE_NAME: &str = "mesh-key";
const MAX_FILE_BYTES: u64 = 4096;

/// The key is empty under ssh, which authenticates every rank itself.
#[derive(Clone, Default)]
pub struct Secret(Vec<u8>);

/// The claim that a proof covers. A proof of one statement is not valid for another.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Statement<'a> {
    IsRank { claim: &'a Claim, challenge: Nonce },
    IsHead { claim: &'a Claim, challenge: Nonce },
    CallsFor { run: Nonce, ticket: u64 },
}

impl Secret {
    /// Reads the key from the environment, or else from the user's home directory.
    pub fn of_job(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        if let Some(text) = variable(VARIABLE).filter(|text| !text.trim().is_empty()) {
            return Ok(Self(text.trim().into()));
        }
        let no_key = |reason| Kind::Invalid.because(Finding::NoMeshKey { reason });
        let home = variable("HOME").ok_or_else(|| no_key("HOME is not set".into()))?;
        let text = read_or_make(Path::new(&home))
            .map_err(|error| no_key(format!("{home}/{FOLDER_IN_HOME}/{FILE_NAME}: {error}")))?;
        Ok(Self(text.trim().into()))
    }

    pub fn prove(&self, statement: &Statement) -> Proof {
        self.mac(statement).finalize().into_bytes().into()
    }

    pub fn is_proven(&self, statement: &Statement, proof: &[u8]) -> bool {
        self.mac(statement).verify_slice(proof).is_ok()
    }

    fn mac(&self, statement: &Statement) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.0).expect("a key may have any length");
        mac.chain_update(serde_json::json!(statement).to_string())
    }
}

fn read_or_make(home: &Path) -> io::Result<String> {
    let owner_of_home = fs::metadata(home)?.uid();
    let folder = home.join(FOLDER_IN_HOME);
    let path = folder.join(FILE_NAME);
    if !path.exists() {
        make(&folder, &path)?;
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let facts = file.metadata()?;
    if facts.mode() & 0o077 != 0 || ![os::user_id(), owner_of_home].contains(&facts.uid()) {
        return Err(io::Error::other("other users have access to this file; remove it"));
    }
    let text = io::read_to_string(file.take(MAX_FILE_BYTES))?;
    if text.trim().is_empty() {
        Err(io::Error::other("the file is empty; remove it"))
    } else {
        Ok(text)
    }
}

/// Creates the key file. All ranks may do this at once in a shared home directory: the first one
/// wins, and no rank sees a partial key.
fn make(folder: &Path, path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    writeln!(draft, "{:032x}", u128::from_ne_bytes(os::random_bytes()))?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(refused) if refused.error.kind() != ErrorKind::AlreadyExists => Err(refused.error),
        _ => Ok(()),
    }
}

#[test]
fn ranks_that_start_at_once_find_one_private_key() {
    let home = tempfile::tempdir().unwrap();
    let start = || read_or_make(home.path()).unwrap();
    let keys: Vec<_> = std::thread::scope(|scope| {
        let ranks: Vec<_> = (0..16).map(|_| scope.spawn(start)).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    });
    assert!(keys.iter().all(|key| *key == keys[0] && key.len() == 33), "{keys:?}");
    let files: Vec<_> = fs::read_dir(home.path().join(FOLDER_IN_HOME)).unwrap().collect();
    let [Ok(file)] = &files[..] else { panic!("{files:?}") };
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
}
