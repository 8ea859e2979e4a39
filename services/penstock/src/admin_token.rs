//! The admin token that a data folder keeps when none is given.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use penstock_backend::Random;

pub(crate) const DEFAULT_DATA: &str = "penstock-data";
const FILE_NAME: &str = "admin-token";
const CHARACTERS_MIN: usize = 16;

pub(crate) fn check(token: &str) -> Result<()> {
    // A colon would be taken for the end of a user name.
    let is_plain = token.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':');
    ensure!(
        token.len() >= CHARACTERS_MIN && is_plain,
        "the admin token needs at least {CHARACTERS_MIN} printable ASCII characters, with no space or colon; \
         `openssl rand -hex 24` makes one"
    );
    Ok(())
}

pub(crate) fn read(data: &Path) -> Result<Option<String>> {
    let path = data.join(FILE_NAME);
    match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => Ok(Some(text.with_context(|| format!("cannot read {}", path.display()))?.trim().to_owned())),
    }
}

/// Call with the folder locked.
pub(crate) fn read_or_make(data: &Path, random: &dyn Random) -> Result<String> {
    // An empty file is what a crash during the first start leaves.
    if let Some(token) = read(data)?.filter(|token| !token.is_empty()) {
        return Ok(token);
    }
    let (path, digits) = (data.join(FILE_NAME), [(); 3].map(|()| format!("{:016x}", random.next_u64())));
    let token = format!("psa_{}", digits.concat());
    let write = || {
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        file.write_all(format!("{token}\n").as_bytes())?;
        file.sync_all().and(File::open(data)?.sync_all())
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    tracing::info!(path = %path.display(), "made an admin token");
    Ok(token)
}
