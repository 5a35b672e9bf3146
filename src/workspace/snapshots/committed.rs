//! What git has of each file. Without git, or outside a repository, it has nothing.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ring::digest;

use crate::os::fs::MIB;
use crate::os::fs::repository_top;
use crate::os::sandbox::Confinement;
use crate::text;
use crate::workspace::git::is_object_id;
use crate::workspace::{CommandEnd, Shell, ShellCommand};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Each takes a run of git.
const MAX_BLOBS_READ: usize = 64;
const MAX_LISTING_BYTES: usize = 64 * MIB;

/// The id of each path's blob.
#[derive(Default)]
pub struct Blobs(HashMap<String, String>);

#[derive(Default)]
pub struct Committed {
    /// In the commit that was checked out before a command.
    pub(super) head: Blobs,
    /// In the commit that the user last left checked out, if members have moved on from it.
    pub(super) users_head: Option<Blobs>,
    /// In git's index after the command.
    pub(super) staged: Blobs,
    /// What git would have put back, for files that the command may have edited after that.
    pub(super) contents: HashMap<String, Vec<u8>>,
}

impl Blobs {
    /// Reads lines such as "MODE blob ID\tPATH", whose id is the word at `column`.
    fn parse(listing: &str, column: usize) -> Self {
        let entry = |line: &str| {
            let (words, path) = line.split_once('\t')?;
            Some((path.to_owned(), words.split(' ').nth(column)?.to_owned()))
        };
        Self(listing.split('\0').filter_map(entry).collect())
    }

    pub fn id(&self, path: &str) -> Option<&String> {
        self.0.get(path)
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }

    /// Whether git would check this out as `content`. No filter is run: it knows line endings and LFS.
    pub fn holds(&self, path: &str, content: &[u8]) -> bool {
        let Some(id) = self.0.get(path) else { return false };
        let algorithm = if id.len() == 40 { &digest::SHA1_FOR_LEGACY_USE_ONLY } else { &digest::SHA256 };
        let is_blob = |bytes: &[u8]| {
            let mut hash = digest::Context::new(algorithm);
            hash.update(format!("blob {}\0", bytes.len()).as_bytes());
            hash.update(bytes);
            hex(hash.finish()) == *id
        };
        let lfs_pointer = || {
            let (oid, size) = (hex(digest::digest(&digest::SHA256, content)), content.len());
            format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n")
        };
        is_blob(content)
            || str::from_utf8(content).is_ok_and(|text| is_blob(text.replace("\r\n", "\n").as_bytes()))
            || is_blob(lfs_pointer().as_bytes())
    }
}

fn hex(hash: digest::Digest) -> String {
    text::join(hash.as_ref().iter().map(|byte| format!("{byte:02x}")), "")
}

/// Asks git within a member's bounds, because a member can have written the repository's configuration.
pub struct GitReader<'a> {
    pub shell: &'a Shell,
    pub root: &'a Path,
    pub confinement: Confinement,
}

impl GitReader<'_> {
    pub async fn head(&self) -> Option<String> {
        Some(self.ask("rev-parse --quiet --verify HEAD").await?.trim().to_owned())
    }

    /// Wherever `HEAD` and its branch are kept: loose, packed or in a reftable. Not all of them exist.
    pub(super) async fn files_behind_head(&self) -> Option<Vec<PathBuf>> {
        let said = self.ask("rev-parse --git-dir --git-common-dir --symbolic-full-name HEAD").await?;
        let [own, common, branch] = <[&str; 3]>::try_from(Vec::from_iter(said.lines())).ok()?;
        let (own, common, tables) = (self.root.join(own), self.root.join(common), "reftable/tables.list");
        let files = [
            own.join("HEAD"),
            own.join(tables),
            common.join(tables),
            common.join(branch),
            common.join("packed-refs"),
        ];
        files[0].exists().then(|| files.into())
    }

    /// The branch, and then a line for each uncommitted file.
    pub async fn status(&self) -> Option<String> {
        self.ask("--no-optional-locks status --porcelain --branch").await
    }

    /// Each place where a merge has left its markers.
    pub async fn conflicts(&self) -> Option<String> {
        self.ask("--no-optional-locks diff --no-color --no-ext-diff --diff-filter=U").await
    }

    /// In a member's checkout, what differs from where its branch left the team's.
    pub async fn unlanded_files(&self, team_branch: &str) -> Vec<PathBuf> {
        let listing = "--no-optional-locks diff --name-only --no-renames --relative -z";
        let changed = self.ask(&format!("{listing} --merge-base {team_branch}")).await;
        let new = self.ask("ls-files -z --others --exclude-standard").await;
        changed
            .iter()
            .chain(&new)
            .flat_map(|listing| listing.split_terminator('\0'))
            .map(PathBuf::from)
            .collect()
    }

    pub async fn tracked_ignored(&self) -> Vec<String> {
        let listing = self.ask("ls-files -z --cached --ignored --exclude-standard").await.unwrap_or_default();
        listing.split_terminator('\0').map(str::to_owned).collect()
    }

    pub async fn committed(&self, head: Option<&str>, users_head: Option<&str>) -> Committed {
        let Some(head) = head else { return Committed::default() };
        let users_head = match users_head {
            Some(users_head) if users_head == head => None,
            Some(users_head) => Some(self.tree(users_head).await),
            None => Some(Blobs::default()),
        };
        let staged = Blobs::parse(&self.ask("ls-files --stage -z").await.unwrap_or_default(), 1);
        Committed { head: self.tree(head).await, users_head, staged, contents: HashMap::new() }
    }

    /// Adds the content of each path's blob, given by its id.
    pub async fn read_blobs(&self, git: &mut Committed, wanted: Vec<(String, String)>) {
        for (path, id) in wanted.into_iter().filter(|(_, id)| is_object_id(id)).take(MAX_BLOBS_READ) {
            let content = self.ask_bytes(&format!("cat-file blob {id}")).await;
            git.contents.extend(content.map(|content| (path, content)));
        }
    }

    pub async fn tree(&self, commit: &str) -> Blobs {
        if !is_object_id(commit) {
            return Blobs::default();
        }
        Blobs::parse(&self.ask(&format!("ls-tree -r -z {commit}")).await.unwrap_or_default(), 2)
    }

    async fn ask(&self, arguments: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.ask_bytes(arguments).await?).into_owned())
    }

    async fn ask_bytes(&self, arguments: &str) -> Option<Vec<u8>> {
        repository_top(self.root)?;
        let script = &format!("exec git -c core.fsmonitor=false {arguments} 2>/dev/null");
        let command =
            ShellCommand { script, dir: self.root, confinement: &self.confinement, timeout: TIMEOUT };
        let mut output = Vec::new();
        let keep = |bytes: &[u8]| output.extend(bytes.iter().take(MAX_LISTING_BYTES - output.len()));
        let end = self.shell.run(&command, keep).await.ok()?;
        (end == CommandEnd::Code(0)).then_some(output)
    }
}
